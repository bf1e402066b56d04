#include "buffers.h"

#define REPLACING (UINT64_C(1) << 31)
#define GENERATION (UINT64_C(1) << 32)

struct buffer {
    _Alignas(64) counter state; /* the generation, REPLACING, and below that the number of holders */
    counter generation; /* a copy, which orders a holder after the last replacement but not after other holders */
    counter vacant;     /* it is being unmapped, and belongs to whoever maps it first */
};

static struct buffer buffers[BUFFERS];
static char *memory; /* the buffers, and as much again for mremap to move them to */
static bool host_invalidates, hooks_watch;

char *buffer_address(size_t buffer)
{
    return memory + buffer * BUFFER_SIZE;
}

size_t buffer_at(const void *addr)
{
    const size_t buffer = ((uintptr_t)addr - (uintptr_t)memory) / BUFFER_SIZE;

    return buffer < BUFFERS ? buffer : BUFFERS;
}

enum buffer_kind buffer_kind(size_t buffer)
{
    static const enum buffer_kind eighths[8] = {[5] = BUFFER_STABLE, BUFFER_SHARED, BUFFER_DEVICE};

    return eighths[buffer * 8 / BUFFERS];
}

bool buffer_has_device_quota(size_t buffer)
{
    return buffer < BUFFERS && buffer_kind(buffer) == BUFFER_DEVICE && buffer % 2;
}

uint64_t buffer_generation(size_t buffer)
{
    return atomic_load_explicit(&buffers[buffer].generation, memory_order_relaxed);
}

static void begin_generation(size_t buffer)
{
    const uint64_t generation = get(&buffers[buffer].generation) + 1;

    memcpy(buffer_address(buffer), &generation, sizeof(generation));
    set(&buffers[buffer].vacant, 0);
    set(&buffers[buffer].generation, generation);
    set(&buffers[buffer].state, generation * GENERATION);
}

static bool map_buffer(size_t buffer, int flags)
{
    return mmap(buffer_address(buffer), BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0) ==
           buffer_address(buffer);
}

void buffers_map(enum pincache_monitor monitor)
{
    host_invalidates = monitor == PINCACHE_MONITOR_HOST;
    hooks_watch = monitor == PINCACHE_MONITOR_HOOKS || monitor == PINCACHE_MONITOR_WIDE;
    memory = map_pages((size_t)2 * BUFFERS * BUFFER_PAGES);
    for (size_t buffer = 0; buffer < BUFFERS; buffer++) {
        if (buffer_kind(buffer) == BUFFER_SHARED)
            CHECK(map_buffer(buffer, MAP_SHARED | MAP_FIXED));
        begin_generation(buffer);
    }
}

void buffers_unmap(void)
{
    unmap_pages(memory, (size_t)2 * BUFFERS * BUFFER_PAGES);
}

/* Map a vacant buffer again. Any thread may do so before the munmap has returned, and before its event is read. */
static void move_in(size_t buffer)
{
    if (get(&buffers[buffer].vacant) && map_buffer(buffer, MAP_PRIVATE | MAP_FIXED_NOREPLACE)) {
        CHECK(get(&buffers[buffer].vacant));
        begin_generation(buffer);
    }
}

bool buffer_hold(size_t buffer)
{
    struct buffer *const it = &buffers[buffer];

    move_in(buffer);
    uint64_t state = atomic_load_explicit(&it->state, memory_order_relaxed);
    while (!(state & REPLACING) && state / GENERATION == get(&it->generation))
        if (atomic_compare_exchange_weak_explicit(&it->state, &state, state + 1, memory_order_relaxed,
                                                  memory_order_relaxed))
            return true;
    return false;
}

void buffer_let_go(size_t buffer)
{
    /* Pairs with buffer_replace(). */
    atomic_fetch_sub_explicit(&buffers[buffer].state, 1, memory_order_release);
}

static void vacate(size_t buffer)
{
    char *const addr = buffer_address(buffer), *const away = buffer_address(BUFFERS + buffer);

    set(&buffers[buffer].vacant, 1);
    if (one_in(2))
        CHECK(munmap(addr, BUFFER_SIZE) == 0);
    else
        CHECK(mremap(addr, BUFFER_SIZE, BUFFER_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, away) == away);
    move_in(buffer);
}

static void invalidate(struct pincache *cache, size_t buffer)
{
    errno = EDOM;
    if (one_in(4))
        pincache_invalidate_all(buffer_address(buffer), BUFFER_SIZE);
    else
        pincache_invalidate(cache, buffer_address(buffer), BUFFER_SIZE);
    REQUIRE(errno == EDOM, "P6: invalidate changed errno");
}

void buffer_replace(struct pincache *cache, size_t buffer)
{
    const enum buffer_kind kind = buffer_kind(buffer);
    const bool told = kind == BUFFER_STABLE || (host_invalidates && kind != BUFFER_DEVICE);
    uint64_t idle = buffer_generation(buffer) * GENERATION;

    if (!atomic_compare_exchange_strong_explicit(&buffers[buffer].state, &idle, idle | REPLACING, memory_order_acquire,
                                                 memory_order_relaxed))
        return;
    if (told)
        invalidate(cache, buffer);
    if (kind == BUFFER_SHARED && hooks_watch) {
        CHECK(one_in(2) ? madvise(buffer_address(buffer), BUFFER_SIZE, MADV_REMOVE) == 0
                        : map_buffer(buffer, MAP_SHARED | MAP_FIXED));
        begin_generation(buffer);
    } else if (kind == BUFFER_SHARED || kind == BUFFER_DEVICE || (told && !one_in(4))) {
        /* No event is needed, and a system call is slow enough to hide a short race. So change only the generation. */
        begin_generation(buffer);
    } else if (one_in(2)) {
        vacate(buffer);
    } else {
        CHECK(one_in(2) ? madvise(buffer_address(buffer), BUFFER_SIZE, MADV_DONTNEED) == 0
                        : map_buffer(buffer, MAP_PRIVATE | MAP_FIXED));
        begin_generation(buffer);
    }
}
