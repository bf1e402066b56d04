/* Thousands of transfers in flight. Their pages are never touched, so only the mock backend can pin them. */
#include "actors.h"

#include "request.h"

/* A place holds one lease, on either of two pages, so it sees both misses and hits. One thread at a time uses it. */
static struct place {
    counter busy;
    struct pincache_lease *lease;
    uint64_t pins_at_invalidation[2];
} places[HELD_LEASES];

static char *page_of(const struct place *place, size_t choice)
{
    return lone_page(2 * (size_t)(place - places) + choice);
}

/* Replace the place's lease, once or twice. A second lease comes from a hit, and so may be a hazard pointer. */
static void fill(struct place *place, size_t choice)
{
    for (size_t times = 1 + draw(2); times; times--) {
        struct pincache_lease *lease = NULL;

        if (pincache_acquire(cache, page_of(place, choice), PAGE, PINCACHE_STABLE, &lease) != 0)
            return;
        oracle_leased(pincache_lease_region(lease));
        REQUIRE(pincache_lease_region(lease)->addr == page_of(place, choice), "a region does not cover its request");
        REQUIRE(oracle_number(pincache_lease_region(lease)) > place->pins_at_invalidation[choice], "P3: a stale hit");
        drop(place->lease);
        place->lease = lease;
    }
}

void step_holder(void)
{
    struct place *const place = &places[draw(HELD_LEASES)];
    const size_t choice = draw(2);

    /* Pairs with the set below. */
    if (atomic_exchange_explicit(&place->busy, 1, memory_order_acquire))
        return;
    if (one_in(4)) {
        /* If that is the leased page, its region stays pinned though dead. */
        place->pins_at_invalidation[choice] = oracle_pins();
        pincache_invalidate(cache, page_of(place, choice), PAGE);
    } else {
        fill(place, choice);
    }
    set(&place->busy, 0);
}

void holder_actor_begin(void)
{
    for (struct place *place = places; place < places + HELD_LEASES; place++) {
        fill(place, 0);
        REQUIRE(place->lease, "a cache with room and no failure refused a request");
    }
}

void holder_actor_end(void)
{
    for (struct place *place = places; place < places + HELD_LEASES; place++) {
        drop(place->lease);
        *place = (struct place){0};
    }
}
