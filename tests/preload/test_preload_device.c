/* What a plain verbs program may rely on, on a real device. It must pass both with pincache-run and without. */
#include <dlfcn.h>
#include <sys/resource.h>

#include "support/reuse.h"
#include "tools/copy/loopback.h"

enum { LOCAL = IBV_ACCESS_LOCAL_WRITE, WRITE = LOCAL | IBV_ACCESS_REMOTE_WRITE, PAGES = 4, LENGTH = 64 };

static struct device device;
static char *source, *target;

static void begin(void)
{
    const int error = device_open(&device);

    if (error)
        lacks("verbs", error);
    source = map_pages(PAGES);
    target = map_pages(PAGES);
    memset(source, 's', PAGES * PAGE);
}

static void end(void)
{
    CHECK(ibv_dealloc_pd(device.pd) == 0 && ibv_close_device(device.context) == 0);
    CHECK(status_of("VmPin") == 0);
    unmap_pages(source, PAGES);
    unmap_pages(target, PAGES);
}

static struct ibv_mr *reg(void *addr, size_t length, int access)
{
    struct ibv_mr *const mr = ibv_reg_mr(device.pd, addr, length, (unsigned)access);

    CHECK(mr);
    return mr;
}

static bool write_on(const struct loopback *loopback, const char *to, uint32_t rkey)
{
    struct ibv_mr *const from = reg(source, LENGTH, LOCAL);
    const enum ibv_wc_status status =
        loopback_write(loopback, (struct keyed){source, from->lkey}, (struct keyed){to, rkey}, LENGTH);

    CHECK(ibv_dereg_mr(from) == 0);
    return status == IBV_WC_SUCCESS;
}

/* Whether a peer can write with this key. A refusal ruins the queue pair, so each try has its own. */
static bool can_write(const char *to, uint32_t rkey)
{
    struct loopback loopback;

    CHECK(loopback_open(&loopback, &device) == 0);
    const bool written = write_on(&loopback, to, rkey);
    loopback_close(&loopback);
    return written;
}

TEST(test_local_regions_are_cached_and_follow_new_pages)
{
    require_monitor();
    begin();
    struct ibv_mr *const to = reg(target, LENGTH, WRITE);

    for (int byte = 'a'; byte < 'd'; byte++) {
        CHECK(munmap(source, PAGES * PAGE) == 0);
        map_again(source, PAGES * PAGE);
        memset(source, byte, LENGTH);
        assert_true(can_write(target, to->rkey));
        assert_int_equal(target[LENGTH - 1], byte);
    }
    CHECK(ibv_dereg_mr(to) == 0);
    assert_int_equal(status_of("VmPin") != 0, getenv("PINCACHE_RUN") != NULL);
    end();
}

TEST(test_a_remote_key_has_its_bounds_and_dies_when_deregistered)
{
    begin();
    struct ibv_mr *const to = reg(target + LENGTH, LENGTH, WRITE);
    const uint32_t rkey = to->rkey;

    assert_true(can_write(target + LENGTH, rkey));
    assert_false(can_write(target + LENGTH - 1, rkey));
    assert_false(can_write(target + LENGTH + 1, rkey));
    CHECK(ibv_dereg_mr(to) == 0);
    assert_false(can_write(target + LENGTH, rkey));
    end();
}

TEST(test_a_key_has_only_its_own_rights)
{
    begin();
    struct ibv_mr *const writable = reg(target, PAGE, WRITE), *const local = reg(target, PAGE, LOCAL);
    struct ibv_mr *const readable = reg(target, PAGE, IBV_ACCESS_REMOTE_READ);

    assert_false(can_write(target, local->rkey));
    assert_false(can_write(target, readable->rkey));
    assert_true(can_write(target, writable->rkey));
    CHECK(ibv_dereg_mr(writable) == 0 && ibv_dereg_mr(local) == 0 && ibv_dereg_mr(readable) == 0);
    end();
}

static bool bind_window(const struct loopback *loopback, struct ibv_mw *window, struct ibv_mr *mr)
{
    struct ibv_mw_bind request = {.send_flags = IBV_SEND_SIGNALED,
                                  .bind_info = {mr, (uintptr_t)target, LENGTH, IBV_ACCESS_REMOTE_WRITE}};
    struct ibv_wc completion;

    if (ibv_bind_mw(loopback->qp, window, &request))
        return false;
    WAIT_UNTIL(ibv_poll_cq(loopback->cq, 1, &completion));
    return completion.status == IBV_WC_SUCCESS;
}

TEST(test_a_window_binds_only_to_a_region_that_allows_it)
{
    struct loopback loopback;

    begin();
    struct ibv_mr *const plain = reg(target, PAGE, LOCAL), *const mr = reg(target, PAGE, LOCAL | IBV_ACCESS_MW_BIND);
    struct ibv_mw *const window = ibv_alloc_mw(device.pd, IBV_MW_TYPE_1);

    CHECK(window && loopback_open(&loopback, &device) == 0);
    assert_true(bind_window(&loopback, window, mr));
    assert_true(write_on(&loopback, target, window->rkey));
    assert_int_equal(target[0], 's');
    assert_false(bind_window(&loopback, window, plain));
    loopback_close(&loopback);
    CHECK(ibv_dealloc_mw(window) == 0 && ibv_dereg_mr(mr) == 0 && ibv_dereg_mr(plain) == 0);
    end();
}

/* Not every device supports ibv_rereg_mr(), so the result is compared with that for a region that is never cached. */
TEST(test_reregistering_gets_the_devices_answer)
{
    begin();
    struct ibv_mr *const real = reg(target, PAGE, LOCAL | IBV_ACCESS_MW_BIND), *const mr = reg(target, PAGE, LOCAL);
    const int expected = ibv_rereg_mr(real, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, WRITE), error = errno;

    assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, WRITE), expected);
    assert_true(expected == 0 || errno == error);
    assert_int_equal(can_write(target, mr->rkey), expected == 0);
    CHECK(ibv_dereg_mr(mr) == 0 && ibv_dereg_mr(real) == 0);
    end();
}

TEST(test_calls_that_were_looked_up_mix_with_linked_ones)
{
    void *const library = dlopen("libibverbs.so.1", RTLD_NOW);
    __typeof__(ibv_reg_mr) *const enter = dlvsym(library, "ibv_reg_mr", "IBVERBS_1.1");
    __typeof__(ibv_dereg_mr) *const leave = dlvsym(library, "ibv_dereg_mr", "IBVERBS_1.1");

    begin();
    assert_int_equal(leave(enter(device.pd, source, PAGE, LOCAL)), 0);
    assert_int_equal(ibv_dereg_mr(enter(device.pd, source, PAGE, LOCAL)), 0);
    assert_int_equal(leave(reg(source, PAGE, LOCAL)), 0);
    end();
}

static void check_source(void *unused)
{
    (void)unused;
    CHECK(source[0] == 'b');
}

TEST(test_a_fork_changes_nothing)
{
    begin();
    struct ibv_mr *const to = reg(target, LENGTH, WRITE);

    memset(source, 'b', LENGTH);
    assert_true(can_write(target, to->rkey));
    in_child(check_source, NULL);
    memset(source, 'a', LENGTH);
    assert_true(can_write(target, to->rkey));
    assert_int_equal(target[0], 'a');
    CHECK(ibv_dereg_mr(to) == 0);
    end();
}

static void fill_memlock_and_go_on(void *unused)
{
    const size_t limit = 2 * MIB;
    char *const large = map_pages(limit / PAGE);

    (void)unused;
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}) == 0 && (geteuid() || setuid(65534) == 0));
    CHECK(device_open(&device) == 0);
    CHECK(ibv_dereg_mr(reg(large, limit, LOCAL)) == 0);
    CHECK(ibv_dereg_mr(reg(large, limit, WRITE)) == 0);
}

TEST(test_idle_regions_do_not_use_up_memlock)
{
    begin();
    in_child(fill_memlock_and_go_on, NULL);
    end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_local_regions_are_cached_and_follow_new_pages),
        ENTRY(test_a_remote_key_has_its_bounds_and_dies_when_deregistered),
        ENTRY(test_a_key_has_only_its_own_rights),
        ENTRY(test_a_window_binds_only_to_a_region_that_allows_it),
        ENTRY(test_reregistering_gets_the_devices_answer),
        ENTRY(test_calls_that_were_looked_up_mix_with_linked_ones),
        ENTRY(test_a_fork_changes_nothing),
        ENTRY(test_idle_regions_do_not_use_up_memlock),
    };

    return RUN_TESTS(tests);
}
