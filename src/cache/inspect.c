/* Looking at a cache: its statistics, and the dump of its regions. */
#include <inttypes.h>

#include "base/os.h"
#include "base/sized.h"
#include "cache/cache.h"
#include "tree/walk.h"

static struct pincache_stats read_stats(struct pincache *cache)
{
    const struct settings *const settings = &cache->settings;

    cache_settle(cache);
    struct pincache_stats stats = statistics_of(&cache->counts, &cache->opened);
    stats.monitor = settings->monitor;
    stats.max_bytes = settings->max_bytes;
    stats.max_regions = settings->max_regions;
    stats.max_device_bytes = settings->max_device_bytes;
    stats.max_idle_ms = settings->max_idle_ms;
    stats.pinned_bytes = count_of(&cache->quota.charged.bytes[MEMORY_HOST]);
    stats.device_bytes = count_of(&cache->quota.charged.bytes[MEMORY_DEVICE]);
    stats.regions = count_of(&cache->quota.charged.regions);
    stats.hits = hazard_uses(&cache->hazards);
    stats.hooks = cache->hooks || (cache->kernel && validation_in_force());
    return stats;
}

int pincache_get_stats(struct pincache *cache, struct pincache_stats *stats)
{
    const int error = stats ? cache_check(cache) : -EINVAL;

    if (error)
        return error;
    const struct pincache_stats ours = read_stats(cache);
    return sized_write(stats, &ours, sizeof(ours));
}

/* A copy of one snapshot. Printing from the tree would hold a read section open for as long as the stream blocks. */
struct dump {
    size_t bytes, count;
    struct dump_row {
        uintptr_t base, bound;
        uint64_t state, tag;
        enum kind kind;
        bool leased;
    } row[];
};

static struct dump *copy_regions(struct pincache *cache)
{
    const struct srcu_reader reader = srcu_read_lock();
    const struct node *const root = tree_root(&cache->tree);
    const size_t bytes = sizeof(struct dump) + tree_size(root) * sizeof(struct dump_row);
    struct dump *const dump = os_reserve(bytes);
    struct walk walk;

    if (dump) {
        const struct hazard_set *const hazards = reclaim_lock(cache);

        dump->bytes = bytes;
        for (walk_overlapping(&walk, root, 0, UINTPTR_MAX); walk_next(&walk);) {
            const struct record *const record = walk.at.value;
            const uint64_t state = record_state(record);
            const bool leased = hazard_set_has(hazards, record) || record_leases(state);

            dump->row[dump->count++] =
                (struct dump_row){walk.at.base, walk.at.bound, state, record->region.tag, record->kind, leased};
        }
        reclaim_unlock(&cache->reclaim);
    }
    srcu_read_unlock(reader);
    return dump;
}

static bool print_row(const struct dump_row *row, FILE *out)
{
    const char *const life = row->state & RECORD_LIVE ? "live" : row->state & RECORD_PENDING ? "pending" : "dead";
    const char *const kind = row->kind == KIND_TAGGED ? "tagged" : row->kind == KIND_STABLE ? "stable" : "plain";

    return fprintf(out, "  [0x%" PRIxPTR ", 0x%" PRIxPTR "] %s %s access 0x%x tag %" PRIu64 "%s\n", row->base,
                   row->bound, life, kind, (unsigned)row->state & RIGHTS, row->tag, row->leased ? " leased" : "") >= 0;
}

int pincache_dump(struct pincache *cache, FILE *out)
{
    const int error = out ? cache_check(cache) : -EINVAL;

    if (error)
        return error;
    const struct pincache_stats stats = read_stats(cache);
    bool written = fprintf(out, "pincache: %s\n", statistics_line(&stats, &cache->settings).text) >= 0;
    struct dump *const dump = copy_regions(cache);
    if (!dump)
        return -ENOMEM;
    for (size_t i = 0; written && i < dump->count; i++)
        written = print_row(&dump->row[i], out);
    os_unmap(dump, dump->bytes);
    return written && fflush(out) == 0 ? 0 : -EIO;
}
