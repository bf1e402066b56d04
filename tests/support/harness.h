/*
 * What every test program uses: a deadline for each test, seeded random numbers, threads and child processes.
 *
 * Environment:
 * - TEST_SEED repeats a run. Every program that draws numbers prints its seed.
 * - TEST_ONLY runs only the tests whose names match this pattern.
 * - TEST_RESTRICT is no-membarrier, no-procmap-query, ordinary-user, or ucx-bistro or ucx-reloc to install UCX's hooks.
 * - TEST_HOOKS is 1 or 0: whether libpincache-hooks must be in force.
 * - TEST_REQUIRE names facilities of lacks(), such as verbs or monitor, whose absence is a failure instead of a skip.
 * - TEST_SHRINK divides the lengths of the long loops, for slow machines.
 */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#define SANITIZED (__has_feature(thread_sanitizer) || __has_feature(address_sanitizer))

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define MIB ((size_t)1 << 20)

#define TEST(name) static void name(void **state __attribute__((unused)))
#define ENTRY(name) cmocka_unit_test_setup(name, harness_start_deadline)
#define RUN_TESTS(tests) (harness_init(), cmocka_run_group_tests_name(__FILE__, tests, NULL, NULL))

void harness_init(void);
int harness_start_deadline(void **state);

/* cmocka's assertions call longjmp, so only the main thread may use them. CHECK ends the process from any thread. */
#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))
_Noreturn void check_failed(const char *file, int line, const char *condition);

/* Skip the running test, or fail it if TEST_REQUIRE names @facility. */
_Noreturn void lacks(const char *facility, int error);

/* For a program without cmocka. If @error is not 0, print a skip and return false, or exit if @facility is required. */
bool works_here(const char *facility, int error);

/* Whether TEST_REQUIRE names @facility. */
bool is_required(const char *facility);

/* @count divided by TEST_SHRINK. */
size_t shrunk(size_t count);

double seconds_now(void);

/* Each stream gives the same numbers for the same seed. */
struct random {
    uint64_t state;
};

struct random random_stream(uint64_t stream);
uint64_t random_next(struct random *random);
uint64_t random_below(struct random *random, uint64_t limit);

/* A number through which threads tell each other how far they are. set() and bump() release, and get() acquires. */
typedef _Atomic uint64_t counter;

static inline uint64_t get(const counter *number)
{
    return atomic_load_explicit(number, memory_order_acquire);
}

static inline void set(counter *number, uint64_t value)
{
    atomic_store_explicit(number, value, memory_order_release);
}

static inline uint64_t bump(counter *number)
{
    return atomic_fetch_add_explicit(number, 1, memory_order_acq_rel) + 1;
}

/* A relaxed bump(), for callbacks of the code under test. An ordering there could hide a real race from TSan. */
static inline uint64_t tally(counter *number)
{
    return atomic_fetch_add_explicit(number, 1, memory_order_relaxed) + 1;
}

/* The test's deadline ends a wait that would never end. */
#define WAIT_UNTIL(condition) \
    while (!(condition))      \
    usleep(100)

/* Sleep for 50 ms, before checking that something has not happened. */
void give_it_time(void);

/* Forces an interleaving: stop_here() bumps `arrived`, and waits until the test sets `open`. Start with zeros. */
struct stop {
    counter arrived, open;
};

void stop_here(struct stop *stop);

pthread_t spawn(void *(*run)(void *), void *argument);
void join(pthread_t thread);

/* A group of threads that run the same body, each with its own index. */
struct crew {
    size_t count;
    counter started;
    counter stopping; /* set by crew_stop(), for bodies that loop */
    void (*body)(struct crew *crew, size_t index);
    void *shared;
    pthread_t *threads;
};

void crew_start(struct crew *crew, size_t count, void (*body)(struct crew *crew, size_t index), void *shared);
void crew_join(struct crew *crew);
void crew_stop(struct crew *crew);

/* Run @body in a child of fork, and check that it gets to its end. */
void in_child(void (*body)(void *argument), void *argument);

/* Private anonymous memory between two inaccessible guards, so that it is one mapping of its own. */
char *map_pages(size_t pages);
void unmap_pages(char *memory, size_t pages);

/* Put a new private anonymous mapping at exactly @addr, which is free. */
void map_again(char *addr, size_t length);

/* The address of a page that is not mapped, for caches whose backend never touches the memory. */
static inline char *fake_page(size_t number)
{
    return (char *)((uintptr_t)1 << 40) + number * PAGE;
}

/* The same, but no two touch, so their regions never merge. */
static inline char *lone_page(size_t number)
{
    return fake_page(2 * number);
}

/* Collect what any thread writes to stderr. capture_end() returns the text, in a buffer that its next call reuses. */
void capture_begin(void);
const char *capture_end(void);

size_t occurrences(const char *text, const char *part);

/* A figure of /proc/self/status, such as "RssAnon" in KiB, or "Threads". */
size_t status_of(const char *field);
size_t open_descriptors(void);

#endif
