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
    dev_t device;   /* this, the inode and the offset describe the file, and are 0 for MAPPING_ANONYMOUS */
    uint64_t inode, offset;
    char name[256]; /* a path, a name such as "[heap]", or empty; cut short if it is longer */
};

static inline struct range mapping_range(const struct mapping *mapping)
{
    return (struct range){mapping->start, mapping->end};
}

/* Find the mapping at @addr, on any kernel. Opens a descriptor for the call. Returns 0, -ENOENT, or another -errno. */
int maps_find(uintptr_t addr, struct mapping *mapping);

/* A descriptor for maps_query(), or a negative errno. */
int maps_open(void);

/* Find the mapping at @addr, in logarithmic time. Returns 0, -ENOENT, or -ENOTTY before Linux 6.11. */
int maps_query(int maps, uintptr_t addr, struct mapping *mapping);

/* A scan: reads the list of mappings in order of address, in linear time. End it only if it has begun successfully. */
struct maps_reader {
    int fd;
    unsigned at, filled;
    char buffer[4096];
};

bool maps_begin(struct maps_reader *reader);
bool maps_next(struct maps_reader *reader, struct mapping *mapping);
void maps_end(const struct maps_reader *reader);

/*
 * A scan of only the mappings that some userfaultfd has in write-protect mode. It is slow: it reads smaps, for which
 * the kernel walks all the page tables.
 */
bool maps_begin_registered(struct maps_reader *reader);
bool maps_next_registered(struct maps_reader *reader, struct mapping *mapping);

/* Whether [start, end) is exactly one mapping of a file or of shared memory. Takes logarithmic time on any kernel. */
bool maps_is_file(uintptr_t start, uintptr_t end);

#endif
