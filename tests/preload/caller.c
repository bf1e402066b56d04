/* A library that calls libibverbs. It is built without tail calls, so that each call returns to it. */
#include "caller.h"

#ifdef WITH_UCX_INSIDE
const char linked_in[] = "uct_ib_md_open";
#endif

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
    return ibv_alloc_pd(context);
}

static struct ibv_mr *reg(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return (ibv_reg_mr)(pd, addr, length, access);
}

static int dereg(struct ibv_mr *mr)
{
    return ibv_dereg_mr(mr);
}

const struct caller caller = {alloc_pd, reg, dereg};
