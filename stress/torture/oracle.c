/* The oracle's atomics are relaxed and its other fields plain, so that TSan sees only the library's orderings. */
#include "oracle.h"

#include "taps.h"

#define REGISTERED UINT64_C(0x5245474953544552)

enum { RECENT_PINS = 4096 };

/* A region's handle. */
struct registration {
    uint64_t magic, number;
    counter leases;
    struct pincache_region inner; /* what the real backend sees */
    size_t first, count;          /* the buffers that it overlaps */
    uint64_t generation[];        /* of each, when it was pinned */
};

static struct {
    const struct backend_kind *kind;
    struct pincache_backend inner;
    void (*reenter)(void);
    size_t max_bytes, max_device_bytes, max_regions;
    counter bytes, device_bytes, regions, pins, unpins, closes;
    counter pinned[RECENT_PINS]; /* a recent pin's number, at that number % RECENT_PINS, until its unpin */
} oracle;

static _Thread_local bool backend_forbidden;

static uint64_t add(counter *number, uint64_t amount)
{
    return atomic_fetch_add_explicit(number, amount, memory_order_relaxed) + amount;
}

static uint64_t charge_of(const struct pincache_region *region)
{
    const uintptr_t base = (uintptr_t)region->addr;

    return ((base + region->length - 1) / PAGE - base / PAGE + 1) * PAGE;
}

static bool is_device_memory(const struct pincache_region *region)
{
    return buffer_has_device_quota(buffer_at(region->addr));
}

static void charge(const struct pincache_region *region)
{
    if (is_device_memory(region))
        REQUIRE(add(&oracle.device_bytes, charge_of(region)) <= oracle.max_device_bytes,
                "P5: more device bytes are pinned than the limit");
    else
        REQUIRE(add(&oracle.bytes, charge_of(region)) <= oracle.max_bytes, "P5: more bytes are pinned than the limit");
    REQUIRE(add(&oracle.regions, 1) <= oracle.max_regions, "P5: more regions are pinned than the limit");
}

static void uncharge(const struct pincache_region *region)
{
    add(is_device_memory(region) ? &oracle.device_bytes : &oracle.bytes, -charge_of(region));
    add(&oracle.regions, (uint64_t)-1);
}

/* Inside pin or unpin: check how the cache has called us, and then perhaps delay, or call back into the cache. */
static void misbehave(void)
{
    static _Thread_local unsigned depth;

    REQUIRE(!backend_forbidden, "P1: a call that must not block reached the backend");
    REQUIRE(pincache_torture_locks_held() == 0, "P2: a callback ran with a lock held");
    chaos_delay();
    if (depth < 2 && chaos_strikes(32)) {
        depth++;
        oracle.reenter();
        depth--;
    }
}

static struct registration *new_registration(const struct pincache_region *region)
{
    const size_t first = buffer_at(region->addr), last = buffer_at((char *)region->addr + region->length - 1);
    const size_t count = first < BUFFERS ? last - first + 1 : 0;
    struct registration *const made = malloc(sizeof(*made) + count * sizeof(made->generation[0]));

    CHECK(made);
    REQUIRE((first < BUFFERS) == (last < BUFFERS), "a region reaches into memory that nobody asked for");
    *made = (struct registration){.magic = REGISTERED, .inner = *region, .first = first, .count = count};
    for (size_t i = 0; i < count; i++)
        made->generation[i] = buffer_generation(first + i);
    return made;
}

static int pin(void *context, struct pincache_region *region)
{
    static const int errors[] = {-ENOMEM, -EAGAIN, INJECTED_ERROR};

    REQUIRE(!oracle.inner.max_region_bytes || region->length <= oracle.inner.max_region_bytes,
            "a region is longer than the backend's longest");
    charge(region);
    misbehave();

    struct registration *const made = new_registration(region);
    const int error = chaos_strikes(128) ? errors[draw(ARRAY_SIZE(errors))] : oracle.inner.pin(context, &made->inner);
    misbehave();
    if (error) {
        free(made);
        uncharge(region);
        return error;
    }
    region->handle = made;
    made->number = tally(&oracle.pins);
    atomic_store_explicit(&oracle.pinned[made->number % RECENT_PINS], made->number, memory_order_relaxed);
    return 0;
}

static struct registration *registration_of(const struct pincache_region *region, const char *complaint)
{
    struct registration *const it = region->handle;

    REQUIRE(it && it->magic == REGISTERED && it->inner.addr == region->addr && it->inner.length == region->length &&
                it->inner.access == region->access && it->inner.tag == region->tag,
            complaint);
    return it;
}

static int unpin(void *context, const struct pincache_region *region)
{
    struct registration *const it = registration_of(region, "P4: a region was unpinned twice, or changed");

    it->magic = 0;
    misbehave();
    REQUIRE(add(&it->leases, 0) == 0, "P4: a leased region was unpinned");
    if (chaos_strikes(64)) {
        it->magic = REGISTERED;
        return INJECTED_ERROR;
    }
    CHECK(oracle.inner.unpin(context, &it->inner) == 0);
    atomic_compare_exchange_strong_explicit(&oracle.pinned[it->number % RECENT_PINS], &(uint64_t){it->number}, 0,
                                            memory_order_relaxed, memory_order_relaxed);
    free(it);
    uncharge(region);
    tally(&oracle.unpins);
    return 0;
}

static uint64_t key_of(void *context, const struct pincache_region *region)
{
    (void)context;
    return oracle_number(region);
}

static void close_backend(void *context)
{
    REQUIRE(pincache_torture_locks_held() == 0, "P2: a callback ran with a lock held");
    REQUIRE(get(&oracle.pins) == get(&oracle.unpins), "P4: close left a region pinned");
    tally(&oracle.closes);
    if (oracle.inner.close)
        oracle.inner.close(context);
}

/* The linker sends the backends' calls of pincache_open() here. */
int wrap_open(const struct pincache_config *config, struct pincache **cache) __asm__("__wrap_pincache_open");

int wrap_open(const struct pincache_config *config, struct pincache **cache)
{
    struct pincache_backend backend = oracle.inner = *config->backend;
    struct pincache_config ours = *config;

    backend.pin = pin;
    backend.unpin = unpin;
    backend.key = key_of;
    backend.close = close_backend;
    ours.backend = &backend;
    return open_without_oracle(&ours, cache);
}

int oracle_open(const struct backend_kind *kind, const struct pincache_config *config, void (*reenter)(void),
                struct pincache **cache)
{
    memset(&oracle, 0, sizeof(oracle));
    oracle.kind = kind;
    oracle.reenter = reenter;
    oracle.max_bytes = config->max_bytes;
    oracle.max_device_bytes = config->max_device_bytes;
    oracle.max_regions = config->max_regions;
    return kind->open(config, cache);
}

void oracle_check_drained(struct pincache *cache)
{
    struct pincache_stats stats = {.struct_size = sizeof(stats)};

    /* The cache's own thread may be in a callback that began under chaos, and that can pin or fail once more. */
    for (unsigned tries = 0; tries < 3; tries++)
        pincache_flush(cache);
    CHECK(pincache_flush(cache) == 0 && pincache_get_stats(cache, &stats) == 0);
    REQUIRE(get(&oracle.regions) == 0, "P4: flush left a region pinned that has no lease");
    REQUIRE(stats.regions == 0 && stats.pinned_bytes == 0 && stats.device_bytes == 0,
            "P5: quota was reserved and never given back");
    REQUIRE(stats.pins == get(&oracle.pins) && stats.unpins == get(&oracle.unpins), "the statistics are wrong");
}

void oracle_close(struct pincache *cache)
{
    CHECK(pincache_close(cache) == 0);
    REQUIRE(get(&oracle.closes) == 1, "the backend was not closed once");
}

void oracle_forbid_backend(bool forbidden)
{
    backend_forbidden = forbidden;
}

uint64_t oracle_number(const struct pincache_region *region)
{
    return registration_of(region, "P4: a region in use is not registered")->number;
}

void oracle_check_unpinned(uint64_t number)
{
    REQUIRE(add(&oracle.pinned[number % RECENT_PINS], 0) != number, "P4: revoke returned 0, but the key is alive");
}

uint64_t oracle_regions(void)
{
    return add(&oracle.regions, 0);
}

void oracle_leased(const struct pincache_region *region)
{
    add(&registration_of(region, "P4: a lease is on a region that is not registered")->leases, 1);
}

void oracle_releasing(const struct pincache_region *region)
{
    add(&registration_of(region, "P4: a region did not stay registered under its lease")->leases, (uint64_t)-1);
}

uint64_t oracle_pins(void)
{
    return add(&oracle.pins, 0);
}

void oracle_check_newer(const struct pincache_region *region, uint64_t pins)
{
    const struct registration *const it = region->handle;

    REQUIRE(it->number > pins, "P3: a stale hit on a block from malloc");
}

void oracle_check_word(const struct pincache_region *region, const void *addr, uint64_t expected)
{
    const struct registration *const it = region->handle;

    if (oracle.kind->read && one_in(8))
        REQUIRE(oracle.kind->read(&it->inner, addr) == expected, "P3: the device sees old pages");
}

void oracle_check_fresh(const struct pincache_region *region, const char *addr, size_t length)
{
    const struct registration *const it = region->handle;
    const char *const base = region->addr;

    REQUIRE(base <= addr && addr + length <= base + region->length, "a region does not cover its request");
    for (size_t buffer = buffer_at(addr); buffer <= buffer_at(addr + length - 1); buffer++) {
        const char *const word = buffer_address(buffer);

        REQUIRE(it->generation[buffer - it->first] == buffer_generation(buffer), "P3: a stale hit");
        if (word >= base && word + sizeof(uint64_t) <= base + region->length)
            oracle_check_word(region, word, buffer_generation(buffer));
    }
}
