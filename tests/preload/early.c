/* A library that registers memory in its constructor. */
#include <stdlib.h>

#include "caller.h"
#include "fake_verbs/fake_verbs.h"

uint64_t early_registrations;

__attribute__((constructor)) static void register_twice(void)
{
    struct ibv_pd *const pd = fake_verbs_pd();
    char *const block = calloc(1, 100);

    /* The real ibv_get_device_list() would do this. It must come before the first registration. */
    if (getenv("RDMAV_FORK_SAFE"))
        ibv_fork_init();
    for (int i = 0; i < 2; i++)
        ibv_dereg_mr(ibv_reg_mr(pd, block, 100, IBV_ACCESS_LOCAL_WRITE));
    early_registrations = fake_verbs_counts().registrations;
    ibv_dealloc_pd(pd);
    free(block);
}
