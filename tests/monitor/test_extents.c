/* Known extents: a miss in a watched mapping makes only the probe, and never relies on an outdated extent. */
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/shm.h>
#include <sys/wait.h>

#include "monitor/inspect.h"

enum { MISSES = 500 };

/* The traced child brackets what is to be counted with a system call that the library never makes. */
static void mark(void)
{
    syscall(SYS_getppid);
}

static void miss_in_a_watched_mapping(void)
{
    struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_KERNEL, PINCACHE_RECLAIM_MANUAL);
    char *const memory = map_pages(2 * MISSES + 2), *const middle = memory + (MISSES + 1) * PAGE;

    use(recorder, memory, PAGE, 0);
    /* None of these may make the monitor forget more than the one page. */
    CHECK(madvise(memory + 2 * PAGE, PAGE, MADV_DONTNEED) == 0 && munmap(middle, PAGE) == 0);
    pincache_invalidate(recorder->cache, middle + 2 * PAGE, PAGE);
    use(recorder, memory, PAGE, 0);
    mark();
    for (size_t i = 1; i <= MISSES; i++)
        use(recorder, memory + 2 * i * PAGE, PAGE, 0);
    mark();
    CHECK(stats_of(recorder->cache).misses == MISSES + 1);
}

struct calls {
    size_t ioctls, on_files, wakes, others;
};

static void count_call(struct calls *calls, uint64_t number)
{
    if (number == SYS_ioctl)
        calls->ioctls++;
    else if (number == SYS_openat || number == SYS_read || number == SYS_fstat || number == SYS_newfstatat)
        calls->on_files++;
    else if (number == SYS_futex)
        calls->wakes++;
    else if (number != SYS_clock_gettime) /* an emulated machine may have no clock that the vDSO can read */
        calls->others++;
}

/* The system calls that the first thread of a child makes between its marks. */
static struct calls trace(void (*body)(void))
{
    const pid_t child = fork();
    struct calls calls = {0};
    bool counting = false;
    int status;

    if (child == 0) {
        CHECK(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0 && raise(SIGSTOP) == 0);
        body();
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
    CHECK(ptrace(PTRACE_SETOPTIONS, child, NULL, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL) == 0);
    while (ptrace(PTRACE_SYSCALL, child, NULL, NULL) == 0 && waitpid(child, &status, 0) == child &&
           WIFSTOPPED(status)) {
        struct __ptrace_syscall_info call;

        CHECK(WSTOPSIG(status) == (SIGTRAP | 0x80) && ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof(call), &call) > 0);
        if (call.op == PTRACE_SYSCALL_INFO_ENTRY && call.entry.nr == SYS_getppid)
            counting = !counting;
        else if (call.op == PTRACE_SYSCALL_INFO_ENTRY && counting)
            count_call(&calls, call.entry.nr);
    }
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 0);
    return calls;
}

TEST(test_a_miss_in_a_watched_mapping_makes_one_system_call)
{
    require_monitor();
    const double start = seconds_now();
    const struct calls calls = trace(miss_in_a_watched_mapping);
    const size_t milliseconds = (size_t)((seconds_now() - start) * 1000);

    assert_int_equal(calls.on_files, 0);
    assert_in_range(calls.ioctls, 1, MISSES);
    /* Under any monitor the cache's tables grow now and then, and the thread that frees nodes is woken every 10 ms. */
    assert_in_range(calls.others, 0, MISSES / 20);
    assert_in_range(calls.wakes, 0, MISSES / 20 + milliseconds / 5);
}

static void check_is_watched_anew(struct recorder *recorder, char *page)
{
    const uint64_t first = use_and_hit(recorder, page, PAGE);

    CHECK(madvise(page, PAGE, MADV_DONTNEED) == 0);
    const bool stale_hit = use(recorder, page, PAGE, 0) == first;
    CHECK(!stale_hit);
}

TEST(test_new_memory_inside_a_watched_mapping_is_watched_anew)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(12), *const elsewhere = map_pages(2);

    use_and_hit(recorder, memory, PAGE);
    assert_int_equal(munmap(memory + 2 * PAGE, PAGE), 0);
    map_again(memory + 2 * PAGE, PAGE);
    check_is_watched_anew(recorder, memory + 2 * PAGE);

    assert_true(mmap(memory + 4 * PAGE, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    check_is_watched_anew(recorder, memory + 4 * PAGE);

    assert_ptr_equal(mremap(elsewhere, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, memory + 6 * PAGE),
                     memory + 6 * PAGE);
    map_again(elsewhere, PAGE);
    check_is_watched_anew(recorder, memory + 6 * PAGE);

    assert_ptr_equal(mremap(memory + 8 * PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere), elsewhere);
    map_again(memory + 8 * PAGE, PAGE);
    check_is_watched_anew(recorder, memory + 8 * PAGE);
    unmap_pages(memory, 12);
    unmap_pages(elsewhere, 2);
    recorder_close(recorder);
}

TEST(test_an_invalidation_forgets_what_changes_with_no_event)
{
    struct recorder *const recorder = open_watching(), *const other = open_manual();
    char *const memory = map_pages(256);

    use_and_hit(recorder, memory, PAGE);
    for (size_t way = 1; way <= 3; way++) {
        /* Far enough apart for any machine's SHMLBA. */
        char *const page = memory + way * 64 * PAGE - (uintptr_t)memory % (16 * PAGE);
        const int id = shmget(IPC_PRIVATE, PAGE, 0600);

        if (way == 3)
            pincache_invalidate_all(page + 1, 1);
        else
            pincache_invalidate(way == 1 ? recorder->cache : other->cache, page, PAGE);
        assert_ptr_equal(shmat(id, page, SHM_REMAP), page);
        assert_int_equal(shmctl(id, IPC_RMID, NULL), 0);
        CHECK(goes_uncached(recorder, page, PAGE, PINCACHE_UNCACHED_SHARED));
    }
    unmap_pages(memory, 256);
    recorder_close(other);
    recorder_close(recorder);
}

TEST(test_more_invalidations_than_the_table_has_entries)
{
    enum { PAGES = 40000 };
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(PAGES), *const another = map_pages(1);

    use_and_hit(recorder, memory, PAGE);
    for (size_t i = 1; i < PAGES; i += 2)
        pincache_invalidate(recorder->cache, memory + i * PAGE, PAGE);
    check_is_watched_anew(recorder, another);
    assert_true(mmap(memory + (PAGES - 2) * PAGE, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    check_is_watched_anew(recorder, memory + (PAGES - 2) * PAGE);
    unmap_pages(memory, PAGES);
    unmap_pages(another, 1);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_miss_in_a_watched_mapping_makes_one_system_call),
        ENTRY(test_new_memory_inside_a_watched_mapping_is_watched_anew),
        ENTRY(test_an_invalidation_forgets_what_changes_with_no_event),
        ENTRY(test_more_invalidations_than_the_table_has_entries),
    };

    return RUN_TESTS(tests);
}
