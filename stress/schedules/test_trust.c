/* With the hooks: a trusted page is replaced, and looked up while the report of that is held up. */
#include "monitor/handouts.h"
#include "script.h"
#include "support/recorder.h"

/* More than glibc ever takes from a heap. */
#define BLOCK_SIZE (33 * MIB)

/* Addresses this far apart share their trust. */
#define TRUST_SPAN ((size_t)TRUST_ENTRIES << TRUST_PAGE_BITS)

extern struct handouts HANDOUTS;

static struct recorder *recorder;
static char *memory, *used;
static struct stop monitor;
static counter go;
static pthread_t releaser;

static void *release_when_told(void *is_block)
{
    WAIT_UNTIL(get(&go));
    if (is_block)
        free(memory);
    else
        CHECK(munmap(memory, PAGE) == 0);
    return NULL;
}

static void begin(bool block)
{
    if (SANITIZED)
        lacks("reuse of an address at will", EOPNOTSUPP);
    recorder = open_watching();
    CHECK(stats_of(recorder->cache).hooks);
    set(&go, 0);
    set(&monitor.arrived, 0);
    set(&monitor.open, 0);
    /* First, so that its stack cannot take the address. */
    releaser = spawn(release_when_told, block ? &block : NULL);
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
    while ((uintptr_t)(memory = malloc(BLOCK_SIZE)) != before) {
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

TEST(test_no_hit_while_a_discard_is_being_reported)
{
    begin(false);
    script_hold("before-report", &monitor);
    CHECK(madvise(memory, PAGE, MADV_DONTNEED) == 0);
    WAIT_UNTIL(get(&monitor.arrived));
    end_with_no_hit();
}

/* The kernel lets the unmapping thread go before it says what was unmapped, so a hit must refuse from before that. */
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

TEST(test_a_probe_gives_no_trust_if_a_block_is_handed_out_after_it)
{
    char *const span = mmap(NULL, TRUST_SPAN, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    CHECK(span != MAP_FAILED);
    begin(true);
    const char *const twin = span + ((uintptr_t)used - (uintptr_t)span) % TRUST_SPAN;
    use(recorder, twin, 1, 0);
    /* As a block that shares the entry would. */
    atomic_store_explicit(&HANDOUTS.trust[trust_index((uintptr_t)used)], TRUST_NONE, memory_order_relaxed);

    script_at("before-trust", free_and_allocate_again);
    assert_true(is_cached(recorder, twin, 1, 0));
    script_done();
    end_with_no_hit();
    free(memory);
    CHECK(munmap(span, TRUST_SPAN) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_no_hit_on_a_new_mapping),
        ENTRY(test_no_hit_while_a_discard_is_being_reported),
        ENTRY(test_the_last_events_range_does_not_clear_a_hit_during_the_next),
        ENTRY(test_no_hit_on_a_new_block),
        ENTRY(test_a_probe_gives_no_trust_if_a_block_is_handed_out_after_it),
    };

    return RUN_TESTS(tests);
}
