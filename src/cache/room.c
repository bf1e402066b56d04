#include "cache/room.h"

#include "base/callback.h"
#include "base/clock.h"
#include "cache/cache.h"
#include "cache/census.h"
#include "cache/evict.h"
#include "cache/report.h"
#include "cache/roster.h"

enum {
    /* Evicting a batch shares one barrier. It is at most this many regions, and this part of the cache. */
    BATCH_REGIONS = 64,
    BATCH_PART = 8,
    /* A request whose room was taken by others this often claims it, and asks whether it can fit at all. */
    LOSSES = 3,
    /* An unpin that acquires may evict, and so unpin. The stack is not to grow with the cache. */
    DEEPEST_CALLBACK = 4,
};

#define STALL_LIMIT SECOND
#define LINGER_LIMIT (2 * SECOND)

/* Of all the caches that draw on the memlock limit. */
static _Atomic uint64_t memlock_unpins;
static _Atomic int64_t lingering_until;

static bool take(_Atomic uint64_t *used, uint64_t amount, uint64_t limit)
{
    uint64_t now = count_of(used);

    do {
        if (amount > limit || now > limit - amount)
            return false;
        /* Pairs with room_give_back(): the unpin that made the room comes before the pin that fills it. */
    } while (
        !atomic_compare_exchange_weak_explicit(used, &now, now + amount, memory_order_acquire, memory_order_relaxed));
    return true;
}

void room_give_back(struct pincache *cache, struct amount amount)
{
    /* Both pair with take(). */
    atomic_fetch_sub_explicit(&cache->room.bytes, amount.bytes, memory_order_release);
    atomic_fetch_sub_explicit(&cache->room.regions, amount.regions, memory_order_release);
}

/* The limits, less another request's @claim. */
static struct amount allowed(const struct pincache *cache, uint64_t claim)
{
    return (struct amount){cache->settings.max_bytes - claim, cache->settings.max_regions - (claim != 0)};
}

static bool charge(struct pincache *cache, uint64_t bytes, struct amount limit)
{
    if (!take(&cache->room.regions, 1, limit.regions))
        return false;
    if (take(&cache->room.bytes, bytes, limit.bytes))
        return true;
    room_give_back(cache, (struct amount){.regions = 1});
    return false;
}

bool room_extend(struct pincache *cache, uint64_t bytes)
{
    return take(&cache->room.bytes, bytes, allowed(cache, count_of(&cache->room.claim)).bytes);
}

size_t room_share(const struct pincache *cache)
{
    const uint64_t ceiling = count_of(&cache->room.ceiling), charged = count_of(&cache->room.bytes);
    /* A backend that has taken far more since it refused was not full for good. */
    const uint64_t limit = !ceiling || charged / 2 > ceiling ? cache->settings.max_bytes : ceiling;

    return limit == SIZE_MAX ? SIZE_MAX : limit / slots_users(&cache->slots);
}

void room_unpinned(struct pincache *cache, uint64_t bytes)
{
    if (cache->backend.flags & PINCACHE_BACKEND_LINGERS)
        atomic_store_explicit(&lingering_until, clock_now() + LINGER_LIMIT, memory_order_relaxed);
    /* Both pair with room_unpins(): a pin that follows a reading meets the room that it tells of. */
    atomic_fetch_add_explicit(&cache->counts.unpins, 1, memory_order_release);
    if (cache->backend.flags & PINCACHE_BACKEND_MEMLOCK)
        atomic_fetch_add_explicit(&memlock_unpins, 1, memory_order_release);
    room_give_back(cache, (struct amount){bytes, 1});
}

uint64_t room_unpins(const struct pincache *cache)
{
    const bool memlock = cache->backend.flags & PINCACHE_BACKEND_MEMLOCK;

    /* Pairs with room_unpinned(). */
    return atomic_load_explicit(memlock ? &memlock_unpins : &cache->counts.unpins, memory_order_acquire);
}

int64_t room_lingers_until(void)
{
    return atomic_load_explicit(&lingering_until, memory_order_relaxed);
}

/* Unpin the dead, or if there are none, a batch of idle regions worth at least @bytes. Returns whether any went. */
static bool free_up(struct pincache *cache, uint64_t bytes)
{
    if (callback_depth() > DEEPEST_CALLBACK)
        return false;
    cache_settle(cache);
    if (reclaim_has_work(cache) && reclaim_pass(cache))
        return true;

    const uint64_t part = count_of(&cache->room.regions) / BATCH_PART;
    const struct amount batch = {bytes, part < 1 ? 1 : part < BATCH_REGIONS ? part : BATCH_REGIONS};
    return evict_idle(cache, batch) && reclaim_pass(cache);
}

/* A wait for other threads. Starts as zeros. */
struct stall {
    int64_t deadline;
    unsigned tries;
};

/* Pause, or return false after a second of that. A callback never waits, as it may be what it would wait for. */
static bool stall_wait(struct stall *stall)
{
    if (callback_inside_any())
        return false;
    if (stall->tries++ == 0)
        stall->deadline = clock_now() + STALL_LIMIT;
    clock_sleep(stall->tries < 50 ? 10 * MICROSECOND : MILLISECOND);
    return clock_now() < stall->deadline;
}

static bool could_fit(struct pincache *cache, uint64_t bytes)
{
    const struct amount held = census_take(cache, true).held;

    return held.bytes <= cache->settings.max_bytes - bytes && held.regions < cache->settings.max_regions;
}

static uint64_t shortfall(const struct pincache *cache, uint64_t bytes, struct amount limit)
{
    const uint64_t charged = count_of(&cache->room.bytes), spare = limit.bytes > charged ? limit.bytes - charged : 0;

    return bytes > spare ? bytes - spare : 0;
}

/* Set the claim from @from to @to, if that is what it is. It only steers, so it orders nothing. */
static bool move_claim(struct pincache *cache, uint64_t from, uint64_t to)
{
    return atomic_compare_exchange_strong_explicit(&cache->room.claim, &from, to, memory_order_relaxed,
                                                   memory_order_relaxed);
}

bool room_claim_all(struct pincache *cache)
{
    return move_claim(cache, 0, cache->settings.max_bytes);
}

void room_unclaim_all(struct pincache *cache)
{
    move_claim(cache, cache->settings.max_bytes, 0);
}

/* Whatever we waited for is stuck: a claim's owner, an unpin, or a lease on a merged region. Wait for it no more. */
static void give_up_waiting(struct pincache *cache)
{
    if (callback_inside_any())
        return;
    atomic_store_explicit(&cache->room.claim, 0, memory_order_relaxed);
    census_take(cache, false);
}

static NOINLINE bool make_room(struct pincache *cache, uint64_t bytes)
{
    struct stall stall = {0};
    bool claimed = false, charged = false;
    uint64_t unpins = count_of(&cache->counts.unpins);

    for (unsigned losses = 0;;) {
        const uint64_t claim = count_of(&cache->room.claim);
        const struct amount limit = allowed(cache, claimed ? 0 : claim);

        charged = charge(cache, bytes, limit);
        if (charged || (claimed && claim != bytes))
            break;
        free_up(cache, shortfall(cache, bytes, limit));

        const uint64_t before = unpins;
        unpins = count_of(&cache->counts.unpins);
        if (unpins != before) {
            stall = (struct stall){0};
            if (++losses % LOSSES)
                continue;
            claimed = claimed || move_claim(cache, 0, bytes);
        }
        if (!could_fit(cache, bytes))
            break;
        if (unpins == before && !stall_wait(&stall)) {
            give_up_waiting(cache);
            break;
        }
    }
    charged = charged || charge(cache, bytes, allowed(cache, 0));
    if (claimed)
        move_claim(cache, bytes, 0);
    return charged;
}

int room_reserve(struct pincache *cache, uint64_t bytes)
{
    if (likely(charge(cache, bytes, allowed(cache, count_of(&cache->room.claim)))))
        return 0;

    const int error = bytes > cache->settings.max_bytes ? -ENOMEM : make_room(cache, bytes) ? 0 : -EAGAIN;
    if (error)
        report_no_room(cache, bytes, error);
    return error;
}

/* Returns whether @cache has regions that should go soon, though none could go now. */
static bool relieve_one(struct pincache *cache, uint64_t bytes)
{
    return !free_up(cache, bytes) && census_take(cache, true).any_loose;
}

bool room_relieve(struct pincache *cache, uint64_t bytes, bool memlock, uint64_t unpins)
{
    struct stall stall = {0};

    atomic_store_explicit(&cache->room.ceiling, count_of(&cache->room.bytes), memory_order_relaxed);
    for (;;) {
        bool hope = relieve_one(cache, bytes);
        struct visit visit = {0};

        /* From all, each time: if our own went first, a sibling's idle regions would keep their room for good. */
        while (memlock && roster_visit(cache, &visit))
            hope |= relieve_one(visit.sibling, bytes);
        if (room_unpins(cache) != unpins)
            return true;
        if (!hope && !visit.any_closing)
            return false;
        if (!stall_wait(&stall)) {
            give_up_waiting(cache);
            return false;
        }
    }
}
