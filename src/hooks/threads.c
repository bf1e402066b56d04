/*
 * Threads' stacks, which libc maps, discards and unmaps where no wrapper sees.
 *
 * A thread may use its stack before pthread_create returns, so the thread itself resets the stack's pages, before it
 * runs its routine. It also arms a destructor of thread-specific data, which invalidates the stack however it exits.
 */
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <threads.h>

#include "base/bitmap.h"
#include "hooks/next.h"
#include "hooks/notify.h"
#include "hooks/sanitizer.h"

/* glibc may give a thread a cached stack that is up to this many times as large as it asked for. */
enum { STACK_EXCESS = 4 };

/* What a thread needs until it has started. Not from malloc: a free would be its first call, and make it an arena. */
struct launch {
    any_function *routine;
    void *argument;
    size_t stack_size;
};

static struct launch launches[1024];
static _Atomic uint64_t taken[BITMAP_WORDS(ARRAY_SIZE(launches))];

static pthread_key_t exit_key;
static bool have_exit_key;

/* This thread's stack, with its static thread-local variables. */
static THREAD_LOCAL struct {
    uintptr_t start;
    size_t size;
    bool exact; /* else the range only includes it */
    unsigned destructor_rounds;
} stack;

/* This allocates, so it is left until a monitor needs it. */
static void find_exact_stack(void)
{
    pthread_attr_t attributes;
    void *start;

    if (pthread_getattr_np(pthread_self(), &attributes))
        return;
    pthread_attr_getstack(&attributes, &start, &stack.size);
    pthread_attr_destroy(&attributes);
    stack.start = (uintptr_t)start;
    stack.exact = true;
}

/* Other destructors may still acquire the stack, so this one arms itself again, and runs in every round. */
static void on_thread_exit(void *armed)
{
    /* A sanitizer ends its record of the thread in the last round, after which none of its code may run. */
    if (++stack.destructor_rounds < PTHREAD_DESTRUCTOR_ITERATIONS - (unsigned)sanitized())
        pthread_setspecific(exit_key, armed);
    if (!attached_monitor())
        return;
    if (!stack.exact)
        find_exact_stack();
    lose_pages(stack.start, stack.size);
    /* ASan may keep a thread's local variables in a mapping of its own, whose bounds it does not tell. */
    if (asan_fake_stack && asan_fake_stack())
        lose_pages(0, SIZE_MAX);
}

static void create_exit_key(void)
{
    have_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
}

/* Early, since setting one of the first 32 keys allocates nothing. Another library's constructor may be earlier still.
 */
__attribute__((constructor(102))) static void prepare_exit_key(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, create_exit_key);
}

static struct launch *prepare(any_function *routine, void *argument, const pthread_attr_t *attributes)
{
    pthread_attr_t defaults;
    int number;

    prepare_exit_key();
    /* Without the key, the hooks are not in force. */
    if (have_exit_key)
        wrappers_reached |= WRAPPER_THREAD;
    while ((number = bitmap_take(taken, ARRAY_SIZE(taken))) < 0)
        sched_yield();
    launches[number] = (struct launch){routine, argument, 0};
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(attributes ? attributes : &defaults, &launches[number].stack_size);
    pthread_attr_destroy(&defaults);
    return &launches[number];
}

static void give_back(struct launch *launch)
{
    /* A pointer that stayed here would hide a leak from a leak checker. */
    launch->argument = NULL;
    bitmap_give(taken, (unsigned)(launch - launches));
}

static struct launch arrive(struct launch *prepared)
{
    const struct launch launch = *prepared;
    const uintptr_t frame = (uintptr_t)__builtin_frame_address(0);

    give_back(prepared);
    /* A new stack has the size that was asked for. The thread's own variables lie above this frame, in the same
     * mapping. */
    reset_pages(frame - MIN(launch.stack_size, frame), 2 * launch.stack_size);
    stack.start = frame - MIN(STACK_EXCESS * launch.stack_size, frame);
    stack.size = frame - stack.start + launch.stack_size;
    if (have_exit_key)
        pthread_setspecific(exit_key, &stack);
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
