/*
 * State that the child of a fork must not inherit.
 *
 * Such state lives in pages that the kernel zeroes in the child (MADV_WIPEONFORK). That covers raw clone calls and
 * needs no fork handler, so there is no order of handlers to get wrong. All zeros must be a valid fresh state; it is
 * for a pthread mutex.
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
 * It moves to a page boundary at load. Having the linker align it would add a segment, which costs Valgrind our
 * symbols.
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

/* The aligned FORK_SPAN bytes in @space, which is twice as long. */
void *fork_wipe_static(char *space);

/* Have the kernel zero these private anonymous pages in every child. */
bool fork_wipe(void *pages, size_t size);

/* 0 if every FORK_WIPED variable is in effect, else a negative errno. */
int fork_support(void);

/* Not 0, and different from that of every ancestor. Safe anywhere. */
uint32_t fork_id(void);

#endif
