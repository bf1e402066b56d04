/* The first thing that went wrong, in words for the user. */
#ifndef COPY_PROBLEM_H
#define COPY_PROBLEM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Start with a zeroed one. Any thread may note a problem; read the text only after joining the threads. */
struct problem {
    _Atomic bool noted;
    char text[1024];
};

/* If this is the first problem, keep its message, with strerror(@error) unless that is 0. Always returns false. */
bool problem_note(struct problem *problem, int error, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* The same for a step that needs locked memory: if RLIMIT_MEMLOCK may be the cause, the message says so. */
bool problem_note_locking(struct problem *problem, int error, const char *step);

static inline bool problem_noted(const struct problem *problem)
{
    return atomic_load_explicit(&problem->noted, memory_order_relaxed);
}

struct size_text {
    char text[32];
};

/* Such as "8 MiB". */
struct size_text size_text(uint64_t bytes);

#endif
