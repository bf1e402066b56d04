/* The calls of libibverbs that this library stands in front of. */
#ifndef PRELOAD_REAL_H
#define PRELOAD_REAL_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* libibverbs exports this for its providers. Before ibv_fork_init() it does nothing, and returns 0. */
int ibv_dontfork_range(void *base, size_t size);

#define REAL_CALLS(X)                \
    X(alloc_pd, "IBVERBS_1.1")       \
    X(close_device, "IBVERBS_1.1")   \
    X(create_cq, "IBVERBS_1.1")      \
    X(create_qp, "IBVERBS_1.1")      \
    X(create_srq, "IBVERBS_1.1")     \
    X(dealloc_pd, "IBVERBS_1.1")     \
    X(dereg_mr, "IBVERBS_1.1")       \
    X(dontfork_range, "IBVERBS_1.1") \
    X(reg_mr, "IBVERBS_1.1")         \
    X(reg_mr_iova, "IBVERBS_1.7")    \
    X(reg_mr_iova2, "IBVERBS_1.8")   \
    X(rereg_mr, "IBVERBS_1.1")

/* A call that libibverbs lacks is NULL, as are all while it is not loaded. */
struct real {
#define AS_MEMBER(name, version) __typeof__(ibv_##name) *(name);
    REAL_CALLS(AS_MEMBER)
#undef AS_MEMBER
    bool redirected; /* libibverbs has been patched as real.c describes, so no proxy can reach a real call */
};

/* Never NULL. The first call after libibverbs was loaded takes the dynamic linker's lock. */
const struct real *real(void);

#endif
