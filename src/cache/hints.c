#include "cache/hints.h"

#include <errno.h>
#include <sys/mman.h>

#include "rcu/fork.h"
#include "rcu/os.h"
#include "rcu/read.h"
#include "tree/walk.h"

enum { FIRST_SHIFT = 64 - 8, MAX_KEYS = 4 };

static size_t buckets_at(unsigned shift)
{
    return (size_t)1 << (64 - shift);
}

static size_t bytes_at(unsigned shift)
{
    return buckets_at(shift) * sizeof(struct hint_bucket);
}

/* A table word, or 0. */
static uintptr_t map_table(struct hints *hints, unsigned shift)
{
    struct hint_bucket *const buckets = os_map(bytes_at(shift));

    if (!buckets)
        return 0;
    if (!fork_wipe(buckets, bytes_at(shift))) {
        os_unmap(buckets, bytes_at(shift));
        return 0;
    }
    hints->mapped[shift] = buckets;
    return (uintptr_t)buckets | shift;
}

int hints_init(struct hints *hints)
{
    const uintptr_t table = map_table(hints, FIRST_SHIFT);

    atomic_store_explicit(&hints->table, table, memory_order_relaxed);
    return table ? 0 : -ENOMEM;
}

void hints_destroy(struct hints *hints)
{
    for (unsigned shift = 1; shift < ARRAY_SIZE(hints->mapped); shift++)
        if (hints->mapped[shift])
            os_unmap(hints->mapped[shift], bytes_at(shift));
}

/* The hashes at which @record is hinted from the start. Returns how many. */
static inline unsigned keys_of(const struct record *record, uint64_t keys[MAX_KEYS])
{
    const uintptr_t base = (uintptr_t)record->region.addr;
    const unsigned grain = hint_grain_of(record), bits = HINT_PAGE_BITS + grain;
    unsigned count = 0;

    keys[count++] = hint_hash(base, 0, record->region.tag);
    for (uintptr_t piece = base >> bits; grain && piece <= (base + record->region.length - 1) >> bits; piece++)
        keys[count++] = hint_hash(piece << bits, grain, record->region.tag);
    return count;
}

static struct record *in_way(const struct hint_bucket *bucket, unsigned way)
{
    /* Pairs with set_way(), as in hint_first(). */
    return atomic_load_explicit(&bucket->way[way], memory_order_acquire);
}

static void set_way(struct hint_bucket *bucket, unsigned way, uint64_t hash, struct record *record)
{
    const uint64_t others = atomic_load_explicit(&bucket->marks, memory_order_relaxed) & ~(UINT64_C(0xff) << 8 * way);

    /* Pairs with hint_first(). */
    atomic_store_explicit(&bucket->way[way], record, memory_order_release);
    atomic_store_explicit(&bucket->marks, others | hint_mark(hash) << 8 * way, memory_order_relaxed);
}

/* The way that has this very hint; else that of a dead record which would shadow it; else an empty one; or HINT_WAYS.
 */
static unsigned way_for(const struct hint_bucket *bucket, uint64_t hash, const struct record *record)
{
    unsigned best = HINT_WAYS;

    for (uint64_t matches = hint_matches(bucket, hash); matches; matches &= matches - 1) {
        const unsigned way = hint_way(matches);
        const struct record *const other = in_way(bucket, way);

        if (other == record)
            return way;
        if (best == HINT_WAYS && other && !(atomic_load_explicit(&other->state, memory_order_relaxed) & RECORD_ALIVE))
            best = way;
    }
    for (unsigned way = 0; best == HINT_WAYS && way < HINT_WAYS; way++)
        if (!in_way(bucket, way))
            best = way;
    return best;
}

/* In a full bucket, way @victim is taken, or none if that is HINT_WAYS. Writes nothing if the hint is there. */
static void put(struct hint_bucket *bucket, uint64_t hash, struct record *record, unsigned victim)
{
    unsigned way = way_for(bucket, hash, record);

    if (way < HINT_WAYS && in_way(bucket, way) == record)
        return;
    way = way < HINT_WAYS ? way : victim;
    if (way < HINT_WAYS)
        set_way(bucket, way, hash, record);
}

static void put_all(uintptr_t table, struct record *record)
{
    uint64_t keys[MAX_KEYS];

    for (unsigned i = 0, count = keys_of(record, keys); i < count; i++)
        put(hint_bucket_in(table, keys[i]), keys[i], record, (uint16_t)keys[i] % HINT_WAYS);
}

static void fill(uintptr_t table, const struct tree *tree)
{
    struct walk walk;

    read_enter();
    walk_overlapping(&walk, tree_root(tree), 0, UINTPTR_MAX);
    while (walk_next(&walk))
        put_all(table, walk.at.value);
    read_leave();
}

/* A program tends to use one kind of a long region's hints, and the others give way, so it counts as one and a half. */
static bool crowded(const struct hints *hints, uintptr_t table, size_t regions)
{
    return 2 * regions + atomic_load_explicit(&hints->long_regions, memory_order_relaxed) >
           buckets_at(table & 63) * HINT_WAYS;
}

static NOINLINE void grow(struct hints *hints, const struct tree *tree, size_t regions)
{
    /* Not a lock: whoever finds it taken goes on with the old table. Pairs with the store below. */
    if (atomic_exchange_explicit(&hints->growing, true, memory_order_acquire))
        return;

    const uintptr_t old = atomic_load_explicit(&hints->table, memory_order_relaxed);
    const unsigned shift = old & 63;
    const uintptr_t table = crowded(hints, old, regions) ? map_table(hints, shift - 1) : 0;
    if (table) {
        fill(table, tree);
        /* Pairs with hints_table(). */
        atomic_store_explicit(&hints->table, table, memory_order_release);
        /* A late reader of the old table finds zeros, which are no hints. */
        madvise(hints->mapped[shift], bytes_at(shift), MADV_DONTNEED);
    }
    atomic_store_explicit(&hints->growing, false, memory_order_release);
}

void hints_add(struct hints *hints, struct record *record, const struct tree *tree, size_t regions)
{
    const uintptr_t table = hints_table(hints);

    put_all(table, record);
    if (hint_grain_of(record))
        atomic_fetch_add_explicit(&hints->long_regions, 1, memory_order_relaxed);
    if (unlikely(crowded(hints, table, regions)))
        grow(hints, tree, regions);
}

void hints_remove(struct hints *hints, const struct record *record)
{
    uint64_t keys[MAX_KEYS];

    for (unsigned i = 0, count = keys_of(record, keys); i < count; i++) {
        struct hint_bucket *const bucket = hints_bucket(hints, keys[i]);

        for (uint64_t matches = hint_matches(bucket, keys[i]); matches; matches &= matches - 1)
            if (hint_first(bucket, matches) == record)
                set_way(bucket, hint_way(matches), 0, NULL);
    }
    if (hint_grain_of(record))
        atomic_fetch_sub_explicit(&hints->long_regions, 1, memory_order_relaxed);
}

void hints_repair(struct hints *hints, struct record *record, uintptr_t addr, bool by_tree, uint64_t turn)
{
    const bool first_page = (addr ^ (uintptr_t)record->region.addr) >> HINT_PAGE_BITS == 0;
    const uint64_t page = hint_hash(addr, 0, record->region.tag);
    const uint64_t lost = hint_hash(addr, first_page ? 0 : hint_grain_of(record), record->region.tag);

    if (by_tree)
        put(hints_bucket(hints, lost), lost, record, (unsigned)(turn % HINT_WAYS));
    put(hints_bucket(hints, page), page, record, HINT_WAYS);
}
