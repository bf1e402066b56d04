/* Time, in nanoseconds. All but clock_read() use monotonic time. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define FOREVER INT64_MAX

static inline int64_t clock_read(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline int64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* The CPU's cycle counter. It ticks at a steady but unknown rate, and takes a third as long to read as clock_now(). */
static inline uint64_t clock_ticks(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    uint64_t ticks;

    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

struct moment {
    int64_t time;
    uint64_t ticks;
};

static inline struct moment moment_now(void)
{
    return (struct moment){clock_now(), clock_ticks()};
}

/* Convert @ticks to nanoseconds, at the counter's average rate @since some earlier moment. */
static inline int64_t ticks_to_time(const struct moment *since, uint64_t ticks)
{
    const struct moment now = moment_now();

    if (now.ticks <= since->ticks)
        return 0;
    return (int64_t)((double)ticks * (double)(now.time - since->time) / (double)(now.ticks - since->ticks));
}

static inline struct timespec clock_timespec(int64_t time)
{
    return (struct timespec){.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
}

/* A signal may cut the sleep short. It is a raw system call, and so no cancellation point. */
static inline void clock_sleep(int64_t duration)
{
    const struct timespec span = clock_timespec(duration);

    syscall(SYS_nanosleep, &span, NULL);
}

#endif
