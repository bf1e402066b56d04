/* The ways in which a program gives a buffer's pages up, and gets new ones at the same address. */
#ifndef RUN_TESTS_WAYS_H
#define RUN_TESTS_WAYS_H

#include <stdbool.h>
#include <stddef.h>

enum { BUFFER_BYTES = 512 << 10 };

struct buffer {
    char *bytes;
    int file;
    void *library;
};

struct way {
    const char *name;
    void (*make)(struct buffer *buffer); /* NULL: the buffer is on the stack of a new thread each time */
    void (*replace)(struct buffer *buffer);
    bool alone; /* it changes what the whole process shares, so only the main thread does it */
};

extern const struct way ways[];
extern const size_t way_count;

/* End the job unless @condition holds. */
#define MUST(condition) ((condition) ? (void)0 : give_up(#condition))
_Noreturn void give_up(const char *what);

#endif
