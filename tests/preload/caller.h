/* What each of the small libraries built from caller.c exports. Their file names are what the tests are about. */
#ifndef TESTS_PRELOAD_CALLER_H
#define TESTS_PRELOAD_CALLER_H

#include <infiniband/verbs.h>

struct caller {
    struct ibv_pd *(*alloc_pd)(struct ibv_context *context);
    struct ibv_mr *(*reg)(struct ibv_pd *pd, void *addr, size_t length, int access);
    int (*dereg)(struct ibv_mr *mr);
};

/* From early.c: how often the device registered, for two uses of one buffer. */
extern uint64_t early_registrations;

#endif
