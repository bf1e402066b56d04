/* The slow path of the calls that give leases: validate the request, search, and on a miss go on to miss.c. */
#include "cache/acquire.h"

#include "cache/cache.h"
#include "cache/check.h"
#include "cache/miss.h"
#include "cache/search.h"

static int validate(const struct pincache *cache, const struct request *request, const void *output)
{
    const unsigned known = RIGHTS | PINCACHE_STABLE | PINCACHE_UNCACHED | (request->tag ? PINCACHE_DEVICE : 0);

    /* The range is checked as whole pages, which is how it is pinned and charged. */
    if (!cache || !output || !request->addr || !request->length || request->flags & ~known ||
        request->addr > ~cache->page_mask || request->length > ~cache->page_mask - request->addr)
        return -EINVAL;
    return cache_check(cache);
}

/* Return @error. Under PINCACHE_CHECK, first enter the new lease in the table of check.h. */
static int grant(const struct pincache *cache, int error, struct pincache_lease **lease)
{
    if (!error && unlikely(cache->settings.environment.check))
        *lease = check_grant(*lease);
    return error;
}

static int search_or_miss(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    struct miss miss;

    return miss_begin(&miss, cache, request, lease) == -EINPROGRESS ? miss_run(&miss, lease) : miss.error;
}

static int acquire(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    const int error = validate(cache, request, lease);

    return error ? error : grant(cache, search_or_miss(cache, request, lease), lease);
}

static int lookup(struct pincache *cache, const struct request *request, struct pincache_lease **lease)
{
    const int error = validate(cache, request, lease);

    return error ? error : grant(cache, search(cache, request, lease) == SEARCH_FOUND ? 0 : -ENOENT, lease);
}

int acquire_slowly(struct pincache *cache, uintptr_t addr, size_t length, unsigned flags, struct pincache_lease **lease,
                   struct pincache_lease *taken)
{
    const struct request request = {.addr = addr, .length = length, .flags = flags & ~(unsigned)CALL_FLAGS};
    int error = 0;

    if (taken && search_confirm(cache, &request, taken)) {
        *lease = taken;
    } else {
        if (taken)
            lease_end(taken);
        error = flags & CALL_LOOKUP ? lookup(cache, &request, lease) : acquire(cache, &request, lease);
    }
    if (!error && flags & CALL_KEYED)
        CONTAINER_OF(lease, struct pincache_keyed, lease)->key = lease_record(*lease)->key;
    return error;
}

int pincache_acquire_tagged(struct pincache *cache, const void *addr, size_t length, unsigned flags, uint64_t tag,
                            void *arg, struct pincache_lease **lease)
{
    const struct request request = {.addr = (uintptr_t)addr, .length = length, .flags = flags, .tag = tag, .arg = arg};

    return tag ? acquire(cache, &request, lease) : -EINVAL;
}

int pincache_lookup_tagged(struct pincache *cache, const void *addr, size_t length, unsigned flags, uint64_t tag,
                           struct pincache_lease **lease)
{
    const struct request request = {.addr = (uintptr_t)addr, .length = length, .flags = flags, .tag = tag};

    return tag ? lookup(cache, &request, lease) : -EINVAL;
}

int pincache_acquire_async(struct pincache *cache, const void *addr, size_t length, unsigned flags, async_done *done,
                           void *context, struct pincache_lease **lease)
{
    struct request request = {.addr = (uintptr_t)addr, .length = length, .flags = flags};
    const int error = done ? lookup(cache, &request, lease) : -EINVAL;

    if (error != -ENOENT)
        return error;
    request.async = true;
    return async_submit(cache, &request, done, context);
}

/* The length to try after @tried did not fit: what leases leave free, or else half as much, but at least a page. */
static size_t shorter_part(struct pincache *cache, const struct request *tried)
{
    const size_t page = cache->page_mask + 1, offset = tried->addr & cache->page_mask;
    const uint64_t charge = cache_charge(cache, request_bytes(tried), MEMORY_HOST).bytes;
    const uint64_t unheld = pressure_unheld_bytes(cache);
    const uint64_t most = MIN(unheld, cache->settings.backend.max_region_bytes);

    return MAX((most < charge ? most : charge / 2) & ~cache->page_mask, page) - offset;
}

int pincache_acquire_prefix(struct pincache *cache, const void *addr, size_t length, unsigned flags,
                            struct pincache_lease **lease, size_t *leased)
{
    struct request part = {.addr = (uintptr_t)addr, .length = length, .flags = flags};
    int error = leased ? validate(cache, &part, lease) : -EINVAL;

    if (error)
        return error;
    for (;; part.length = shorter_part(cache, &part)) {
        /* While the part spans more than one page, there is a shorter one to try. */
        part.tentative = (part.addr ^ request_bytes(&part).bound) > cache->page_mask;
        error = search_or_miss(cache, &part, lease);
        if (!part.tentative || (error != -EAGAIN && error != -ENOMEM))
            break;
    }
    if (error)
        return error;
    /* A part may have hit a region that goes on beyond it. */
    *leased = MIN(length - 1, record_interval(lease_record(*lease)).bound - part.addr) + 1;
    return grant(cache, 0, lease);
}
