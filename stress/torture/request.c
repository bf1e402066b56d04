#include "request.h"

size_t pick_buffer(void)
{
    return one_in(2) ? draw(BUFFERS) : draw(8) * (BUFFERS / 8) + draw(3);
}

bool request_draw(struct request *request, size_t first, size_t span, unsigned flags)
{
    const enum buffer_kind kind = buffer_kind(first);
    const size_t wanted = kind == BUFFER_DEVICE || !one_in(4) ? 1 : 1 + draw(span);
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
        .flags = flags | (kind == BUFFER_STABLE && !one_in(4) ? PINCACHE_STABLE : 0) |
                 (buffer_has_device_quota(first) ? PINCACHE_DEVICE : 0),
        .tag = kind == BUFFER_DEVICE ? buffer_generation(first) : 0,
    };
    return true;
}

void request_end(const struct request *request)
{
    for (size_t i = 0; i < request->count; i++)
        buffer_let_go(request->first + i);
}

void request_check(const struct request *request, int error, const struct pincache_lease *lease)
{
    const struct pincache_region *const region = pincache_lease_region(lease);

    if (error) {
        REQUIRE(error == -ENOMEM || error == -EAGAIN || error == INJECTED_ERROR,
                "a call failed with an error that nothing explains");
        REQUIRE(!lease, "a call that failed changed its output");
        return;
    }
    oracle_leased(region);
    REQUIRE(!(request->flags & RIGHTS & ~region->access) && region->tag == request->tag,
            "a region does not suit its request");
    oracle_check_fresh(region, request->addr, request->length);
}

struct pincache_lease *request_acquire(struct pincache *cache, const struct request *r)
{
    const bool wants_key = !r->tag && one_in(2);
    struct pincache_keyed keyed = {0};
    const int error = wants_key ? pincache_acquire_keyed(cache, r->addr, r->length, r->flags, &keyed)
                      : r->tag
                          ? pincache_acquire_tagged(cache, r->addr, r->length, r->flags, r->tag, NULL, &keyed.lease)
                          : pincache_acquire(cache, r->addr, r->length, r->flags, &keyed.lease);

    request_check(r, error, keyed.lease);
    if (wants_key && !error)
        REQUIRE(keyed.key == oracle_number(pincache_lease_region(keyed.lease)), "P3: a key is another region's");
    return keyed.lease;
}

struct pincache_lease *request_lookup(struct pincache *cache, const struct request *r)
{
    struct pincache_lease *lease = NULL;

    oracle_forbid_backend(true);
    const int error = r->tag ? pincache_lookup_tagged(cache, r->addr, r->length, r->flags, r->tag, &lease)
                             : pincache_lookup(cache, r->addr, r->length, r->flags, &lease);
    oracle_forbid_backend(false);
    REQUIRE(!error || (error == -ENOENT && !lease), "a lookup failed with an error that nothing explains");
    if (!error)
        request_check(r, 0, lease);
    return lease;
}

void drop(struct pincache_lease *lease)
{
    if (lease)
        oracle_releasing(pincache_lease_region(lease));
    pincache_release(lease);
}
