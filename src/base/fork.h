/*
 * State that the child of a fork must not inherit.
 *
 * Such state lives in pages that the kernel zeroes in the child (MADV_WIPEONFORK). That covers raw clone calls and
 * needs no fork handler, so there is no order of handlers to get wrong. All zeros must be a valid fresh state, as it
 * is for a pthread mutex.
 */
#ifndef BASE_FORK_H
#define BASE_FORK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The largest page size of any supported machine. */
#define FORK_SPAN 65536

/*
 * Define a static pointer @name to a zeroed @type that every child finds zeroed again.
 *
 * A constructor moves the pointer to a page boundary within the array. Asking the linker for that alignment would add
 * an ELF segment, and Valgrind would then not find our symbols.
 */
#define FORK_WIPED(type, name)                                              \
    static union {                                                          \
        type state;                                                         \
        char space[2 * FORK_SPAN];                                          \
    } name##_pages;                                                         \
    static __typeof__(type) *(name) = &name##_pages.state;                  \
    __attribute__((constructor(101))) static void name##_wipe_on_fork(void) \
    {                                                                       \
        (name) = fork_wipe_static(name##_pages.space);                      \
    }                                                                       \
    _Static_assert(sizeof(type) <= FORK_SPAN, "it fits the span that is wiped")

/* Have the aligned FORK_SPAN bytes within @space wiped, and return them. @space is twice that long. */
void *fork_wipe_static(char *space);

/* Have the kernel zero these private anonymous pages in every child. */
bool fork_wipe(void *pages, size_t size);

/* 0 if every FORK_WIPED variable is in effect, else a negative errno. */
int fork_support(void);

/* A number for this process that is not 0, and differs from that of every ancestor. Safe anywhere. */
uint32_t fork_id(void);

#endif
