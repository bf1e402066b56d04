/*
 * A fake RDMA device, for tests and benchmarks on machines that have none.
 *
 * libfake-verbs.so interposes on the real libibverbs and librdmacm: preload it, or link it before them. It shows one
 * device, "fake0", whose registrations pin nothing and whose queues move no data. That is enough for ucp_init() and
 * ucp_mem_map() with UCX_TLS=ud_verbs, and for a domain of libfabric's verbs provider with FI_EP_DGRAM.
 *
 * It refuses what a kernel would: bad rights, a bad dmabuf, and freeing a protection domain that still has regions. It
 * aborts when it is given a region that is not its own. ibv_fork_init() is the real one, and has its real effect.
 *
 * Environment, read at load:
 * - FAKE_VERBS_MAX_MR, FAKE_VERBS_MAX_MR_SIZE and FAKE_VERBS_MAX_BYTES set those fields of struct fake_verbs_settings.
 * - FAKE_VERBS_FREE=1 is for benchmarks. A registration is then a malloc and a count, and threads share nothing. No
 *   region is remembered, no limit is kept and no failure is injected.
 * - FAKE_VERBS_REPORT=1 prints the counts on stderr at exit.
 */
#ifndef TESTS_FAKE_VERBS_H
#define TESTS_FAKE_VERBS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_pd;

/* Zero means no limit, or no failure. */
struct fake_verbs_settings {
    size_t max_mr;        /* shown by ibv_query_device(); one region more fails with EIO, as on bnxt_re */
    size_t max_mr_size;   /* shown by ibv_query_device(); a longer region fails with EINVAL */
    size_t max_bytes;     /* stands for RLIMIT_MEMLOCK: ENOMEM. A dmabuf does not count. */
    int register_error;   /* every registration fails with this errno */
    int deregister_error; /* every deregistration fails with this one */
    int dmabuf_error;     /* every registration of a dmabuf fails with this one */
    int query_error;      /* ibv_query_device() fails with this one */
    bool check_pages;     /* a range with an unmapped page fails with EFAULT */
};

struct fake_verbs_counts {
    uint64_t registrations, deregistrations; /* that succeeded, dmabufs included */
    uint64_t dmabufs;                        /* registrations by ibv_reg_dmabuf_mr() */
    uint64_t failures;                       /* of either call */
    size_t regions, bytes;                   /* registered now; the bytes leave dmabufs out */
    size_t peak_regions, peak_bytes;         /* since fake_verbs_set() */
};

/* What a region was registered with. */
struct fake_verbs_region {
    struct ibv_pd *pd;
    void *addr; /* NULL for a dmabuf */
    size_t length;
    uint64_t iova;
    unsigned access;
    uint32_t lkey, rkey;   /* they differ, and are never used again */
    uint64_t dmabuf_inode; /* st_ino of the descriptor, which may be any file; 0 for ordinary memory */
    uint64_t dmabuf_offset;
};

/* Replace all the settings. NULL clears them. */
void fake_verbs_set(const struct fake_verbs_settings *wanted);

struct fake_verbs_counts fake_verbs_counts(void);

/* Whether @key is the lkey or the rkey of a region that is registered now. @found may be NULL. */
bool fake_verbs_find(uint32_t key, struct fake_verbs_region *found);

/* A new protection domain on a context that stays open. */
struct ibv_pd *fake_verbs_pd(void);

#ifdef __cplusplus
}
#endif
#endif
