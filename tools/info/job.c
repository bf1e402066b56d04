#include "job.h"

#include <err.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "line.h"
#include "print.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

void *or_exit(void *memory)
{
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

static int order(uint64_t one, uint64_t other)
{
    return (one > other) - (one < other);
}

static int compare_processes(const struct job_cache *one, const struct job_cache *other)
{
    const int by_rank = order((uint64_t)one->rank, (uint64_t)other->rank);

    return by_rank ?: strcmp(one->host, other->host) ?: order(one->pid, other->pid);
}

static int compare_caches(const void *first, const void *second)
{
    const struct job_cache *const one = first, *const other = second;

    return compare_processes(one, other) ?: order(one->opened_us, other->opened_us) ?: order(one->cache, other->cache);
}

/* Keep the @length bytes at @text, unless a later line of the same cache is known. */
static void keep(struct job *job, const struct snapshot *snapshot, const char *text, size_t length)
{
    struct job_cache key = {
        .pid = snapshot->pid, .cache = snapshot->cache, .opened_us = snapshot->opened_us, .rank = snapshot->rank};

    memcpy(key.host, snapshot->host, sizeof(key.host));
    struct job_cache **const node = or_exit(tsearch(&key, &job->index, compare_caches));
    if (*node == &key) {
        if (job->count == job->capacity) {
            job->capacity = 2 * job->capacity + 16;
            job->caches = or_exit(reallocarray(job->caches, job->capacity, sizeof(struct job_cache *)));
        }
        *node = job->caches[job->count++] = memcpy(or_exit(malloc(sizeof(key))), &key, sizeof(key));
    }
    if (snapshot->line > (*node)->line) {
        free((*node)->text);
        (*node)->text = or_exit(strndup(text, length));
        (*node)->line = snapshot->line;
    }
}

/* What one file held: its lines, and how many objects of each enum line_kind were in them. */
struct tally {
    size_t lines, ours, later, other;
    size_t first_other; /* the line number of the first LINE_OTHER */
    bool begins_like_ours, utf16;
};

static const char *skip_filler(const char *text)
{
    for (;; text += strlen(BYTE_ORDER_MARK)) {
        text += strspn(text, " \t\r\n");
        if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) != 0)
            return text;
    }
}

/* A line may hold several objects: if one write was cut short, the next follows it with no newline between them. */
static void read_line(struct job *job, const char *text, struct tally *tally)
{
    struct snapshot snapshot;

    while (text && *(text = skip_filler(text))) {
        const char *const start = text;
        const enum line_kind kind = line_parse(&text, &snapshot);

        tally->ours += kind == LINE_OURS;
        tally->later += kind == LINE_LATER;
        if (kind == LINE_OURS)
            keep(job, &snapshot, start, (size_t)(text - start));
        if (kind != LINE_OTHER)
            continue;
        if (!tally->other++) {
            static const char opening[] = SNAPSHOT_OPENING "1,\"pincache\":";

            tally->first_other = tally->lines;
            tally->begins_like_ours = strncmp(start, opening, MIN(strcspn(start, "\r\n"), strlen(opening))) == 0;
        }
        text = strstr(start + 1, SNAPSHOT_OPENING);
    }
}

static void read_lines(struct job *job, FILE *file, struct tally *tally)
{
    char *line = NULL;
    size_t size = 0;

    for (ssize_t length; (length = getline(&line, &size, file)) > 0;) {
        if (!tally->lines++)
            tally->utf16 = strncmp(line, "\xff\xfe", 2) == 0 || strncmp(line, "\xfe\xff", 2) == 0;
        /* A crash can leave zeros in a file, with whole lines after them. */
        for (const char *piece = line; piece < line + length; piece += strlen(piece) + 1)
            read_line(job, piece, tally);
    }
    free(line);
}

/* Say what was skipped. Returns false if the file is not pincache's, or has lines of a later format. */
static bool check_tally(const char *path, const struct tally *tally)
{
    const bool foreign = !tally->ours && !tally->later && tally->other && !tally->begins_like_ours;

    if (tally->later)
        warnx("%s: skipped %zu line%s of a later format; use the pincache-info of the release that wrote it", path,
              tally->later, plural(tally->later, "s"));
    if (foreign && tally->utf16)
        warnx("%s is UTF-16; convert it with: iconv -f UTF-16 -t UTF-8", path);
    else if (foreign)
        warnx("%s is not a statistics file as pincache writes them, with one JSON object a line; skipped", path);
    else if (!tally->ours && !tally->later)
        warnx("%s has no whole line; a cache writes its first after a second of use, or at its close", path);
    else if (tally->other)
        warnx("%s:%zu: skipped a line that is cut short or not ours (%zu in all)", path, tally->first_other,
              tally->other);
    return !foreign && !tally->later;
}

bool job_read(struct job *job, const char *path)
{
    FILE *const file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    struct tally tally = {0};

    if (file)
        read_lines(job, file, &tally);
    const bool read = file && feof(file);
    if (!read)
        warn("cannot read %s", path);
    if (file && file != stdin)
        fclose(file);
    return read && check_tally(path, &tally);
}

static int compare_pointed_to(const void *first, const void *second)
{
    return compare_caches(*(struct job_cache *const *)first, *(struct job_cache *const *)second);
}

void job_sort(struct job *job)
{
    if (job->count)
        qsort(job->caches, job->count, sizeof(struct job_cache *), compare_pointed_to);
}

bool job_same_process(const struct job_cache *one, const struct job_cache *other)
{
    return compare_processes(one, other) == 0;
}

void job_free(struct job *job)
{
    for (size_t i = 0; i < job->count; i++)
        free(job->caches[i]->text);
    tdestroy(job->index, free);
    free(job->caches);
}
