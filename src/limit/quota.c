#include "limit/quota.h"

#include "base/count.h"

static uint64_t subtract_or_zero(uint64_t value, uint64_t part)
{
    return value > part ? value - part : 0;
}

/* The limits, minus the reservation unless it is this request's turn. */
static struct amount allowed(const struct quota *quota, enum memory memory, bool my_turn)
{
    const struct amount reserved = my_turn ? (struct amount){0} : total_read(&quota->reserved, memory);

    return (struct amount){memory, quota->max_bytes[memory] - reserved.bytes, quota->max_regions - reserved.regions};
}

static bool take(_Atomic uint64_t *used, uint64_t amount, uint64_t limit)
{
    uint64_t now = atomic_load_explicit(used, memory_order_relaxed);

    /* Pairs with quota_uncharge(): the unpin that made the room comes before the pin that fills it. */
    while (amount && amount <= subtract_or_zero(limit, now))
        if (atomic_compare_exchange_weak_explicit(used, &now, now + amount, memory_order_acquire, memory_order_relaxed))
            return true;
    return !amount;
}

bool quota_charge(struct quota *quota, struct amount amount, bool my_turn)
{
    const struct amount limit = allowed(quota, amount.memory, my_turn);

    if (!take(&quota->charged.regions, amount.regions, limit.regions))
        return false;
    if (take(&quota->charged.bytes[amount.memory], amount.bytes, limit.bytes))
        return true;
    quota_uncharge(quota, (struct amount){.regions = amount.regions});
    return false;
}

void quota_uncharge(struct quota *quota, struct amount amount)
{
    /* Both pair with take() and total_read(). */
    atomic_fetch_sub_explicit(&quota->charged.bytes[amount.memory], amount.bytes, memory_order_release);
    atomic_fetch_sub_explicit(&quota->charged.regions, amount.regions, memory_order_release);
}

struct amount quota_lacks(const struct quota *quota, struct amount amount, bool my_turn)
{
    const struct amount limit = allowed(quota, amount.memory, my_turn);
    const struct amount charged = total_read(&quota->charged, amount.memory);

    return (struct amount){amount.memory, subtract_or_zero(amount.bytes, subtract_or_zero(limit.bytes, charged.bytes)),
                           subtract_or_zero(amount.regions, subtract_or_zero(limit.regions, charged.regions))};
}

void quota_reserve(struct quota *quota, struct amount amount)
{
    /* A reservation only affects fairness, so it needs no ordering. */
    for (enum memory memory = 0; memory < MEMORY_ANY; memory++)
        atomic_store_explicit(&quota->reserved.bytes[memory], memory == amount.memory ? amount.bytes : 0,
                              memory_order_relaxed);
    atomic_store_explicit(&quota->reserved.regions, amount.regions, memory_order_relaxed);
}

static void total_add(struct total *total, struct amount amount)
{
    /* Both pair with total_read(): a reader that counts a parked record also sees that it is parked. */
    atomic_fetch_add_explicit(&total->bytes[amount.memory], amount.bytes, memory_order_release);
    atomic_fetch_add_explicit(&total->regions, amount.regions, memory_order_release);
}

void quota_hold(struct quota *quota, struct amount amount, bool merged)
{
    /* The additions below publish this. */
    if (merged)
        count_raise_to(&quota->longest_merged, amount.bytes);
    total_add(&quota->ever_held, amount);
}

void quota_let_go(struct quota *quota, struct amount amount)
{
    total_add(&quota->ever_let_go, amount);
}

/* How far @held is ahead of @let_go, or 0. The totals may wrap round, so their difference is taken as signed. */
static uint64_t excess(uint64_t held, uint64_t let_go)
{
    return (int64_t)(held - let_go) > 0 ? held - let_go : 0;
}

struct amount quota_held_since(const struct quota *quota, struct amount before)
{
    const struct amount let_go = total_read(&quota->ever_let_go, before.memory);

    return (struct amount){before.memory, excess(before.bytes, let_go.bytes), excess(before.regions, let_go.regions)};
}

uint64_t quota_share(const struct quota *quota, size_t threads)
{
    const uint64_t ceiling = atomic_load_explicit(&quota->ceiling, memory_order_relaxed);
    /* If the backend has since accepted over twice what it refused, that refusal was temporary. */
    const bool binds = ceiling && total_read(&quota->charged, MEMORY_HOST).bytes / 2 <= ceiling;
    const uint64_t limit = binds ? ceiling : quota->max_bytes[MEMORY_HOST];

    return limit == SIZE_MAX ? SIZE_MAX : limit / MAX(threads, 1);
}
