#include "pool_rig.h"

#define ARENA_SIZE (32768 * SEGMENT)

static void run_hook(struct rig *rig)
{
    if (rig->on_callback)
        rig->on_callback(rig);
}

static void *source_alloc(void *context, size_t *size)
{
    struct rig *const rig = context;
    char *addr = rig->arena + rig->offset;
    size_t i = 0;

    run_hook(rig);
    if (rig->source_empty)
        return NULL;
    *size += rig->extra;
    pthread_mutex_lock(&rig->lock);
    for (; i < rig->count && addr + *size > rig->segments[i].addr; i++)
        addr = rig->segments[i].addr + rig->segments[i].size;
    CHECK(rig->count < RIG_SEGMENTS && addr + *size <= rig->arena + ARENA_SIZE);
    memmove(&rig->segments[i + 1], &rig->segments[i], (rig->count++ - i) * sizeof(rig->segments[0]));
    rig->segments[i] = (struct rig_segment){addr, *size, 0};
    set(&rig->bytes, get(&rig->bytes) + *size);
    pthread_mutex_unlock(&rig->lock);
    tally(&rig->allocs);
    return addr;
}

/* Under the lock. */
static struct rig_segment *segment_at(struct rig *rig, const char *addr)
{
    for (size_t i = 0; i < rig->count; i++)
        if ((uintptr_t)addr - (uintptr_t)rig->segments[i].addr < rig->segments[i].size)
            return &rig->segments[i];
    return NULL;
}

static void source_free(void *context, void *addr, size_t size)
{
    struct rig *const rig = context;

    run_hook(rig);
    pthread_mutex_lock(&rig->lock);
    struct rig_segment *const segment = segment_at(rig, addr);
    CHECK(segment && segment->addr == addr && segment->size == size);
    if (segment->pins)
        tally(&rig->freed_pinned);
    memmove(segment, segment + 1, (size_t)(&rig->segments[--rig->count] - segment) * sizeof(*segment));
    set(&rig->bytes, get(&rig->bytes) - size);
    pthread_mutex_unlock(&rig->lock);
    tally(&rig->frees);
}

static int count_pin(struct rig *rig, const struct registration *registration, const counter *error, bool pinning)
{
    run_hook(rig);
    if (get(error))
        return -(int)get(error);
    pthread_mutex_lock(&rig->lock);
    struct rig_segment *const segment = segment_at(rig, registration->region.addr);
    if (segment && pinning)
        segment->pins++;
    else if (segment && segment->pins)
        segment->pins--;
    pthread_mutex_unlock(&rig->lock);
    return 0;
}

static int on_pin(struct recorder *recorder, struct registration *registration)
{
    struct rig *const rig = recorder->shared;

    return count_pin(rig, registration, &rig->pin_error, true);
}

static int on_unpin(struct recorder *recorder, const struct registration *registration)
{
    struct rig *const rig = recorder->shared;

    return count_pin(rig, registration, &rig->unpin_error, false);
}

struct rig *rig_open(struct rig_options options)
{
    struct rig *const rig = calloc(1, sizeof(*rig));

    CHECK(rig && pthread_mutex_init(&rig->lock, NULL) == 0);
    const int protection = options.unchecked ? PROT_WRITE : options.accessible ? PROT_READ | PROT_WRITE : PROT_NONE;
    rig->arena = mmap(NULL, ARENA_SIZE, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(rig->arena != MAP_FAILED);

    rig->recorder = recorder_new();
    rig->recorder->shared = rig;
    rig->recorder->on_pin = on_pin;
    rig->recorder->on_unpin = on_unpin;
    struct pincache_config cache_config = recorder_config(rig->recorder, PINCACHE_MONITOR_HOST);
    cache_config.reclaim = options.reclaim;
    cache_config.max_bytes = options.cache_bytes;
    CHECK(pincache_open(&cache_config, &rig->recorder->cache) == 0);

    const struct pincache_pool_config config = {
        .struct_size = sizeof(config),
        .segment_size = options.segment_size,
        .max_bytes = options.max_bytes,
        .context = rig,
        .segment_alloc = source_alloc,
        .segment_free = source_free,
    };
    CHECK(pincache_pool_create(rig->recorder->cache, &config, &rig->pool) == 0);
    return rig;
}

void rig_close(struct rig *rig, uint64_t freed_pinned)
{
    pincache_pool_destroy(rig->pool);
    CHECK(get(&rig->allocs) == get(&rig->frees));
    CHECK(get(&rig->freed_pinned) == freed_pinned);
    rig->on_callback = NULL;
    set(&rig->unpin_error, 0);
    recorder_close(rig->recorder);
    CHECK(munmap(rig->arena, ARENA_SIZE) == 0 && pthread_mutex_destroy(&rig->lock) == 0);
    free(rig);
}

void check_block(struct recorder *recorder, const void *addr, size_t size, const struct pincache_region *region)
{
    struct pincache_lease *const lease = lease_on(recorder, addr, size, PINCACHE_LOCAL_WRITE);

    CHECK(pincache_lease_region(lease) == region);
    pincache_release(lease);
}

char *rig_alloc(struct rig *rig, size_t size, size_t align)
{
    const struct pincache_region *region;
    void *addr;

    CHECK(pincache_pool_alloc(rig->pool, size, align, &addr, &region) == 0);
    CHECK((uintptr_t)addr % (align ? align : 16) == 0);
    check_block(rig->recorder, addr, size, region);
    return addr;
}

void rig_free(struct rig *rig, void *addr)
{
    CHECK(pincache_pool_free(rig->pool, addr) == 0);
}

int rig_refusal(struct rig *rig, size_t size, size_t align)
{
    const struct pincache_region before = {0}, *region = &before;
    void *addr = rig;
    const int error = pincache_pool_alloc(rig->pool, size, align, &addr, &region);

    CHECK(addr == rig && region == &before);
    return error;
}
