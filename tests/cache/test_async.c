/* pincache_acquire_async: the caller waits neither for a pin nor for room. */
#include "limit/full_backend.h"

struct completion {
    struct recorder *recorder;
    unsigned calls;
    uint64_t order;
    int error;
    struct pincache_lease *lease;
};

static void complete(void *context, int error, struct pincache_lease *lease)
{
    static counter order;
    struct completion *const completion = context;

    completion->calls++;
    completion->order = tally(&order);
    completion->error = error;
    completion->lease = lease;
    CHECK(!error == !!lease);
}

static int submit(struct recorder *recorder, const void *addr, size_t length, struct completion *completion)
{
    *completion = (struct completion){.recorder = recorder};
    return pincache_acquire_async(recorder->cache, addr, length, 0, complete, completion, &completion->lease);
}

/* Only the descriptor wakes this loop, so a signal that is lost fails the test by its deadline. */
static int await(struct completion *completion)
{
    while (!completion->calls && fd_turns_readable(completion->recorder, -1))
        pincache_progress(completion->recorder->cache, 0);
    assert_int_equal(completion->calls, 1);
    return completion->error;
}

static void stays_waiting(struct completion *completion)
{
    for (int i = 0; i < 2; i++) {
        pincache_progress(completion->recorder->cache, 16);
        give_it_time();
    }
    assert_int_equal(completion->calls, 0);
}

TEST(test_a_miss_is_pinned_elsewhere_and_completes_inside_progress)
{
    for (enum pincache_reclaim reclaim = 0; reclaim <= PINCACHE_RECLAIM_MANUAL; reclaim++) {
        struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_HOST, reclaim);
        struct completion miss, hit;
        struct stop stop = {0};

        recorder->on_pin = stop_in_pin;
        recorder->shared = &stop;
        assert_int_equal(submit(recorder, fake_page(0), PAGE, &miss), -EINPROGRESS);
        WAIT_UNTIL(get(&stop.arrived));
        stays_waiting(&miss);
        assert_false(fd_turns_readable(recorder, 0));
        assert_int_equal(pincache_close(recorder->cache), -EBUSY);

        set(&stop.open, 1);
        assert_true(fd_turns_readable(recorder, -1));
        assert_int_equal(pincache_flush(recorder->cache), 0);
        assert_int_equal(miss.calls, 0);
        assert_int_equal(await(&miss), 0);
        assert_int_equal(submit(recorder, fake_page(0) + 1, 1, &hit), 0);
        assert_ptr_equal(registration_of(hit.lease), registration_of(miss.lease));
        pincache_release(hit.lease);
        pincache_release(miss.lease);
        pincache_progress(recorder->cache, 1);
        assert_true(miss.calls == 1 && hit.calls == 0);
        recorder_close(recorder);
    }
}

/* A cache that can pin four pages: by its own limit, or with @by_backend because the backend is then full. */
static struct recorder *open_four_pages(bool by_backend, uint64_t flags, enum pincache_reclaim reclaim,
                                        struct capacity *capacity)
{
    struct recorder *const recorder = recorder_new();
    struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);

    *capacity = (struct capacity){.limit = by_backend ? 4 : 1000, .error = -ENOMEM};
    recorder->on_pin = take_pages;
    recorder->on_unpin = give_pages;
    recorder->shared = capacity;
    recorder->backend.flags = flags;
    config.max_bytes = recorder->max_bytes = by_backend ? 0 : 4 * PAGE;
    config.reclaim = reclaim;
    CHECK(pincache_open(&config, &recorder->cache) == 0);
    return recorder;
}

TEST(test_requests_that_lack_room_wait_in_order_and_hold_no_other_back)
{
    for (unsigned way = 0; way < 8; way++) {
        struct capacity capacity;
        struct recorder *const recorder =
            open_four_pages(way & 1, way & 2 ? PINCACHE_BACKEND_OWN_THREADS : 0, way / 4, &capacity);
        struct pincache_lease *const held = lease_on(recorder, fake_page(0), 2 * PAGE, 0);
        struct completion large, small;

        assert_int_equal(submit(recorder, fake_page(10), 4 * PAGE, &large), -EINPROGRESS);
        assert_int_equal(submit(recorder, fake_page(20), PAGE, &small), -EINPROGRESS);
        stays_waiting(&large);
        assert_int_equal(small.calls, 0);
        assert_in_range(stats_of(recorder->cache).pin_failures, 0, 1);
        for (size_t i = 0; i < 100; i++)
            use(recorder, lone_page(100 + i), PAGE, 0);

        pincache_release(held);
        assert_int_equal(await(&large), 0);
        stays_waiting(&small);
        pincache_release(large.lease);
        assert_int_equal(await(&small), 0);
        pincache_release(small.lease);
        assert_int_equal(stats_of(recorder->cache).refusals, 0);
        recorder_close(recorder);
    }
}

TEST(test_a_waiting_request_has_no_deadline)
{
    struct recorder *const recorder = open_limited(0, 1, PINCACHE_RECLAIM_THREAD);
    struct pincache_lease *const held = lease_on(recorder, lone_page(0), PAGE, 0);
    struct completion waiter;

    assert_int_equal(submit(recorder, lone_page(1), PAGE, &waiter), -EINPROGRESS);
    assert_false(fd_turns_readable(recorder, 1200));
    pincache_release(held);
    assert_int_equal(await(&waiter), 0);
    pincache_release(waiter.lease);
    recorder_close(recorder);
}

TEST(test_a_request_that_can_never_fit_fails)
{
    struct capacity capacity;
    struct completion completion;

    setenv("PINCACHE_LOG", "off", 1);
    for (int by_backend = 0; by_backend < 2; by_backend++) {
        struct recorder *const recorder = open_four_pages(by_backend, 0, PINCACHE_RECLAIM_MANUAL, &capacity);

        use(recorder, fake_page(100), PAGE, 0);
        const int error = submit(recorder, fake_page(0), 5 * PAGE, &completion);
        assert_int_equal(by_backend && error == -EINPROGRESS ? await(&completion) : error, -ENOMEM);
        assert_int_equal(completion.calls, by_backend);
        assert_int_equal(submit(recorder, fake_page(0), 0, &completion), -EINVAL);
        assert_int_equal(pincache_acquire_async(recorder->cache, fake_page(0), 1, 0, NULL, NULL, &completion.lease),
                         -EINVAL);
        recorder_close(recorder);
    }
    unsetenv("PINCACHE_LOG");
}

static int pin_on_this_thread(struct recorder *recorder, struct registration *registration)
{
    (void)registration;
    CHECK(pthread_equal(pthread_self(), *(const pthread_t *)recorder->shared));
    return 0;
}

TEST(test_a_backend_with_its_own_threads_is_called_only_by_progress)
{
    struct capacity capacity;
    struct recorder *const recorder =
        open_four_pages(false, PINCACHE_BACKEND_OWN_THREADS, PINCACHE_RECLAIM_MANUAL, &capacity);
    pthread_t self = pthread_self();
    struct completion completion;

    recorder->on_pin = pin_on_this_thread;
    recorder->on_unpin = NULL;
    recorder->shared = &self;
    assert_int_equal(submit(recorder, fake_page(0), PAGE, &completion), -EINPROGRESS);
    give_it_time();
    assert_int_equal(get(&recorder->pins), 0);
    assert_int_equal(await(&completion), 0);
    assert_false(fd_turns_readable(recorder, 5));
    pincache_release(completion.lease);
    recorder_close(recorder);
}

static void complete_and_submit(void *context, int error, struct pincache_lease *lease)
{
    struct completion *const completion = context;

    CHECK(pincache_close(completion->recorder->cache) == -EDEADLK);
    CHECK(pincache_force_close(completion->recorder->cache) == -EDEADLK);
    pincache_release(lease);
    CHECK(submit(completion->recorder, fake_page(50), PAGE, completion) == (error ? -ESHUTDOWN : -EINPROGRESS));
}

TEST(test_done_may_call_the_cache_but_not_close_it)
{
    struct recorder *const recorder = open_limited(0, 1, PINCACHE_RECLAIM_THREAD);
    struct completion completion = {.recorder = recorder};
    struct pincache_lease *lease;

    assert_int_equal(
        pincache_acquire_async(recorder->cache, fake_page(0), 1, 0, complete_and_submit, &completion, &lease),
        -EINPROGRESS);
    assert_int_equal(await(&completion), 0);
    assert_int_equal(
        pincache_acquire_async(recorder->cache, fake_page(0), 1, 0, complete_and_submit, &completion, &lease),
        -EINPROGRESS);
    pincache_invalidate(recorder->cache, fake_page(50), 1);
    assert_int_equal(pincache_force_close(recorder->cache), 0);
    free(recorder);
}

TEST(test_force_close_cancels_what_is_finished_and_what_waits)
{
    struct recorder *const recorder = open_limited(0, 1, PINCACHE_RECLAIM_THREAD);
    struct completion completions[3];

    for (size_t i = 0; i < ARRAY_SIZE(completions); i++)
        assert_int_equal(submit(recorder, lone_page(i), PAGE, &completions[i]), -EINPROGRESS);
    assert_true(fd_turns_readable(recorder, -1));
    assert_int_equal(pincache_force_close(recorder->cache), 0);
    for (size_t i = 0; i < ARRAY_SIZE(completions); i++) {
        assert_true(completions[i].calls == 1 && completions[i].error == -ECANCELED);
        assert_int_equal(completions[i].order, completions[0].order + i);
    }
    assert_true(get(&recorder->pins) == 1 && get(&recorder->unpins) == 1);
    free(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_miss_is_pinned_elsewhere_and_completes_inside_progress),
        ENTRY(test_requests_that_lack_room_wait_in_order_and_hold_no_other_back),
        ENTRY(test_a_waiting_request_has_no_deadline),
        ENTRY(test_a_request_that_can_never_fit_fails),
        ENTRY(test_a_backend_with_its_own_threads_is_called_only_by_progress),
        ENTRY(test_done_may_call_the_cache_but_not_close_it),
        ENTRY(test_force_close_cancels_what_is_finished_and_what_waits),
    };

    return RUN_TESTS(tests);
}
