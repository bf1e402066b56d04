/* Copies of libfabric's tables of calls, in which the hook replaces some entries and leaves the rest alone. */
#ifndef LIBFABRIC_TABLE_H
#define LIBFABRIC_TABLE_H

#include <stdbool.h>
#include <string.h>

#include <rdma/fabric.h>

/* A table starts with its size, and may be longer in the libfabric that is loaded than in the headers used here. */
#define TABLE(type)       \
    union {               \
        type calls;       \
        size_t words[32]; \
    }

/* Copy the table @real into the zeroed TABLE @copy. False if it does not fit. */
#define TABLE_COPY(copy, real) \
    ((real)->size <= sizeof((copy)->words) && memcpy((copy)->words, real, (real)->size) != NULL)

#endif
