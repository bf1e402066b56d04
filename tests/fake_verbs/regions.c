/* The fake device's memory regions: a list under one mutex, or under FAKE_VERBS_FREE nothing but per-thread counts. */
#include "internal.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* The real library exports these for its providers. They do nothing before ibv_fork_init(). */
int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);

enum { STRIPES = 64 };

struct region {
    struct ibv_mr mr;
    struct fake_verbs_region facts;
    LIST_ENTRY(region) link;
};

static bool free_of_charge;
static struct stripe {
    _Alignas(128) _Atomic uint64_t registrations;
    _Atomic uint64_t deregistrations;
} stripes[STRIPES];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the next four */
static LIST_HEAD(, region) regions;
static struct fake_verbs_settings settings;
static struct fake_verbs_counts counts;
static uint32_t last_key;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static size_t number_from(const char *variable)
{
    const char *const text = getenv(variable);

    return text ? strtoull(text, NULL, 0) : 0;
}

__attribute__((constructor)) static void read_environment(void)
{
    free_of_charge = number_from("FAKE_VERBS_FREE");
    settings.max_mr = number_from("FAKE_VERBS_MAX_MR");
    settings.max_mr_size = number_from("FAKE_VERBS_MAX_MR_SIZE");
    settings.max_bytes = number_from("FAKE_VERBS_MAX_BYTES");
    pthread_atfork(lock, unlock, unlock);
}

__attribute__((destructor)) static void print_counts(void)
{
    const struct fake_verbs_counts now = fake_verbs_counts();

    if (number_from("FAKE_VERBS_REPORT"))
        fprintf(stderr, "fake_verbs: registrations=%ju deregistrations=%ju dmabufs=%ju failures=%ju\n",
                (uintmax_t)now.registrations, (uintmax_t)now.deregistrations, (uintmax_t)now.dmabufs,
                (uintmax_t)now.failures);
}

static struct stripe *own_stripe(void)
{
    static _Atomic unsigned threads;
    static _Thread_local struct stripe *own __attribute__((tls_model("initial-exec")));

    if (!own)
        own = &stripes[atomic_fetch_add_explicit(&threads, 1, memory_order_relaxed) % STRIPES];
    return own;
}

static size_t charge_of(const struct fake_verbs_region *facts)
{
    return facts->dmabuf_inode ? 0 : facts->length;
}

static bool affects_fork(const struct fake_verbs_region *facts)
{
    return !facts->dmabuf_inode && !(facts->access & IBV_ACCESS_ON_DEMAND);
}

static bool is_mapped(const void *addr, size_t length)
{
    const uintptr_t slack = (uintptr_t)addr % (uintptr_t)sysconf(_SC_PAGESIZE);

    return msync((char *)addr - slack, length + slack, MS_ASYNC) == 0;
}

/* The errno with which the device refuses this registration, or 0. */
static int refusal(const struct fake_verbs_region *facts)
{
    const bool peers_write = facts->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);

    if (settings.register_error)
        return settings.register_error;
    if (facts->dmabuf_inode && settings.dmabuf_error)
        return settings.dmabuf_error;
    if (peers_write && !(facts->access & IBV_ACCESS_LOCAL_WRITE))
        return EINVAL;
    if (!facts->length || (settings.max_mr_size && facts->length > settings.max_mr_size))
        return EINVAL;
    if (settings.max_mr && counts.regions >= settings.max_mr)
        return EIO;
    if (settings.max_bytes && counts.bytes + charge_of(facts) > settings.max_bytes)
        return ENOMEM;
    if (settings.check_pages && !facts->dmabuf_inode && !is_mapped(facts->addr, facts->length))
        return EFAULT;
    return 0;
}

/* Give @region its keys and put it on the list, or return an errno. */
static int remember(struct region *region)
{
    struct fake_verbs_region *const facts = &region->facts;

    lock();
    const int error = refusal(facts);
    if (error) {
        counts.failures++;
    } else {
        facts->lkey = ++last_key;
        facts->rkey = ++last_key;
        LIST_INSERT_HEAD(&regions, region, link);
        counts.registrations++;
        counts.dmabufs += facts->dmabuf_inode != 0;
        counts.regions++;
        counts.bytes += charge_of(facts);
        counts.peak_regions = counts.regions > counts.peak_regions ? counts.regions : counts.peak_regions;
        counts.peak_bytes = counts.bytes > counts.peak_bytes ? counts.bytes : counts.peak_bytes;
    }
    unlock();
    if (!error && affects_fork(facts))
        ibv_dontfork_range(facts->addr, facts->length);
    return error;
}

static struct ibv_mr *fail(int error)
{
    errno = error;
    return NULL;
}

static struct ibv_mr *add_region(const struct fake_verbs_region *facts)
{
    struct region *const region = malloc(sizeof(*region));

    if (!region)
        return fail(ENOMEM);
    region->facts = *facts;
    if (free_of_charge) {
        const uint64_t count = atomic_fetch_add_explicit(&own_stripe()->registrations, 1, memory_order_relaxed);

        region->facts.lkey = (uint32_t)(2 * count + 1);
        region->facts.rkey = (uint32_t)(2 * count + 2);
    } else {
        const int error = remember(region);

        if (error) {
            free(region);
            return fail(error);
        }
    }
    region->mr = (struct ibv_mr){
        .context = facts->pd->context,
        .pd = facts->pd,
        /* rdma-core does put a dmabuf's offset here. */
        .addr = facts->dmabuf_inode ? (void *)(uintptr_t)facts->dmabuf_offset : facts->addr,
        .length = facts->length,
        .lkey = region->facts.lkey,
        .rkey = region->facts.rkey,
    };
    return &region->mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    return add_region(
        &(struct fake_verbs_region){.pd = pd, .addr = addr, .length = length, .iova = iova, .access = access});
}

/* As in rdma-core, these two go through the PLT, so a library that is preloaded in front sees a second call. */
struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned)access);
}

/* Any file stands for a dmabuf. The rules are those of ibv_reg_mr(3), and the range must lie inside the file. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
    const int allowed = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                        IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_RELAXED_ORDERING;
    struct stat file;

    if (fstat(fd, &file))
        return NULL;
    if (access & ~allowed || (offset ^ iova) % (uint64_t)sysconf(_SC_PAGESIZE) ||
        offset + length > (uint64_t)file.st_size)
        return fail(EINVAL);
    return add_region(&(struct fake_verbs_region){.pd = pd,
                                                  .length = length,
                                                  .iova = iova,
                                                  .access = (unsigned)access,
                                                  .dmabuf_inode = file.st_ino,
                                                  .dmabuf_offset = offset});
}

/* Call with the mutex held. */
static struct region *region_of(const struct ibv_mr *mr)
{
    for (struct region *region = LIST_FIRST(&regions); region; region = LIST_NEXT(region, link))
        if (&region->mr == mr)
            return region;
    fprintf(stderr, "fake_verbs: %p is not a registered region\n", (const void *)mr);
    abort();
}

/* Take @mr off the list, or return an errno. */
static int forget(const struct ibv_mr *mr)
{
    lock();
    struct region *const region = region_of(mr);
    const int error = settings.deregister_error;
    if (error) {
        counts.failures++;
    } else {
        LIST_REMOVE(region, link);
        counts.deregistrations++;
        counts.regions--;
        counts.bytes -= charge_of(&region->facts);
    }
    unlock();
    if (!error && affects_fork(&region->facts))
        ibv_dofork_range(region->facts.addr, region->facts.length);
    return error;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    const int error = free_of_charge ? 0 : forget(mr);

    if (free_of_charge)
        atomic_fetch_add_explicit(&own_stripe()->deregistrations, 1, memory_order_relaxed);
    if (!error)
        free(mr);
    return error;
}

/* The keys stay, and no limit is checked. */
int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access)
{
    if (free_of_charge || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) {
        errno = EINVAL;
        return IBV_REREG_MR_ERR_INPUT;
    }
    lock();
    struct fake_verbs_region *const facts = &region_of(mr)->facts;
    if (flags & IBV_REREG_MR_CHANGE_PD)
        facts->pd = mr->pd = pd;
    if (flags & IBV_REREG_MR_CHANGE_ACCESS)
        facts->access = (unsigned)access;
    if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
        counts.bytes += length - facts->length;
        facts->addr = mr->addr = addr;
        facts->length = mr->length = length;
        facts->iova = (uintptr_t)addr;
    }
    unlock();
    return 0;
}

bool regions_any_in(const struct ibv_pd *pd)
{
    lock();
    const struct region *region = LIST_FIRST(&regions);
    while (region && region->facts.pd != pd)
        region = LIST_NEXT(region, link);
    unlock();
    return region != NULL;
}

struct fake_verbs_settings regions_settings(void)
{
    lock();
    const struct fake_verbs_settings now = settings;
    unlock();
    return now;
}

void fake_verbs_set(const struct fake_verbs_settings *wanted)
{
    lock();
    settings = wanted ? *wanted : (struct fake_verbs_settings){0};
    counts.peak_regions = counts.regions;
    counts.peak_bytes = counts.bytes;
    unlock();
}

struct fake_verbs_counts fake_verbs_counts(void)
{
    lock();
    struct fake_verbs_counts now = counts;
    unlock();
    for (size_t i = 0; i < STRIPES; i++) {
        now.registrations += atomic_load_explicit(&stripes[i].registrations, memory_order_relaxed);
        now.deregistrations += atomic_load_explicit(&stripes[i].deregistrations, memory_order_relaxed);
    }
    now.regions = now.registrations - now.deregistrations;
    return now;
}

bool fake_verbs_find(uint32_t key, struct fake_verbs_region *found)
{
    lock();
    const struct region *region = LIST_FIRST(&regions);
    while (region && region->facts.lkey != key && region->facts.rkey != key)
        region = LIST_NEXT(region, link);
    if (region && found)
        *found = region->facts;
    unlock();
    return region != NULL;
}
