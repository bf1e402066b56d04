/*
 * A fork in a process that has called ibv_fork_init(), and in one that has not.
 *
 * The device is the fake one, but the marking of pages is libibverbs's own. Its choice holds for a whole process, so
 * each test runs in a child.
 */
#include <sys/wait.h>

#include "fake.h"

/* Whether a child of fork has the page at @addr. */
static bool child_has(char *addr)
{
    const pid_t child = fork();
    int status;

    if (child == 0)
        _exit(msync(addr, PAGE, MS_ASYNC) != 0);
    CHECK(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status) == 0;
}

static void fork_without_init(void *unused)
{
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});
    char *const memory = map_pages(1);

    (void)unused;
    use_once(cache, memory, PAGE);
    CHECK(child_has(memory) && fake_verbs_counts().regions == 1);
    use_once(cache, memory, PAGE);
    CHECK(stats_of(cache).hits == 1);
    close_fake(cache);
}

TEST(test_idle_regions_stay_in_an_ordinary_process)
{
    in_child(fork_without_init, NULL);
}

static void fork_after_init(void *unused)
{
    /* An open cache must not make it too late for ibv_fork_init(), nor may a fork. */
    struct pincache *const other = open_fake(0, (struct pincache_config){.reclaim = PINCACHE_RECLAIM_MANUAL});
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});
    char *const idle = map_pages(1), *const dead = map_pages(1), *const leased = map_pages(1);
    struct pincache_lease *lease;

    (void)unused;
    CHECK(child_has(idle) && ibv_fork_init() == 0);
    CHECK(pincache_acquire(cache, leased, PAGE, 0, &lease) == 0);
    /* A recent libibverbs ignores ibv_fork_init() on a recent kernel. Then the regions must stay. */
    const bool marks_pages = !child_has(leased);
    print_message("libibverbs %s pages\n", marks_pages ? "marks" : "does not mark");
    for (int round = 0; round < 2; round++) {
        use_once(cache, idle, PAGE);
        use_once(cache, idle, PAGE);
        use_once(other, dead, PAGE);
        pincache_invalidate(other, dead, PAGE);
        CHECK(child_has(idle) && child_has(dead));
        CHECK(stats_of(cache).regions == (marks_pages ? 1 : 2));
    }
    pincache_release(lease);
    CHECK(pincache_close(other) == 0 && child_has(leased));
    close_fake(cache);
    CHECK(child_has(leased));
}

TEST(test_idle_regions_go_before_a_fork_after_ibv_fork_init)
{
    in_child(fork_after_init, NULL);
}

static void open_and_close(struct crew *crew, size_t index)
{
    (void)index;
    while (!get(&crew->stopping)) {
        struct pincache *const cache = open_fake(0, (struct pincache_config){.reclaim = PINCACHE_RECLAIM_MANUAL});

        use_once(cache, crew->shared, PAGE);
        close_fake(cache);
    }
}

static void fork_beside_close(void *unused)
{
    char *const untouched = map_pages(1);
    struct crew crew;

    (void)unused;
    CHECK(ibv_fork_init() == 0);
    crew_start(&crew, 1, open_and_close, map_pages(1));
    for (int forks = 0; forks < 30 || fake_verbs_counts().registrations < 30; forks++)
        CHECK(child_has(untouched));
    crew_stop(&crew);
    CHECK(fake_verbs_counts().regions == 0);
}

TEST(test_a_fork_may_run_beside_open_and_close)
{
    in_child(fork_beside_close, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_idle_regions_stay_in_an_ordinary_process),
        ENTRY(test_idle_regions_go_before_a_fork_after_ibv_fork_init),
        ENTRY(test_a_fork_may_run_beside_open_and_close),
    };

    /* Either would have libibverbs call ibv_fork_init() itself. */
    unsetenv("RDMAV_FORK_SAFE");
    unsetenv("IBV_FORK_SAFE");
    return RUN_TESTS(tests);
}
