#include "recorder.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

static size_t pages_of(const struct pincache_region *region)
{
    return ((uintptr_t)region->addr % PAGE + region->length + PAGE - 1) / PAGE;
}

/* Relaxed, so that the recorder cannot make up for a library that fails to order an unpin before the next pin. */
static uint64_t add(counter *number, uint64_t amount)
{
    return atomic_fetch_add_explicit(number, amount, memory_order_relaxed) + amount;
}

static void count_in(struct recorder *recorder, const struct pincache_region *region)
{
    const uint64_t bytes = add(&recorder->bytes, pages_of(region) * PAGE), regions = add(&recorder->regions, 1);

    CHECK(!recorder->max_bytes || bytes <= recorder->max_bytes);
    CHECK(!recorder->max_regions || regions <= recorder->max_regions);
}

static void count_out(struct recorder *recorder, const struct pincache_region *region)
{
    add(&recorder->bytes, -(pages_of(region) * PAGE));
    add(&recorder->regions, (uint64_t)-1);
}

static int record_pin(void *context, struct pincache_region *region)
{
    struct recorder *const recorder = context;
    struct registration *const registration = calloc(1, sizeof(*registration));

    CHECK(registration && !get(&recorder->closes));
    registration->region = *region;
    count_in(recorder, region);
    const int error = recorder->on_pin ? recorder->on_pin(recorder, registration) : 0;
    if (error) {
        count_out(recorder, region);
        free(registration);
        return error;
    }
    add(&recorder->bytes_ever, pages_of(region) * PAGE);
    registration->number = tally(&recorder->pins);
    region->handle = registration;
    return 0;
}

static int record_unpin(void *context, const struct pincache_region *region)
{
    struct recorder *const recorder = context;
    struct registration *const registration = region->handle;
    const struct pincache_region *const pinned = &registration->region;

    CHECK(!get(&recorder->closes) && registration->number);
    CHECK(region->addr == pinned->addr && region->length == pinned->length && region->access == pinned->access &&
          region->tag == pinned->tag && region->arg == pinned->arg);
    const int error = recorder->on_unpin ? recorder->on_unpin(recorder, registration) : 0;
    if (error)
        return error;
    if (registration->number < REMEMBERED_PINS)
        CHECK(tally(&recorder->times_unpinned[registration->number]) == 1);
    /* Lets a build without sanitizers notice a late use. Volatile, or the compiler drops a store before a free. */
    *(volatile uint64_t *)&registration->number = 0;
    free(registration);
    count_out(recorder, region);
    tally(&recorder->unpins);
    return 0;
}

static void record_close(void *context)
{
    struct recorder *const recorder = context;

    CHECK(tally(&recorder->closes) == 1);
}

struct recorder *recorder_new(void)
{
    struct recorder *const recorder = calloc(1, sizeof(*recorder));

    CHECK(recorder);
    recorder->backend = (struct pincache_backend){
        .struct_size = sizeof(recorder->backend),
        .name = "recorder",
        .context = recorder,
        .pin = record_pin,
        .unpin = record_unpin,
        .close = record_close,
    };
    return recorder;
}

struct pincache_config recorder_config(const struct recorder *recorder, enum pincache_monitor monitor)
{
    return (struct pincache_config){
        .struct_size = sizeof(struct pincache_config), .backend = &recorder->backend, .monitor = monitor};
}

struct recorder *recorder_open(enum pincache_monitor monitor, enum pincache_reclaim reclaim)
{
    struct recorder *const recorder = recorder_new();
    struct pincache_config config = recorder_config(recorder, monitor);

    config.reclaim = reclaim;
    CHECK(pincache_open(&config, &recorder->cache) == 0);
    return recorder;
}

struct recorder *open_limited(size_t max_bytes, size_t max_regions, enum pincache_reclaim reclaim)
{
    struct recorder *const recorder = recorder_new();
    struct pincache_config config = recorder_config(recorder, PINCACHE_MONITOR_HOST);

    config.max_bytes = recorder->max_bytes = max_bytes;
    config.max_regions = recorder->max_regions = max_regions;
    config.reclaim = reclaim;
    CHECK(pincache_open(&config, &recorder->cache) == 0);
    return recorder;
}

int stop_in_pin(struct recorder *recorder, struct registration *registration)
{
    return stop_in_unpin(recorder, registration);
}

int stop_in_unpin(struct recorder *recorder, const struct registration *registration)
{
    (void)registration;
    stop_here(recorder->shared);
    return 0;
}

/* Asked of the kernel itself, so that a fault in the library cannot pass for a reason to skip. */
int monitor_error(void)
{
    struct uffdio_api api = {.api = UFFD_API};
    const int uffd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

    if (uffd < 0)
        return errno;
    const bool write_protect = ioctl(uffd, UFFDIO_API, &api) == 0 && api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP;
    close(uffd);
    return write_protect ? 0 : EOPNOTSUPP;
}

void require_monitor(void)
{
    const int error = monitor_error();

    if (error)
        lacks("monitor", error);
}

struct recorder *open_watching(void)
{
    require_monitor();

    struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_AUTO, PINCACHE_RECLAIM_THREAD);
    CHECK(stats_of(recorder->cache).monitor == PINCACHE_MONITOR_KERNEL);
    const char *const hooks = getenv("TEST_HOOKS");
    CHECK(!hooks || stats_of(recorder->cache).hooks == (*hooks == '1'));
    return recorder;
}

void recorder_close(struct recorder *recorder)
{
    CHECK(pincache_close(recorder->cache) == 0);
    CHECK(get(&recorder->pins) == get(&recorder->unpins));
    CHECK(get(&recorder->closes) == 1);
    free(recorder);
}

void *close_recorder(void *recorder)
{
    recorder_close(recorder);
    return NULL;
}

void *use_page_zero(void *recorder)
{
    use(recorder, fake_page(0), PAGE, 0);
    return NULL;
}

void *release_soon(void *lease)
{
    give_it_time();
    pincache_release(lease);
    return NULL;
}

bool fd_turns_readable(struct recorder *recorder, int milliseconds)
{
    return poll(&(struct pollfd){.fd = pincache_fd(recorder->cache), .events = POLLIN}, 1, milliseconds) == 1;
}

const struct registration *registration_of(const struct pincache_lease *lease)
{
    const struct pincache_region *const region = pincache_lease_region(lease);
    const struct registration *const registration = region->handle;

    CHECK(registration->number && registration->region.addr == region->addr);
    return registration;
}

static void check_serves(const struct pincache_lease *lease, const void *addr, size_t length, unsigned flags)
{
    const struct pincache_region *const region = &registration_of(lease)->region;

    CHECK((uintptr_t)region->addr <= (uintptr_t)addr);
    CHECK((uintptr_t)addr + length <= (uintptr_t)region->addr + region->length);
    CHECK(!(flags & 0xf & ~region->access) && !region->tag);
}

struct pincache_lease *lease_on(struct recorder *recorder, const void *addr, size_t length, unsigned flags)
{
    struct pincache_lease *lease;

    CHECK(pincache_acquire(recorder->cache, addr, length, flags, &lease) == 0);
    check_serves(lease, addr, length, flags);
    return lease;
}

uint64_t use(struct recorder *recorder, const void *addr, size_t length, unsigned flags)
{
    struct pincache_lease *const lease = lease_on(recorder, addr, length, flags);
    const uint64_t number = registration_of(lease)->number;

    pincache_release(lease);
    return number;
}

uint64_t use_and_hit(struct recorder *recorder, const void *addr, size_t length)
{
    const uint64_t number = use(recorder, addr, length, 0);

    CHECK(use(recorder, addr, length, 0) == number);
    return number;
}

int try_use(struct recorder *recorder, const void *addr, size_t length, unsigned flags)
{
    struct pincache_lease *lease;
    const int error = pincache_acquire(recorder->cache, addr, length, flags, &lease);

    if (!error) {
        check_serves(lease, addr, length, flags);
        pincache_release(lease);
    }
    return error;
}

bool is_cached(struct recorder *recorder, const void *addr, size_t length, unsigned flags)
{
    struct pincache_lease *lease;
    const int error = pincache_lookup(recorder->cache, addr, length, flags, &lease);

    CHECK(error == 0 || error == -ENOENT);
    if (error)
        return false;
    check_serves(lease, addr, length, flags);
    pincache_release(lease);
    return true;
}

uint64_t times_unpinned(const struct recorder *recorder, uint64_t number)
{
    CHECK(number < REMEMBERED_PINS);
    return get(&recorder->times_unpinned[number]);
}

struct pincache_stats stats_of(struct pincache *cache)
{
    struct pincache_stats stats = {.struct_size = sizeof(stats)};

    CHECK(pincache_get_stats(cache, &stats) == 0);
    return stats;
}
