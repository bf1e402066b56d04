/* Nothing waits where other caches have deadlocked: in allocators, in callbacks, and behind a stuck thread. */
#include <sched.h>
#include <signal.h>

#include "support/recorder.h"

/* The lock of a pretend allocator. Any real allocation by a thread that is inside_allocator is counted. */
static pthread_mutex_t allocator_lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local volatile bool inside_allocator;
static counter nested_allocations;

static void note_allocation(void)
{
    if (inside_allocator)
        tally(&nested_allocations);
}

#if SANITIZED
#include <sanitizer/allocator_interface.h>

void __sanitizer_malloc_hook(const volatile void *block, size_t size)
{
    (void)block, (void)size;
    note_allocation();
}
#else
void *glibc_malloc(size_t size) __asm__("__libc_malloc");
void *glibc_calloc(size_t nmemb, size_t size) __asm__("__libc_calloc");

void *malloc(size_t size)
{
    note_allocation();
    return glibc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    note_allocation();
    return glibc_calloc(nmemb, size);
}
#endif

static int pin_under_the_lock(struct recorder *recorder, struct registration *registration)
{
    (void)recorder, (void)registration;
    pthread_mutex_lock(&allocator_lock);
    pthread_mutex_unlock(&allocator_lock);
    return 0;
}

static int unpin_under_the_lock(struct recorder *recorder, const struct registration *registration)
{
    (void)registration;
    return pin_under_the_lock(recorder, NULL);
}

static void keep_missing(struct crew *crew, size_t index)
{
    for (size_t i = index; !get(&crew->stopping); i++)
        use(crew->shared, lone_page(i % 64), PAGE, 0);
}

static void *free_as_an_allocator_would(void *argument)
{
    struct recorder *const recorder = argument;

    pthread_mutex_lock(&allocator_lock);
    inside_allocator = true;
    errno = EDOM;
    pincache_invalidate(recorder->cache, lone_page(0), 64 * PAGE);
    pincache_invalidate_all(lone_page(32), 64 * PAGE);
    CHECK(errno == EDOM);
    inside_allocator = false;
    pthread_mutex_unlock(&allocator_lock);
    return NULL;
}

TEST(test_an_allocator_invalidates_under_its_lock_as_a_threads_first_call)
{
    struct crew crew;

    /* Even at the most verbose level, an invalidation must not print. */
    capture_begin();
    setenv("PINCACHE_LOG", "debug", 1);
    struct recorder *const recorder = open_threaded();
    unsetenv("PINCACHE_LOG");
    recorder->on_pin = pin_under_the_lock;
    recorder->on_unpin = unpin_under_the_lock;
    crew_start(&crew, 2, keep_missing, recorder);
    while (stats_of(recorder->cache).invalidations < 10000)
        join(spawn(free_as_an_allocator_would, recorder));
    crew_stop(&crew);
    recorder_close(recorder);
    assert_non_null(strstr(capture_end(), "recorder: pin "));
    assert_int_equal(get(&nested_allocations), 0);

    /* Check that an allocation would have been counted. */
    inside_allocator = true;
    void *volatile const block = malloc(1);
    inside_allocator = false;
    free(block);
    assert_int_equal(get(&nested_allocations), 1);
}

static int pin_discards_page_one(struct recorder *recorder, struct registration *registration)
{
    if (registration->region.addr == lone_page(0))
        pincache_invalidate(recorder->cache, lone_page(1), PAGE);
    return 0;
}

static int unpin_frees_page_two(struct recorder *recorder, const struct registration *registration)
{
    (void)recorder, (void)registration;
    pincache_invalidate_all(lone_page(2), PAGE);
    return 0;
}

TEST(test_pin_may_discard_and_unpin_may_free_cached_memory)
{
    struct recorder *const recorder = open_threaded();

    recorder->on_pin = pin_discards_page_one;
    recorder->on_unpin = unpin_frees_page_two;
    use(recorder, lone_page(1), PAGE, 0);
    use(recorder, lone_page(2), PAGE, 0);
    use(recorder, lone_page(0), PAGE, 0);
    assert_false(is_cached(recorder, lone_page(1), PAGE, 0));
    WAIT_UNTIL(get(&recorder->unpins) == 2);
    assert_false(is_cached(recorder, lone_page(2), PAGE, 0));
    assert_true(is_cached(recorder, lone_page(0), PAGE, 0));
    recorder_close(recorder);
}

static void call_everything(struct recorder *recorder, const struct registration *registration)
{
    if (registration->region.addr != fake_page(0))
        return;
    use(recorder, fake_page(10), PAGE, 0);
    use(recorder, fake_page(11), PAGE, PINCACHE_UNCACHED);
    CHECK(!is_cached(recorder, fake_page(0), PAGE, 0));
    CHECK(pincache_progress(recorder->cache, 1) >= 0 && pincache_flush(recorder->cache) == 0);
    CHECK(pincache_close(recorder->cache) == -EDEADLK && pincache_force_close(recorder->cache) == -EDEADLK);
    recorder_close(open_manual());
    bump(recorder->shared);
}

static int pin_calls_back(struct recorder *recorder, struct registration *registration)
{
    call_everything(recorder, registration);
    return 0;
}

static int unpin_calls_back(struct recorder *recorder, const struct registration *registration)
{
    call_everything(recorder, registration);
    return 0;
}

TEST(test_callbacks_may_call_back_into_the_cache_even_as_it_closes)
{
    struct recorder *const recorder = open_threaded();
    counter calls = 0;

    recorder->on_pin = pin_calls_back;
    recorder->on_unpin = unpin_calls_back;
    recorder->shared = &calls;
    use(recorder, fake_page(0), PAGE, 0);
    pincache_invalidate(recorder->cache, fake_page(0), PAGE);
    WAIT_UNTIL(times_unpinned(recorder, 3));
    use(recorder, fake_page(0), PAGE, 0);
    recorder_close(recorder);
    assert_int_equal(get(&calls), 4);
}

static int unpin_pins_another(struct recorder *recorder, const struct registration *registration)
{
    struct pincache_lease *lease = NULL;

    *(int *)recorder->shared = pincache_acquire(recorder->cache, lone_page(registration->number), PAGE, 0, &lease);
    pincache_release(lease);
    return 0;
}

TEST(test_close_ends_even_if_every_unpin_pins_again)
{
    struct recorder *const recorder = open_manual();
    int last_result = 0;

    recorder->on_unpin = unpin_pins_another;
    recorder->shared = &last_result;
    use(recorder, lone_page(0), PAGE, 0);
    recorder_close(recorder);
    assert_int_equal(last_result, -ESHUTDOWN);
}

static int arrive_and_lock(struct recorder *recorder, struct registration *registration)
{
    bump(recorder->shared);
    return pin_under_the_lock(recorder, registration);
}

TEST(test_a_thread_may_unmap_under_the_backends_mutex_while_another_is_in_pin)
{
    struct recorder *const recorder = open_threaded();
    counter in_pin = 0;

    use(recorder, lone_page(1), PAGE, 0);
    recorder->on_pin = arrive_and_lock;
    recorder->on_unpin = unpin_under_the_lock;
    recorder->shared = &in_pin;
    pthread_mutex_lock(&allocator_lock);
    const pthread_t thread = spawn(use_page_zero, recorder);
    WAIT_UNTIL(get(&in_pin));
    pincache_invalidate(recorder->cache, lone_page(0), 3 * PAGE);
    pthread_mutex_unlock(&allocator_lock);
    join(thread);

    /* The region that was pending served its own caller, and nobody after. */
    assert_false(is_cached(recorder, lone_page(0), PAGE, 0));
    WAIT_UNTIL(get(&recorder->unpins) == 2);
    recorder_close(recorder);
}

static int stop_on_page_zero(struct recorder *recorder, struct registration *registration)
{
    if (registration->region.addr == lone_page(0))
        stop_here(recorder->shared);
    return 0;
}

TEST(test_all_else_goes_on_while_a_thread_is_stuck_in_pin_even_on_one_cpu)
{
    struct stop stop = {0};
    cpu_set_t before, one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof(before), &before) | sched_setaffinity(0, sizeof(one), &one), 0);
    struct recorder *const recorder = open_threaded();
    recorder->on_pin = stop_on_page_zero;
    recorder->shared = &stop;
    const uint64_t other = use(recorder, lone_page(1), PAGE, 0);
    const pthread_t thread = spawn(use_page_zero, recorder);
    WAIT_UNTIL(get(&stop.arrived));

    for (int i = 0; i < 100000; i++)
        assert_int_equal(use(recorder, lone_page(1), PAGE, 0), other);
    assert_false(is_cached(recorder, lone_page(0), PAGE, 0));
    use_and_hit(recorder, lone_page(2), PAGE);
    assert_int_equal(pincache_flush(recorder->cache), 0);
    assert_int_equal(pincache_close(recorder->cache), -EBUSY);
    set(&stop.open, 1);
    join(thread);
    assert_true(is_cached(recorder, lone_page(0), PAGE, 0));
    recorder_close(recorder);
    assert_int_equal(sched_setaffinity(0, sizeof(before), &before), 0);
}

static void use_page_zero_too(struct crew *crew, size_t index)
{
    (void)index;
    use_page_zero(crew->shared);
}

TEST(test_racing_misses_all_pin_and_one_region_stays)
{
    for (int round = 0; round < 100; round++) {
        struct recorder *const recorder = open_manual();
        struct stop stop = {0};
        struct crew crew;

        recorder->on_pin = stop_on_page_zero;
        recorder->shared = &stop;
        crew_start(&crew, 4, use_page_zero_too, recorder);
        WAIT_UNTIL(get(&stop.arrived) == 4);
        set(&stop.open, 1);
        crew_join(&crew);
        assert_int_equal(pincache_progress(recorder->cache, 4), 3);
        assert_true(is_cached(recorder, fake_page(0), PAGE, 0));
        recorder_close(recorder);
    }
}

static counter frozen, thawed;

static void freeze(int number)
{
    const uint64_t turn = bump(&frozen);
    const int saved_errno = errno;

    (void)number;
    while (get(&thawed) < turn)
        sched_yield();
    errno = saved_errno;
}

static void do_everything(struct crew *crew, size_t index)
{
    struct recorder *const recorder = crew->shared;

    for (size_t i = index; !get(&crew->stopping); i++) {
        use(recorder, fake_page(1000 + i % 50), PAGE, i % 5 ? 0 : PINCACHE_UNCACHED);
        pincache_invalidate(recorder->cache, fake_page(1000 + i % 47), PAGE);
        CHECK(i % 8 || pincache_progress(recorder->cache, 8) >= 0);
    }
}

TEST(test_hits_go_on_wherever_another_thread_is_stopped)
{
    struct recorder *const recorder = open_manual();
    struct crew crew;

    assert_int_equal(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = freeze}, NULL), 0);
    use(recorder, fake_page(0), 500 * PAGE, 0);
    crew_start(&crew, 1, do_everything, recorder);
    for (size_t turn = 1; turn <= 500; turn++) {
        pthread_kill(crew.threads[0], SIGUSR1);
        WAIT_UNTIL(get(&frozen) == turn);
        assert_int_equal(use(recorder, fake_page(turn - 1), PAGE, 0), 1);
        assert_false(is_cached(recorder, fake_page(600), PAGE, 0));
        pincache_invalidate(recorder->cache, fake_page(1000), 50 * PAGE);
        set(&thawed, turn);
        usleep(100);
    }
    crew_stop(&crew);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_an_allocator_invalidates_under_its_lock_as_a_threads_first_call),
        ENTRY(test_pin_may_discard_and_unpin_may_free_cached_memory),
        ENTRY(test_callbacks_may_call_back_into_the_cache_even_as_it_closes),
        ENTRY(test_close_ends_even_if_every_unpin_pins_again),
        ENTRY(test_a_thread_may_unmap_under_the_backends_mutex_while_another_is_in_pin),
        ENTRY(test_all_else_goes_on_while_a_thread_is_stuck_in_pin_even_on_one_cpu),
        ENTRY(test_racing_misses_all_pin_and_one_region_stays),
        ENTRY(test_hits_go_on_wherever_another_thread_is_stopped),
    };

    return RUN_TESTS(tests);
}
