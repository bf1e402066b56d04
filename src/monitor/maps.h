/* What is mapped where, as /proc tells it. Nothing here allocates or is a cancellation point. */
#ifndef MONITOR_MAPS_H
#define MONITOR_MAPS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "monitor/ranges.h"

enum mapping_kind {
    MAPPING_ANONYMOUS, /* private and anonymous: heaps, stacks, .bss */
    MAPPING_HUGETLB,   /* private, anonymous and MAP_HUGETLB */
    MAPPING_FILE,      /* a private mapping of a file, such as .data */
    MAPPING_SHARED,    /* MAP_SHARED or System V */
};

struct mapping {
    uintptr_t start, end; /* [start, end) */
    enum mapping_kind kind;
    int protection; /* PROT_READ, PROT_WRITE and PROT_EXEC */
    dev_t device;   /* with the inode and offset, of the file; all are 0 for MAPPING_ANONYMOUS */
    uint64_t inode, offset;
    char name[256]; /* a path, a name such as "[heap]", or empty; cut short if it is longer */
};

static inline struct range mapping_range(const struct mapping *mapping)
{
    return (struct range){mapping->start, mapping->end};
}

/* The mapping at @addr, on any kernel. It opens a descriptor for the call. Returns 0, -ENOENT, or why it cannot. */
int maps_find(uintptr_t addr, struct mapping *mapping);

/* A descriptor for maps_query(), or a negative errno. */
int maps_open(void);

/* The mapping at @addr, in logarithmic time. Returns 0, -ENOENT, or -ENOTTY where the kernel (before 6.11) cannot. */
int maps_query(int maps, uintptr_t addr, struct mapping *mapping);

/* Reads the mappings in order of address, in linear time. */
struct maps_reader {
    int fd;
    unsigned at, filled;
    char buffer[4096];
};

bool maps_begin(struct maps_reader *reader);
bool maps_next(struct maps_reader *reader, struct mapping *mapping);
void maps_end(const struct maps_reader *reader);

/* The same for the mappings that any userfaultfd has in write-protect mode. The kernel walks all page tables for it. */
bool maps_begin_registered(struct maps_reader *reader);
bool maps_next_registered(struct maps_reader *reader, struct mapping *mapping);

/* Whether exactly [start, end) is one mapping of a file, which shared memory is too. Logarithmic on any kernel. */
bool maps_is_file(uintptr_t start, uintptr_t end);

#endif
