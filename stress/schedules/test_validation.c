/* With the hooks: a validated page is replaced, and is then looked up while the monitor's thread is held up. */
#include <malloc.h>

#include "monitor/hooks_shared.h"
#include "script.h"
#include "support/recorder.h"

/* More than glibc ever takes from a heap, so every block is a mapping of its own. */
#define BLOCK_SIZE (33 * MIB)

/* Addresses this far apart share an entry of the table. */
#define TABLE_SPAN ((size_t)VALIDATION_ENTRIES << VALIDATION_PAGE_BITS)

extern const struct hooks_shared HOOKS_SHARED;

static struct recorder *recorder;
static char *memory, *used;
static size_t mapping_size, block_size;
static struct stop monitor;
static counter started, go;
static pthread_t releaser;

static void *release_when_told(void *is_block)
{
    set(&started, 1);
    WAIT_UNTIL(get(&go));
    if (is_block)
        free(memory);
    else
        CHECK(munmap(memory, mapping_size) == 0);
    return NULL;
}

static void open_cache(bool block)
{
    if (SANITIZED)
        lacks("reuse of an address at will", EOPNOTSUPP);
    recorder = open_watching();
    CHECK(stats_of(recorder->cache).hooks);
    set(&started, 0);
    set(&go, 0);
    set(&monitor.arrived, 0);
    set(&monitor.open, 0);
    /* The thread is created before the memory is unmapped, so that its stack cannot take that address. */
    releaser = spawn(release_when_told, block ? &block : NULL);
    /* When a thread starts, the hooks reset the pages near its stack. That must not undo the test's validation. */
    WAIT_UNTIL(get(&started));
    mapping_size = PAGE;
    block_size = BLOCK_SIZE;
}

static void begin(bool block)
{
    open_cache(block);
    memory = block ? malloc(BLOCK_SIZE) : map_pages(1);
    used = block ? memory + BLOCK_SIZE / 2 : memory;
    use_and_hit(recorder, used, 1);
}

static void release(void)
{
    script_hold("polled", &monitor);
    set(&go, 1);
    WAIT_UNTIL(get(&monitor.arrived));
}

static void free_and_allocate_again(void)
{
    const uintptr_t before = (uintptr_t)memory;
    /* A thread's first block comes with a new heap, which must not take the address. */
    void *volatile elsewhere[64] = {malloc(1)};
    size_t count = 1;

    release();
    /* There may be other gaps to fill first. */
    while ((uintptr_t)(memory = malloc(block_size)) != before) {
        CHECK(count < ARRAY_SIZE(elsewhere));
        elsewhere[count++] = memory;
    }
    while (count)
        free(elsewhere[--count]);
}

static void end_with_no_hit(void)
{
    const bool stale_hit = is_cached(recorder, used, 1, 0);

    CHECK(!stale_hit);
    set(&monitor.open, 1);
    set(&go, 1);
    join(releaser);
    recorder_close(recorder);
}

TEST(test_no_hit_on_a_new_mapping)
{
    begin(false);
    release();
    map_again(memory, PAGE);
    end_with_no_hit();
    unmap_pages(memory, 1);
}

TEST(test_no_hit_while_a_discard_event_is_pending)
{
    begin(false);
    script_hold("before-deliver", &monitor);
    CHECK(madvise(memory, PAGE, MADV_DONTNEED) == 0);
    WAIT_UNTIL(get(&monitor.arrived));
    end_with_no_hit();
}

/*
 * read() wakes the unmapping thread before it fills the monitor's event buffer. Until it has, a hit must not take the
 * previous event's range for the present one.
 */
TEST(test_the_last_events_range_does_not_clear_a_hit_during_the_next)
{
    begin(false);
    char *const other = map_pages(1);
    use(recorder, other, 1, 0);
    unmap_pages(other, 1);
    WAIT_UNTIL(stats_of(recorder->cache).invalidations);
    use_and_hit(recorder, used, 1);

    script_hold("before-read", &monitor);
    set(&go, 1);
    WAIT_UNTIL(get(&monitor.arrived));
    end_with_no_hit();
}

TEST(test_no_hit_on_a_new_block)
{
    begin(true);
    free_and_allocate_again();
    end_with_no_hit();
    free(memory);
}

TEST(test_a_probe_validates_nothing_if_a_block_is_handed_out_after_it)
{
    char *const span = mmap(NULL, TABLE_SPAN, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    CHECK(span != MAP_FAILED);
    begin(true);
    const char *const twin = span + ((uintptr_t)used - (uintptr_t)span) % TABLE_SPAN;
    use(recorder, twin, 1, 0);
    /* Reset the entry, as the allocation of a block that shares it would. */
    atomic_store_explicit(&HOOKS_SHARED.pages[validation_index((uintptr_t)used)], PAGE_UNKNOWN, memory_order_relaxed);

    script_at("before-validate", free_and_allocate_again);
    assert_true(is_cached(recorder, twin, 1, 0));
    script_done();
    end_with_no_hit();
    free(memory);
    CHECK(munmap(span, TABLE_SPAN) == 0);
}

/* Have one region cover [start, end), and validate every page of it. */
static void cache_and_validate(char *start, const char *end)
{
    use(recorder, start, (size_t)(end - start), 0);
    for (const char *page = start; page < end; page += VALIDATION_PAGE)
        CHECK(is_cached(recorder, page, 1, 0));
    CHECK(is_cached(recorder, end - 1, 1, 0));
}

/* Cache all from @start to the end of a new mapping at @seam, and begin to unmap that mapping. */
static void lose_the_neighbour(char *start, char *seam)
{
    used = memory = seam;
    mapping_size = 4 * PAGE;
    map_again(memory, mapping_size);
    cache_and_validate(start, seam + mapping_size);
    release();
}

/* Whether any of several requests across @seam hits. Each begins at @start or near @seam, and ends in the new bytes. */
static bool hits_across(const char *start, const char *seam, size_t added)
{
    const size_t distances[] = {0, 1, 100, 4095, 4096, 4097, 8191, 8192, 8193, 3 * 4096 + 1};
    bool hit = false;

    for (size_t end = 1; end < ARRAY_SIZE(distances) && distances[end] <= added; end++) {
        hit |= is_cached(recorder, start, (size_t)(seam - start) + distances[end], 0);
        for (size_t back = 0; back < ARRAY_SIZE(distances); back++)
            hit |= is_cached(recorder, seam - distances[back], distances[back] + distances[end], 0);
    }
    return hit;
}

TEST(test_no_hit_across_the_old_end_of_a_block_that_grew_in_place)
{
    const size_t steps[] = {1, 100, 4097, 4 * PAGE - 64};

    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        open_cache(false);
        /* Shrinking leaves a hole after the block. */
        char *block = realloc(malloc(2 * BLOCK_SIZE), BLOCK_SIZE);
        const uintptr_t before = (uintptr_t)block;
        const size_t size = malloc_usable_size(block);

        lose_the_neighbour(block, block + size);
        block = realloc(block, size + steps[i]);
        CHECK((uintptr_t)block == before);

        const bool stale_hit = hits_across(block, block + size, steps[i]);
        CHECK(!stale_hit);
        end_with_no_hit();
        free(block);
    }
}

TEST(test_no_hit_across_the_old_end_of_a_mapping_that_grew_in_place)
{
    open_cache(false);
    char *const mapping = map_pages(12);

    CHECK(munmap(mapping + 8 * PAGE, 4 * PAGE) == 0);
    lose_the_neighbour(mapping, mapping + 8 * PAGE);
    CHECK(mremap(mapping, 8 * PAGE, 12 * PAGE, 0) == mapping);

    const bool stale_hit = hits_across(mapping, mapping + 8 * PAGE, 4 * PAGE);
    CHECK(!stale_hit);
    end_with_no_hit();
    unmap_pages(mapping, 12);
}

TEST(test_no_hit_on_the_usable_bytes_past_the_size_that_was_asked_for)
{
    open_cache(true);
    /* With its header, this size ends just short of a page's end, and glibc maps one more. */
    block_size = BLOCK_SIZE - 20;
    memory = malloc(block_size);
    used = memory + malloc_usable_size(memory) - 1;
    CHECK((uintptr_t)used / PAGE > (uintptr_t)(memory + block_size) / PAGE);
    use_and_hit(recorder, used, 1);
    free_and_allocate_again();
    end_with_no_hit();
    free(memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_no_hit_on_a_new_mapping),
        ENTRY(test_no_hit_while_a_discard_event_is_pending),
        ENTRY(test_the_last_events_range_does_not_clear_a_hit_during_the_next),
        ENTRY(test_no_hit_on_a_new_block),
        ENTRY(test_a_probe_validates_nothing_if_a_block_is_handed_out_after_it),
        ENTRY(test_no_hit_across_the_old_end_of_a_block_that_grew_in_place),
        ENTRY(test_no_hit_across_the_old_end_of_a_mapping_that_grew_in_place),
        ENTRY(test_no_hit_on_the_usable_bytes_past_the_size_that_was_asked_for),
    };

    return RUN_TESTS(tests);
}
