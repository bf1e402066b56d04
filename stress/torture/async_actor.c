/* A thread that never waits for a registration. Whichever thread makes progress completes its misses. */
#include "actors.h"

#include <poll.h>

#include "request.h"
#include "taps.h"

enum { MAX_PENDING = 8, MAX_SPAN = 3 };

struct pending {
    struct request request;
    counter in_use;
};

static struct pending table[MAX_PENDING];
static _Thread_local unsigned inside_progress;

static void complete(struct pending *pending, int error, struct pincache_lease *lease)
{
    REQUIRE(get(&pending->in_use), "an asynchronous acquire completed twice");
    request_check(&pending->request, error, lease);
    request_end(&pending->request);
    set(&pending->in_use, 0);
    chaos_delay();
    drop(lease);
}

static void done(void *context, int error, struct pincache_lease *lease)
{
    REQUIRE(inside_progress, "an asynchronous acquire completed outside pincache_progress");
    REQUIRE(pincache_torture_locks_held() == 0, "P2: a completion ran with a lock held");
    complete(context, error, lease);
}

void step_async(void)
{
    struct pending *const pending = &table[draw(MAX_PENDING)];
    const struct request *const request = &pending->request;
    struct pincache_lease *lease = NULL;

    /* Pairs with the set in complete(). */
    if (atomic_exchange_explicit(&pending->in_use, 1, memory_order_acquire)) {
        usleep(100);
        return;
    }
    /* Device buffers need a tag, and pincache_acquire_async() takes none. */
    const size_t buffer = pick_buffer();
    if (buffer_kind(buffer) == BUFFER_DEVICE ||
        !request_draw(&pending->request, buffer, MAX_SPAN,
                      PINCACHE_LOCAL_WRITE | (one_in(32) ? PINCACHE_UNCACHED : 0))) {
        set(&pending->in_use, 0);
        return;
    }
    oracle_forbid_backend(true);
    const int error =
        pincache_acquire_async(cache, request->addr, request->length, request->flags, done, pending, &lease);
    oracle_forbid_backend(false);
    if (error != -EINPROGRESS)
        complete(pending, error, lease);
}

int make_progress(unsigned budget)
{
    inside_progress++;
    const int unpinned = pincache_progress(cache, budget);
    inside_progress--;
    return unpinned;
}

void make_progress_when_asked(void)
{
    struct pollfd wanted = {.fd = pincache_fd(cache), .events = POLLIN};

    if (poll(&wanted, 1, 10) == 1)
        CHECK(make_progress(64) >= 0);
}

void async_actor_end(void)
{
    /* If a request is lost, or the descriptor does not tell of its completion, the round hangs. */
    for (size_t i = 0; i < MAX_PENDING; i++)
        while (get(&table[i].in_use))
            make_progress_when_asked();
}
