#include "cache/hints.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/fork.h"
#include "base/os.h"
#include "rcu/read.h"
#include "tree/walk.h"

enum { NO_WAY = HINT_WAYS, FIRST_BUCKETS = 256, MAX_KEYS = 4, WORTH_TRIMMING = 256 << 10 };

static size_t bytes_of(struct hint_table table)
{
    return table.mask + sizeof(struct hint_bucket);
}

/* The result's buckets are NULL if memory ran out. */
static struct hint_table map_table(size_t bytes)
{
    struct hint_bucket *buckets = os_map(bytes);

    if (buckets && !fork_wipe(buckets, bytes)) {
        os_unmap(buckets, bytes);
        buckets = NULL;
    }
    return (struct hint_table){buckets, bytes - sizeof(*buckets)};
}

static void publish_table(struct hints *hints, struct hint_table table)
{
    hints->mapped[hints->tables++] = table;
    /* Both pair with hints_table(). */
    atomic_store_explicit(&hints->buckets, table.buckets, memory_order_release);
    atomic_store_explicit(&hints->mask, table.mask, memory_order_release);
}

int hints_init(struct hints *hints)
{
    const struct hint_table table = map_table(FIRST_BUCKETS * sizeof(struct hint_bucket));

    if (!table.buckets)
        return -ENOMEM;
    publish_table(hints, table);
    return 0;
}

void hints_destroy(struct hints *hints)
{
    for (unsigned i = 0; i < hints->tables; i++)
        os_unmap(hints->mapped[i].buckets, bytes_of(hints->mapped[i]));
}

/* Store the hashes under which hints_add() hints @record. Returns how many there are. */
static inline unsigned keys_of(const struct record *record, uint64_t keys[MAX_KEYS])
{
    const uintptr_t base = (uintptr_t)record->region.addr, size_class = hint_class_of(record);
    unsigned count = 0;

    keys[count++] = hint_hash(base, 0, record->region.tag);
    for (uintptr_t within = base; size_class && within - base < record->region.length;
         within = (within | size_class | (HINT_PAGE - 1)) + 1)
        keys[count++] = hint_hash(within, size_class, record->region.tag);
    return count;
}

static struct record *in_way(const struct hint_bucket *bucket, unsigned way)
{
    /* Pairs with set_way(), as in hint_first(). */
    return atomic_load_explicit(&bucket->way[way], memory_order_acquire);
}

static void set_way(struct hint_bucket *bucket, unsigned way, uint64_t hash, struct record *record)
{
    const uint64_t others =
        atomic_load_explicit(&bucket->fingerprints, memory_order_relaxed) & ~(UINT64_C(0xff) << 8 * way);

    /* Pairs with hint_first(). */
    atomic_store_explicit(&bucket->way[way], record, memory_order_release);
    atomic_store_explicit(&bucket->fingerprints, others | hint_fingerprint(hash) << 8 * way, memory_order_relaxed);
}

/* The way to use: one with this very hint; else a dead record's with the same fingerprint; else an empty one. */
static unsigned way_for(const struct hint_bucket *bucket, uint64_t hash, const struct record *record)
{
    unsigned best = NO_WAY;

    for (uint64_t matches = hint_matches(bucket, hash); matches; matches &= matches - 1) {
        const unsigned way = hint_way(matches);
        const struct record *const other = in_way(bucket, way);

        if (other == record)
            return way;
        if (best == NO_WAY && other && !(record_state(other) & RECORD_ALIVE))
            best = way;
    }
    for (unsigned way = 0; best == NO_WAY && way < HINT_WAYS; way++)
        if (!in_way(bucket, way))
            best = way;
    return best;
}

/* Add a hint, unless it is there. If the bucket is full, replace way @victim, or give up if that is NO_WAY. */
static void put(struct hint_bucket *bucket, uint64_t hash, struct record *record, unsigned victim)
{
    const unsigned way = way_for(bucket, hash, record);

    if (way != NO_WAY && in_way(bucket, way) != record)
        set_way(bucket, way, hash, record);
    else if (way == NO_WAY && victim != NO_WAY)
        set_way(bucket, victim, hash, record);
}

/* Many regions die without a hit, so a region of class 0 is hinted only by its first hit, through hints_repair(). */
static bool is_hinted(const struct record *record)
{
    return record_state(record) & RECORD_EVER_HIT || hint_class_of(record);
}

static void put_all(struct hint_table table, struct record *record)
{
    uint64_t keys[MAX_KEYS];

    if (!is_hinted(record))
        return;
    for (unsigned i = 0, count = keys_of(record, keys); i < count; i++)
        put(hint_bucket_in(table, keys[i]), keys[i], record, (uint8_t)keys[i] % HINT_WAYS);
}

static void fill(struct hint_table table, const struct tree *tree)
{
    struct walk walk;

    read_enter();
    walk_overlapping(&walk, tree_root(tree), 0, UINTPTR_MAX);
    while (walk_next(&walk))
        put_all(table, walk.at.value);
    read_leave();
}

/* Whether @table would be over half full. A long region counts as 1.5 hints, as a program seldom needs all of its. */
static bool crowded(const struct hints *hints, struct hint_table table, size_t regions)
{
    return 2 * regions + atomic_load_explicit(&hints->long_regions, memory_order_relaxed) >
           bytes_of(table) / sizeof(struct hint_bucket) * HINT_WAYS;
}

/* One thread at a time changes the table's size. Another that finds the flag set goes on with the table as it is. */
static bool begin_resize(struct hints *hints)
{
    /* Pairs with end_resize(). */
    return !atomic_exchange_explicit(&hints->resizing, true, memory_order_acquire);
}

static void end_resize(struct hints *hints)
{
    atomic_store_explicit(&hints->resizing, false, memory_order_release);
}

/* Use the first @bytes of the newest mapping, and give the rest of its memory back. */
static void resize_in_place(struct hints *hints, size_t bytes, const struct tree *tree)
{
    const struct hint_table old = hints_table(hints), table = {old.buckets, bytes - sizeof(*old.buckets)};

    madvise(old.buckets, bytes_of(old), MADV_DONTNEED);
    /* Pairs with hints_table(). */
    atomic_store_explicit(&hints->mask, table.mask, memory_order_release);
    fill(table, tree);
}

static NOINLINE void grow(struct hints *hints, const struct tree *tree, size_t regions)
{
    if (!begin_resize(hints))
        return;

    const struct hint_table old = hints_table(hints);
    struct hint_table table;
    if (crowded(hints, old, regions)) {
        if (old.mask < hints->mapped[hints->tables - 1].mask) {
            resize_in_place(hints, 2 * bytes_of(old), tree);
        } else if ((table = map_table(2 * bytes_of(old))).buckets) {
            fill(table, tree);
            publish_table(hints, table);
            /* A late reader of the old table finds zeros, which are no hints. */
            madvise(old.buckets, bytes_of(old), MADV_DONTNEED);
        }
    }
    end_resize(hints);
}

void hints_add(struct hints *hints, struct record *record, const struct tree *tree, size_t regions)
{
    const struct hint_table table = hints_table(hints);

    put_all(table, record);
    if (hint_class_of(record))
        atomic_fetch_add_explicit(&hints->long_regions, 1, memory_order_relaxed);
    if (unlikely(crowded(hints, table, regions)))
        grow(hints, tree, regions);
}

void hints_trim(struct hints *hints, const struct tree *tree, size_t regions)
{
    if (!begin_resize(hints))
        return;

    const struct hint_table old = hints_table(hints);
    struct hint_table table = old;
    while (bytes_of(table) > FIRST_BUCKETS * sizeof(struct hint_bucket) && !crowded(hints, table, 8 * regions))
        table.mask = bytes_of(table) / 2 - sizeof(struct hint_bucket);
    if (bytes_of(old) - bytes_of(table) >= WORTH_TRIMMING)
        resize_in_place(hints, bytes_of(table), tree);
    end_resize(hints);
}

void hints_remove(struct hints *hints, const struct record *record)
{
    uint64_t keys[MAX_KEYS];

    if (!is_hinted(record))
        return;
    for (unsigned i = 0, count = keys_of(record, keys); i < count; i++) {
        struct hint_bucket *const bucket = hints_bucket(hints, keys[i]);

        for (uint64_t matches = hint_matches(bucket, keys[i]); matches; matches &= matches - 1)
            if (hint_first(bucket, matches) == record)
                set_way(bucket, hint_way(matches), 0, NULL);
    }
    if (hint_class_of(record))
        atomic_fetch_sub_explicit(&hints->long_regions, 1, memory_order_relaxed);
}

void hints_repair(struct hints *hints, struct record *record, uintptr_t addr, bool by_tree, uint64_t turn)
{
    const bool first_page = hint_in_first_page(record, addr);
    const uint64_t page = hint_hash(addr, 0, record->region.tag);
    const uint64_t lost = hint_hash(addr, first_page ? 0 : hint_class_of(record), record->region.tag);

    if (by_tree || first_page)
        put(hints_bucket(hints, lost), lost, record, (unsigned)(turn % HINT_WAYS));
    if (!first_page)
        put(hints_bucket(hints, page), page, record, NO_WAY);
}
