/* What people are told: statistics, dumps and messages. */
#include "cache/report.h"

#include <inttypes.h>
#include <sys/resource.h>

#include "base/sized.h"
#include "cache/cache.h"
#include "rcu/read.h"
#include "tree/walk.h"

static struct pincache_stats stats_of(const struct pincache *cache)
{
    const struct counts *const counts = &cache->counts;

    cache_settle(cache);
    return (struct pincache_stats){
        .monitor = cache->settings.monitor,
        .max_bytes = cache->settings.max_bytes,
        .max_regions = cache->settings.max_regions,
        .pinned_bytes = count_of(&cache->room.bytes),
        .regions = count_of(&cache->room.regions),
        .hits = slots_hits(&cache->slots),
        .misses = count_of(&counts->misses),
        .uncached = count_of(&counts->uncached),
        .merges = count_of(&counts->merges),
        .evictions = count_of(&counts->evictions),
        .invalidations = count_of(&counts->invalidations),
        .pins = count_of(&counts->pins),
        .unpins = count_of(&counts->unpins),
        .pin_failures = count_of(&counts->pin_failures),
        .unpin_failures = count_of(&counts->unpin_failures),
        .hooks = cache->settings.monitor == PINCACHE_MONITOR_KERNEL && monitor_hooked(),
    };
}

int pincache_get_stats(struct pincache *cache, struct pincache_stats *stats)
{
    const int error = stats ? cache_check(cache) : -EINVAL;

    if (error)
        return error;
    const struct pincache_stats ours = stats_of(cache);
    return sized_write(stats, &ours, sizeof(ours));
}

static const char *monitor_name(const struct pincache *cache)
{
    static const char *const names[] = {
        [PINCACHE_MONITOR_KERNEL] = "kernel",
        [PINCACHE_MONITOR_HOST] = "host",
        [PINCACHE_MONITOR_OFF] = "off",
    };

    return names[cache->settings.monitor];
}

struct stats_text {
    char text[480];
};

static struct stats_text stats_text(const struct pincache *cache)
{
    const struct pincache_stats stats = stats_of(cache);
    struct stats_text line;

    snprintf(line.text, sizeof(line.text),
             "hits=%" PRIu64 " misses=%" PRIu64 " uncached=%" PRIu64 " merges=%" PRIu64 " evictions=%" PRIu64
             " invalidations=%" PRIu64 " pins=%" PRIu64 " unpins=%" PRIu64 " pin_failures=%" PRIu64
             " unpin_failures=%" PRIu64 " regions=%zu pinned_bytes=%zu hooks=%" PRIu64 " monitor=%s backend=%s",
             stats.hits, stats.misses, stats.uncached, stats.merges, stats.evictions, stats.invalidations, stats.pins,
             stats.unpins, stats.pin_failures, stats.unpin_failures, stats.regions, stats.pinned_bytes, stats.hooks,
             monitor_name(cache), cache->name);
    return line;
}

static bool print_record(struct interval found, FILE *out)
{
    const struct record *const record = found.value;
    const uint64_t state = atomic_load_explicit(&record->state, memory_order_relaxed);
    const char *const life = state & RECORD_LIVE ? "live" : state & RECORD_PENDING ? "pending" : "dead";
    const char *const kind = state & RECORD_TAGGED ? "tagged" : state & RECORD_STABLE ? "stable" : "plain";

    return fprintf(out, "  [0x%" PRIxPTR ", 0x%" PRIxPTR "] %s %s access 0x%x tag %" PRIu64 "\n", found.base,
                   found.bound, life, kind, record->region.access, record->region.tag) >= 0;
}

int pincache_dump(struct pincache *cache, FILE *out)
{
    const int error = out ? cache_check(cache) : -EINVAL;
    struct walk walk;

    if (error)
        return error;
    bool written = fprintf(out, "pincache: %s\n", stats_text(cache).text) >= 0;
    read_enter();
    walk_overlapping(&walk, tree_root(&cache->tree), 0, UINTPTR_MAX);
    while (written && walk_next(&walk))
        written = print_record(walk.at, out);
    read_leave();
    return written && fflush(out) == 0 ? 0 : -EIO;
}

void report_open(const struct pincache *cache)
{
    if (cache->settings.log == LOG_LEVEL_DEBUG)
        log_line("%s: opened with monitor=%s max_bytes=%zu max_regions=%zu", cache->name, monitor_name(cache),
                 cache->settings.max_bytes, cache->settings.max_regions);
}

void report_close(const struct pincache *cache)
{
    if (cache->settings.stats_at_close)
        log_line("%s", stats_text(cache).text);
}

void report_call(const struct pincache *cache, const char *call, const struct pincache_region *region, int error)
{
    log_line("%s: %s %p, %s, access 0x%x: %s", cache->name, call, region->addr, log_size(region->length).text,
             region->access, error ? strerror(-error) : "done");
}

enum warning { TOO_LARGE = 1, BACKEND_FULL = 2, UNPIN_FAILED = 4, NO_MEMORY = 8 };

/* A cache warns once of each kind of trouble, as a job may meet it millions of times. */
static bool is_news(struct pincache *cache, enum warning warning)
{
    return cache->settings.log >= LOG_LEVEL_WARN &&
           !(atomic_fetch_or_explicit(&cache->warned, warning, memory_order_relaxed) & warning);
}

/* The memlock limit, if the backend of @cache draws on it; else RLIM_INFINITY. */
static rlim_t memlock_of(const struct pincache *cache)
{
    struct rlimit limit;

    if (!(cache->backend.flags & PINCACHE_BACKEND_MEMLOCK) || getrlimit(RLIMIT_MEMLOCK, &limit))
        return RLIM_INFINITY;
    return limit.rlim_cur;
}

void report_no_room(struct pincache *cache, uint64_t bytes, int error)
{
    const size_t limit = cache->settings.max_bytes;

    /* A caller may meet -EAGAIN as a matter of course, and release something. */
    if (error == -EAGAIN && cache->settings.log == LOG_LEVEL_DEBUG)
        log_line("%s: no room for %s until a lease or an unpin ends", cache->name, log_size(bytes).text);
    if (error == -EAGAIN || !is_news(cache, TOO_LARGE))
        return;
    if (limit == cache->backend.default_max_bytes && memlock_of(cache) <= limit)
        log_line("cannot pin %s: RLIMIT_MEMLOCK is %s; raise it with ulimit -l", log_size(bytes).text,
                 log_size(memlock_of(cache)).text);
    else
        log_line("cannot pin %s: the cache's limit is %s; raise max_bytes or PINCACHE_MAX_BYTES", log_size(bytes).text,
                 log_size(limit).text);
}

void report_backend_full(struct pincache *cache, uint64_t bytes, int error)
{
    if (!is_news(cache, BACKEND_FULL))
        return;
    if (error == -ENOMEM && memlock_of(cache) != RLIM_INFINITY)
        log_line("cannot pin %s: %s is out of lockable memory, and nothing is idle; RLIMIT_MEMLOCK is %s; raise it "
                 "with ulimit -l, or hold fewer leases",
                 log_size(bytes).text, cache->name, log_size(memlock_of(cache)).text);
    else
        log_line("cannot pin %s: the backend (%s) is full (%s), and nothing is idle; hold fewer leases",
                 log_size(bytes).text, cache->name, strerror(-error));
}

void report_unpin_failure(struct pincache *cache, const struct pincache_region *region, int error)
{
    if (is_news(cache, UNPIN_FAILED))
        log_line("cannot unpin %s at %p (%s: %s); it counts against the limits, and is tried again until the cache "
                 "closes",
                 log_size(region->length).text, region->addr, cache->name, strerror(-error));
}

int report_no_memory(struct pincache *cache)
{
    if (is_news(cache, NO_MEMORY))
        log_line("cannot map memory for the cache's own records; check ulimit -v and vm.max_map_count");
    return -ENOMEM;
}
