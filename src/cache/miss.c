/*
 * A miss: charge the quota, publish a pending record, take its first lease, start watching, pin, and go live.
 *
 * - The record is in the tree before the pin begins, so an invalidation at any moment finds it. The caller then keeps
 *   its lease, and nobody else gets one.
 * - A request that has room never waits for a pending record, as that would be a lock held across pin. Racing misses
 *   both pin, and one of the two regions is retired afterwards.
 * - An attempt that lacks room is undone whole, so a request holds nothing while it makes room or waits.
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
    PIN_TOO_WIDE,  /* the merge is off, and the request's own pages are to be tried */
    PIN_UNWATCHED, /* miss->kind has fallen back, and that is to be tried */
};

static void use_once(struct miss *miss, int reason)
{
    miss->kind = KIND_ONCE;
    miss->reason = reason;
}

/* Fall back to the hooks if they will watch the request. If not, @reason is why the kernel would not. */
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

static enum pin_result watch_and_pin(struct miss *miss, const struct publication *made)
{
    if (!made->sources_live)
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
    miss->error = backend_pin(miss->cache, made->record, &miss->pin_ticks);
    return !miss->error ? PIN_DONE : made->added ? PIN_TOO_WIDE : PIN_REFUSED;
}

static void go_live(struct miss *miss, const struct publication *made)
{
    struct pincache *const cache = miss->cache;

    WEAK_POINT("before-live");
    const uint64_t state = record_go_live(made->record);
    if (!(state & RECORD_PARKED)) {
        if (state & RECORD_LIVE)
            hand_add(&cache->hand, made->record);
        else
            reclaim_hand_over(&cache->reclaim, made->record);
    }
    /* If the root's address has merely come round again, a redundant region is left to eviction. */
    if (state & RECORD_LIVE && tree_root(&cache->tree) != made->alone_in)
        merge_retire(cache, made->record);
    if (made->added)
        count_up(&cache->counts.merges, 1);
    if (merge_suits(miss->kind))
        merge_earn(cache, miss->pressure.need.bytes);
}

static void abandon(struct pincache *cache, struct record *record, struct hazard *hazard)
{
    if (hazard)
        hazard_clear(hazard);
    else
        quota_let_go(&cache->quota, record_charge(record));
    backend_unwatch(record);
    record_abandon(record);
    reclaim_now(cache, record);
}

/* The request's own bytes are charged. On success the region takes that charge over. */
static enum pin_result pin_region(struct miss *miss, bool may_merge, struct pincache_lease **lease)
{
    struct pincache *const cache = miss->cache;
    struct hazard *const hazard = miss->kind == KIND_ONCE ? NULL : search_hazard(cache, miss->request);
    const struct publication made = publish(cache, miss->request, miss->kind, may_merge, !hazard, miss->clear_in);
    enum pin_result result = PIN_NO_MEMORY;

    if (made.record) {
        /* Nothing unpins a record before its miss lets go of it, so the first lease needs no check. */
        if (hazard)
            hazard_set(hazard, made.record);
        else
            quota_hold(&cache->quota, record_charge(made.record), made.added != 0);
        result = watch_and_pin(miss, &made);
        if (result == PIN_DONE) {
            go_live(miss, &made);
            *lease = hazard ? lease_of_hazard(hazard) : lease_of_count(made.record);
            return PIN_DONE;
        }
        abandon(cache, made.record, hazard);
    }
    quota_uncharge(&cache->quota, (struct amount){.bytes = made.added});
    return result;
}

/* Sets miss->error, and the shortage of miss->pressure if room is what it lacked. */
static void attempt(struct miss *miss, struct pincache_lease **lease)
{
    const uint64_t pin_ticks = miss->pin_ticks;
    enum pin_result result = PIN_DONE;

    miss->error = -EAGAIN;
    if (!pressure_charge(&miss->pressure))
        return;
    /* Without this, the event for this address's last mapping could kill the new region. */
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

    /* A thread that has just missed is likely to miss again, and then one walk finds both that and its neighbours. */
    miss->clear_in = 0;
    if (!search_as_writer || !search_clear(cache, request, &miss->clear_in)) {
        search_as_writer = false;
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
    search_as_writer = true;
    reclaim_help(cache);
    return miss->error = -EINPROGRESS;
}

/* The last attempt lacked room. Returns whether to make another. If not, miss->error is the result. */
static NOINLINE bool make_room(struct miss *miss, struct pincache_lease **lease)
{
    struct pincache *const cache = miss->cache;
    const struct request *const request = miss->request;
    enum verdict verdict = pressure_relieve(&miss->pressure);

    /* What leaves no room may be another thread's pin of this very buffer, which is worth waiting for. */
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
        diagnosis_note(cache->diagnosis, miss->request->addr, miss->request->length,
                       once ? miss->reason : DIAGNOSIS_MISS, (uint64_t)ticks_to_time(&cache->opened, miss->pin_ticks));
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
