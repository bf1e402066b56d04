/*
 * The wrappers that start threads. libc maps, discards and unmaps a thread's stack where no wrapper sees.
 *
 * A thread may use its stack before pthread_create returns. So the new thread itself resets its stack's pages in the
 * table of validated pages, before it runs its routine. It also sets a key of thread-specific data, whose destructor
 * invalidates the stack in whatever way the thread exits.
 */
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <threads.h>

#include "base/bitmap.h"
#include "hooks/next.h"
#include "hooks/notify.h"

/* glibc may give a thread a cached stack that is up to this many times as large as it asked for. */
enum { STACK_EXCESS = 4 };

/*
 * What the creator passes to a new thread. It comes from a static array, not from malloc: the thread would have to free
 * it, and glibc would then create an arena for a thread that may never allocate.
 */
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
    bool exact; /* if false, the range is an estimate that includes the stack */
    unsigned destructor_rounds;
} stack;

/* pthread_getattr_np() allocates, so we call it only when a monitor needs the bounds. */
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

/* Other destructors may still acquire buffers on the stack, so this one sets its key again, to run in every round. */
static void on_thread_exit(void *armed)
{
    /* A sanitizer tears its thread down in the last round, and none of its code may run after that. We stop earlier. */
    if (++stack.destructor_rounds < PTHREAD_DESTRUCTOR_ITERATIONS - (unsigned)sanitized())
        pthread_setspecific(exit_key, armed);
    if (!attached_monitor())
        return;
    if (!stack.exact)
        find_exact_stack();
    lose_pages(stack.start, stack.size);
    /* ASan may keep local variables on a "fake stack", a separate mapping whose bounds it does not reveal. */
    if (asan_fake_stack && asan_fake_stack())
        lose_pages(0, SIZE_MAX);
}

static void create_exit_key(void)
{
    have_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
}

/*
 * We create the key at load time, to get one of the first 32, which can be set without allocating. launch_take() calls
 * this too, since another library's constructor may start a thread before ours has run.
 */
__attribute__((constructor(102))) static void prepare_exit_key(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, create_exit_key);
}

static struct launch *launch_take(any_function *routine, void *argument, const pthread_attr_t *attributes)
{
    pthread_attr_t defaults;
    int number;

    prepare_exit_key();
    /* Without the key no exit would be seen, so let the test of this wrapper fail. */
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

static void launch_free(struct launch *launch)
{
    /* A pointer that stayed here would hide a leak from a leak checker. */
    launch->argument = NULL;
    bitmap_give(taken, (unsigned)(launch - launches));
}

/* Runs first on the new thread. Frees @prepared, and returns a copy. */
static struct launch enter_thread(struct launch *prepared)
{
    const struct launch launch = *prepared;
    const uintptr_t frame = (uintptr_t)__builtin_frame_address(0);

    launch_free(prepared);
    /*
     * A newly mapped stack has the size that was asked for. We do not know how far above this frame it ends, past the
     * thread-local variables, so we reset that size in both directions.
     */
    reset_pages(frame - MIN(launch.stack_size, frame), 2 * launch.stack_size);
    stack.start = frame - MIN(STACK_EXCESS * launch.stack_size, frame);
    stack.size = frame - stack.start + launch.stack_size;
    if (have_exit_key)
        pthread_setspecific(exit_key, &stack);
    return launch;
}

static void *start_pthread(void *prepared)
{
    const struct launch launch = enter_thread(prepared);

    return ((void *(*)(void *))launch.routine)(launch.argument);
}

static int start_thrd(void *prepared)
{
    const struct launch launch = enter_thread(prepared);

    return ((thrd_start_t)launch.routine)(launch.argument);
}

EXPORTED int pthread_create(pthread_t *restrict newthread, const pthread_attr_t *restrict attr,
                            void *(*start_routine)(void *), void *restrict arg)
{
    struct launch *const launch = launch_take((any_function *)start_routine, arg, attr);
    const int error = NEXT(pthread_create)(newthread, attr, start_pthread, launch);

    if (error)
        launch_free(launch);
    return error;
}

EXPORTED int thrd_create(thrd_t *thr, thrd_start_t func, void *arg)
{
    struct launch *const launch = launch_take((any_function *)func, arg, NULL);
    const int result = NEXT(thrd_create)(thr, start_thrd, launch);

    if (result != thrd_success)
        launch_free(launch);
    return result;
}
