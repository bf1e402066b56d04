/*
 * Blocks are allocated and freed without telling the cache. tests/hooks/suite.sh repeats this under jemalloc, tcmalloc
 * and mimalloc.
 *
 * The kernel is the oracle. The backend pins pages by splicing them into a pipe. A lease is fresh if a mark that is
 * written through the block's address can be read from the pipe.
 */
#include <fcntl.h>
#include <malloc.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "support/recorder.h"

/* Each allocator has its own call to give memory back. Which of these is defined also shows which one is running. */
int mallctl(const char *name, void *old, size_t *old_size, void *value, size_t size) __attribute__((weak));
void MallocExtension_ReleaseFreeMemory(void) __attribute__((weak));
void mi_collect(bool force) __attribute__((weak));

static void give_memory_back(void)
{
    if (mallctl)
        mallctl("arena.4096.purge", NULL, NULL, NULL, 0);
    else if (MallocExtension_ReleaseFreeMemory)
        MallocExtension_ReleaseFreeMemory();
    else if (mi_collect)
        mi_collect(true);
    else if (!SANITIZED)
        malloc_trim(0);
}

/* How many words of a region are pinned, evenly spread. Each takes one of the 16 buffers of a pipe. */
enum { SAMPLES = 8 };

struct pinned {
    int pipe[2];
    size_t count;
    char *sample[SAMPLES];
};

static void unpin(struct pinned *pinned)
{
    close(pinned->pipe[0]);
    close(pinned->pipe[1]);
    free(pinned);
}

static int pin_into_a_pipe(struct recorder *recorder, struct registration *registration)
{
    const struct pincache_region *const region = &registration->region;
    struct pinned *const pinned = calloc(1, sizeof(*pinned));
    const size_t words = region->length / sizeof(uint64_t);

    (void)recorder;
    CHECK(pinned);
    if (pipe2(pinned->pipe, O_NONBLOCK)) {
        free(pinned);
        return -ENOMEM;
    }
    for (; pinned->count < SAMPLES; pinned->count++) {
        char *const word = (char *)region->addr + (2 * pinned->count + 1) * words / 2 / SAMPLES * sizeof(uint64_t);

        /* Fault the page in for writing, as a device's pin does. The shared zero page would not see a later store. */
        if (madvise((char *)((uintptr_t)word & -PAGE), PAGE, MADV_POPULATE_WRITE) ||
            syscall(SYS_vmsplice, pinned->pipe[1], &(struct iovec){word, sizeof(uint64_t)}, 1L, 0L) !=
                sizeof(uint64_t)) {
            /* Pages that a merge added may have been unmapped. If these are the caller's own, its acquire fails. */
            unpin(pinned);
            return -EFAULT;
        }
        pinned->sample[pinned->count] = word;
    }
    registration->note = (uintptr_t)pinned;
    return 0;
}

static int close_the_pipe(struct recorder *recorder, const struct registration *registration)
{
    (void)recorder;
    unpin((struct pinned *)registration->note);
    return 0;
}

struct user {
    struct recorder *recorder;
    int pipe[2];
    uint64_t mark;
    size_t checked, stale;
};

static struct user new_user(struct recorder *recorder, uint64_t index)
{
    struct user user = {.recorder = recorder, .mark = (index + 1) << 48};

    CHECK(pipe(user.pipe) == 0);
    return user;
}

/* Mark the pinned words that lie in the block, and read them as the device would. */
static void compare(struct user *user, const struct pinned *pinned, const char *block, size_t size)
{
    uint64_t seen[SAMPLES];
    bool inside[SAMPLES];

    user->mark++;
    for (size_t i = 0; i < SAMPLES; i++) {
        inside[i] = pinned->sample[i] >= block && pinned->sample[i] + sizeof(uint64_t) <= block + size;
        if (inside[i])
            memcpy(pinned->sample[i], &user->mark, sizeof(user->mark));
    }
    CHECK(tee(pinned->pipe[0], user->pipe[1], sizeof(seen), 0) == sizeof(seen));
    CHECK(read(user->pipe[0], seen, sizeof(seen)) == sizeof(seen));
    for (size_t i = 0; i < SAMPLES; i++) {
        user->checked += inside[i];
        user->stale += inside[i] && seen[i] != user->mark;
    }
}

static void transfer(struct user *user, char *block, size_t size)
{
    struct pincache_lease *lease;

    CHECK(block);
    /* The backend may run out of descriptors. The cache must then evict, and still succeed. */
    CHECK(pincache_acquire(user->recorder->cache, block, size, PINCACHE_LOCAL_WRITE, &lease) == 0);
    compare(user, (const struct pinned *)registration_of(lease)->note, block, size);
    pincache_release(lease);
}

static struct user finish(struct user user)
{
    close(user.pipe[0]);
    close(user.pipe[1]);
    return user;
}

static struct recorder *with_pipes(struct recorder *recorder)
{
    recorder->on_pin = pin_into_a_pipe;
    recorder->on_unpin = close_the_pipe;
    return recorder;
}

static struct user reuse_large_blocks(struct recorder *recorder)
{
    const size_t sizes[] = {MIB / 4, MIB, 8 * MIB, 40 * MIB};
    struct user user = new_user(recorder, 0);

    for (size_t round = 0; round < 40; round++) {
        char *block = malloc(sizes[round / 10]);

        transfer(&user, block, sizes[round / 10]);
        transfer(&user, block, sizes[round / 10]);
        if (round % 5 == 4) {
            block = realloc(block, 2 * sizes[round / 10]);
            transfer(&user, block, 2 * sizes[round / 10]);
        }
        free(block);
        give_memory_back();
    }
    return finish(user);
}

TEST(test_the_intended_allocator_is_running)
{
    const char *const wanted = getenv("TEST_ALLOCATOR");
    const char *const running = mallctl                             ? "jemalloc"
                                : MallocExtension_ReleaseFreeMemory ? "tcmalloc"
                                : mi_collect                        ? "mimalloc"
                                                                    : "own";

    assert_string_equal(running, wanted ? wanted : "own");
}

TEST(test_a_large_block_that_comes_back_is_fresh)
{
    struct recorder *const recorder = with_pipes(open_watching());
    const struct user user = reuse_large_blocks(recorder);

    assert_true(user.checked > 0 && stats_of(recorder->cache).hits > 0);
    assert_int_equal(user.stale, 0);
    recorder_close(recorder);
}

TEST(test_the_oracle_finds_stale_blocks_when_nobody_watches)
{
    /* A sanitizer's allocator holds freed addresses back. */
    if (SANITIZED)
        lacks("reuse of large blocks", EOPNOTSUPP);

    struct recorder *const recorder = with_pipes(open_threaded());
    assert_true(reuse_large_blocks(recorder).stale > 0);
    recorder_close(recorder);
}

static void churn_small_blocks(struct crew *crew, size_t index)
{
    struct user user = new_user(crew->shared, index);
    struct random random = random_stream(index);
    char *blocks[48];

    for (size_t round = 0; round < shrunk(SANITIZED ? 100 : 400); round++) {
        const size_t count = 1 + random_below(&random, ARRAY_SIZE(blocks)),
                     size = PAGE + 8 * (1 + random_below(&random, 40));

        for (size_t i = 0; i < count; i++)
            transfer(&user, blocks[i] = malloc(size), size);
        for (size_t i = 0; i < count; i++)
            free(blocks[i]);
        if (round % 4 == index)
            give_memory_back();
    }
    CHECK(user.checked > 0 && user.stale == 0);
    finish(user);
}

TEST(test_threads_churn_blocks_of_just_over_a_page)
{
    struct recorder *const recorder = with_pipes(open_watching());
    struct crew crew;

    crew_start(&crew, 4, churn_small_blocks, recorder);
    crew_join(&crew);
    const struct pincache_stats stats = stats_of(recorder->cache);
    print_message("%zu hits, %zu misses, %zu uncached, %zu invalidations\n", (size_t)stats.hits, (size_t)stats.misses,
                  (size_t)stats.uncached, (size_t)stats.invalidations);
    assert_true(stats.misses > 0);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_the_intended_allocator_is_running),
        ENTRY(test_a_large_block_that_comes_back_is_fresh),
        ENTRY(test_the_oracle_finds_stale_blocks_when_nobody_watches),
        ENTRY(test_threads_churn_blocks_of_just_over_a_page),
    };

    return RUN_TESTS(tests);
}
