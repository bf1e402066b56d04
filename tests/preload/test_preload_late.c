/* A program that is not linked with libibverbs, and loads it later. It runs under pincache-run. */
#include <dlfcn.h>

#include "caller.h"
#include "support/reuse.h"

#define FOUND(name) ((__typeof__(name) *)dlvsym(library, #name, "IBVERBS_1.1"))

static void *library;

static struct ibv_context *open_first_device(void)
{
    library = dlopen("libibverbs.so.1", RTLD_NOW);
    CHECK(library);
    struct ibv_device **const devices = FOUND(ibv_get_device_list)(NULL);
    if (!devices || !devices[0])
        lacks("verbs", ENODEV);
    struct ibv_context *const context = FOUND(ibv_open_device)(devices[0]);

    FOUND(ibv_free_device_list)(devices);
    CHECK(context);
    return context;
}

TEST(test_without_libibverbs_a_call_fails_cleanly)
{
    __typeof__(ibv_alloc_pd) *const alloc_pd = dlsym(RTLD_DEFAULT, "ibv_alloc_pd");

    assert_null(alloc_pd(NULL));
    assert_int_equal(errno, ENOSYS);
    assert_null(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD));
}

/* NCCL is such a program. The real ibv_reg_mr() jumps into our ibv_reg_mr_iova2(), and must not get a proxy. */
TEST(test_a_program_that_looks_up_every_call_gets_real_regions)
{
    struct ibv_context *const context = open_first_device();
    __typeof__(ibv_dereg_mr) *const leave = FOUND(ibv_dereg_mr);
    struct ibv_pd *const pd = FOUND(ibv_alloc_pd)(context);
    char *const memory = map_pages(1);

    assert_int_equal(leave(FOUND(ibv_reg_mr)(pd, memory, PAGE, IBV_ACCESS_LOCAL_WRITE)), 0);
    assert_int_equal(status_of("VmPin"), 0);
    CHECK(FOUND(ibv_dealloc_pd)(pd) == 0 && FOUND(ibv_close_device)(context) == 0);
}

TEST(test_a_plugins_libibverbs_is_found)
{
    char path[4096];

    require_monitor();
    snprintf(path, sizeof(path), "%s/libuct_ib.so", getenv("TEST_CALLERS"));
    const struct caller *const plugin = dlsym(dlopen(path, RTLD_NOW | RTLD_LOCAL), "caller");
    struct ibv_context *const context = open_first_device();
    struct ibv_pd *const pd = plugin->alloc_pd(context);

    assert_int_equal(plugin->dereg(plugin->reg(pd, map_pages(1), PAGE, IBV_ACCESS_REMOTE_READ)), 0);
    assert_int_equal(status_of("VmPin"), PAGE / 1024);
    CHECK(FOUND(ibv_dealloc_pd)(pd) == 0 && FOUND(ibv_close_device)(context) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_without_libibverbs_a_call_fails_cleanly),
        ENTRY(test_a_program_that_looks_up_every_call_gets_real_regions),
        ENTRY(test_a_plugins_libibverbs_is_found),
    };

    return RUN_TESTS(tests);
}
