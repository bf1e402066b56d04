/* Threads, futexes and memory, straight from the kernel. */
#ifndef BASE_OS_H
#define BASE_OS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/compiler.h"

#define HUGE_PAGE ((size_t)2 << 20)

/*
 * Start a thread of the library. Returns 0 or a negative errno. What @run returns is ignored.
 *
 * The thread inherits nothing from its creator: it has all signals blocked, the normal scheduling policy, and the CPUs
 * that the process had when the library was loaded. Its stack has 1 MiB for users' callbacks, and mlockall() does not
 * lock it. This call waits until the thread runs. Otherwise the memory that a thread maps as it starts could land in a
 * hole that the program makes afterwards, and means to map again.
 */
int os_spawn(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Wait until the kernel no longer lists a thread of os_spawn(), and free its stack. No cancellation point. */
void os_join(pthread_t thread);

/* Sleep while *word is @expected, for at most @timeout nanoseconds unless that is 0. May wake early. */
void os_wait(_Atomic uint32_t *word, uint32_t expected, int64_t timeout);

/* Set @bits in @word, and if any is new, wake the one thread that may sleep on it. Safe inside malloc; keeps errno. */
void os_notify(_Atomic uint32_t *word, uint32_t bits);

/* Sleep until @word has a bit set or clock_now() is @until, or wake early. Clears the bits, and returns them. */
uint32_t os_await(_Atomic uint32_t *word, int64_t until);

/* Zeroed memory that does not come from malloc, or NULL. A multiple of HUGE_PAGE asks for huge pages. */
void *os_map(size_t size);
/* The same for a large table of which little is ever touched: mlockall(MCL_FUTURE) neither fills nor counts it. */
void *os_reserve(size_t size);
void os_unmap(void *memory, size_t size);

/* Move a new descriptor of ours to a high number, away from those that programs reuse. Returns its final number. */
int os_raise_descriptor(int fd);

/*
 * Give the calling thread a descriptor table of its own that holds only @keep, or nothing if that is -1. Sets
 * os_private_descriptors. Returns 0 or a negative errno.
 */
int os_unshare_descriptors(int keep);

/* Set on a thread that has a descriptor table of its own, and so cannot reach the process's descriptors. */
extern THREAD_LOCAL bool os_private_descriptors;

#endif
