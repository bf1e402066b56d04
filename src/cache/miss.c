/*
 * A miss: charge the quota, publish a pending record, take its first lease, start watching, pin, and go live.
 *
 * - The record is in the tree before the pin begins, so an invalidation at any moment finds and kills it. The caller
 *   still gets its lease on such a record, but nobody else does.
 * - A request that has room never waits for another's pending record, as that would amount to a lock held across pin.
 *   Racing misses both pin, and the redundant region is killed afterwards.
 * - An attempt that lacks room is undone completely, so a request holds nothing while it makes room or waits.
 */
#include "cache/miss.h"

#include "cache/backend.h"
#include "cache/cache.h"
#include "cache/invalidate.h"
#include "cache/lease.h"
#include "cache/merge.h"
#include "cache/publish.h"
#include "cache/search.h"
#include "config/diagnosis.h"
#include "monitor/hooks.h"

/* How one attempt ends. Only PIN_DONE leaves anything behind. */
enum pin_result {
    PIN_DONE,
    PIN_REFUSED, /* by the backend, with miss->error */
    PIN_NO_MEMORY,
    PIN_TOO_WIDE,  /* the merge has failed; try again with the request's own pages */
    PIN_UNWATCHED, /* the kernel will not watch the memory; try again with the new miss->kind */
};

static void use_once(struct miss *miss, int reason)
{
    miss->kind = KIND_ONCE;
    miss->reason = reason;
}

/* Use the hooks if they will watch the request, or else pin for one use. @reason is why the kernel is not watching. */
static void try_hooks(struct miss *miss, int reason)
{
    const struct interval bytes = request_bytes(miss->request);

    if (miss->cache->hooks)
        reason = hooks_can_watch(bytes.base, bytes.bound);
    if (reason == MONITOR_WATCHING)
        miss->kind = KIND_HOOKS;
    else
        use_once(miss, reason);
}

static void choose_kind(struct miss *miss, enum search_result found)
{
    const struct pincache *const cache = miss->cache;
    const struct request *const request = miss->request;

    if (request->flags & PINCACHE_UNCACHED)
        use_once(miss, PINCACHE_UNCACHED_ASKED);
    else if (request->tag)
        miss->kind = KIND_TAGGED;
    else if (miss->pressure.need.bytes > cache->settings.backend.max_region_bytes)
        use_once(miss, PINCACHE_UNCACHED_TOO_LONG);
    else if (request->flags & PINCACHE_STABLE)
        miss->kind = KIND_STABLE;
    else if (found == SEARCH_UNSETTLED)
        use_once(miss, PINCACHE_UNCACHED_BUSY);
    else if (cache->settings.monitor == PINCACHE_MONITOR_HOST)
        miss->kind = KIND_HOST;
    else if (cache->kernel)
        miss->kind = KIND_KERNEL;
    else
        try_hooks(miss, PINCACHE_UNCACHED_OFF);
}

static enum pin_result watch_and_pin(struct miss *miss, const struct publication *published)
{
    if (!published->sources_live)
        return PIN_TOO_WIDE;
    if (miss->kind == KIND_KERNEL) {
        /* The pages that a merge adds are watched already. */
        const struct interval bytes = request_bytes(miss->request);
        const int answer = monitor_watch(bytes.base, bytes.bound);

        if (answer != MONITOR_WATCHING) {
            try_hooks(miss, answer);
            return PIN_UNWATCHED;
        }
    }
    WEAK_POINT("before-pin");
    miss->reached_backend = true;
    miss->error = backend_pin(miss->cache, published->record, &miss->pin_ticks);
    return !miss->error ? PIN_DONE : published->added ? PIN_TOO_WIDE : PIN_REFUSED;
}

/* The pin has succeeded. Hand the record to eviction, or to reclaim if it was killed while it was pending. */
static void go_live(struct miss *miss, const struct publication *published)
{
    struct pincache *const cache = miss->cache;

    WEAK_POINT("before-live");
    const uint64_t state = record_go_live(published->record);
    if (!(state & RECORD_PARKED)) {
        if (state & RECORD_LIVE)
            hand_add(&cache->hand, published->record);
        else
            reclaim_hand_over(&cache->reclaim, published->record);
    }
    /* An unchanged root means no rivals. If only its address was reused, a redundant region is left to eviction. */
    if (state & RECORD_LIVE && tree_root(&cache->tree) != published->alone_in)
        merge_retire(cache, published->record);
    if (published->added)
        count_up(&cache->counts.merges, 1);
    if (merge_suits(miss->kind))
        merge_earn(cache, miss->pressure.need.bytes);
}

/* Undo a publication whose pin has failed or was never tried. */
static void abandon(struct pincache *cache, struct record *record, struct hazard *hazard)
{
    if (hazard)
        hazard_clear(hazard);
    else
        quota_let_go(&cache->quota, record_charge(record));
    unwatch_hull(record);
    record_abandon(record);
    reclaim_now(cache, record);
}

/* One try at a region. The caller has charged the request's pages, and on success the region inherits that charge. */
static enum pin_result pin_region(struct miss *miss, bool may_merge, struct pincache_lease **lease)
{
    struct pincache *const cache = miss->cache;
    struct hazard *const hazard = miss->kind == KIND_ONCE ? NULL : search_hazard(cache, miss->request);
    const struct publication published =
        publish(cache, miss->request, miss->kind, may_merge, !hazard, miss->isolated_in);
    enum pin_result result = PIN_NO_MEMORY;

    if (published.record) {
        /* Nothing unpins a pending record, even a killed one, so the first lease needs no check of the state. */
        if (hazard)
            hazard_protect(hazard, published.record);
        else
            quota_hold(&cache->quota, record_charge(published.record), published.added != 0);
        result = watch_and_pin(miss, &published);
        if (result == PIN_DONE) {
            go_live(miss, &published);
            *lease = hazard ? lease_of_hazard(hazard) : lease_of_count(published.record);
            return PIN_DONE;
        }
        abandon(cache, published.record, hazard);
    }
    quota_uncharge(&cache->quota, (struct amount){.bytes = published.added});
    return result;
}

/* Charge the quota and pin. Sets miss->error, and miss->pressure.shortage if the attempt failed for lack of room. */
static void attempt(struct miss *miss, struct pincache_lease **lease)
{
    const uint64_t pin_ticks = miss->pin_ticks;
    enum pin_result result = PIN_DONE;

    miss->error = -EAGAIN;
    if (!pressure_charge(&miss->pressure))
        return;
    /* Otherwise a late event for the previous mapping at this address could kill the new region. */
    if (miss->kind != KIND_ONCE)
        cache_settle(miss->cache);
    do
        result = pin_region(miss, result != PIN_TOO_WIDE, lease);
    while (result == PIN_TOO_WIDE || result == PIN_UNWATCHED);
    if (likely(result == PIN_DONE))
        return;

    quota_uncharge(&miss->cache->quota, miss->pressure.need);
    if (result == PIN_REFUSED) {
        pressure_refused(&miss->pressure, miss->error,
                         ticks_to_time(&miss->cache->opened, miss->pin_ticks - pin_ticks));
    } else {
        miss->error = -ENOMEM;
        warn_no_memory(&miss->cache->messages);
    }
}

int miss_check_length(struct pincache *cache, const struct request *request)
{
    const struct amount need = cache_charge(cache, request_bytes(request), request_memory(request));
    const bool too_long = request->length > cache->settings.backend.max_region_bytes;

    if (likely(!too_long && need.bytes <= cache->quota.max_bytes[need.memory]))
        return 0;
    if (request->tentative)
        return -ENOMEM;
    count_up(&cache->counts.refusals, 1);
    if (too_long)
        warn_too_long(&cache->messages, request->length);
    else
        warn_over_limit(&cache->messages, need.bytes, need.memory == MEMORY_DEVICE);
    return -ENOMEM;
}

int miss_begin(struct miss *miss, struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    enum search_result found = SEARCH_ABSENT;

    /* After a miss, another is likely. One walk can rule out a hit, and spare publish() its search for neighbours. */
    miss->isolated_in = 0;
    if (!search_after_miss || !search_would_miss(cache, request, &miss->isolated_in)) {
        search_after_miss = false;
        found = search(cache, request, lease);
    }
    if (unlikely(found == SEARCH_UNSETTLED))
        for (struct wait wait = monitor_wait(); found == SEARCH_UNSETTLED && monitor_await(&wait);)
            found = search(cache, request, lease);
    if (found == SEARCH_FOUND)
        return miss->error = 0;
    if (unlikely(cache->closed))
        return miss->error = -ESHUTDOWN;
    if (request->tag)
        invalidate_other_tags(cache, request);
    if (unlikely(miss->error = miss_check_length(cache, request)))
        return miss->error;

    miss->cache = cache;
    miss->request = request;
    miss->reached_backend = false;
    miss->pin_ticks = 0;
    pressure_begin(&miss->pressure, cache, request);
    choose_kind(miss, found);
    search_after_miss = true;
    reclaim_help(cache);
    return miss->error = -EINPROGRESS;
}

/* The last attempt lacked room. Returns whether to make another. If not, miss->error is the acquire's result. */
static NOINLINE bool make_room(struct miss *miss, struct pincache_lease **lease)
{
    struct pincache *const cache = miss->cache;
    const struct request *const request = miss->request;
    enum verdict verdict = pressure_relieve(&miss->pressure);

    /* The room may be taken by another thread's pin of this very buffer. Wait for that, and then hit it. */
    if (verdict == VERDICT_REFUSE)
        while (search_pending(cache, request) && pressure_pause(&miss->pressure))
            verdict = VERDICT_RETRY;
    if (search(cache, request, lease) == SEARCH_FOUND) {
        miss->error = 0;
        miss->reached_backend = false;
    } else if (verdict != VERDICT_REFUSE) {
        return verdict == VERDICT_RETRY;
    } else if (!request->tentative) {
        count_up(&cache->counts.refusals, 1);
        if (miss->pressure.shortage == SHORT_OF_QUOTA)
            debug_no_room(&cache->messages, miss->pressure.need.bytes);
        else
            warn_backend_full(&cache->messages, miss->pressure.need.bytes, miss->error,
                              miss->pressure.shortage == SHORT_OF_MEMLOCK);
    }
    pressure_end(&miss->pressure);
    return false;
}

static void count_miss(const struct miss *miss)
{
    struct pincache *const cache = miss->cache;
    const bool once = miss->kind == KIND_ONCE;

    count_up(once ? &cache->counts.uncached[miss->reason] : &cache->counts.misses, 1);
    if (unlikely(once || diagnosis_wants_misses(&cache->settings.environment)))
        diagnosis_note(cache->diagnosis, miss->request->addr, miss->request->length, once ? miss->reason : REASON_MISS,
                       (uint64_t)ticks_to_time(&cache->opened, miss->pin_ticks));
}

int miss_run(struct miss *miss, struct pincache_lease **lease)
{
    if (likely(!miss_is_waiting(miss)))
        attempt(miss, lease);
    while (unlikely(miss_is_waiting(miss)) && make_room(miss, lease))
        attempt(miss, lease);
    if (miss->reached_backend && !miss_is_waiting(miss) && !(miss->error && miss->request->tentative))
        count_miss(miss);
    return miss->error;
}
