/* What is mapped where. */
#ifndef MONITOR_MAPS_H
#define MONITOR_MAPS_H

#include <stdbool.h>
#include <stdint.h>

struct mapping {
    uintptr_t start, end;
    bool anonymous; /* and private */
};

/* A descriptor for maps_query(), or a negative errno. */
int maps_open(void);

/* The mapping at @addr, in logarithmic time. Returns 0, -ENOENT, or -ENOTTY where the kernel (before 6.11) cannot. */
int maps_query(int maps, uintptr_t addr, struct mapping *mapping);

/* Reads the mappings in order, in linear time. */
struct maps_reader {
    int fd;
    unsigned at, filled;
    char buffer[4096];
};

bool maps_begin(struct maps_reader *reader);
bool maps_next(struct maps_reader *reader, struct mapping *mapping);
void maps_end(const struct maps_reader *reader);

/* Whether exactly [start, end) is one mapping of a file, which shared memory is too. Logarithmic on any kernel. */
bool maps_is_file(uintptr_t start, uintptr_t end);

#endif
