#include "cache/hints.h"

#include <errno.h>
#include <sys/mman.h>

#include "rcu/fork.h"
#include "rcu/os.h"
#include "rcu/read.h"
#include "tree/walk.h"

enum {
    FIRST_SHIFT = 64 - 8,
    /* A full bucket admits one in this many hints for inner pages, so random offsets rarely write a shared line. */
    INNER_ADMISSION = 32,
};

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

static uint64_t first_page_hash(const struct record *record)
{
    return hint_hash((uintptr_t)record->region.addr, record->region.tag);
}

/* The way that holds @record, or HINT_WAYS. */
static unsigned way_of(const struct hint_bucket *bucket, const struct record *record)
{
    unsigned way = 0;

    while (way < HINT_WAYS && atomic_load_explicit(&bucket->way[way], memory_order_relaxed) != record)
        way++;
    return way;
}

/* The way for a new hint: that of a dead record with the same mark, which would shadow it; an empty one; or none. */
static unsigned vacant_way(const struct hint_bucket *bucket, uint64_t hash)
{
    for (uint64_t matches = hint_matches(bucket, hash); matches; matches &= matches - 1) {
        const struct record *const record = hint_first(bucket, matches);

        if (!record || !(atomic_load_explicit(&record->state, memory_order_relaxed) & RECORD_ALIVE))
            return (unsigned)__builtin_ctzll(matches) / 8;
    }
    return way_of(bucket, NULL);
}

static void set_way(struct hint_bucket *bucket, unsigned way, uint64_t hash, struct record *record)
{
    const uint64_t others = atomic_load_explicit(&bucket->marks, memory_order_relaxed) & ~(UINT64_C(0xff) << 8 * way);

    /* Pairs with hint_first(). */
    atomic_store_explicit(&bucket->way[way], record, memory_order_release);
    atomic_store_explicit(&bucket->marks, others | hint_mark(hash) << 8 * way, memory_order_relaxed);
}

static void put(struct hint_bucket *bucket, uint64_t hash, struct record *record, uint64_t turn)
{
    const unsigned way = vacant_way(bucket, hash);

    set_way(bucket, way < HINT_WAYS ? way : (unsigned)(turn % HINT_WAYS), hash, record);
}

static void fill(uintptr_t table, const struct tree *tree)
{
    struct walk walk;

    read_enter();
    walk_overlapping(&walk, tree_root(tree), 0, UINTPTR_MAX);
    while (walk_next(&walk)) {
        const uint64_t hash = first_page_hash(walk.at.value);

        put(hint_bucket_in(table, hash), hash, walk.at.value, hash);
    }
    read_leave();
}

static bool crowded(uintptr_t table, size_t regions)
{
    return regions > buckets_at(table & 63) * HINT_WAYS / 2;
}

static NOINLINE void grow(struct hints *hints, const struct tree *tree, size_t regions)
{
    /* Not a lock: whoever finds it taken goes on with the old table. Pairs with the store below. */
    if (atomic_exchange_explicit(&hints->growing, true, memory_order_acquire))
        return;

    const uintptr_t old = atomic_load_explicit(&hints->table, memory_order_relaxed);
    const unsigned shift = old & 63;
    const uintptr_t table = crowded(old, regions) ? map_table(hints, shift - 1) : 0;
    if (table) {
        fill(table, tree);
        /* Pairs with hints_bucket(). */
        atomic_store_explicit(&hints->table, table, memory_order_release);
        /* A late reader of the old table finds zeros, which are no hints. */
        madvise(hints->mapped[shift], bytes_at(shift), MADV_DONTNEED);
    }
    atomic_store_explicit(&hints->growing, false, memory_order_release);
}

void hints_add(struct hints *hints, struct record *record, const struct tree *tree, size_t regions)
{
    const uint64_t hash = first_page_hash(record);

    put(hints_bucket(hints, hash), hash, record, hash);
    if (unlikely(crowded(atomic_load_explicit(&hints->table, memory_order_relaxed), regions)))
        grow(hints, tree, regions);
}

void hints_repair(struct hints *hints, struct record *record, uintptr_t addr, uint64_t turn)
{
    const uint64_t hash = hint_hash(addr, record->region.tag);
    struct hint_bucket *const bucket = hints_bucket(hints, hash);
    const bool first_page = (addr ^ (uintptr_t)record->region.addr) >> HINT_PAGE_BITS == 0;

    if (first_page || turn % INNER_ADMISSION == 0 || way_of(bucket, NULL) < HINT_WAYS)
        put(bucket, hash, record, turn);
}

void hints_remove(struct hints *hints, const struct record *record)
{
    struct hint_bucket *const bucket = hints_bucket(hints, first_page_hash(record));
    const unsigned way = way_of(bucket, record);

    if (way < HINT_WAYS)
        set_way(bucket, way, 0, NULL);
}
