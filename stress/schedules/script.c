#include "script.h"

#include "taps.h"

struct cue {
    const char *point;
    void (*meanwhile)(void);
};

/* This thread's calls of script_at(). It must reach their points in this order. */
static _Thread_local struct cue cues[4];
static _Thread_local size_t next_cue, cue_count;
static _Thread_local bool directing; /* this thread has called script_hold(), and so is never the one to be held */

static _Atomic(const char *) hold_point;
static struct stop *hold_stop;

static void *run_cue(void *argument)
{
    const struct cue *const cue = argument;

    cue->meanwhile();
    return NULL;
}

static void at_weak_point(const char *name)
{
    /* Both accesses pair with script_hold(). */
    const char *held = atomic_load_explicit(&hold_point, memory_order_acquire);

    if (next_cue < cue_count && strcmp(name, cues[next_cue].point) == 0)
        join(spawn(run_cue, &cues[next_cue++]));
    else if (!directing && held && strcmp(name, held) == 0 &&
             atomic_compare_exchange_strong_explicit(&hold_point, &held, NULL, memory_order_acquire,
                                                     memory_order_relaxed))
        stop_here(hold_stop);
}

static const struct torture_taps taps = {.weak_point = at_weak_point};

void script_at(const char *point, void (*meanwhile)(void))
{
    CHECK(cue_count < ARRAY_SIZE(cues));
    cues[cue_count++] = (struct cue){point, meanwhile};
    pincache_torture_install(&taps);
}

bool script_cancel(void)
{
    const bool any = next_cue < cue_count;

    next_cue = cue_count = 0;
    return any;
}

void script_done(void)
{
    const bool reached_every_point = !script_cancel();

    CHECK(reached_every_point);
}

void script_hold(const char *point, struct stop *stop)
{
    directing = true;
    hold_stop = stop;
    atomic_store_explicit(&hold_point, point, memory_order_release);
    pincache_torture_install(&taps);
}
