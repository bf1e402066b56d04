/* Every way of losing pages that the hooks see, as a trial that any cache can be put through. */
#ifndef TESTS_HOOKS_LOSSES_H
#define TESTS_HOOKS_LOSSES_H

#include "support/reuse.h"

/* The length of each buffer, and the most that this is on any machine. */
#define LOSS_SIZE (4 * PAGE)
#define MAX_LOSS_SIZE (MIB / 4)

struct trial {
    struct pincache *cache;
    fill_function *fill;
    /* Optional. It is called just before the loss, with the system call that will take the buffer's pages. */
    void (*before_loss)(char *buffer, long system_call);
};

/*
 * One way to lose pages. run() fills a buffer, checks for a hit, loses the pages, checks for a miss, and checks that
 * another fill lands in the new pages.
 */
struct loss {
    const char *name;
    void (*run)(const struct trial *trial, int variant);
    int variant;
};

/* Ends with an entry whose name is NULL. */
extern const struct loss losses[];

/* Fill the buffer twice, and check the data, and that the second time was a hit. */
void fill_and_hit(const struct trial *trial, char *buffer);

/* Whether a lookup hits. */
bool is_in(struct pincache *cache, const void *addr, size_t length);

#endif
