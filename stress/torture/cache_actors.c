/* The threads that acquire, look up, pass leases on, invalidate and make progress on the round's cache. */
#include "actors.h"

#include <poll.h>

enum { MAILBOXES = 4, HOARD = 100, MAX_SPAN = 3, RIGHTS = 15 };

static struct pincache *cache;
static struct pincache_config config;
static _Atomic(struct pincache_lease *) mailbox[MAILBOXES];

struct request {
    size_t first, count; /* buffers */
    char *addr;
    size_t length;
    unsigned flags;
    uint64_t tag;
};

/* Half of all picks fall on a few buffers of each kind, so that threads meet. */
static size_t pick_buffer(void)
{
    return one_in(2) ? draw(BUFFERS) : draw(8) * (BUFFERS / 8) + draw(3);
}

/* Holds the buffers of the request, if it returns true. */
static bool draw_request(struct request *request, size_t first, unsigned flags)
{
    const enum buffer_kind kind = buffer_kind(first);
    const size_t wanted = kind == BUFFER_DEVICE || !one_in(4) ? 1 : 1 + draw(MAX_SPAN);
    size_t count = 0;

    while (count < wanted && first + count < BUFFERS && buffer_kind(first + count) == kind &&
           buffer_hold(first + count))
        count++;
    if (!count)
        return false;

    const size_t offset = one_in(2) ? 0 : draw(BUFFER_SIZE);
    *request = (struct request){
        .first = first,
        .count = count,
        .addr = buffer_address(first) + offset,
        .length = 1 + draw(count * BUFFER_SIZE - offset),
        .flags = flags | (kind == BUFFER_STABLE && !one_in(4) ? PINCACHE_STABLE : 0),
        .tag = kind == BUFFER_DEVICE ? buffer_generation(first) : 0,
    };
    return true;
}

static int ask(const struct request *r, bool may_pin, struct pincache_lease **lease)
{
    if (r->tag)
        return may_pin ? pincache_acquire_tagged(cache, r->addr, r->length, r->flags, r->tag, NULL, lease)
                       : pincache_lookup_tagged(cache, r->addr, r->length, r->flags, r->tag, lease);
    return (may_pin ? pincache_acquire : pincache_lookup)(cache, r->addr, r->length, r->flags, lease);
}

/* A checked lease on some bytes from @buffer on, or NULL. */
static struct pincache_lease *take(size_t buffer, unsigned flags, bool may_pin)
{
    struct pincache_lease *lease = NULL;
    struct request request;

    if (!draw_request(&request, buffer, flags))
        return NULL;
    const int error = ask(&request, may_pin, &lease);
    if (error) {
        REQUIRE(may_pin ? error == -ENOMEM || error == -EAGAIN || error == INJECTED_ERROR : error == -ENOENT,
                "a call failed with an error that nothing explains");
        REQUIRE(!lease, "a call that failed changed its output");
    } else {
        const struct pincache_region *const region = pincache_lease_region(lease);

        oracle_leased(region);
        REQUIRE(!(flags & RIGHTS & ~region->access) && region->tag == request.tag,
                "a region does not suit its request");
        oracle_check_fresh(region, request.addr, request.length);
    }
    for (size_t i = 0; i < request.count; i++)
        buffer_let_go(request.first + i);
    return lease;
}

static void drop(struct pincache_lease *lease)
{
    if (lease)
        oracle_releasing(pincache_lease_region(lease));
    pincache_release(lease);
}

/* End a lease in one of the ways that there are. */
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

/* Mostly the same rights, as only equal ones merge. */
void step_writer(void)
{
    const unsigned rights = one_in(8) ? (unsigned)draw(RIGHTS + 1) : PINCACHE_LOCAL_WRITE;

    finish(take(pick_buffer(), rights | (one_in(32) ? PINCACHE_UNCACHED : 0), true));
}

/* More leases than a thread has slots. */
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

/* It rests, or under the kernel monitor there would never be a moment quiet enough for a hit. */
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
    REQUIRE(stats.pinned_bytes <= config.max_bytes && stats.regions <= config.max_regions,
            "P5: the statistics are over the limits");
}

static void tidy_up(void)
{
    const unsigned budget = 1 + (unsigned)draw(64);
    const int unpinned = pincache_progress(cache, budget);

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

        CHECK(nowhere && pincache_dump(cache, nowhere) == 0 && fclose(nowhere) == 0);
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

/* A thread that comes and goes, and leaves a lease behind in the slots that the next one adopts. */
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

void cache_actors_begin(struct pincache *opened, const struct pincache_config *its_config)
{
    cache = opened;
    config = *its_config;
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
