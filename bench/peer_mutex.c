/* The cache that one would write first: a mutex around tsearch(3), for buffers that do not overlap. */
#include <pthread.h>
#include <search.h>

#include "peer.h"

struct region {
    uintptr_t start, end;
    unsigned holders; /* its leases, and one for being in the tree */
    uint32_t key;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *root;

static int compare(const void *left, const void *right)
{
    const struct region *const a = left, *const b = right;

    return (a->start >= b->end) - (a->end <= b->start);
}

static struct region *find(uintptr_t addr, size_t length)
{
    struct region *const *const found = tfind(&(struct region){addr, addr + length, 0, 0}, &root, compare);

    return found ? *found : NULL;
}

static void drop(struct region *region)
{
    if (--region->holders == 0)
        free(region);
}

bool peer_open(const char *variant, const struct workload *workload)
{
    (void)variant;
    return !workload->tally && !capacity_of(workload);
}

typedef struct region *peer_lease;

static inline peer_lease peer_get(uintptr_t addr, size_t length, uint64_t *key)
{
    pthread_mutex_lock(&lock);
    struct region *region = find(addr, length);
    if (!region) {
        region = malloc(sizeof(*region));
        REQUIRE(region);
        *region = (struct region){addr, addr + length, 1, KEY};
        backend_pin();
        REQUIRE(tsearch(region, &root, compare));
    }
    region->holders++;
    pthread_mutex_unlock(&lock);
    *key = region->key;
    return region;
}

static inline void peer_put(peer_lease lease)
{
    pthread_mutex_lock(&lock);
    drop(lease);
    pthread_mutex_unlock(&lock);
}

#include "loops.h"

void peer_invalidate(uintptr_t addr, size_t length)
{
    pthread_mutex_lock(&lock);
    struct region *const region = find(addr, length);
    if (region) {
        tdelete(region, &root, compare);
        drop(region);
    }
    pthread_mutex_unlock(&lock);
}
