/* The threads that acquire, look up, pass leases on, invalidate and make progress on the round's cache. */
#include "actors.h"

#include <poll.h>

#include "request.h"

enum { MAILBOXES = 4, HOARD = 100, MAX_SPAN = 3, MAX_MESSAGE = 64 /* buffers */ };

static _Atomic(struct pincache_lease *) mailbox[MAILBOXES];

/* A checked lease on some bytes from @buffer on, or NULL. */
static struct pincache_lease *take(size_t buffer, unsigned flags, bool may_pin)
{
    struct request request;

    if (!request_draw(&request, buffer, MAX_SPAN, flags))
        return NULL;
    struct pincache_lease *const lease = may_pin ? request_acquire(cache, &request) : request_lookup(cache, &request);
    request_end(&request);
    return lease;
}

/* End a lease, sometimes by way of a retained copy, and sometimes by leaving it for another thread. */
static void finish(struct pincache_lease *lease)
{
    chaos_delay();
    if (lease && one_in(8)) {
        struct pincache_lease *const copy = pincache_retain(lease);

        oracle_leased(pincache_lease_region(copy));
        drop(lease);
        lease = copy;
        chaos_delay();
    }
    /* Pairs with itself in the thread that takes the lease out. */
    if (lease && one_in(16))
        lease = atomic_exchange_explicit(&mailbox[draw(MAILBOXES)], lease, memory_order_acq_rel);
    drop(lease);
}

void step_reader(void)
{
    finish(take(pick_buffer(), one_in(2) ? PINCACHE_LOCAL_WRITE : 0, false));
}

/* Most requests ask for the same rights, because only regions with equal rights merge. */
void step_writer(void)
{
    const unsigned rights = one_in(8) ? (unsigned)draw(RIGHTS + 1) : PINCACHE_LOCAL_WRITE;

    finish(take(pick_buffer(), rights | (one_in(32) ? PINCACHE_UNCACHED : 0), true));
}

/* A long message goes in pieces, of which two are in flight at a time. */
void step_pipeline(void)
{
    struct pincache_lease *previous = NULL;
    struct request request;

    if (!request_draw(&request, draw(BUFFERS), MAX_MESSAGE, PINCACHE_LOCAL_WRITE))
        return;
    for (struct request rest = request; rest.length && !rest.tag;) {
        struct pincache_lease *lease = NULL;
        struct request piece = rest;
        const int error = pincache_acquire_prefix(cache, rest.addr, rest.length, rest.flags, &lease, &piece.length);

        REQUIRE(piece.length == rest.length || (!error && piece.length && piece.length < rest.length &&
                                                (uintptr_t)(rest.addr + piece.length) % PAGE == 0),
                "a prefix has the wrong length");
        request_check(&piece, error, lease);
        drop(previous);
        previous = lease;
        rest.addr += piece.length;
        rest.length -= piece.length;
    }
    request_end(&request);
    drop(previous);
    usleep(100);
}

static int revoke_lease(struct pincache_lease *lease)
{
    const uint64_t number = oracle_number(pincache_lease_region(lease));

    oracle_releasing(pincache_lease_region(lease));
    const int error = pincache_revoke(lease);
    REQUIRE(!error || error == -EBUSY || error == INJECTED_ERROR, "revoke failed with an error that nothing explains");
    if (!error)
        oracle_check_unpinned(number);
    return error;
}

/* A region that is revoked while it has another lease stays pinned, but gives no new one. */
void step_revoker(void)
{
    struct request request;

    if (!request_draw(&request, pick_buffer(), MAX_SPAN, PINCACHE_LOCAL_WRITE))
        return;
    struct pincache_lease *lease = request_acquire(cache, &request);
    if (lease && one_in(2)) {
        struct pincache_lease *const copy = pincache_retain(lease);

        oracle_leased(pincache_lease_region(copy));
        REQUIRE(revoke_lease(lease) == -EBUSY, "P4: revoke overlooked another lease");
        lease = request_lookup(cache, &request);
        REQUIRE(pincache_lease_region(lease) != pincache_lease_region(copy), "P3: a hit on a revoked region");
        drop(lease);
        lease = copy;
    }
    request_end(&request);
    if (lease)
        revoke_lease(lease);
    usleep(200);
}

/* Hold more leases than a thread has hazard pointers, so that some are counted. */
void step_hoarder(void)
{
    struct pincache_lease *leases[HOARD];
    const size_t buffer = pick_buffer();

    for (size_t i = 0; i < HOARD; i++)
        leases[i] = take(one_in(16) ? pick_buffer() : buffer, PINCACHE_LOCAL_WRITE, i == 0 || one_in(4));
    for (size_t i = 0; i < HOARD; i++)
        drop(leases[i]);
    usleep(200);
}

/* Without the sleep, the kernel monitor would always have an event pending, and nothing would hit. */
void step_allocator(void)
{
    buffer_replace(cache, pick_buffer());
    if (one_in(8))
        usleep((useconds_t)draw(1000));
}

static void check_stats(void)
{
    struct pincache_stats stats = {.struct_size = sizeof(stats)};

    CHECK(pincache_get_stats(cache, &stats) == 0);
    REQUIRE(stats.pinned_bytes <= cache_config.max_bytes && stats.regions <= cache_config.max_regions &&
                stats.device_bytes <= cache_config.max_device_bytes,
            "P5: the statistics are over the limits");
}

static void tidy_up(void)
{
    const unsigned budget = 1 + (unsigned)draw(64);
    const int unpinned = make_progress(budget);

    REQUIRE(unpinned >= 0 && (unsigned)unpinned <= budget, "progress went over its budget");
    check_stats();
    if (one_in(64))
        CHECK(pincache_evict(cache, draw(8) * PAGE) >= 0);
    if (one_in(256)) {
        const int error = pincache_flush(cache);

        CHECK(error == 0 || error == -EIO);
    }
}

void step_progress(void)
{
    struct pollfd wanted = {.fd = pincache_fd(cache), .events = POLLIN};

    poll(&wanted, 1, 2);
    tidy_up();
    if (one_in(64)) {
        FILE *const nowhere = fopen("/dev/null", "we");
        const int error = pincache_dump(cache, nowhere);

        CHECK((!error || error == -ENOMEM) && fclose(nowhere) == 0);
    }
    usleep(100);
}

static void *visit(void *unused)
{
    (void)unused;
    for (size_t steps = draw(32); steps; steps--)
        step_writer();
    return take(pick_buffer(), 0, true);
}

/* A thread exits with a lease still in one of its hazard pointers, which the next new thread then adopts. */
void step_visitor(void)
{
    void *lease;

    CHECK(pthread_join(spawn(visit, NULL), &lease) == 0);
    drop(atomic_exchange_explicit(&mailbox[draw(MAILBOXES)], lease, memory_order_acq_rel));
}

void step_in_callback(void)
{
    if (one_in(2))
        drop(take(pick_buffer(), PINCACHE_LOCAL_WRITE, one_in(2)));
    else if (one_in(2))
        buffer_replace(cache, pick_buffer());
    else
        tidy_up();
}

void cache_actors_end(void)
{
    for (size_t i = 0; i < MAILBOXES; i++)
        drop(atomic_exchange_explicit(&mailbox[i], NULL, memory_order_acq_rel));
}

void cache_actors_check_usable(void)
{
    for (size_t buffer = 0; buffer < BUFFERS; buffer += 3) {
        struct pincache_lease *const lease = take(buffer, PINCACHE_LOCAL_WRITE, true);

        REQUIRE(lease, "a cache with no lease and no failure refused a request");
        drop(lease);
    }
}

void cache_actors_check_expiry(void)
{
    struct pincache_stats stats = {.struct_size = sizeof(stats)};

    /* If an idle region stays, the round hangs. */
    while (oracle_regions())
        if (cache_config.reclaim == PINCACHE_RECLAIM_MANUAL)
            make_progress_when_asked();
        else
            usleep(1000);
    CHECK(pincache_get_stats(cache, &stats) == 0);
    REQUIRE(stats.expirations > 0, "the statistics are wrong");
}
