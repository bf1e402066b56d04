/* A program that knows nothing of pincache. All that it does follows from its random numbers. */
#ifndef STRESS_HOST_H
#define STRESS_HOST_H

#include "support/harness.h"

/* The program's surroundings. */
struct world {
    /* Hands a buffer to the communication library. */
    void (*send)(const void *addr, size_t length);
    /* Takes the outcome of a call: a number that depends on no address and no timing. */
    void (*observe)(const char *call, int64_t outcome);
};

/* Once in a process, before any step. */
void host_begin(const struct world *world, struct random random);

/* Grow a heap, commit a reserve, remap, shuffle descriptors or fork. */
void host_step(void);

/* Unmap everything while a forked child may still be alive, and then end that child. */
void host_end(void);

#endif
