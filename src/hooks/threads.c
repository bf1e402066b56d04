/*
 * libc maps a thread's stack where no wrapper sees, and the thread may use it before pthread_create returns. So the
 * thread itself takes the trust from it, before it runs its routine.
 */
#include <pthread.h>
#include <sched.h>
#include <threads.h>

#include "base/bitmap.h"
#include "hooks/hooks.h"

/* What a thread needs until it has started. Not from malloc: a free would be its first call, and make it an arena. */
struct launch {
    any_function *routine;
    void *argument;
    size_t stack_size;
};

static struct launch launches[1024];
static _Atomic uint64_t taken[BITMAP_WORDS(ARRAY_SIZE(launches))];

static struct launch *prepare(any_function *routine, void *argument, const pthread_attr_t *attributes)
{
    pthread_attr_t defaults;
    int number;

    while ((number = bitmap_take(taken, ARRAY_SIZE(taken))) < 0)
        sched_yield();
    launches[number] = (struct launch){routine, argument, 0};
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(attributes ? attributes : &defaults, &launches[number].stack_size);
    pthread_attr_destroy(&defaults);
    wrappers_passed |= WRAPPER_THREAD;
    return &launches[number];
}

static void give_back(const struct launch *launch)
{
    bitmap_give(taken, (unsigned)(launch - launches));
}

static struct launch arrive(const struct launch *prepared)
{
    const struct launch launch = *prepared;

    give_back(prepared);
    /* The thread's own variables lie above this frame, in the same mapping, which is no longer than the stack. */
    distrust((uintptr_t)__builtin_frame_address(0) - launch.stack_size, 2 * launch.stack_size);
    return launch;
}

static void *start_pthread(void *prepared)
{
    const struct launch launch = arrive(prepared);

    return ((void *(*)(void *))launch.routine)(launch.argument);
}

static int start_thrd(void *prepared)
{
    const struct launch launch = arrive(prepared);

    return ((thrd_start_t)launch.routine)(launch.argument);
}

EXPORTED int pthread_create(pthread_t *restrict newthread, const pthread_attr_t *restrict attr,
                            void *(*start_routine)(void *), void *restrict arg)
{
    struct launch *const launch = prepare((any_function *)start_routine, arg, attr);
    const int error = NEXT(pthread_create)(newthread, attr, start_pthread, launch);

    if (error)
        give_back(launch);
    return error;
}

EXPORTED int thrd_create(thrd_t *thr, thrd_start_t func, void *arg)
{
    struct launch *const launch = prepare((any_function *)func, arg, NULL);
    const int result = NEXT(thrd_create)(thr, start_thrd, launch);

    if (result != thrd_success)
        give_back(launch);
    return result;
}
