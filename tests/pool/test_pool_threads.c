/* The pool among threads, inside its own callbacks, and across fork. */
#include "support/pool_rig.h"

enum { THREADS = 4, SHELF = 32, STEPS = 20000 };

/* Blocks that wait for any thread to take them. Each begins with its size, and ends with that size's low byte. */
struct market {
    struct rig *rig;
    _Atomic(char *) shelf[SHELF];
};

static void label(char *block, size_t size)
{
    memcpy(block, &size, sizeof(size));
    block[size - 1] = (char)size;
}

static size_t size_on_label(const char *block)
{
    size_t size;

    memcpy(&size, block, sizeof(size));
    CHECK(block[size - 1] == (char)size);
    return size;
}

/* This takes no lease, since any lease, however brief, would allow a segment to be given back while still pinned. */
static void trade(struct crew *crew, size_t index)
{
    struct market *const market = crew->shared;
    struct pincache_pool *const pool = market->rig->pool;
    struct random random = random_stream(index);
    void *block = NULL;

    for (size_t i = 0; i < shrunk(STEPS); i++) {
        const size_t size = 16 + random_below(&random, 2 * SEGMENT >> random_below(&random, 12));
        const size_t old_size = block ? size_on_label(block) : 0;
        const struct pincache_region *region;
        const int error = pincache_pool_realloc(pool, &block, size, &region);

        CHECK(!error || error == -ENOMEM);
        if (!error) {
            CHECK(!old_size || size < old_size || size_on_label(block) == old_size);
            CHECK(((const struct registration *)region->handle)->number && region->addr <= block &&
                  (char *)block + size <= (char *)region->addr + region->length);
            label(block, size);
        }
        /* Pairs with itself: the taker sees the label. */
        block = atomic_exchange_explicit(&market->shelf[random_below(&random, SHELF)], block, memory_order_acq_rel);
        if (block && random_below(&random, 3)) {
            size_on_label(block);
            rig_free(market->rig, block);
            block = NULL;
        }
        CHECK(random_below(&random, 100) || pincache_pool_compact(pool) >= 0);
    }
    rig_free(market->rig, block);
}

static void run_market(size_t max_bytes, enum pincache_reclaim reclaim)
{
    struct market market = {
        .rig = rig_open((struct rig_options){
            .segment_size = SEGMENT, .max_bytes = max_bytes, .reclaim = reclaim, .accessible = true})};
    struct crew crew;

    crew_start(&crew, THREADS, trade, &market);
    crew_join(&crew);
    for (size_t i = 0; i < SHELF; i++)
        rig_free(market.rig, atomic_load_explicit(&market.shelf[i], memory_order_relaxed));
    assert_true(!max_bytes || get(&market.rig->bytes) <= max_bytes);
    assert_true(pincache_pool_compact(market.rig->pool) >= 0);
    assert_int_equal(get(&market.rig->bytes), 0);
    rig_close(market.rig, 0);
}

TEST(test_threads_resize_and_free_each_others_blocks)
{
    run_market(0, PINCACHE_RECLAIM_THREAD);
}

TEST(test_threads_compete_for_a_small_limit)
{
    run_market(8 * SEGMENT, PINCACHE_RECLAIM_MANUAL);
}

static void *allocate_a_page(void *rig)
{
    return rig_alloc(rig, PAGE, 0);
}

/* More threads than a pool has shards, one after another. */
TEST(test_no_thread_adds_a_segment_while_another_thread_has_a_free_block)
{
    struct rig *const rig = rig_open((struct rig_options){.segment_size = 3 * PAGE});
    void *blocks[60];

    for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
        assert_int_equal(pthread_join(spawn(allocate_a_page, rig), &blocks[i]), 0);
        assert_int_equal(get(&rig->allocs), i / 3 + 1);
    }
    for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
        assert_int_equal(pincache_pool_realloc(rig->pool, &blocks[i], 1, NULL), 0);
        rig_free(rig, blocks[i]);
        assert_int_equal(pincache_pool_free(rig->pool, blocks[i]), -EINVAL);
    }
    assert_int_equal(pincache_pool_compact(rig->pool), ARRAY_SIZE(blocks) / 3);
    rig_close(rig, 0);
}

static void stop_in_callback(struct rig *rig)
{
    stop_here(rig->shared);
}

static void *allocate_half(void *rig)
{
    rig_alloc(rig, SEGMENT / 2, 0);
    return NULL;
}

static void *compact(void *argument)
{
    const struct rig *const rig = argument;

    CHECK(pincache_pool_compact(rig->pool) == 1);
    return NULL;
}

static pthread_t spawn_and_stop(struct rig *rig, struct stop *stop, void *(*run)(void *))
{
    rig->shared = stop;
    rig->on_callback = stop_in_callback;

    const pthread_t thread = spawn(run, rig);
    WAIT_UNTIL(get(&stop->arrived));
    return thread;
}

TEST(test_a_thread_stuck_in_a_callback_stops_no_other)
{
    struct rig *const rig = rig_open((struct rig_options){.segment_size = SEGMENT, .max_bytes = 2 * SEGMENT});
    struct stop stop = {0};

    rig_alloc(rig, SEGMENT - PAGE, 0);
    const pthread_t stuck = spawn_and_stop(rig, &stop, allocate_half);
    rig_free(rig, rig_alloc(rig, PAGE, 0));
    assert_int_equal(pincache_pool_compact(rig->pool), 0);
    assert_int_equal(rig_refusal(rig, 2 * PAGE, 0), -ENOMEM);
    set(&stop.open, 1);
    join(stuck);
    rig_close(rig, 0);
}

/* Allocate while a thread that runs @first is stopped in a callback, with the pool's whole limit in transit. */
static void allocate_behind(struct rig *rig, void *(*first)(void *))
{
    struct stop stop = {0};
    const pthread_t thread = spawn_and_stop(rig, &stop, first), waiter = spawn(allocate_half, rig);

    usleep(10000);
    set(&stop.open, 1);
    join(thread);
    join(waiter);
    rig_close(rig, 0);
}

TEST(test_the_limit_is_no_error_while_another_threads_segment_is_in_transit)
{
    const struct rig_options options = {.segment_size = SEGMENT, .max_bytes = SEGMENT};
    struct rig *const used = rig_open(options);

    rig_free(used, rig_alloc(used, 1, 0));
    allocate_behind(used, compact);
    allocate_behind(rig_open(options), allocate_half);
}

static void reenter(struct rig *rig)
{
    static _Thread_local bool inside;
    void *addr;

    if (inside)
        return;
    inside = true;
    const int error = pincache_pool_alloc(rig->pool, 16, 0, &addr, NULL);
    CHECK(error == -ENOMEM || (!error && pincache_pool_free(rig->pool, addr) == 0));
    CHECK(pincache_pool_compact(rig->pool) >= 0);
    tally(rig->shared);
    inside = false;
}

TEST(test_every_callback_may_call_the_pool)
{
    for (size_t segments = 1; segments <= 3; segments++) {
        struct rig *const rig = rig_open((struct rig_options){
            .segment_size = SEGMENT, .max_bytes = segments * SEGMENT, .reclaim = PINCACHE_RECLAIM_MANUAL});
        counter reentries = 0;

        rig->shared = &reentries;
        rig->on_callback = reenter;
        rig_free(rig, rig_alloc(rig, SEGMENT, 0));
        assert_int_equal(pincache_pool_compact(rig->pool), 1);
        assert_int_equal(get(&reentries), 4);
        rig_alloc(rig, SEGMENT, 0);
        rig_close(rig, 0);
    }
}

static void allocate_once(struct rig *rig)
{
    rig->on_callback = NULL;
    rig_alloc(rig, 1, 0);
}

TEST(test_destroy_gives_back_what_its_callbacks_allocate)
{
    struct rig *const rig = rig_open((struct rig_options){.segment_size = SEGMENT, .reclaim = PINCACHE_RECLAIM_MANUAL});

    rig_alloc(rig, 1, 0);
    rig->on_callback = allocate_once;
    rig_close(rig, 0);
}

static void churn(struct crew *crew, size_t index)
{
    (void)index;
    while (!get(&crew->stopping))
        rig_free(crew->shared, rig_alloc(crew->shared, 100, 0));
}

static void use_inherited(void *argument)
{
    struct rig *const rig = argument;
    struct pincache_pool *pool;
    void *addr = rig->shared;

    CHECK(rig_refusal(rig, 1, 0) == -ECHILD && pincache_pool_realloc(rig->pool, &addr, 1, NULL) == -ECHILD);
    CHECK(pincache_pool_free(rig->pool, addr) == -ECHILD && pincache_pool_compact(rig->pool) == -ECHILD);
    CHECK(pincache_pool_create(rig->recorder->cache, NULL, &pool) == -ECHILD);
    pincache_pool_destroy(rig->pool);
    CHECK(!get(&rig->frees) && !get(&rig->recorder->unpins));
}

static void use_a_new_pool(void *unused)
{
    struct rig *const rig = rig_open((struct rig_options){.segment_size = SEGMENT});

    (void)unused;
    rig_alloc(rig, 1, 0);
    rig_close(rig, 0);
}

TEST(test_a_child_is_refused_an_inherited_pool_and_can_make_its_own)
{
    struct rig *const rig = rig_open((struct rig_options){.segment_size = SEGMENT, .reclaim = PINCACHE_RECLAIM_MANUAL});
    struct crew crew;

    in_child(use_a_new_pool, NULL);
    rig->shared = rig_alloc(rig, 100, 0);
    crew_start(&crew, 1, churn, rig);
    for (size_t i = 0; i < 10; i++)
        in_child(use_inherited, rig);
    crew_stop(&crew);
    rig_free(rig, rig->shared);
    rig_close(rig, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_threads_resize_and_free_each_others_blocks),
        ENTRY(test_threads_compete_for_a_small_limit),
        ENTRY(test_no_thread_adds_a_segment_while_another_thread_has_a_free_block),
        ENTRY(test_a_thread_stuck_in_a_callback_stops_no_other),
        ENTRY(test_the_limit_is_no_error_while_another_threads_segment_is_in_transit),
        ENTRY(test_every_callback_may_call_the_pool),
        ENTRY(test_destroy_gives_back_what_its_callbacks_allocate),
        ENTRY(test_a_child_is_refused_an_inherited_pool_and_can_make_its_own),
    };

    return RUN_TESTS(tests);
}
