#include "chaos.h"

#include <pincache/pincache.h>
#include <sched.h>
#include <signal.h>
#include <sys/time.h>

#include "base/clock.h"
#include "taps.h"

/* All relaxed: an ordering of ours could hide a race from TSan. */
static counter raging, streams, target, target_length;

static uint64_t peek(const counter *number)
{
    return atomic_load_explicit(number, memory_order_relaxed);
}

size_t draw(size_t limit)
{
    static _Thread_local struct random random;

    if (!random.state)
        random = random_stream(tally(&streams));
    return random_below(&random, limit);
}

bool chaos_strikes(size_t odds)
{
    return peek(&raging) && one_in(odds);
}

void chaos_delay(void)
{
    if (!chaos_strikes(32))
        return;
    if (one_in(1024))
        clock_sleep((int64_t)draw(5 * MILLISECOND));
    else if (one_in(8))
        clock_sleep((int64_t)draw(50 * MICROSECOND));
    else if (one_in(8))
        sched_yield();
    else
        for (const int64_t end = clock_now() + (int64_t)draw(2 * MICROSECOND); clock_now() < end;)
            continue;
}

static void at_weak_point(const char *name)
{
    /* A search passes "walk" once for every interval, so that point would get nearly all the delays. */
    if (strcmp(name, "walk") != 0 || one_in(8))
        chaos_delay();
}

static bool out_of_memory(void)
{
    return chaos_strikes(512);
}

/* A needless invalidation is always allowed, and here it interrupts the library's own calls. */
static void on_tick(int number)
{
    (void)number;
    if (peek(&raging))
        pincache_invalidate_all((char *)peek(&target) + draw(peek(&target_length)), 1 + draw(8192));
}

static void tick_every(suseconds_t microseconds)
{
    const struct itimerval timer = {{0, microseconds}, {0, microseconds}};

    CHECK(setitimer(ITIMER_PROF, &timer, NULL) == 0);
}

void chaos_start(char *memory, size_t length)
{
    static const struct torture_taps taps = {at_weak_point, out_of_memory};
    const struct sigaction action = {.sa_handler = on_tick, .sa_flags = SA_RESTART};

    set(&target, (uintptr_t)memory);
    set(&target_length, length);
    set(&raging, 1);
    pincache_torture_install(&taps);
    CHECK(sigaction(SIGPROF, &action, NULL) == 0);
    tick_every(2000);
}

void chaos_stop(void)
{
    tick_every(0);
    set(&raging, 0);
}
