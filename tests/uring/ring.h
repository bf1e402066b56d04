/* What the tests of the io_uring backend share. */
#ifndef TESTS_URING_RING_H
#define TESTS_URING_RING_H

#include <liburing.h>
#include <pincache/uring.h>

#include "support/reuse.h"

/* Skips the test unless this kernel can make such a ring, and has the sparse buffer tables of Linux 5.19. */
static inline void require_ring(unsigned setup)
{
    struct io_uring ring;
    int error = io_uring_queue_init(1, &ring, setup);

    if (!error) {
        error = io_uring_register_buffers_sparse(&ring, 1);
        io_uring_queue_exit(&ring);
    }
    if (error)
        lacks("io_uring", -error);
}

/* Read the start of @file through the fixed buffer @index, and return the completion's result. */
static inline int read_file_fixed(struct io_uring *ring, int index, int file, char *buffer, size_t length)
{
    struct io_uring_cqe *completion;

    io_uring_prep_read_fixed(io_uring_get_sqe(ring), file, buffer, (unsigned)length, 0, index);
    CHECK(io_uring_submit(ring) == 1 && io_uring_wait_cqe(ring, &completion) == 0);
    const int result = completion->res;
    io_uring_cqe_seen(ring, completion);
    return result;
}

/* A file of at least @length bytes that are all @byte. */
static inline int file_of(char byte, size_t length)
{
    const int file = memfd_create("source", 0);
    char block[4096];

    memset(block, byte, sizeof(block));
    for (size_t done = 0; done < length; done += sizeof(block))
        CHECK(write(file, block, sizeof(block)) == sizeof(block));
    return file;
}

/* Have the kernel fill @buffer with @byte through the fixed buffer @index, and return the completion's result. */
static inline int read_fixed(struct io_uring *ring, int index, char *buffer, size_t length, char byte)
{
    const int file = file_of(byte, length), result = read_file_fixed(ring, index, file, buffer, length);

    close(file);
    return result;
}

static inline int index_of(const struct pincache_lease *lease)
{
    return pincache_uring_index(pincache_lease_region(lease));
}

#endif
