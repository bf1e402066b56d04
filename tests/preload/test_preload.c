/* libpincache-preload on the fake device. suite.sh runs it under pincache-run, with each option that matters here. */
#include <dlfcn.h>
#include <pincache/verbs.h>

#include "caller.h"
#include "fake_verbs/fake_verbs.h"
#include "support/reuse.h"

enum {
    LOCAL = IBV_ACCESS_LOCAL_WRITE,
    READ = IBV_ACCESS_REMOTE_READ,
    WRITE = LOCAL | IBV_ACCESS_REMOTE_WRITE,
    PAGES = 64,
};

typedef struct ibv_mr *register_call(struct ibv_pd *pd, void *addr, size_t length, int access);
typedef int deregister_call(struct ibv_mr *mr);

static struct ibv_context *context;
static struct ibv_pd *pd;
static char *memory;
static uint64_t registered_before;

static bool serves(const char *word)
{
    const char *const list = getenv("PINCACHE_RUN");

    CHECK(list);
    return strstr(list, word) != NULL;
}

static void begin(void)
{
    require_monitor();
    fake_verbs_set(NULL);
    context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    pd = ibv_alloc_pd(context);
    memory = map_pages(PAGES);
    memset(memory, 1, PAGES * PAGE);
    registered_before = fake_verbs_counts().registrations;
}

/* The fake device, like a real one, refuses to free a domain that still has a region. */
static void end(void)
{
    CHECK(ibv_dealloc_pd(pd) == 0 && ibv_close_device(context) == 0);
    CHECK(fake_verbs_counts().regions == 0);
    unmap_pages(memory, PAGES);
}

static uint64_t registrations(void)
{
    return fake_verbs_counts().registrations - registered_before;
}

/* The device's region that has @key. */
static struct fake_verbs_region behind(uint32_t key)
{
    struct fake_verbs_region region;

    CHECK(fake_verbs_find(key, &region));
    return region;
}

static struct ibv_mr *reg(struct ibv_pd *domain, void *addr, size_t length, int access)
{
    struct ibv_mr *const mr = ibv_reg_mr(domain, addr, length, (unsigned)access);

    CHECK(mr && mr->addr == addr && mr->length == length && mr->pd == domain && mr->context == domain->context);
    return mr;
}

/* Register and deregister. Returns the local key. */
static uint32_t key_of_use(void *addr, size_t length, int access)
{
    struct ibv_mr *const mr = reg(pd, addr, length, access);
    const uint32_t key = mr->lkey;

    CHECK(ibv_dereg_mr(mr) == 0);
    return key;
}

/* Whether three uses through these calls cost one registration. Else they must cost three. */
static bool gets_hits(register_call *enter, deregister_call *leave, int access)
{
    static size_t page;
    char *const addr = memory + (page += 2) % PAGES * PAGE;
    const uint64_t before = registrations();

    for (int i = 0; i < 3; i++) {
        struct ibv_mr *const mr = enter(pd, addr, 100, access);

        CHECK(mr && behind(mr->lkey).access == (unsigned)access && leave(mr) == 0);
    }
    CHECK(registrations() - before == 1 || registrations() - before == 3);
    return registrations() - before == 1;
}

static const struct caller *load(const char *file, int flags)
{
    char path[4096];

    snprintf(path, sizeof(path), "%s/%s", getenv("TEST_CALLERS"), file);
    void *const library = dlopen(path, RTLD_NOW | flags);
    CHECK(library);
    return dlsym(library, "caller");
}

TEST(test_who_is_cached_depends_on_the_calling_object)
{
    begin();
    const struct caller *const ucx = load("libuct_ib.so", 0), *const unknown = load("libunknown.so", 0),
                               *const fabric = load("libverbs-fi.so", 0);

    assert_int_equal(gets_hits(ucx->reg, ucx->dereg, WRITE | READ), serves("ucx"));
    assert_int_equal(gets_hits(unknown->reg, unknown->dereg, LOCAL), serves("verbs"));
    assert_int_equal(gets_hits(unknown->reg, unknown->dereg, WRITE | READ), serves("verbs") && serves("remote"));
    assert_false(gets_hits(fabric->reg, fabric->dereg, LOCAL));
    end();
}

/* libearly.so's constructor runs before that of a preloaded library. */
TEST(test_who_registers_in_a_constructor_is_cached_too)
{
    require_monitor();
    assert_int_equal(early_registrations, serves("verbs") ? 1 : 2);
}

TEST(test_who_hides_ucx_inside_is_named)
{
    const bool quiet = getenv("TEST_QUIET") != NULL;
    begin();
    capture_begin();
    CHECK(ibv_dealloc_pd(load("libunknown.so", 0)->alloc_pd(context)) == 0);
    CHECK(ibv_dealloc_pd(load("libuct_ib.so", 0)->alloc_pd(context)) == 0);
    assert_string_equal(capture_end(), "");
    capture_begin();
    CHECK(ibv_dealloc_pd(load("libhidden.so", 0)->alloc_pd(context)) == 0);
    assert_int_equal(strstr(capture_end(), "libhidden.so has UCX linked") != NULL,
                     serves("ucx") && !serves("remote") && !quiet);
    end();
}

TEST(test_each_registration_is_a_proxy_with_its_own_bounds)
{
    begin();
    struct ibv_mr *const whole = reg(pd, memory, 4 * PAGE, LOCAL), *const part = reg(pd, memory + 10, 20, LOCAL);
    struct ibv_mr *const by_iova = (ibv_reg_mr_iova)(pd, memory, 30, (uintptr_t)memory, LOCAL);

    assert_true(whole != part && whole->lkey == part->lkey && by_iova->lkey == part->lkey);
    CHECK(ibv_dereg_mr(whole) == 0 && ibv_dereg_mr(by_iova) == 0);
    assert_ptr_equal(behind(part->lkey).addr, memory);
    CHECK(ibv_dereg_mr(part) == 0);
    assert_int_equal(registrations(), 1);
    end();
}

TEST(test_replaced_memory_gets_a_new_key)
{
    begin();
    const uint32_t old = key_of_use(memory, PAGE, LOCAL);

    CHECK(munmap(memory, PAGE) == 0);
    map_again(memory, PAGE);
    assert_int_not_equal(key_of_use(memory, PAGE, LOCAL), old);
    end();
}

TEST(test_a_remote_key_is_exact_and_dies_unless_remote_was_given)
{
    begin();
    struct ibv_mr *const mr = reg(pd, memory + 10, 20, WRITE);
    const struct fake_verbs_region region = behind(mr->rkey);

    CHECK(ibv_dereg_mr(mr) == 0);
    assert_int_equal(region.length, serves("remote") ? PAGE : 20);
    assert_int_equal(fake_verbs_find(region.rkey, NULL), serves("remote"));
    end();
}

TEST(test_no_key_has_a_right_that_was_not_asked_for)
{
    static const int sets[] = {
        WRITE | READ | IBV_ACCESS_REMOTE_ATOMIC, WRITE | READ, WRITE, LOCAL | READ, READ,
        LOCAL | IBV_ACCESS_RELAXED_ORDERING,     LOCAL,        0,
    };

    begin();
    for (size_t i = 0; i < 2 * ARRAY_SIZE(sets); i++) {
        struct ibv_mr *const mr = reg(pd, memory, PAGE, sets[i % ARRAY_SIZE(sets)]);

        assert_int_equal(behind(mr->rkey).access, sets[i % ARRAY_SIZE(sets)]);
        CHECK(ibv_dereg_mr(mr) == 0);
    }
    end();
}

TEST(test_special_regions_go_to_the_device)
{
    static const int flags[] = {IBV_ACCESS_MW_BIND, IBV_ACCESS_ON_DEMAND, IBV_ACCESS_ZERO_BASED, IBV_ACCESS_HUGETLB,
                                1 << 25};

    begin();
    for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
        assert_false(gets_hits(ibv_reg_mr, ibv_dereg_mr, LOCAL | flags[i]));
    assert_true(gets_hits(ibv_reg_mr, ibv_dereg_mr, LOCAL | IBV_ACCESS_RELAXED_ORDERING));

    key_of_use(memory, PAGE, LOCAL);
    struct ibv_mr *const moved[] = {(ibv_reg_mr_iova)(pd, memory, PAGE, 1 << 20, LOCAL),
                                    ibv_reg_mr_iova2(pd, memory, PAGE, 1 << 20, LOCAL)};
    for (size_t i = 0; i < ARRAY_SIZE(moved); i++) {
        assert_int_equal(behind(moved[i]->lkey).iova, 1 << 20);
        CHECK(ibv_dereg_mr(moved[i]) == 0);
    }
    end();
}

static int error_of(void *addr, size_t length, int access)
{
    errno = 0;
    CHECK(!ibv_reg_mr(pd, addr, length, (unsigned)access));
    return errno;
}

TEST(test_the_device_has_the_last_word)
{
    begin();
    key_of_use(memory, PAGE, WRITE);
    assert_int_equal(error_of(memory, PAGE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    assert_int_equal(error_of(memory, 0, LOCAL), EINVAL);
    fake_verbs_set(&(struct fake_verbs_settings){.check_pages = true});
    CHECK(munmap(memory + 4 * PAGE, PAGE) == 0);
    assert_int_equal(error_of(memory + 4 * PAGE, PAGE, LOCAL), EFAULT);
    map_again(memory + 4 * PAGE, PAGE);
    fake_verbs_set(&(struct fake_verbs_settings){.register_error = EACCES});
    assert_int_equal(error_of(memory + 8 * PAGE, PAGE, LOCAL), EACCES);
    end();
}

TEST(test_what_is_over_the_caches_limit_is_registered_all_the_same)
{
    begin();
    setenv("PINCACHE_MAX_BYTES", "64K", 1);
    capture_begin();
    const uint32_t key = key_of_use(memory, PAGES * PAGE, LOCAL);
    capture_end();
    unsetenv("PINCACHE_MAX_BYTES");
    assert_false(fake_verbs_find(key, NULL));
    end();
}

TEST(test_idle_regions_make_room_for_a_real_registration)
{
    begin();
    fake_verbs_set(&(struct fake_verbs_settings){.max_bytes = 8 * PAGE});
    key_of_use(memory, 8 * PAGE, LOCAL);
    assert_int_equal(fake_verbs_counts().regions, 1);
    key_of_use(memory, 8 * PAGE, LOCAL | IBV_ACCESS_MW_BIND);
    assert_int_equal(error_of(memory, 9 * PAGE, LOCAL | IBV_ACCESS_MW_BIND), ENOMEM);
    end();
}

TEST(test_a_domain_is_busy_only_while_the_program_has_a_region)
{
    begin();
    key_of_use(memory, PAGE, 0);
    struct ibv_mr *const proxy = reg(pd, memory, PAGE, LOCAL);
    struct ibv_mr *const real = reg(pd, memory, PAGE, LOCAL | IBV_ACCESS_MW_BIND);

    assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
    assert_true(fake_verbs_find(proxy->lkey, NULL));
    CHECK(ibv_dereg_mr(proxy) == 0);
    assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
    CHECK(ibv_dereg_mr(real) == 0);
    assert_true(gets_hits(ibv_reg_mr, ibv_dereg_mr, LOCAL));
    end();
}

TEST(test_domains_share_nothing_and_go_with_their_device)
{
    begin();
    struct ibv_context *const other_context = ibv_open_device(context->device);
    struct ibv_pd *const other = ibv_alloc_pd(other_context);
    const uint32_t key = key_of_use(memory, PAGE, LOCAL);
    struct ibv_mr *const mr = reg(other, memory, PAGE, LOCAL);

    assert_ptr_equal(behind(mr->lkey).pd, other);
    CHECK(ibv_dereg_mr(mr) == 0 && ibv_close_device(other_context) == 0);
    assert_int_equal(fake_verbs_counts().regions, 1);
    assert_int_equal(key_of_use(memory, PAGE, LOCAL), key);
    free(other);
    end();
}

TEST(test_reregistering_changes_one_proxy_alone)
{
    begin();
    struct ibv_pd *const other = ibv_alloc_pd(context);
    struct ibv_mr *const mr = reg(pd, memory + 10, 20, LOCAL), *const twin = reg(pd, memory + 10, 20, LOCAL);

    assert_int_equal(ibv_rereg_mr(mr, 1 << 20, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
    assert_true(mr->lkey == twin->lkey && fake_verbs_counts().regions == 1);

    assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, WRITE), 0);
    assert_true(behind(mr->rkey).access == WRITE && behind(mr->rkey).length == 20);
    assert_int_equal(behind(twin->rkey).access, LOCAL);

    assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_TRANSLATION, other, memory, 5, 0),
                     0);
    assert_true(mr->pd == other && mr->addr == memory && mr->length == 5 && behind(mr->rkey).pd == other);
    const uint32_t key = mr->rkey;
    CHECK(ibv_dereg_mr(mr) == 0 && ibv_dealloc_pd(other) == 0);
    assert_false(fake_verbs_find(key, NULL));

    /* A region may be moved away from memory that has gone. */
    fake_verbs_set(&(struct fake_verbs_settings){.check_pages = true});
    CHECK(munmap(memory, PAGE) == 0);
    assert_int_equal(ibv_rereg_mr(twin, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory + PAGE, 7, 0), 0);
    assert_ptr_equal(behind(twin->lkey).addr, memory + PAGE);
    CHECK(ibv_dereg_mr(twin) == 0);
    map_again(memory, PAGE);
    end();
}

static void *look_up(void *scope, const char *name, bool by_version)
{
    return by_version ? dlvsym(scope, name, "IBVERBS_1.1") : dlsym(scope, name);
}

/* The fake device aborts if it is given a proxy. */
TEST(test_calls_may_be_found_by_any_mix_of_routes)
{
    void *const device = dlopen("libfake-verbs.so", RTLD_NOW | RTLD_NOLOAD), *const scopes[] = {RTLD_DEFAULT, device};

    begin();
    CHECK(device);
    for (unsigned mix = 0; mix < 8; mix++)
        assert_int_equal(gets_hits(look_up(scopes[mix & 1], "ibv_reg_mr", mix & 4),
                                   look_up(scopes[mix >> 1 & 1], "ibv_dereg_mr", mix & 4), LOCAL),
                         !(mix & 1));

    struct ibv_pd *const other = ibv_alloc_pd(context);
    int (*const dealloc_pd)(struct ibv_pd *) = dlsym(device, "ibv_dealloc_pd");
    CHECK(ibv_dereg_mr(reg(other, memory, PAGE, LOCAL)) == 0);
    assert_int_equal(dealloc_pd(other), 0);

    /* The sanitizers end a program that asks for this. */
    if (!SANITIZED) {
        const struct caller *const deep = load("libdeep.so", RTLD_DEEPBIND);

        assert_false(gets_hits(deep->reg, deep->dereg, LOCAL));
        assert_true(gets_hits(ibv_reg_mr, deep->dereg, LOCAL));
    }
    end();
}

static int pin_by_verbs(void *unused, struct pincache_region *region)
{
    (void)unused;
    region->handle = reg(pd, region->addr, region->length, LOCAL);
    return 0;
}

static int unpin_by_verbs(void *unused, const struct pincache_region *region)
{
    (void)unused;
    return -ibv_dereg_mr(region->handle);
}

TEST(test_what_the_programs_own_cache_pins_is_not_cached_again)
{
    const struct pincache_backend own = {.struct_size = sizeof(own), .pin = pin_by_verbs, .unpin = unpin_by_verbs};
    struct pincache *caches[2];
    struct pincache_lease *lease;

    begin();
    CHECK(pincache_verbs_open(pd, 0, NULL, &caches[0]) == 0);
    CHECK(pincache_open(&(struct pincache_config){.struct_size = sizeof(struct pincache_config), .backend = &own},
                        &caches[1]) == 0);
    for (size_t i = 0; i < ARRAY_SIZE(caches); i++) {
        CHECK(pincache_acquire(caches[i], memory, PAGE, PINCACHE_LOCAL_WRITE, &lease) == 0);
        pincache_release(lease);
        CHECK(pincache_close(caches[i]) == 0);
        assert_int_equal(fake_verbs_counts().regions, 0);
    }
    end();
}

static void use_inherited_and_new_domains(void *inherited)
{
    CHECK(ibv_dereg_mr(inherited) == 0);
    CHECK(!gets_hits(ibv_reg_mr, ibv_dereg_mr, LOCAL));
    pd = ibv_alloc_pd(context);
    CHECK(gets_hits(ibv_reg_mr, ibv_dereg_mr, LOCAL));
}

TEST(test_a_child_goes_on_registering)
{
    begin();
    struct ibv_mr *const mr = reg(pd, memory + PAGE, 1, LOCAL);

    in_child(use_inherited_and_new_domains, mr);
    CHECK(ibv_dereg_mr(mr) == 0);
    end();
}

static void read_memory(void *unused)
{
    (void)unused;
    CHECK(memory[0] == 1 && memory[PAGE] == 1);
}

/* ibv_fork_init() must come before the first registration, so suite.sh sets RDMAV_FORK_SAFE for a run of its own. */
TEST(test_fork_leaves_a_child_the_pages_that_were_deregistered)
{
    const bool marked = getenv("RDMAV_FORK_SAFE");

    begin();
    key_of_use(memory, 2 * PAGE, LOCAL);
    struct ibv_mr *const mr = reg(pd, memory + 2 * PAGE, PAGE, LOCAL);
    in_child(read_memory, NULL);
    CHECK(ibv_dereg_mr(mr) == 0);
    assert_int_equal(gets_hits(ibv_reg_mr, ibv_dereg_mr, LOCAL), !marked);
    end();
}

enum { BATCH = 5000, BATCHES = 8 };
static struct ibv_mr *batch[BATCH];

static void *deregister_the_batch(void *unused)
{
    for (size_t i = 0; i < BATCH; i++)
        CHECK(ibv_dereg_mr(batch[i]) == 0);
    return unused;
}

static struct stop batch_is_ready[BATCHES], batch_is_done[BATCHES];

static void *deregister_every_batch(void *unused)
{
    for (size_t round = 0; round < BATCHES; round++) {
        stop_here(&batch_is_ready[round]);
        deregister_the_batch(NULL);
        set(&batch_is_done[round].arrived, 1);
    }
    return unused;
}

static int compare_pointers(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(uintptr_t));
}

TEST(test_proxies_that_other_threads_free_do_not_pile_up)
{
    static uintptr_t seen[2 * BATCHES * BATCH];
    const pthread_t lasting = spawn(deregister_every_batch, NULL);
    size_t distinct = 1;

    begin();
    for (size_t round = 0; round < (size_t)2 * BATCHES; round++) {
        for (size_t i = 0; i < BATCH; i++)
            seen[round * BATCH + i] = (uintptr_t)(batch[i] = reg(pd, memory, 1 + i % PAGE, LOCAL));
        if (round < BATCHES) {
            set(&batch_is_ready[round].open, 1);
            WAIT_UNTIL(get(&batch_is_done[round].arrived));
        } else {
            join(spawn(deregister_the_batch, NULL));
        }
    }
    join(lasting);
    qsort(seen, ARRAY_SIZE(seen), sizeof(seen[0]), compare_pointers);
    for (size_t i = 1; i < ARRAY_SIZE(seen); i++)
        distinct += seen[i] != seen[i - 1];
    assert_in_range(distinct, BATCH, BATCH + 200);
    assert_int_equal(registrations(), 1);
    end();
}

static void use_shared_and_private_domains(struct crew *crew, size_t index)
{
    struct random random = random_stream(index);

    (void)crew;
    for (int round = 0; round < 5; round++) {
        struct ibv_pd *const own = ibv_alloc_pd(context);

        for (int i = 0; i < 200; i++) {
            struct ibv_pd *const domain = i % 2 ? own : pd;
            char *const addr = memory + random_below(&random, PAGES) * PAGE;
            struct ibv_mr *const mr = reg(domain, addr, PAGE, random_below(&random, 2) ? LOCAL : WRITE);
            const struct fake_verbs_region region = behind(mr->lkey);

            CHECK(region.pd == domain && (size_t)(addr - (char *)region.addr) < region.length);
            CHECK(ibv_dereg_mr(mr) == 0);
        }
        CHECK(ibv_dealloc_pd(own) == 0);
    }
}

TEST(test_threads_open_and_close_caches_at_once)
{
    struct crew crew;

    begin();
    crew_start(&crew, 4, use_shared_and_private_domains, NULL);
    crew_join(&crew);
    end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_who_is_cached_depends_on_the_calling_object),
        ENTRY(test_who_registers_in_a_constructor_is_cached_too),
        ENTRY(test_who_hides_ucx_inside_is_named),
        ENTRY(test_each_registration_is_a_proxy_with_its_own_bounds),
        ENTRY(test_replaced_memory_gets_a_new_key),
        ENTRY(test_a_remote_key_is_exact_and_dies_unless_remote_was_given),
        ENTRY(test_no_key_has_a_right_that_was_not_asked_for),
        ENTRY(test_special_regions_go_to_the_device),
        ENTRY(test_the_device_has_the_last_word),
        ENTRY(test_what_is_over_the_caches_limit_is_registered_all_the_same),
        ENTRY(test_idle_regions_make_room_for_a_real_registration),
        ENTRY(test_a_domain_is_busy_only_while_the_program_has_a_region),
        ENTRY(test_domains_share_nothing_and_go_with_their_device),
        ENTRY(test_reregistering_changes_one_proxy_alone),
        ENTRY(test_calls_may_be_found_by_any_mix_of_routes),
        ENTRY(test_what_the_programs_own_cache_pins_is_not_cached_again),
        ENTRY(test_a_child_goes_on_registering),
        ENTRY(test_fork_leaves_a_child_the_pages_that_were_deregistered),
        ENTRY(test_proxies_that_other_threads_free_do_not_pile_up),
        ENTRY(test_threads_open_and_close_caches_at_once),
    };

    return RUN_TESTS(tests);
}
