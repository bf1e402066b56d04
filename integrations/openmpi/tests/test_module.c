/*
 * test_module [grdma]: the calls of a module, as a transport makes them. Run it as one rank.
 *
 * With "grdma" it runs only the tests of what both caches promise. Running those under plain mpirun shows that they
 * describe the real grdma.
 */
#include "integrations/openmpi/openmpi.h"

#include <mpi.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "integrations/gpu/fake/fake_cuda.h"
#include "tests/support/harness.h"

enum {
    BYPASS = MCA_RCACHE_FLAGS_CACHE_BYPASS,
    PERSIST = MCA_RCACHE_FLAGS_PERSIST,
    READ = MCA_RCACHE_ACCESS_REMOTE_READ,
    WRITE = MCA_RCACHE_ACCESS_LOCAL_WRITE,
    ANY = MCA_RCACHE_ACCESS_ANY,
    GPU = 8, /* its name differs between 4.1 and 5.0 */
};

typedef mca_rcache_base_module_t module;
typedef mca_rcache_base_registration_t registration;

/* A registration, extended with the fields of the mock transport. */
struct key {
    registration base;
    uint64_t serial; /* 0 once it is unpinned */
    uint64_t mark;   /* the first word of its memory when it was pinned */
};

static struct device {
    counter pins, unpins, largest;
    uint64_t capacity; /* for this many registrations; 0 for any number */
    int32_t forbidden;
    bool stuck;
    bool reads_nothing; /* takes any range, as a transport that copies by address does */
} device;

static int pin(void *context, void *addr, size_t size, registration *base)
{
    struct key *const key = (struct key *)base;

    CHECK(context == &device && base->base == addr && (uintptr_t)base->bound == (uintptr_t)addr + size - 1);
    if (base->access_flags & device.forbidden)
        return OPAL_ERR_PERM;
    if (device.capacity && get(&device.pins) - get(&device.unpins) == device.capacity)
        return OPAL_ERR_OUT_OF_RESOURCE;
    if (size > get(&device.largest))
        set(&device.largest, size);
    key->mark = device.reads_nothing ? 0 : *(const uint64_t *)addr;
    key->serial = tally(&device.pins);
    return OPAL_SUCCESS;
}

static int unpin(void *context, registration *base)
{
    struct key *const key = (struct key *)base;

    CHECK(context == &device && key->serial);
    if (device.stuck)
        return OPAL_ERROR;
    key->serial = 0;
    tally(&device.unpins);
    return OPAL_SUCCESS;
}

/* The name and the resources are destroyed right after the call, as in the real transports. A module must copy them. */
static module *create(const char *name)
{
    mca_rcache_base_resources_t resources = {strdup(name), &device, sizeof(struct key), pin, unpin};
    module *const cache = mca_rcache_base_module_create("grdma", NULL, &resources);

    explicit_bzero(resources.cache_name, strlen(name));
    free(resources.cache_name);
    explicit_bzero(&resources, sizeof(resources));
    return cache;
}

static registration *take(module *cache, char *addr, size_t size, uint32_t flags, int32_t access)
{
    registration *taken;

    CHECK(cache->rcache_register(cache, addr, size, flags, access, &taken) == OPAL_SUCCESS);
    CHECK(taken->rcache == cache && (char *)taken->base <= addr && (char *)taken->bound >= addr + size - 1);
    CHECK((taken->access_flags & access) == access && ((struct key *)taken)->serial);
    return taken;
}

static void put(registration *taken)
{
    CHECK(taken->rcache->rcache_deregister(taken->rcache, taken) == OPAL_SUCCESS);
}

/* One transfer. Returns which pin served it, from 1. */
static uint64_t use(module *cache, char *addr, size_t size, int32_t access)
{
    registration *const taken = take(cache, addr, size, 0, access);
    const uint64_t serial = ((struct key *)taken)->serial;

    put(taken);
    return serial;
}

static registration *find(module *cache, char *addr)
{
    registration *found;

    assert_int_equal(cache->rcache_find(cache, addr, 1, &found), OPAL_SUCCESS);
    return found;
}

enum { PAGES = 64 };

static module *cache;
static char *memory;

static char *page(size_t number)
{
    return memory + number * PAGE;
}

static void renew(char *addr, size_t length)
{
    CHECK(munmap(addr, length) == 0);
    map_again(addr, length);
}

/* pincache lets a few dead regions gather. After this, the next register must unpin them. */
static void unmap_a_mebibyte(void)
{
    unmap_pages(map_pages(MIB / PAGE), MIB / PAGE);
}

static void reopen(void)
{
    mca_rcache_base_module_destroy(cache);
    cache = create("test");
    assert_non_null(cache);
}

static int set_up(void **state)
{
    device = (struct device){0};
    memory = map_pages(PAGES);
    cache = create("test");
    return cache ? harness_start_deadline(state) : -1;
}

static int tear_down(void **state)
{
    (void)state;
    mca_rcache_base_module_destroy(cache);
    unmap_pages(memory, PAGES);
    opal_leave_pinned = 1;
    return 0;
}

TEST(test_a_registration_is_whole_pages_and_is_used_again)
{
    registration *const taken = take(cache, page(1) + 7, PAGE, 0, ANY);

    assert_ptr_equal(taken->base, page(1));
    assert_ptr_equal(taken->bound, page(3) - 1);
    put(taken);
    assert_int_equal(use(cache, page(2), 100, READ), 1);
    assert_int_equal(get(&device.unpins), 0);
}

TEST(test_the_transport_is_asked_for_the_rights_requested)
{
    const int32_t rights[] = {0, WRITE, READ, WRITE | MCA_RCACHE_ACCESS_REMOTE_WRITE,
                              WRITE | MCA_RCACHE_ACCESS_REMOTE_ATOMIC};

    for (size_t i = 0; i < ARRAY_SIZE(rights); i++) {
        registration *const taken = take(cache, page(2 * i), PAGE, 0, rights[i]);

        assert_int_equal(taken->access_flags, rights[i]);
        put(taken);
    }
}

TEST(test_ping_pong_ends_with_one_registration_for_both_ways)
{
    assert_int_equal(use(cache, memory, PAGE, READ), 1);
    for (int i = 0; i < 4; i++)
        assert_int_equal(use(cache, memory, PAGE, i % 2 ? READ : WRITE), 2);
    unmap_a_mebibyte();
    use(cache, memory, PAGE, READ);
    assert_int_equal(get(&device.unpins), 1);
}

TEST(test_unmapped_memory_is_registered_afresh)
{
    use(cache, memory, 4 * PAGE, ANY);
    renew(memory, 4 * PAGE);
    assert_int_equal(use(cache, memory, 4 * PAGE, ANY), 2);
}

TEST(test_invalidating_unpins_nothing_until_the_next_call)
{
    use(cache, page(0), PAGE, ANY);
    use(cache, page(2), PAGE, ANY);
    assert_int_equal(cache->rcache_invalidate_range(cache, page(0), PAGE), OPAL_SUCCESS);
    unmap_a_mebibyte();
    assert_int_equal(get(&device.unpins), 0);
    assert_int_equal(use(cache, page(2), PAGE, ANY), 2);
    assert_int_equal(get(&device.unpins), 1);
}

TEST(test_freed_memory_does_not_stay_pinned)
{
    for (uint64_t i = 1; i < 2 * MIB / (16 * PAGE) + 4; i++) {
        assert_int_equal(use(cache, memory, 16 * PAGE, ANY), i);
        assert_in_range((i - 1 - get(&device.unpins)) * 16 * PAGE, 0, MIB);
        renew(memory, 16 * PAGE);
    }
}

TEST(test_bypass_neither_uses_nor_fills_the_cache)
{
    use(cache, page(0), PAGE, ANY);
    registration *const first = take(cache, page(0) + 1, 1, BYPASS, ANY);
    registration *const second = take(cache, page(2), PAGE, BYPASS, ANY);

    assert_int_equal(get(&device.pins), 3);
    assert_ptr_equal(first->base, page(0));
    assert_true(first->flags & BYPASS);
    assert_null(find(cache, page(2)));
    put(first);
    put(second);
    assert_int_equal(get(&device.unpins), 2);
    assert_int_equal(use(cache, page(0), PAGE, ANY), 1);
}

TEST(test_persist_registers_anew_and_leaves_the_cache_alone)
{
    use(cache, memory, PAGE, ANY);
    registration *const first = take(cache, memory, PAGE, PERSIST, ANY);
    registration *const second = take(cache, memory, PAGE, PERSIST, ANY);

    assert_int_equal(get(&device.pins), 3);
    put(first);
    put(second);
    assert_int_equal(get(&device.unpins), 2);
    assert_int_equal(use(cache, memory, PAGE, ANY), 1);
}

TEST(test_persist_is_shared_and_goes_with_its_last_user)
{
    registration *const persistent = take(cache, memory, 4 * PAGE, PERSIST, ANY);

    assert_ptr_equal(take(cache, page(1), PAGE, 0, READ), persistent);
    assert_ptr_equal(find(cache, page(1)), persistent);
    put(persistent);
    put(persistent);
    assert_int_equal(get(&device.unpins), 0);
    put(persistent);
    assert_int_equal(get(&device.unpins), 1);
    assert_null(find(cache, page(1)));
}

TEST(test_find_registers_nothing_and_holds_what_it_finds)
{
    assert_null(find(cache, page(1)));
    registration *const taken = take(cache, memory, 4 * PAGE, 0, READ);

    assert_ptr_equal(find(cache, page(1)), taken);
    put(taken);
    assert_false(cache->rcache_evict(cache));
    put(taken);
    assert_true(cache->rcache_evict(cache));
    assert_false(cache->rcache_evict(cache));
    assert_int_equal(get(&device.pins), 1);
    assert_int_equal(get(&device.unpins), 1);
}

TEST(test_a_full_transport_evicts_only_what_is_idle)
{
    registration *refused;

    device.capacity = 2;
    registration *const held = take(cache, page(0), PAGE, 0, ANY);
    for (size_t i = 1; i < 9; i++)
        use(cache, page(2 * i), PAGE, ANY);
    registration *const last = take(cache, page(40), PAGE, PERSIST, ANY);

    assert_int_equal(cache->rcache_register(cache, page(50), PAGE, 0, ANY, &refused), OPAL_ERR_OUT_OF_RESOURCE);
    assert_null(refused);
    assert_int_equal(((struct key *)held)->serial, 1);
    put(held);
    put(last);
}

TEST(test_modules_of_one_name_share_a_device_but_no_keys)
{
    module *const sibling = create("test"), *const stranger = create("other");

    assert_int_equal(use(cache, memory, PAGE, ANY), 1);
    assert_int_equal(use(sibling, memory, PAGE, ANY), 2);
    assert_false(stranger->rcache_evict(stranger));
    device.capacity = 2;
    registration *const first = take(cache, page(2), PAGE, 0, ANY), *const second = take(cache, page(4), PAGE, 0, ANY);

    assert_int_equal(get(&device.unpins), 2);
    put(first);
    put(second);
    assert_true(sibling->rcache_evict(sibling));
    mca_rcache_base_module_destroy(sibling);
    mca_rcache_base_module_destroy(stranger);
}

TEST(test_the_transports_error_is_passed_on)
{
    registration *refused;

    use(cache, page(2), PAGE, READ);
    device.forbidden = WRITE;
    assert_int_equal(cache->rcache_register(cache, memory, PAGE, 0, WRITE, &refused), OPAL_ERR_PERM);
    assert_int_equal(get(&device.unpins), 0);
}

TEST(test_without_leave_pinned_memory_is_shared_only_while_in_use)
{
    opal_leave_pinned = 0;
    reopen();
    registration *const held = take(cache, memory, 4 * PAGE, 0, ANY);

    assert_int_equal(use(cache, page(1), PAGE, ANY), 1);
    assert_int_equal(use(cache, page(2), PAGE, ANY), 1);
    put(held);
    assert_int_equal(get(&device.unpins), 1);
    assert_int_equal(use(cache, page(1), PAGE, ANY), 2);
    assert_int_equal(get(&device.unpins), 2);
}

TEST(test_finalize_unpins_even_what_is_in_use)
{
    use(cache, page(0), PAGE, ANY);
    take(cache, page(2), PAGE, 0, ANY);
    take(cache, page(4), PAGE, PERSIST, ANY);
    take(cache, page(6), PAGE, BYPASS, ANY);
    reopen();
    assert_int_equal(get(&device.unpins), 4);
}

TEST(test_memory_may_go_while_it_is_registered)
{
    for (uint32_t flags = 0; flags <= PERSIST; flags += PERSIST) {
        char *const addr = page(flags);
        registration *const held = take(cache, addr, PAGE, flags, ANY);
        const uint64_t serial = ((struct key *)held)->serial;

        renew(addr, PAGE);
        assert_int_equal(use(cache, addr, PAGE, ANY), serial + 1);
        assert_int_equal(((struct key *)held)->serial, serial);
        put(held);
    }
}

TEST(test_other_flags_reach_the_transport_and_are_never_shared)
{
    const uint32_t flags[] = {MCA_RCACHE_FLAGS_SO_MEM, GPU, MCA_RCACHE_FLAGS_RESV0 | PERSIST};

    use(cache, memory, PAGE, ANY);
    for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
        registration *const taken = take(cache, memory, PAGE, flags[i], ANY);

        assert_int_equal(taken->flags, flags[i]);
        put(taken);
        assert_int_equal(get(&device.unpins), i + 1);
    }
}

TEST(test_cached_rights_that_are_now_refused_are_not_insisted_on)
{
    use(cache, memory, PAGE, WRITE);
    device.forbidden = WRITE;
    assert_int_equal(use(cache, memory, PAGE, READ), 2);
}

TEST(test_the_ofi_transport_needs_one_registration_for_all_rights)
{
    module *const ofi = create("ofi.device");

    assert_int_equal(use(ofi, memory, PAGE, READ), 1);
    assert_int_equal(use(ofi, memory, PAGE, ANY), 1);
    mca_rcache_base_module_destroy(ofi);
}

TEST(test_a_failed_unpin_is_tried_again)
{
    device.stuck = true;
    put(take(cache, memory, PAGE, BYPASS, ANY));
    device.stuck = false;
    unmap_a_mebibyte();
    use(cache, memory, PAGE, ANY);
    assert_int_equal(get(&device.unpins), 1);
}

/* Check that this request reaches the transport as [base, base + length), and that its deregister unpins it. */
static void check_direct(char *addr, size_t size, uint32_t flags, int32_t access, char *base, size_t length)
{
    const uint64_t unpins = get(&device.unpins);
    registration *taken;

    assert_int_equal(cache->rcache_register(cache, addr, size, flags, access, &taken), OPAL_SUCCESS);
    assert_ptr_equal(taken->base, base);
    assert_int_equal((uintptr_t)taken->bound - (uintptr_t)taken->base + 1, length);
    assert_int_equal(taken->access_flags, access);
    put(taken);
    assert_int_equal(get(&device.unpins), unpins + 1);
}

TEST(test_what_a_cache_does_not_understand_is_left_to_the_transport)
{
    registration *refused;

    device.reads_nothing = true;
    for (uint32_t flags = 0; flags <= PERSIST; flags++) {
        check_direct(NULL, 0, flags, ANY, NULL, 0);
        check_direct(memory, 0, flags, ANY, memory, 0);
        check_direct(memory, SIZE_MAX, flags, ANY, memory, 0);
        check_direct(memory + 1, SIZE_MAX - PAGE, flags, ANY, memory, 0 - PAGE);
        check_direct(NULL, (size_t)1 << 47, flags, ANY, NULL, (size_t)1 << 47);
    }
    use(cache, memory, PAGE, ANY);
    check_direct(memory, PAGE, 0, ANY + 1, memory, PAGE);
    device.forbidden = WRITE;
    assert_int_equal(cache->rcache_register(cache, NULL, PAGE, 0, ANY, &refused), OPAL_ERR_PERM);
    assert_null(refused);
}

static void reopen_with(const char *variable, const char *value)
{
    setenv(variable, value, 1);
    reopen();
    unsetenv(variable);
}

TEST(test_what_a_cache_cannot_hold_is_left_to_the_transport)
{
    char limit[32];

    snprintf(limit, sizeof(limit), "%zu", 4 * PAGE);
    reopen_with("PINCACHE_MAX_BYTES", limit);
    check_direct(memory, 5 * PAGE, 0, ANY, memory, 5 * PAGE);
    check_direct(memory, 5 * PAGE, BYPASS, ANY, memory, 5 * PAGE);
    registration *const held = take(cache, memory, 4 * PAGE, 0, ANY);
    check_direct(page(8), PAGE, 0, ANY, page(8), PAGE);
    put(held);

    /* The idle region must give way to a direct registration, and finalize must end that. */
    device.capacity = 1;
    take(cache, page(8), 5 * PAGE, 0, ANY);
    reopen_with("PINCACHE_MAX_REGIONS", "1");
    assert_int_equal(get(&device.unpins), get(&device.pins));

    device.capacity = 0;
    take(cache, memory, PAGE, 0, ANY);
    check_direct(page(8), PAGE, 0, ANY, page(8), PAGE);
}

/* Returns an address that stands for GPU memory, which the CPU cannot read. */
static char *set_up_gpu(void)
{
    device.reads_nothing = true;
    fake_cuda_free_all();
    return fake_page(0);
}

TEST(test_a_gpu_allocation_is_one_registration_until_it_is_freed)
{
    for (uint32_t flags = 0; flags <= GPU; flags += GPU) {
        char *const base = set_up_gpu() + 512;
        const uint64_t pins = get(&device.pins);

        for (uint64_t life = 1; life <= 2; life++) {
            fake_cuda_free_all();
            fake_cuda_allocate(base, 10 * PAGE, FAKE_CUDA_DEVICE);
            for (size_t i = 0; i < 4; i++) {
                registration *const taken = take(cache, base + 2 * i * PAGE, PAGE, flags, ANY);

                assert_ptr_equal(taken->base, base);
                assert_ptr_equal(taken->bound, base + 10 * PAGE - 1);
                assert_int_equal(taken->flags, flags);
                assert_int_equal(((struct key *)taken)->serial, pins + life);
                put(taken);
            }
        }
    }
}

TEST(test_gpu_allocations_never_share_a_registration)
{
    char *const base = set_up_gpu();

    /* Two that share a page. */
    fake_cuda_allocate(base, 512, FAKE_CUDA_DEVICE);
    fake_cuda_allocate(base + 512, PAGE, FAKE_CUDA_DEVICE);
    for (int round = 0; round < 2; round++) {
        assert_int_equal(use(cache, base, 512, ANY), 1);
        assert_int_equal(use(cache, base + 512, 512, ANY), 2);
    }
    assert_int_equal(get(&device.largest), PAGE);
    check_direct(base + 500, 100, 0, ANY, base, PAGE);
}

TEST(test_gpu_memory_that_no_id_describes_is_not_cached)
{
    char *const base = set_up_gpu();

    fake_cuda_allocate(base, PAGE, FAKE_CUDA_MANAGED);
    check_direct(base, PAGE, 0, ANY, base, PAGE);
    check_direct(base, PAGE, GPU, ANY, base, PAGE);
    fake_cuda_allocate(base + PAGE, 4 * PAGE, FAKE_CUDA_DEVICE);
    check_direct(base + PAGE, PAGE, GPU | BYPASS, ANY, base + PAGE, PAGE);
}

TEST(test_gpu_memory_does_not_count_as_locked_memory)
{
    char *const base = set_up_gpu();

    reopen_with("PINCACHE_MAX_BYTES", "64K");
    fake_cuda_allocate(base, MIB, FAKE_CUDA_DEVICE);
    assert_int_equal(use(cache, base, PAGE, ANY), 1);
    assert_int_equal(use(cache, base + MIB - PAGE, PAGE, ANY), 1);
}

/* The raw system call goes past Open MPI's hooks, so only pincache's own monitor can see it. */
TEST(test_under_pincache_run_the_monitor_stands_in_for_open_mpis_hooks)
{
    opal_leave_pinned = -1;
    reopen_with("PINCACHE_RUN", "ucx,openmpi");
    assert_int_equal(opal_leave_pinned, 1);
    for (uint32_t flags = 0; flags <= PERSIST; flags += PERSIST) {
        char *const addr = page(4 * (size_t)flags);

        *addr = 1;
        registration *const held = take(cache, addr, PAGE, flags, ANY);
        if (use(cache, addr, PAGE, ANY) != ((struct key *)held)->serial)
            lacks("monitor", ENOSYS);
        CHECK(syscall(SYS_mmap, addr, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) >
              0);
        *addr = 2;
        assert_int_not_equal(use(cache, addr, PAGE, ANY), ((struct key *)held)->serial);
        put(held);
        const uint64_t unpins = get(&device.unpins);
        use(cache, addr, PAGE, ANY);
        assert_int_equal(get(&device.unpins), unpins + !flags);
    }
}

TEST(test_monitor_off_registers_for_each_use)
{
    reopen_with("PINCACHE_MONITOR", "off");
    for (uint64_t i = 1; i < 4; i++) {
        assert_int_equal(use(cache, memory, PAGE, ANY), i);
        assert_int_equal(get(&device.unpins), i);
    }
}

TEST(test_the_limit_on_regions_is_the_users)
{
    reopen_with("PINCACHE_MAX_REGIONS", "2");
    for (size_t i = 0; i < 9; i++) {
        use(cache, page(2 * i), PAGE, ANY);
        assert_in_range(get(&device.pins) - get(&device.unpins), 1, 2);
    }
}

TEST(test_by_default_there_is_no_limit_on_regions)
{
    enum { MANY = 70000 };

    for (size_t i = 0; i < MANY; i++)
        take(cache, memory, PAGE, BYPASS, ANY);
    reopen();
    assert_int_equal(get(&device.unpins), MANY);
}

/* The largest region after a walk over neighbouring pages under that limit, in pages; 0 if the limit cannot be set. */
static uint64_t largest_under(rlim_t limit)
{
    struct rlimit before;

    getrlimit(RLIMIT_MEMLOCK, &before);
    if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit > before.rlim_max ? limit : before.rlim_max}))
        return 0;
    reopen();
    setrlimit(RLIMIT_MEMLOCK, &before);
    for (size_t i = 0; i < 8; i++)
        use(cache, page(i), PAGE, ANY);
    return get(&device.largest) / PAGE;
}

TEST(test_regions_do_not_merge_where_locked_memory_is_limited)
{
    assert_int_equal(largest_under(PAGE), 1);
}

TEST(test_regions_merge_where_locked_memory_is_unlimited)
{
    const uint64_t largest = largest_under(RLIM_INFINITY);

    if (!largest)
        lacks("unlimited-memlock", errno);
    assert_true(largest > 1);
}

/*
 * Each thread discards, marks and registers a page of its own, and checks that the key has the new mark. All threads
 * also register one common page, and swap those registrations, so that another thread deregisters them.
 */
static void churn(struct crew *crew, size_t index)
{
    _Atomic(registration *) *const passed = crew->shared;
    char *const own = page(2 * index + 2);

    for (uint64_t mark = 1; mark < shrunk(3000); mark++) {
        CHECK(madvise(own, PAGE, MADV_DONTNEED) == 0);
        memcpy(own, &mark, sizeof(mark));
        registration *const mine = take(cache, own, PAGE, mark % 5 ? 0 : PERSIST, ANY);
        registration *const common = take(cache, memory, PAGE, 0, mark % 2 ? READ : WRITE);
        /* Pairs with itself, as a completion queue would. */
        registration *const other = atomic_exchange_explicit(passed, common, memory_order_acq_rel);

        CHECK(((struct key *)mine)->mark == mark && (!other || ((struct key *)other)->serial));
        put(mine);
        if (other)
            put(other);
        if (mark % 7 == 0)
            cache->rcache_evict(cache);
    }
}

TEST(test_threads_never_get_a_stale_key_and_nothing_is_lost)
{
    for (opal_leave_pinned = 1; opal_leave_pinned >= 0; opal_leave_pinned--) {
        _Atomic(registration *) passed = NULL;
        struct crew crew;

        reopen();
        crew_start(&crew, 4, churn, &passed);
        crew_join(&crew);
        put(atomic_load_explicit(&passed, memory_order_relaxed));
        while (opal_leave_pinned && cache->rcache_evict(cache))
            continue;
        assert_int_equal(get(&device.unpins), get(&device.pins));
    }
}

#if OPAL_MAJOR_VERSION == 5
#include <opal/mca/accelerator/accelerator.h>

static int check_addr(const void *addr, int *gpu, uint64_t *flags)
{
    const struct fake_cuda_allocation *const found = fake_cuda_find(addr);

    *gpu = 0;
    *flags = found && found->kind == FAKE_CUDA_MANAGED ? MCA_ACCELERATOR_FLAGS_UNIFIED_MEMORY : 0;
    return found != NULL;
}

static int get_address_range(int gpu, const void *addr, void **base, size_t *size)
{
    (void)gpu;
    *base = fake_cuda_find(addr)->base;
    *size = fake_cuda_find(addr)->length;
    return OPAL_SUCCESS;
}

static int get_buffer_id(int gpu, const void *addr, opal_accelerator_buffer_id_t *id)
{
    (void)gpu;
    *id = fake_cuda_find(addr)->id;
    return OPAL_SUCCESS;
}

/* 5.0 reaches a GPU's driver through this table. */
static void pretend_a_gpu(void)
{
    opal_accelerator.check_addr = check_addr;
    opal_accelerator.get_address_range = get_address_range;
    opal_accelerator.get_buffer_id = get_buffer_id;
}
#else
static void pretend_a_gpu(void)
{
    /* The fake driver is linked in, under the real one's name. */
}
#endif

#define WITH_CACHE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest both[] = {
        WITH_CACHE(test_a_registration_is_whole_pages_and_is_used_again),
        WITH_CACHE(test_the_transport_is_asked_for_the_rights_requested),
        WITH_CACHE(test_ping_pong_ends_with_one_registration_for_both_ways),
        WITH_CACHE(test_unmapped_memory_is_registered_afresh),
        WITH_CACHE(test_invalidating_unpins_nothing_until_the_next_call),
        WITH_CACHE(test_freed_memory_does_not_stay_pinned),
        WITH_CACHE(test_bypass_neither_uses_nor_fills_the_cache),
        WITH_CACHE(test_persist_registers_anew_and_leaves_the_cache_alone),
        WITH_CACHE(test_persist_is_shared_and_goes_with_its_last_user),
        WITH_CACHE(test_find_registers_nothing_and_holds_what_it_finds),
        WITH_CACHE(test_a_full_transport_evicts_only_what_is_idle),
        WITH_CACHE(test_modules_of_one_name_share_a_device_but_no_keys),
        WITH_CACHE(test_the_transports_error_is_passed_on),
        WITH_CACHE(test_without_leave_pinned_memory_is_shared_only_while_in_use),
    };
    const struct CMUnitTest ours[] = {
        WITH_CACHE(test_finalize_unpins_even_what_is_in_use),
        WITH_CACHE(test_memory_may_go_while_it_is_registered),
        WITH_CACHE(test_other_flags_reach_the_transport_and_are_never_shared),
        WITH_CACHE(test_cached_rights_that_are_now_refused_are_not_insisted_on),
        WITH_CACHE(test_the_ofi_transport_needs_one_registration_for_all_rights),
        WITH_CACHE(test_a_failed_unpin_is_tried_again),
        WITH_CACHE(test_what_a_cache_does_not_understand_is_left_to_the_transport),
        WITH_CACHE(test_what_a_cache_cannot_hold_is_left_to_the_transport),
        WITH_CACHE(test_a_gpu_allocation_is_one_registration_until_it_is_freed),
        WITH_CACHE(test_gpu_allocations_never_share_a_registration),
        WITH_CACHE(test_gpu_memory_that_no_id_describes_is_not_cached),
        WITH_CACHE(test_gpu_memory_does_not_count_as_locked_memory),
        WITH_CACHE(test_under_pincache_run_the_monitor_stands_in_for_open_mpis_hooks),
        WITH_CACHE(test_monitor_off_registers_for_each_use),
        WITH_CACHE(test_the_limit_on_regions_is_the_users),
        WITH_CACHE(test_by_default_there_is_no_limit_on_regions),
        WITH_CACHE(test_regions_do_not_merge_where_locked_memory_is_limited),
        WITH_CACHE(test_regions_merge_where_locked_memory_is_unlimited),
        WITH_CACHE(test_threads_never_get_a_stale_key_and_nothing_is_lost),
    };
    int provided;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    int failed = RUN_TESTS(both);
    if (argc == 1) {
        pretend_a_gpu();
        failed += RUN_TESTS(ours);
    }
    MPI_Finalize();
    return failed != 0;
}
