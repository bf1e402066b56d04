/* Random calls on a pool, against a plain list of its live blocks. */
#include "support/pool_rig.h"

enum { ENTRIES = 48, ROUNDS = 24, STEPS = 2500 };

struct entry {
    char *addr; /* NULL if the entry is empty */
    size_t size, align;
    const struct pincache_region *region;
    unsigned char byte;
};

struct model {
    struct rig *rig;
    struct random random;
    size_t max_bytes;
    struct entry entries[ENTRIES];
};

/* What a block takes up, as the manual says. */
static size_t extent(size_t size)
{
    const size_t unit = size > SEGMENT ? PAGE : 16;

    return (size + unit - 1) / unit * unit;
}

/* The start and the end of a segment's whole pages. */
static char *start_of(const struct rig_segment *segment)
{
    return segment->addr + -(uintptr_t)segment->addr % PAGE;
}

static char *end_of(const struct rig_segment *segment)
{
    return segment->addr + segment->size - ((uintptr_t)segment->addr + segment->size) % PAGE;
}

/* The distance from @from to the next live block, or to @end. */
static size_t gap_at(const struct model *model, const char *from, const char *end)
{
    for (const struct entry *entry = model->entries; entry < model->entries + ENTRIES; entry++)
        if (entry->addr >= from && entry->addr < end)
            end = entry->addr;
    return (size_t)(end - from);
}

static size_t gap_behind(const struct model *model, const struct entry *entry)
{
    return gap_at(model, entry->addr + extent(entry->size), (char *)entry->region->addr + entry->region->length);
}

static size_t widest_gap(const struct model *model)
{
    size_t widest = 0;

    for (size_t i = 0; i < model->rig->count + ENTRIES; i++) {
        const struct rig_segment *const segment = i >= ENTRIES ? &model->rig->segments[i - ENTRIES] : NULL;
        const size_t gap = segment                  ? gap_at(model, start_of(segment), end_of(segment))
                           : model->entries[i].addr ? gap_behind(model, &model->entries[i])
                                                    : 0;

        widest = gap > widest ? gap : widest;
    }
    return widest;
}

static int empty_segments(const struct model *model)
{
    int count = 0;

    for (const struct rig_segment *at = model->rig->segments; at < model->rig->segments + model->rig->count; at++)
        count += gap_at(model, start_of(at), end_of(at)) == (size_t)(end_of(at) - start_of(at));
    return count;
}

/* Only every 61st byte is written and checked, for speed. */
static void check_contents(const struct entry *entry, size_t size)
{
    for (size_t i = 0; i < size; i += 61)
        CHECK(entry->addr[i] == (char)(entry->byte + i));
}

static void enter(struct model *model, struct entry *entry)
{
    CHECK((uintptr_t)entry->addr % entry->align == 0);
    check_block(model->rig->recorder, entry->addr, entry->size, entry->region);
    for (const struct entry *other = model->entries; other < model->entries + ENTRIES; other++)
        CHECK(other == entry || !other->addr || other->addr + other->size <= entry->addr ||
              entry->addr + entry->size <= other->addr);
    entry->byte = (unsigned char)random_next(&model->random);
    for (size_t i = 0; i < entry->size; i += 61)
        entry->addr[i] = (char)(entry->byte + i);
}

static size_t random_size(struct model *model)
{
    return 1 + random_below(&model->random, 2 * SEGMENT >> random_below(&model->random, 12));
}

/* Whether the pool must find a free block for this, without a new segment. */
static bool must_fit(const struct model *model, size_t size, size_t align)
{
    const size_t padded = extent(size) + align;

    return widest_gap(model) >= padded + padded / 32;
}

/* A refusal is right only if no gap fits, the empty segments are gone, and a new one would pass the limit. */
static void check_refusal(const struct model *model, int error, size_t size, size_t align)
{
    CHECK(error == -ENOMEM && !must_fit(model, size, align) && !empty_segments(model));
    CHECK(get(&model->rig->bytes) + size + align + 2 * PAGE > model->max_bytes);
}

static void step_alloc(struct model *model, struct entry *entry)
{
    const size_t size = random_size(model);
    const size_t align = (size_t)16 << (random_below(&model->random, 3) ? 0 : random_below(&model->random, 12));
    const bool fits = must_fit(model, size, align);
    const uint64_t allocs = get(&model->rig->allocs);
    const struct pincache_region *region;
    void *addr;
    const int error = pincache_pool_alloc(model->rig->pool, size, align, &addr, &region);

    CHECK(!fits || (!error && get(&model->rig->allocs) == allocs));
    if (error) {
        check_refusal(model, error, size, align);
        return;
    }
    *entry = (struct entry){addr, size, align, region, 0};
    enter(model, entry);
}

static void step_realloc(struct model *model, struct entry *entry)
{
    const size_t size = random_size(model), kept = size < entry->size ? size : entry->size;
    const bool in_place = extent(size) <= extent(entry->size) + gap_behind(model, entry);
    void *addr = entry->addr;
    const int error = pincache_pool_realloc(model->rig->pool, &addr, size, &entry->region);

    CHECK(in_place == (!error && addr == entry->addr));
    if (error) {
        CHECK(addr == entry->addr);
        check_refusal(model, error, size, entry->align);
        return;
    }
    entry->addr = addr;
    entry->size = size;
    check_contents(entry, kept);
    enter(model, entry);
}

static void step_free(struct model *model, struct entry *entry)
{
    check_contents(entry, entry->size);
    if (entry->size > 1)
        CHECK(pincache_pool_free(model->rig->pool, entry->addr + 1 + random_below(&model->random, entry->size - 1)) ==
              -EINVAL);
    rig_free(model->rig, entry->addr);
    CHECK(pincache_pool_free(model->rig->pool, entry->addr) == -EINVAL);
    entry->addr = NULL;
}

static void step_compact(const struct model *model)
{
    const int expected = empty_segments(model);

    CHECK(pincache_pool_compact(model->rig->pool) == expected && !empty_segments(model));
    CHECK(stats_of(model->rig->recorder->cache).regions == model->rig->count);
}

static void step(struct model *model)
{
    struct entry *const entry = &model->entries[random_below(&model->random, ENTRIES)];
    const uint64_t choice = random_below(&model->random, 50);

    if (choice == 0)
        step_compact(model);
    else if (!entry->addr)
        step_alloc(model, entry);
    else if (choice < 20)
        step_realloc(model, entry);
    else
        step_free(model, entry);
    CHECK(get(&model->rig->bytes) <= model->max_bytes);
}

TEST(test_the_pool_agrees_with_a_list_of_its_blocks)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        struct model model = {.random = random_stream(round), .max_bytes = round % 2 ? 6 * SEGMENT : SIZE_MAX};

        model.rig = rig_open((struct rig_options){
            .segment_size = SEGMENT,
            .max_bytes = model.max_bytes,
            .reclaim = round & 2 ? PINCACHE_RECLAIM_MANUAL : PINCACHE_RECLAIM_THREAD,
            .unchecked = true,
        });
        model.rig->offset = round % 3 ? 0 : random_below(&model.random, PAGE);
        for (size_t i = 0; i < shrunk(STEPS); i++)
            step(&model);
        rig_close(model.rig, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_the_pool_agrees_with_a_list_of_its_blocks),
    };

    return RUN_TESTS(tests);
}
