#include "config/advice.h"

#include <inttypes.h>
#include <stdarg.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/log.h"

enum {
    NOTABLE_SHARE = 100,   /* an event gets advice if it happens in more than 1 of 100 acquires */
    LISTED_HOTSPOTS = 5,   /* advice names at most this many mappings */
    MANY_PROBES = 1000000, /* about half a second of system calls */
};

void totals_add(struct totals *totals, const struct snapshot *snapshot)
{
    const struct pincache_stats *const stats = &snapshot->stats;

    for (const struct stats_member *member = stats_members; member->name; member++)
        if (member->additive)
            stats_member_set(&totals->stats, member,
                             stats_member_get(&totals->stats, member) + stats_member_get(stats, member));
    for (size_t reason = 0; reason < PINCACHE_UNCACHED_REASONS; reason++)
        totals->stats.uncached_by[reason] += stats->uncached_by[reason];
    for (size_t i = 0; i < snapshot->hotspots.used; i++)
        hotspots_add(&totals->hotspots, &snapshot->hotspots.entries[i]);
    if (stats->evictions > totals->most_evicting.evictions)
        totals->most_evicting = *stats;
    if (stats->monitor == PINCACHE_MONITOR_KERNEL && !stats->hooks)
        totals->probing_hits += stats->hits;
}

#define USE_WIDE "set the environment variable PINCACHE_MONITOR=wide and preload libpincache-hooks"
#define OR_STABLE ", or have the program pass the C constant PINCACHE_STABLE and invalidate the memory itself."

struct advice advice_for_reason(int reason)
{
    switch (reason) {
    case PINCACHE_UNCACHED_ASKED:
        return (struct advice){"the program passed the C constant PINCACHE_UNCACHED",
                               "Leave that flag out where a key need not die with its lease."};
    case PINCACHE_UNCACHED_OFF:
        return (struct advice){"the monitor is off, by choice or for lack of userfaultfd",
                               "Unless it was turned off on purpose, allow userfaultfd, or " USE_WIDE
                               "; pincache-info says which works here."};
    case PINCACHE_UNCACHED_SHARED:
        return (struct advice){"it is shared memory, which can lose its pages unseen by the kernel monitor",
                               "If no other process truncates it, " USE_WIDE OR_STABLE};
    case PINCACHE_UNCACHED_FILE:
        return (struct advice){
            "it is a private mapping of a file, which can lose its pages unseen by the kernel monitor",
            "Move the buffer to the heap, or " USE_WIDE OR_STABLE};
    case PINCACHE_UNCACHED_UNREADABLE:
        return (struct advice){"the CPU cannot read it, so it is taken for a device's memory",
                               "Have the program call pincache_acquire_tagged() with the id of the allocation."};
    case PINCACHE_UNCACHED_REFUSED:
        return (struct advice){"the kernel would not watch it, as when another userfaultfd does",
                               "Turn the other monitor off (for libfabric, set the environment variable "
                               "FI_MR_CACHE_MONITOR=disabled), or " USE_WIDE "."};
    case PINCACHE_UNCACHED_BUDGET:
        return (struct advice){"so many mappings are watched that more could use up vm.max_map_count",
                               "Raise the sysctl vm.max_map_count, or " USE_WIDE
                               ", or take buffers from fewer, larger mappings, as <pincache/pool.h> does."};
    case PINCACHE_UNCACHED_BUSY:
        return (struct advice){"other threads kept unmapping memory, so that no hit could be confirmed",
                               "Have those threads keep their memory, or take buffers from <pincache/pool.h>."};
    case PINCACHE_UNCACHED_TOO_LONG:
        return (struct advice){"in whole pages it is longer than the backend's longest region",
                               "Align the buffer to a page, or send it in pieces with pincache_acquire_prefix()."};
    case PINCACHE_UNCACHED_HEAP_END:
        return (struct advice){"it lay in the last page of the heap at its first use",
                               "None is needed: the next use of each buffer is cached."};
    default:
        return (struct advice){"of something that this release does not know", "Use a later pincache-info."};
    }
}

/* Callers print a fraction as two integers, as %f would follow the program's locale. */
__attribute__((format(printf, 1, 2))) static struct advice_text phrase(const char *format, ...)
{
    struct advice_text result;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(result.text, sizeof(result.text), format, arguments);
    va_end(arguments);
    return result;
}

struct advice_text advice_duration(uint64_t nanoseconds)
{
    const uint64_t unit = nanoseconds >= SECOND ? SECOND : nanoseconds >= MILLISECOND ? MILLISECOND : MICROSECOND;
    const char *const symbol = unit == SECOND ? "s" : unit == MILLISECOND ? "ms" : "us";

    return phrase("%" PRIu64 ".%" PRIu64 " %s", nanoseconds / unit, nanoseconds % unit * 10 / unit, symbol);
}

struct advice_text advice_summary(const struct pincache_stats *stats)
{
    const uint64_t acquires = stats_acquires(stats);

    if (!acquires)
        return phrase("nothing was acquired");
    /* Rounded down, so that 100.0% means all. */
    const unsigned permille = (unsigned)((unsigned __int128)stats->hits * 1000 / acquires);
    return phrase("%u.%u%% of %" PRIu64 " acquires hit, and registration took %s", permille / 10, permille % 10,
                  acquires, advice_duration(stats->pin_nanoseconds).text);
}

static bool is_notable(const struct pincache_stats *stats, uint64_t count)
{
    return count > stats_acquires(stats) / NOTABLE_SHARE;
}

#define RAISE_LIMITS                                                                                 \
    "Raise the limit that is reached: ulimit -l, or the environment variable PINCACHE_MAX_BYTES or " \
    "PINCACHE_MAX_REGIONS."

/* The evictions that a limit caused. A flush evicts too, so this is 0 unless some limit may have been reached. */
static uint64_t forced_evictions(const struct totals *totals)
{
    const struct pincache_stats *const worst = &totals->most_evicting;
    const bool limited = worst->peak_pinned_bytes >= worst->max_bytes / 2 || worst->pins > worst->max_regions ||
                         worst->max_device_bytes != SIZE_MAX || totals->stats.pin_failures;

    return limited ? totals->stats.evictions : 0;
}

/*
 * A miss on cacheable memory is a first use, or else the earlier region was evicted, invalidated or expired. Blame the
 * commonest of those three, unless it explains no more than a quarter of the misses.
 */
static struct advice advice_for_misses(const struct totals *totals)
{
    const struct pincache_stats *const stats = &totals->stats;
    const uint64_t evictions = forced_evictions(totals);
    const uint64_t commonest = MAX(evictions, MAX(stats->invalidations, stats->expirations));

    if (commonest <= stats->misses / 4)
        return (struct advice){"most buffers are new, or are longer or need more rights than before",
                               "A first use always misses. If this goes on, reuse buffers, or take them from "
                               "<pincache/pool.h>."};
    if (commonest == evictions)
        return (struct advice){"regions are evicted before their next use", RAISE_LIMITS};
    if (commonest == stats->invalidations)
        return (struct advice){
            "the program gives buffers back between uses",
            "Reuse buffers, or take them from <pincache/pool.h>. With glibc, the environment variables "
            "MALLOC_MMAP_MAX_=0 and MALLOC_TRIM_THRESHOLD_=4000000000 make free keep its memory."};
    return (struct advice){"idle regions expire before their next use",
                           "Raise the environment variable PINCACHE_MAX_IDLE, or set it to unlimited."};
}

struct adviser {
    const struct totals *totals;
    void (*say)(const char *trouble, const char *remedy);
    unsigned said;
    uint64_t explained[PINCACHE_UNCACHED_REASONS]; /* the uncached uses that advise_on_mappings() has covered */
};

static void tell(struct adviser *adviser, const char *what, struct advice advice)
{
    char trouble[2 * sizeof(struct advice_text)];

    snprintf(trouble, sizeof(trouble), "%s, because %s", what, advice.cause);
    adviser->say(trouble, advice.remedy);
    adviser->said++;
}

static void advise_on_mappings(struct adviser *adviser)
{
    const struct pincache_stats *const stats = &adviser->totals->stats;
    const struct hotspots *const table = &adviser->totals->hotspots;

    for (size_t i = 0; i < table->used && adviser->said < LISTED_HOTSPOTS; i++) {
        const struct hotspot *const hotspot = &table->entries[i];
        const bool cached = hotspot->reason == REASON_MISS;
        /* A few large buffers can cost more than many small ones. */
        const bool costly = hotspot->pin_nanoseconds >= SECOND / 10;

        if (hotspot->count < 2 || !(costly || is_notable(stats, hotspot->count)))
            continue;
        tell(adviser,
             phrase("%s %s %" PRIu64 " times, which took %s (the last was %s at 0x%" PRIx64 ")", hotspot->name,
                    cached ? "missed" : "went uncached", hotspot->count, advice_duration(hotspot->pin_nanoseconds).text,
                    log_size(hotspot->length).text, hotspot->addr)
                 .text,
             cached ? advice_for_misses(adviser->totals) : advice_for_reason(hotspot->reason));
        if (!cached)
            adviser->explained[hotspot->reason] += hotspot->count;
    }
}

/* Uncached uses that are spread over too many mappings for any one to stand out. */
static void advise_on_reasons(struct adviser *adviser)
{
    const struct pincache_stats *const stats = &adviser->totals->stats;

    for (int reason = 0; reason < PINCACHE_UNCACHED_REASONS; reason++) {
        const uint64_t explained = adviser->explained[reason];
        const uint64_t rest = stats->uncached_by[reason] - MIN(explained, stats->uncached_by[reason]);

        if (rest > 1 && is_notable(stats, rest))
            tell(adviser, phrase("%smemory went uncached %" PRIu64 " times", explained ? "other " : "", rest).text,
                 advice_for_reason(reason));
    }
}

static void advise_on_counts(struct adviser *adviser)
{
    const struct pincache_stats *const stats = &adviser->totals->stats, *const full = &adviser->totals->most_evicting;
    const uint64_t evictions = forced_evictions(adviser->totals);

    if (is_notable(stats, evictions) && evictions > stats->misses / 4)
        tell(adviser,
             phrase("%" PRIu64
                    " regions were evicted (where it was worst, max_bytes is %s, with a peak of %s, and max_regions "
                    "is %s)",
                    evictions, log_size(full->max_bytes).text, log_size(full->peak_pinned_bytes).text,
                    log_count(full->max_regions).text)
                 .text,
             (struct advice){"the buffers in use do not fit", RAISE_LIMITS});
    if (is_notable(stats, stats->refusals))
        tell(adviser, phrase("%" PRIu64 " acquires were refused", stats->refusals).text,
             (struct advice){"leases left no room", RAISE_LIMITS " Or hold fewer leases at once."});
    if (is_notable(stats, stats->pin_failures))
        tell(adviser, phrase("%" PRIu64 " pins failed", stats->pin_failures).text,
             (struct advice){"the backend filled up before the cache's own limits, or rejected the memory",
                             "Raise ulimit -l, or lower the environment variable PINCACHE_MAX_BYTES to what the "
                             "backend holds. With the variable PINCACHE_LOG=debug, each failure is printed."});
    if (stats->unpin_failures)
        tell(adviser, phrase("%" PRIu64 " unpins failed", stats->unpin_failures).text,
             (struct advice){"the backend would not give a region up",
                             "Unbind memory windows before releasing their lease. With the environment variable "
                             "PINCACHE_LOG=debug, each failure is printed."});
    if (adviser->totals->probing_hits >= MANY_PROBES)
        tell(adviser, phrase("up to %" PRIu64 " hits made a system call", adviser->totals->probing_hits).text,
             (struct advice){"libpincache-hooks was not in force",
                             "Put libpincache-hooks first in the environment variable LD_PRELOAD."});
}

unsigned advice_give(struct totals *totals, void (*say)(const char *trouble, const char *remedy))
{
    struct adviser adviser = {.totals = totals, .say = say};

    hotspots_sort(&totals->hotspots);
    advise_on_mappings(&adviser);
    advise_on_reasons(&adviser);
    advise_on_counts(&adviser);
    return adviser.said;
}
