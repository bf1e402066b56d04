#include "report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "config/advice.h"
#include "job.h"
#include "line.h"
#include "print.h"

enum { LISTED = 5, MAX_ADVICE = 64 };

/* The caches of one process, which are neighbours in the job's sorted array. */
struct process {
    struct job_cache *const *caches;
    size_t count;
    struct pincache_stats stats;
};

struct report {
    struct totals totals;
    struct process *processes; /* those that lost the most time first */
    size_t process_count, cache_count, unfinished;
    struct remedy {
        char trouble[2 * sizeof(struct advice_text) + 128];
        const char *text;
    } remedies[MAX_ADVICE];
    size_t remedy_count;
    const struct process *advised; /* NULL while the advice is on the whole job */
};

/* Static, as advice_give() passes its callback no context. */
static struct report report;

/* Add the caches of @process to @totals. Returns how many of them have no final line. */
static size_t add_process(struct totals *totals, const struct process *process)
{
    size_t unfinished = 0;

    for (size_t i = 0; i < process->count; i++) {
        const char *text = process->caches[i]->text;
        struct snapshot snapshot;

        line_parse(&text, &snapshot);
        totals_add(totals, &snapshot);
        unfinished += !snapshot.final;
    }
    return unfinished;
}

static int compare_losses(const void *first, const void *second)
{
    const struct process *const one = first, *const other = second;

    if (one->stats.pin_nanoseconds != other->stats.pin_nanoseconds)
        return one->stats.pin_nanoseconds > other->stats.pin_nanoseconds ? -1 : 1;
    return (one->caches > other->caches) - (one->caches < other->caches);
}

static void add_up(struct job *job)
{
    job_sort(job);
    report.cache_count = job->count;
    report.processes = or_exit(calloc(job->count + 1, sizeof(*report.processes)));
    for (size_t first = 0, end = 0; first < job->count; first = end) {
        struct process *const process = &report.processes[report.process_count++];
        struct totals own = {0};

        while (end < job->count && job_same_process(job->caches[first], job->caches[end]))
            end++;
        *process = (struct process){.caches = job->caches + first, .count = end - first};
        add_process(&own, process);
        process->stats = own.stats;
        report.unfinished += add_process(&report.totals, process);
    }
    qsort(report.processes, report.process_count, sizeof(*report.processes), compare_losses);
    hotspots_sort(&report.totals.hotspots);
}

static struct advice_text name_of(const struct process *process)
{
    const struct job_cache *const cache = process->caches[0];
    struct advice_text name;

    if (cache->rank >= 0)
        snprintf(name.text, sizeof(name.text), "rank %d (pid %" PRIu64 " on %s)", cache->rank, cache->pid, cache->host);
    else
        snprintf(name.text, sizeof(name.text), "pid %" PRIu64 " on %s", cache->pid, cache->host);
    return name;
}

/* Advice on a single process is left out if the same remedy is already listed. */
static void collect_remedy(const char *trouble, const char *text)
{
    for (size_t i = 0; report.advised && i < report.remedy_count; i++)
        if (strcmp(report.remedies[i].text, text) == 0)
            return;
    if (report.remedy_count == MAX_ADVICE)
        return;

    struct remedy *const remedy = &report.remedies[report.remedy_count++];
    remedy->text = text;
    if (report.advised)
        snprintf(remedy->trouble, sizeof(remedy->trouble), "in %s, %s", name_of(report.advised).text, trouble);
    else
        snprintf(remedy->trouble, sizeof(remedy->trouble), "%s", trouble);
}

/* Advise on the whole job, and then on the worst processes, as one rank's trouble can be lost in the job's sums. */
static void collect_remedies(void)
{
    advice_give(&report.totals, collect_remedy);
    for (size_t i = 0; i < MIN(report.process_count, LISTED); i++) {
        struct totals own = {0};

        report.advised = &report.processes[i];
        add_process(&own, report.advised);
        advice_give(&own, collect_remedy);
    }
}

static const char *reason_name(int reason)
{
    return snapshot_reason_name(reason) ?: "unknown";
}

static void print_totals(void)
{
    const struct pincache_stats *const stats = &report.totals.stats;

    printf("%zu cache%s in %zu process%s: %s.\n", report.cache_count, plural(report.cache_count, "s"),
           report.process_count, plural(report.process_count, "es"), advice_summary(stats).text);
    printf("hits=%" PRIu64 " misses=%" PRIu64 " uncached=%" PRIu64 " evictions=%" PRIu64 " invalidations=%" PRIu64
           " refusals=%" PRIu64 ", and %s pinned in all.\n",
           stats->hits, stats->misses, stats->uncached, stats->evictions, stats->invalidations, stats->refusals,
           bytes_text(stats->total_pinned_bytes).text);
    if (report.unfinished)
        printf("%zu cache%s had no final line: the job was killed, or still runs.\n", report.unfinished,
               plural(report.unfinished, "s"));
}

static void print_text(void)
{
    const struct hotspots *const table = &report.totals.hotspots;

    print_totals();
    puts("\nThe processes that lost the most time:");
    for (size_t i = 0; i < MIN(report.process_count, LISTED); i++)
        printf("  %s: %s\n", name_of(&report.processes[i]).text, advice_summary(&report.processes[i].stats).text);
    if (table->used)
        printf("\nThe mappings that cost the most time:\n  %10s %12s  %-10s  %s\n", "time", "pins", "reason",
               "mapping");
    for (const struct hotspot *hotspot = table->entries; hotspot < table->entries + MIN(table->used, LISTED); hotspot++)
        printf("  %10s %12" PRIu64 "  %-10s  %s\n", advice_duration(hotspot->pin_nanoseconds).text, hotspot->count,
               reason_name(hotspot->reason), hotspot->name);
    puts(report.remedy_count ? "\nWhat to do:" : "\nNothing needs a remedy.");
    for (size_t i = 0; i < report.remedy_count; i++) {
        print_wrapped(report.remedies[i].trouble, printf("- "));
        print_wrapped(report.remedies[i].text, printf("  remedy: "));
    }
}

static void print_json_counts(const struct pincache_stats *stats)
{
    for (const struct stats_member *member = stats_members; member->name; member++)
        if (member->additive)
            printf(", \"%s\": %" PRIu64, member->name, stats_member_get(stats, member));
}

static void print_json(void)
{
    const struct hotspots *const table = &report.totals.hotspots;

    printf("{\n  \"caches\": %zu, \"unfinished\": %zu", report.cache_count, report.unfinished);
    print_json_counts(&report.totals.stats);
    printf(",\n  \"processes\": [");
    for (size_t i = 0; i < report.process_count; i++) {
        const struct job_cache *const cache = report.processes[i].caches[0];

        printf("%s\n    {\"host\": ", i ? "," : "");
        print_json_string(cache->host);
        printf(", \"pid\": %" PRIu64 ", \"rank\": %s", cache->pid,
               cache->rank < 0 ? "null" : log_count((uint64_t)cache->rank).text);
        print_json_counts(&report.processes[i].stats);
        putchar('}');
    }
    printf("],\n  \"mappings\": [");
    for (size_t i = 0; i < table->used; i++) {
        printf("%s\n    {\"mapping\": ", i ? "," : "");
        print_json_string(table->entries[i].name);
        printf(", \"reason\": \"%s\", \"count\": %" PRIu64 ", \"nanoseconds\": %" PRIu64 "}",
               reason_name(table->entries[i].reason), table->entries[i].count, table->entries[i].pin_nanoseconds);
    }
    printf("],\n  \"advice\": [");
    for (size_t i = 0; i < report.remedy_count; i++) {
        printf("%s\n    {\"summary\": ", i ? "," : "");
        print_json_string(report.remedies[i].trouble);
        printf(", \"remedy\": ");
        print_json_string(report.remedies[i].text);
        putchar('}');
    }
    puts("]\n}");
}

bool report_on_files(char *const *paths, bool json)
{
    struct job job = {0};
    bool all_read = true;

    for (; *paths; paths++)
        all_read &= job_read(&job, *paths);
    add_up(&job);
    collect_remedies();
    if (json)
        print_json();
    else if (job.count)
        print_text();
    else
        puts("There are no statistics to report.");
    free(report.processes);
    job_free(&job);
    return all_read;
}
