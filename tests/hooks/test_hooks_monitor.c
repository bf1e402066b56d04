/* The hooks as a monitor, on the recording backend: what kills a region, what spares it, and what the host notices. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "losses.h"
#include "monitor/hooks_shared.h"
#include "support/deny.h"
#include "support/ucx.h"

#define SIZE LOSS_SIZE

extern const struct hooks_shared HOOKS_SHARED;

static struct recorder *recorder;

static void fill(struct pincache *cache, char *buffer, size_t length, char byte)
{
    (void)cache;
    use(recorder, buffer, length, 0);
    memset(buffer, byte, length);
}

static struct trial open_trial(enum pincache_monitor monitor)
{
    recorder = recorder_open(monitor, PINCACHE_RECLAIM_MANUAL);
    CHECK(stats_of(recorder->cache).monitor == monitor);
    return (struct trial){recorder->cache, fill, NULL};
}

static void run_losses(enum pincache_monitor monitor)
{
    const struct trial trial = open_trial(monitor);

    for (const struct loss *loss = losses; loss->name; loss++) {
        printf("%s\n", loss->name);
        loss->run(&trial, loss->variant);
    }
    CHECK(stats_of(recorder->cache).uncached == 0);
    recorder_close(recorder);
}

TEST(test_every_loss_kills_the_region)
{
    run_losses(PINCACHE_MONITOR_HOOKS);
}

TEST(test_every_loss_kills_the_region_under_wide)
{
    run_losses(PINCACHE_MONITOR_WIDE);
}

static char *doomed;

/* The signal is synchronous, and comes where the library holds no lock. */
static void judge_in_the_call(int number)
{
    const bool stale_hit = is_in(recorder->cache, doomed, SIZE);

    (void)number;
    CHECK(!stale_hit);
    _exit(0);
}

/* Have @system_call raise SIGSYS instead of running. By then the wrapper must have killed the region of @buffer. */
static void trap(char *buffer, long system_call)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)system_call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {ARRAY_SIZE(steps), steps};

    doomed = buffer;
    CHECK(sigaction(SIGSYS, &(struct sigaction){.sa_handler = judge_in_the_call}, NULL) == 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void run_trapped(void *argument)
{
    const struct loss *const loss = argument;
    struct trial trial = open_trial(PINCACHE_MONITOR_HOOKS);

    trial.before_loss = trap;
    loss->run(&trial, loss->variant);
    /* Only a loss by a thread's exit gets here, as it sets no trap. */
    CHECK(!doomed);
}

TEST(test_a_region_is_dead_before_the_kernel_takes_its_pages)
{
    for (const struct loss *loss = losses; loss->name; loss++) {
        /* The wrapper of SYS_brk first asks where the heap ends, which would spring the trap too early. */
        if (strcmp(loss->name, "SYS_brk") == 0)
            continue;
        printf("%s\n", loss->name);
        in_child(run_trapped, (void *)loss);
    }
}

static char static_data[MAX_LOSS_SIZE] = {1}, static_zeros[MAX_LOSS_SIZE];

static char *map_shared(int fd)
{
    return mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
}

static void hit_on_every_kind(void *unused)
{
    deny_userfaultfd();
    const struct trial trial = open_trial(PINCACHE_MONITOR_WIDE);
    const int segment = shmget(IPC_PRIVATE, SIZE, 0600), file = memfd_create("window", 0);
    char stack[MAX_LOSS_SIZE];

    (void)unused;
    CHECK(ftruncate(file, SIZE) == 0);
    char *const block = malloc(SIZE);
    char *const kinds[] = {
        block, stack, static_data, static_zeros, map_shared(-1), map_shared(file), shmat(segment, NULL, 0)};
    CHECK(shmctl(segment, IPC_RMID, NULL) == 0);
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        fill_and_hit(&trial, kinds[i]);
    CHECK(stats_of(recorder->cache).uncached == 0);
    free(block);
    recorder_close(recorder);
    run_losses(PINCACHE_MONITOR_WIDE);
}

TEST(test_without_userfaultfd_wide_hits_on_every_kind_of_memory)
{
    in_child(hit_on_every_kind, NULL);
}

static void hit_on_huge_pages(void *unused)
{
    deny_userfaultfd();
    const struct trial trial = open_trial(PINCACHE_MONITOR_WIDE);

    (void)unused;
    for (int sharing = MAP_SHARED; sharing <= MAP_PRIVATE; sharing++) {
        const int flags = sharing | MAP_ANONYMOUS | MAP_HUGETLB;
        char *const page = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, flags, -1, 0), *const buffer = page + MIB;

        CHECK(page != MAP_FAILED);
        fill_and_hit(&trial, buffer);
        /* The kernel rounds this length up, and replaces the buffer too. */
        CHECK(mmap(page, 1, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1, 0) == page);
        CHECK(!is_in(recorder->cache, buffer, SIZE));
        fill_and_hit(&trial, buffer);
        CHECK(munmap(page, 2 * MIB) == 0 && !is_in(recorder->cache, buffer, SIZE));
    }
}

/* This runs only in the QEMU guest, where suite.sh reserves the huge pages. */
TEST(test_without_userfaultfd_wide_hits_on_huge_pages)
{
    in_child(hit_on_huge_pages, NULL);
}

TEST(test_unreadable_memory_is_not_cached)
{
    open_trial(PINCACHE_MONITOR_HOOKS);
    char *const memory = map_pages(2);

    use(recorder, memory - PAGE, PAGE, 0);
    use(recorder, memory - 1, 2, 0);
    use(recorder, memory + PAGE, PAGE + 1, 0);
    assert_int_equal(stats_of(recorder->cache).uncached_by[PINCACHE_UNCACHED_UNREADABLE], 3);
    assert_int_equal(mprotect(memory, 2 * PAGE, PROT_READ), 0);
    use_and_hit(recorder, memory, 2 * PAGE);
    unmap_pages(memory, 2);
    recorder_close(recorder);
}

/* Free a block, and say whether its address still hits. */
static bool hits_after_free(char *block, size_t length)
{
    /* Volatile, or the compiler would take the look-up for a use of the block. */
    const volatile uintptr_t addr = (uintptr_t)block;

    free(block);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): only the address is used */
    return is_in(recorder->cache, (const void *)addr, length);
}

/* Allocate until three blocks lie in one page, in rising order. The blocks that did not fit stay allocated. */
static void find_neighbours(char *block[3])
{
    static char *volatile taken[4096];
    static size_t count;

    do {
        CHECK(count + 3 <= ARRAY_SIZE(taken));
        for (size_t i = 0; i < 3; i++)
            taken[count++] = block[i] = malloc(200);
    } while (!(block[0] < block[1] && block[1] < block[2] &&
               (uintptr_t)block[0] / PAGE == (uintptr_t)(block[2] + 199) / PAGE));
}

TEST(test_freeing_a_neighbour_in_the_same_page_spares_the_region)
{
    char *block[3];

    open_trial(PINCACHE_MONITOR_HOOKS);
    find_neighbours(block);
    use_and_hit(recorder, block[1], 200);
    HOOKS_SHARED.wrappers_reached();
    free(block[0]);
    free(block[2]);
    /* Neither free got past the filter. */
    assert_false(HOOKS_SHARED.wrappers_reached() & WRAPPER_FREE);
    assert_true(is_in(recorder->cache, block[1], 200));
    const bool stale_hit = hits_after_free(block[1], 200);
    CHECK(!stale_hit);
    recorder_close(recorder);
}

TEST(test_a_merged_region_dies_with_any_of_its_blocks)
{
    enum { BLOCKS = 3, LENGTH = 40000 };

    open_trial(PINCACHE_MONITOR_HOOKS);
    for (size_t victim = 0; victim < BLOCKS; victim++) {
        char *block[BLOCKS];

        for (size_t i = 0; i < BLOCKS; i++)
            block[i] = malloc(LENGTH);
        for (size_t i = 0; i < BLOCKS; i++)
            use(recorder, block[i], LENGTH, 0);
        /* Reclaim the sources of the merges, so that only the merged regions are left in the filter. */
        assert_true(pincache_progress(recorder->cache, 16) >= 0);
        assert_false(hits_after_free(block[victim], LENGTH));
        for (size_t i = 0; i < BLOCKS; i++)
            if (i != victim)
                free(block[i]);
    }
    assert_true(SANITIZED || stats_of(recorder->cache).merges > 0);
    recorder_close(recorder);
}

/* Blocks of all sizes, with a region on a few random bytes of each. The filter's granules fall anywhere in them. */
TEST(test_the_filter_misses_no_block_and_forgets_dead_regions)
{
    enum { BLOCKS = 64 };
    struct random random = random_stream(0);
    struct {
        char *block;
        uintptr_t used;
    } held[BLOCKS] = {{0}};

    open_trial(PINCACHE_MONITOR_HOOKS);
    for (size_t step = 0; step < shrunk(20000) + BLOCKS; step++) {
        const size_t i = step % BLOCKS,
                     size = 1 + random_below(&random, UINT64_C(1) << (4 + random_below(&random, 16)));

        /* A region that was made for another block may cover the same page, so each is invalidated first. */
        if (held[i].block) {
            pincache_invalidate(recorder->cache, (const void *)held[i].used, 1);
            use_and_hit(recorder, (const void *)held[i].used, 1);
            free(held[i].block);
            const bool stale_hit = is_in(recorder->cache, (const void *)held[i].used, 1);
            CHECK(!stale_hit);
        }
        held[i].block = malloc(size);
        const size_t offsets[] = {0, size - 1, random_below(&random, size)};
        held[i].used = (uintptr_t)held[i].block + offsets[random_below(&random, ARRAY_SIZE(offsets))];
        use(recorder, (const void *)held[i].used, 1, 0);
    }

    /* Another cache keeps the wrappers attached. */
    struct recorder *const other = recorder_open(PINCACHE_MONITOR_HOOKS, PINCACHE_RECLAIM_MANUAL);
    recorder_close(recorder);
    HOOKS_SHARED.wrappers_reached();
    for (size_t i = 0; i < BLOCKS; i++)
        free(held[i].block);
    assert_false(HOOKS_SHARED.wrappers_reached() & WRAPPER_FREE);
    recorder_close(other);
}

static void *do_nothing(void *unused)
{
    return unused;
}

TEST(test_calls_that_keep_the_pages_spare_the_region)
{
    const int advice[] = {MADV_NORMAL, MADV_WILLNEED, MADV_DONTFORK, MADV_DOFORK, MADV_HUGEPAGE, MADV_DONTDUMP};
    const int file = memfd_create("kept", 0), other = memfd_create("cut", 0);
    const struct trial trial = open_trial(PINCACHE_MONITOR_HOOKS);

    assert_true(ftruncate(file, SIZE) == 0 && ftruncate(other, SIZE) == 0);
    char *const window = map_shared(file), *const other_window = map_shared(other);
    char *const kept[] = {window, static_data,
                          mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
    for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
        fill_and_hit(&trial, kept[i]);

    for (size_t i = 0; i < ARRAY_SIZE(advice); i++)
        madvise(window, SIZE, advice[i]);
    assert_true(ftruncate(file, 2 * SIZE) == 0 && fallocate(file, 0, 0, 3 * SIZE) == 0);
    assert_true(madvise(other_window, SIZE, MADV_REMOVE) == 0 && ftruncate(other, 0) == 0);
    assert_int_equal(dlclose(dlopen(NULL, RTLD_LAZY)), 0);
    /* Its stack is likely to adjoin the last mapping. */
    join(spawn(do_nothing, NULL));
    for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
        assert_true(is_in(recorder->cache, kept[i], SIZE));
    assert_true(munmap(window, SIZE) == 0 && munmap(other_window, SIZE) == 0 && munmap(kept[2], SIZE) == 0);
    assert_true(close(file) == 0 && close(other) == 0);
    recorder_close(recorder);
}

static void truncate_without_descriptors(void *unused)
{
    const struct trial trial = open_trial(PINCACHE_MONITOR_HOOKS);
    const int file = memfd_create("window", 0);

    (void)unused;
    CHECK(ftruncate(file, SIZE) == 0);
    char *const window = map_shared(file);
    fill_and_hit(&trial, window);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}) == 0);
    errno = EDOM;
    CHECK(ftruncate(file, 0) == 0 && errno == EDOM);
    CHECK(!is_in(recorder->cache, window, SIZE));
}

TEST(test_truncation_is_seen_when_the_list_of_mappings_cannot_be_opened)
{
    in_child(truncate_without_descriptors, NULL);
}

#define FAILS(call, error) (errno = 0, (long)(call) == -1 && errno == (error))

TEST(test_bad_arguments_get_the_errors_of_libc)
{
    char *const memory = map_pages(1);

    open_trial(PINCACHE_MONITOR_HOOKS);
    assert_true(FAILS(munmap(memory, SIZE_MAX), EINVAL));
    assert_true(FAILS(madvise(memory + 1, SIZE_MAX, MADV_REMOVE), EINVAL));
    assert_true(FAILS(mmap(memory, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0), EBADF));
    assert_true(FAILS(mremap(memory, PAGE, 0, MREMAP_MAYMOVE), EINVAL));
    assert_true(FAILS(shmdt(memory), EINVAL));
    assert_true(FAILS(shmat(-1, memory, SHM_REMAP), EINVAL));
    assert_true(FAILS(truncate("", 0), ENOENT));
    assert_true(FAILS(syscall(SYS_truncate, 1L, 0L), EFAULT));
    assert_true(FAILS(ftruncate(-1, 0), EBADF));
    assert_true(FAILS(fallocate(-1, FALLOC_FL_ZERO_RANGE, 0, 1), EBADF));
    assert_int_equal(syscall(SYS_getpid), getpid());
    unmap_pages(memory, 1);
    recorder_close(recorder);
}

static void count_threads_and_descriptors(void *unused)
{
    /* This starts the thread that every cache needs, for RCU. */
    struct recorder *const unmonitored = open_manual();
    const size_t threads = status_of("Threads"), descriptors = open_descriptors();
    const struct trial trial = open_trial(PINCACHE_MONITOR_HOOKS);

    (void)unused;
    fill_and_hit(&trial, static_zeros);
    CHECK(status_of("Threads") == threads && open_descriptors() == descriptors);
    recorder_close(recorder);
    CHECK(!atomic_load_explicit(HOOKS_SHARED.monitor, memory_order_relaxed));
    recorder_close(unmonitored);
}

/* The parent's cache is open, and has a region, so that the child starts with the wrappers attached. */
TEST(test_the_monitor_needs_no_thread_and_no_descriptor_even_in_a_child)
{
    const struct trial trial = open_trial(PINCACHE_MONITOR_HOOKS);

    fill_and_hit(&trial, static_zeros);
    in_child(count_threads_and_descriptors, NULL);
    assert_true(is_in(recorder->cache, static_zeros, SIZE));
    recorder_close(recorder);
}

/* gdb breaks here before it breaks in munmap, so as not to catch one of the library's own calls. */
void unmap_page(char *page);

__attribute__((noinline)) void unmap_page(char *page)
{
    CHECK(munmap(page, PAGE) == 0);
}

static void unmap_for_ever(struct crew *crew, size_t index)
{
    (void)index;
    for (;;) {
        char *const page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        use(recorder, page, PAGE, 0);
        unmap_page(page);
        if (bump(crew->shared) % 16 == 0)
            usleep(100);
    }
}

/* A child whose threads cache and unmap for ever. */
static pid_t start_unmapper(counter *unmaps)
{
    const pid_t child = fork();
    struct crew crew;

    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        /* Where Yama lets only an ancestor attach, this admits the test's own descendants. */
        prctl(PR_SET_PTRACER, getppid());
        recorder = recorder_open(PINCACHE_MONITOR_HOOKS, PINCACHE_RECLAIM_THREAD);
        crew_start(&crew, 2, unmap_for_ever, unmaps);
        crew_join(&crew);
    }
    WAIT_UNTIL(get(unmaps));
    return child;
}

static void end_unmapper(pid_t child, counter *unmaps)
{
    const uint64_t before = get(unmaps);

    WAIT_UNTIL(get(unmaps) > before);
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child && munmap((void *)unmaps, SIZE) == 0);
}

TEST(test_sigstop_completes_while_threads_unmap)
{
    counter *const unmaps = (counter *)map_shared(-1);
    const pid_t child = start_unmapper(unmaps);

    for (int stops = 0, status; stops < 100; stops++) {
        /* The parent hears of a stop once every thread has stopped. */
        assert_true(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
        const uint64_t before = get(unmaps);
        assert_int_equal(kill(child, SIGCONT), 0);
        WAIT_UNTIL(get(unmaps) > before);
    }
    end_unmapper(child, unmaps);
}

TEST(test_gdb_attaches_and_steps_over_munmap_with_the_other_threads_stopped)
{
    static char output[16384];
    char command[512];
    counter *const unmaps = (counter *)map_shared(-1);
    const pid_t child = start_unmapper(unmaps);

    snprintf(command, sizeof(command),
             "DEBUGINFOD_URLS= gdb -nx -batch -readnever -iex 'set auto-load off' -p %d -ex 'tbreak *unmap_page' "
             "-ex continue -ex 'set scheduler-locking on' -ex 'tbreak *munmap' -ex continue -ex finish "
             "-ex 'info symbol $pc' 2>&1",
             child);
    FILE *const gdb = popen(command, "r"); /* NOLINT(cert-env33-c): a fixed command */
    output[fread(output, 1, sizeof(output) - 1, gdb)] = '\0';
    const int status = pclose(gdb);
    end_unmapper(child, unmaps);
    if (WEXITSTATUS(status) == 127 || strstr(output, "ptrace: Operation not permitted"))
        lacks("gdb", WEXITSTATUS(status) == 127 ? ENOENT : EPERM);
    if (!strstr(output, "\nunmap_page + "))
        fail_msg("%s", output);
}

static void lose_the_calls_to_ucx(void *unused)
{
    const struct trial trial = open_trial(PINCACHE_MONITOR_HOOKS);
    struct recorder *const second = recorder_new();
    const struct pincache_config config = recorder_config(second, PINCACHE_MONITOR_HOOKS);

    (void)unused;
    fill_and_hit(&trial, static_data);
    CHECK(ucx_install_hooks("reloc"));
    /* A miss notices, within a second. */
    while (is_in(recorder->cache, static_data, SIZE)) {
        pincache_invalidate(recorder->cache, static_zeros + SIZE / 2, 1);
        use(recorder, static_zeros + SIZE / 2, 1, 0);
        usleep(10000);
    }
    use(recorder, static_data, SIZE, 0);
    CHECK(!is_in(recorder->cache, static_data, SIZE));
    CHECK(pincache_open(&config, &second->cache) == -EOPNOTSUPP);
    free(second);
}

TEST(test_caching_stops_once_another_library_bypasses_the_hooks)
{
    if (!ucx_is_installed())
        lacks("UCX's hooks", ENOENT);
    in_child(lose_the_calls_to_ucx, NULL);
}

/* Run with TEST_REFUSAL set, in a process where the hooks cannot work for that reason. */
TEST(test_open_says_why_the_hooks_cannot_work)
{
    struct recorder *const refused = recorder_new();
    const struct pincache_config config = recorder_config(refused, PINCACHE_MONITOR_AUTO);

    /* The failure is logged only if the environment has asked for the monitor. */
    setenv("PINCACHE_MONITOR", "hooks", 1);
    capture_begin();
    const int error = pincache_open(&config, &refused->cache);
    const char *const message = capture_end();
    assert_int_equal(error, -EOPNOTSUPP);
    const char *const cause = getenv("TEST_REFUSAL");
    assert_true(cause && strstr(message, cause));
    unsetenv("PINCACHE_MONITOR");
    free(refused);

    /* Without the hooks WIDE acts as AUTO, which does not cache shared memory. */
    char *const window = map_shared(-1);
    recorder = recorder_open(PINCACHE_MONITOR_WIDE, PINCACHE_RECLAIM_MANUAL);
    use(recorder, window, SIZE, 0);
    assert_false(is_in(recorder->cache, window, SIZE));
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest refusals[] = {ENTRY(test_open_says_why_the_hooks_cannot_work)};
    const struct CMUnitTest in_the_guest[] = {ENTRY(test_without_userfaultfd_wide_hits_on_huge_pages)};
    const struct CMUnitTest tests[] = {
        ENTRY(test_every_loss_kills_the_region),
        ENTRY(test_every_loss_kills_the_region_under_wide),
        ENTRY(test_without_userfaultfd_wide_hits_on_every_kind_of_memory),
        ENTRY(test_unreadable_memory_is_not_cached),
        ENTRY(test_freeing_a_neighbour_in_the_same_page_spares_the_region),
        ENTRY(test_a_merged_region_dies_with_any_of_its_blocks),
        ENTRY(test_the_filter_misses_no_block_and_forgets_dead_regions),
        ENTRY(test_calls_that_keep_the_pages_spare_the_region),
        ENTRY(test_truncation_is_seen_when_the_list_of_mappings_cannot_be_opened),
        ENTRY(test_bad_arguments_get_the_errors_of_libc),
        ENTRY(test_sigstop_completes_while_threads_unmap),
    };
    /*
     * These cannot run with a sanitizer. It makes system calls of its own, and intercepts calls before gdb or UCX can.
     * And TSan makes no malloc callbacks in the child of a process with threads.
     */
    const struct CMUnitTest unsanitized[] = {
        ENTRY(test_the_monitor_needs_no_thread_and_no_descriptor_even_in_a_child),
        ENTRY(test_a_region_is_dead_before_the_kernel_takes_its_pages),
        ENTRY(test_gdb_attaches_and_steps_over_munmap_with_the_other_threads_stopped),
        ENTRY(test_caching_stops_once_another_library_bypasses_the_hooks),
    };

    if (getenv("TEST_REFUSAL"))
        return RUN_TESTS(refusals);
    if (getenv("TEST_HUGE_PAGES"))
        return RUN_TESTS(in_the_guest);
    return RUN_TESTS(tests) + (SANITIZED ? 0 : RUN_TESTS(unsanitized));
}
