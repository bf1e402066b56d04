/* The descriptors, threads and locked memory that the library takes from its process, and that it gives them back. */
#include <pincache/pool.h>
#include <pincache/tree.h>
#include <poll.h>
#include <sched.h>
#include <sys/resource.h>

#include "monitor/inspect.h"

/* libc puts static TLS on each thread's stack, and this is larger than the stack that the library asks for. */
static _Thread_local volatile char large_tls[3 << 20];

static const char input[] = "The program's own input, which is longer than one of the kernel's events.";

static struct recorder *open_kernel(enum pincache_reclaim reclaim)
{
    return recorder_open(PINCACHE_MONITOR_KERNEL, reclaim);
}

static void put_input_at(int fd)
{
    const int file = memfd_create("input", 0);

    CHECK(file >= 0 && pwrite(file, input, sizeof(input), 0) == sizeof(input));
    CHECK(file == fd || (dup2(file, fd) == fd && close(file) == 0));
}

static void check_input_is_untouched(int fd)
{
    char text[2 * sizeof(input)];

    CHECK(read(fd, text, sizeof(text)) == sizeof(input) && strcmp(text, input) == 0);
}

/* Replaces the pages in three ways. Each use must get a new registration, and each unmap must return. */
static void check_no_stale_key(struct recorder *recorder, char *memory)
{
    uint64_t last = use(recorder, memory, PAGE, 0);

    for (int round = 0; round < 9; round++) {
        if (round % 3 == 0)
            CHECK(madvise(memory, PAGE, MADV_DONTNEED) == 0);
        else if (round % 3 == 1)
            CHECK(mmap(memory, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == memory);
        else if (munmap(memory, PAGE) == 0)
            map_again(memory, PAGE);
        const uint64_t next = use(recorder, memory, PAGE, 0);
        CHECK(next > last);
        last = next;
    }
}

static void take_the_low_descriptors(void *unused)
{
    (void)unused;
    CHECK(close_range(3, ~0U, 0) == 0);
    struct recorder *const recorder = open_kernel(PINCACHE_RECLAIM_THREAD);
    char *const memory = map_pages(1);

    use_and_hit(recorder, memory, PAGE);
    CHECK(pincache_fd(recorder->cache) > 9);
    for (int fd = 3; fd <= 9; fd++) {
        CHECK(fcntl(fd, F_GETFD) < 0);
        put_input_at(fd);
    }
    check_no_stale_key(recorder, memory);
    use_and_hit(recorder, memory, PAGE);
    recorder_close(recorder);
    for (int fd = 3; fd <= 9; fd++)
        check_input_is_untouched(fd);
}

TEST(test_the_low_descriptors_are_the_programs)
{
    require_monitor();
    in_child(take_the_low_descriptors, NULL);
}

static void check_inputs_are_open(void *end)
{
    for (int fd = 3; fd < *(const int *)end; fd++)
        CHECK(fcntl(fd, F_GETFD) >= 0);
}

static void close_everything(void *refill)
{
    enum { LIMIT = 128 };
    struct rlimit limit;

    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, limit.rlim_max}) == 0);
    struct recorder *const recorder = open_kernel(PINCACHE_RECLAIM_THREAD);
    char *const memory = map_pages(1), *const later = map_pages(1);
    int end = *(const bool *)refill ? LIMIT : 10;

    use_and_hit(recorder, memory, PAGE);
    CHECK(find_descriptor("userfaultfd") > LIMIT / 2);
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0 && close_range(3, ~0U, 0) == 0);
    for (int fd = 3; fd < end; fd++)
        put_input_at(fd);
    in_child(check_inputs_are_open, &end);
    check_no_stale_key(recorder, memory);
    check_no_stale_key(recorder, later);
    recorder_close(recorder);
    for (int fd = 3; fd < end; fd++)
        check_input_is_untouched(fd);

    /* The monitor starts afresh once every cache has closed. */
    CHECK(count_watched() == 0);
    struct recorder *const next = open_kernel(PINCACHE_RECLAIM_MANUAL);
    use_and_hit(next, later, PAGE);
    recorder_close(next);
}

TEST(test_a_program_that_closes_our_descriptors_gets_no_hang_and_no_stale_key)
{
    require_monitor();
    in_child(close_everything, &(bool){false});
}

TEST(test_files_that_take_our_descriptors_numbers_are_left_alone)
{
    require_monitor();
    in_child(close_everything, &(bool){true});
}

static void check_descriptors_of(pid_t thread, bool ours)
{
    char path[64];
    size_t count = 0;

    snprintf(path, sizeof(path), "/proc/self/task/%d/comm", thread);
    if (!ours || !count_lines(path, "pincache-watch", ""))
        return;
    snprintf(path, sizeof(path), "/proc/self/task/%d/fd", thread);
    DIR *const directory = opendir(path);
    CHECK(directory);
    for (const struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    /* A sanitizer's build keeps the three standard streams too. */
    CHECK(count == 1 || (SANITIZED && count <= 4));
}

TEST(test_the_monitors_thread_has_only_the_userfaultfd)
{
    int low[2], high[2];
    char byte;

    assert_int_equal(pipe2(low, O_NONBLOCK) | pipe2(high, O_NONBLOCK), 0);
    assert_true(dup2(high[1], 1023) == 1023 && close(high[1]) == 0);
    struct recorder *const recorder = open_watching();
    assert_true(each_thread(check_descriptors_of) > 0);
    assert_int_equal(close(low[1]) | close(1023), 0);
    assert_int_equal(read(low[0], &byte, 1), 0);
    assert_int_equal(read(high[0], &byte, 1), 0);
    assert_int_equal(close(low[0]) | close(high[0]), 0);
    recorder_close(recorder);
}

TEST(test_an_unmap_makes_the_caches_descriptor_readable)
{
    require_monitor();
    struct recorder *const recorder = open_kernel(PINCACHE_RECLAIM_MANUAL);
    struct pollfd wanted = {.fd = pincache_fd(recorder->cache), .events = POLLIN};
    char *const memory = map_pages(1);

    use_and_hit(recorder, memory, PAGE);
    assert_int_equal(poll(&wanted, 1, 0), 0);
    unmap_pages(memory, 1);
    assert_int_equal(poll(&wanted, 1, 20000), 1);
    recorder_close(recorder);
}

static cpu_set_t process_cpus;

static void check_is_ordinary(pid_t thread, bool ours)
{
    cpu_set_t cpus;

    CHECK(!ours || (sched_getscheduler(thread) == SCHED_OTHER && sched_getaffinity(thread, sizeof(cpus), &cpus) == 0 &&
                    CPU_EQUAL(&cpus, &process_cpus)));
}

static void open_as_a_poller(void *unused)
{
    cpu_set_t one;

    (void)unused;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_getaffinity(0, sizeof(process_cpus), &process_cpus) == 0);
    CHECK(sched_setaffinity(0, sizeof(one), &one) == 0);
    /* SCHED_BATCH needs no privilege, and is inherited just as SCHED_FIFO is. */
    CHECK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) == 0 ||
          sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}) == 0);

    struct recorder *const recorder = open_kernel(PINCACHE_RECLAIM_THREAD);
    char *const memory = map_pages(1);
    use_and_hit(recorder, memory, PAGE);
    unmap_pages(memory, 1);
    WAIT_UNTIL(get(&recorder->unpins) == 1);
    CHECK(each_thread(check_is_ordinary) >= 2);
    recorder_close(recorder);
}

TEST(test_threads_do_not_inherit_a_pollers_policy_or_cpu)
{
    require_monitor();
    in_child(open_as_a_poller, NULL);
}

static int unpin_with_a_deep_stack(struct recorder *recorder, const struct registration *registration)
{
    volatile char frame[900 << 10];

    (void)recorder;
    (void)registration;
    for (size_t i = sizeof(frame); i > 0; i -= 1024)
        frame[i - 1] = large_tls[i]++;
    return frame[sizeof(frame) - 1];
}

TEST(test_a_callback_has_its_stack_beside_large_static_tls)
{
    struct recorder *const recorder = open_threaded();

    recorder->on_unpin = unpin_with_a_deep_stack;
    use(recorder, lone_page(0), PAGE, 0);
    pincache_invalidate(recorder->cache, lone_page(0), PAGE);
    WAIT_UNTIL(get(&recorder->unpins) == 1);
    recorder_close(recorder);
}

static void lock_the_future(void *unused)
{
    enum { NOBODY = 65534, KIB_ALLOWED = 2048 };
    char *const memory = map_pages(64), *const shared = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct rlimit limit;

    (void)unused;
    CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    limit.rlim_cur = limit.rlim_max < 8 * MIB ? limit.rlim_max : 8 * MIB;
    CHECK(setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && (geteuid() != 0 || setuid(NOBODY) == 0));
    CHECK(mlockall(MCL_FUTURE) == 0);

    struct recorder *const recorder = open_kernel(PINCACHE_RECLAIM_THREAD);
    for (size_t i = 0; i < 64; i += 2)
        use_and_hit(recorder, memory + i * PAGE, PAGE);
    use(recorder, shared, PAGE, 0);
    unmap_pages(memory, 64);
    WAIT_UNTIL(get(&recorder->unpins) == 33);
    if (status_of("VmLck") >= KIB_ALLOWED)
        fprintf(stderr, "%zu KiB are locked\n", status_of("VmLck"));
    CHECK(status_of("VmLck") < KIB_ALLOWED);
    recorder_close(recorder);
}

TEST(test_a_cache_locks_little_under_mlockall)
{
    require_monitor();
    in_child(lock_the_future, NULL);
}

static void retire_nothing(void *value, void *context)
{
    (void)value;
    (void)context;
}

static void use_a_pool(struct pincache *cache)
{
    const struct pincache_region *region;
    struct pincache_pool *pool;
    void *block;

    CHECK(pincache_pool_create(
              cache, &(struct pincache_pool_config){.struct_size = sizeof(struct pincache_pool_config)}, &pool) == 0);
    CHECK(pincache_pool_alloc(pool, 64, 64, &block, &region) == 0 && pincache_pool_free(pool, block) == 0);
    pincache_pool_destroy(pool);
}

TEST(test_nothing_remains_after_the_last_close)
{
    require_monitor();
    const size_t descriptors = open_descriptors();
    size_t mappings = 0;

    for (int round = 0; round < 20; round++) {
        struct recorder *const first = open_kernel(PINCACHE_RECLAIM_THREAD);
        struct recorder *const second = open_kernel(PINCACHE_RECLAIM_MANUAL);
        char *const memory = map_pages(1);
        struct pincache_tree *tree;

        CHECK(pincache_fd(second->cache) >= 0 && pincache_tree_create(retire_nothing, NULL, &tree) == 0);
        CHECK(pincache_tree_insert(tree, 1, 2, memory, 0) == 0 && pincache_tree_delete(tree, 1, 2, memory) == 0);
        use_a_pool(first->cache);
        use_and_hit(first, memory, PAGE);
        recorder_close(first);
        check_no_stale_key(second, memory);
        use_and_hit(second, memory, PAGE);
        recorder_close(second);
        pincache_tree_destroy(tree);
        /* This succeeds only in a process of one thread, and a sanitizer has threads of its own. */
        assert_true(SANITIZED || unshare(CLONE_THREAD) == 0);
        assert_int_equal(each_thread(NULL), 0);
        assert_int_equal(open_descriptors(), descriptors);
        assert_false(is_watched(memory, PAGE));
        unmap_pages(memory, 1);
        if (round == 1)
            mappings = count_mappings();
    }
    assert_true(SANITIZED || count_mappings() <= mappings + 4);
}

TEST(test_the_last_close_unwatches_though_a_copy_of_the_descriptor_lives_on)
{
    struct recorder *const recorder = open_watching();
    char *const moving = map_pages(2), *const target = map_pages(8), *const growing = map_pages(8);
    char *const theirs = map_pages(1);
    /* `copy` stands for the userfaultfd that a child of vfork or of a raw clone call would hold. */
    const int copy = dup(find_descriptor("userfaultfd")), uffd = host_uffd();

    assert_int_equal(host_register(uffd, theirs, PAGE, UFFDIO_REGISTER_MODE_WP), 0);
    use_and_hit(recorder, moving, PAGE);
    assert_ptr_equal(mremap(moving, 2 * PAGE, 8 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target), target);
    assert_int_equal(munmap(growing + PAGE, 7 * PAGE), 0);
    use_and_hit(recorder, growing, PAGE);
    assert_ptr_equal(mremap(growing, PAGE, 8 * PAGE, 0), growing);
    assert_int_equal(munmap(growing, 2 * PAGE), 0);
    recorder_close(recorder);

    CHECK(count_watched() == 1 && is_watched(theirs, PAGE));
    assert_int_equal(munmap(moving - PAGE, PAGE) | munmap(moving + 2 * PAGE, PAGE), 0);
    assert_int_equal(munmap(growing - PAGE, PAGE) | munmap(growing + 2 * PAGE, 7 * PAGE), 0);
    unmap_pages(target, 8);
    unmap_pages(theirs, 1);
    assert_int_equal(close(copy) | close(uffd), 0);
}

struct mover {
    char *places[2];
    counter moves;
};

static void keep_moving(struct crew *crew, size_t index)
{
    struct mover *const mover = crew->shared;

    (void)index;
    for (uint64_t move = 0; !get(&crew->stopping); move = bump(&mover->moves)) {
        char *const from = mover->places[move % 2], *const to = mover->places[(move + 1) % 2];

        /* DONTUNMAP keeps other threads from taking the old place. The call is raw, as sanitizers lack that flag. */
        CHECK(syscall(SYS_mremap, from, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, to) == (long)to);
        CHECK(mmap(from, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == from);
    }
}

TEST(test_the_last_close_unwatches_a_mapping_that_keeps_moving)
{
    for (size_t round = 0; round < shrunk(40); round++) {
        struct recorder *const recorder = open_watching();
        struct mover mover = {.places = {map_pages(1), map_pages(1)}};
        const int copy = dup(find_descriptor("userfaultfd"));
        struct crew crew;

        use_and_hit(recorder, mover.places[0], PAGE);
        crew_start(&crew, 1, keep_moving, &mover);
        WAIT_UNTIL(get(&mover.moves) > 2);
        recorder_close(recorder);
        crew_stop(&crew);
        CHECK(count_watched() == 0);
        unmap_pages(mover.places[0], 1);
        unmap_pages(mover.places[1], 1);
        close(copy);
    }
}

static void open_use_and_close(struct crew *crew, size_t index)
{
    char *const memory = ((char **)crew->shared)[index];

    for (size_t round = 0; round < shrunk(60); round++) {
        struct recorder *const recorder = open_kernel(PINCACHE_RECLAIM_MANUAL);
        const uint64_t first = use(recorder, memory, PAGE, 0);

        CHECK(madvise(memory, PAGE, MADV_DONTNEED) == 0 && use(recorder, memory, PAGE, 0) != first);
        recorder_close(recorder);
    }
}

TEST(test_threads_start_and_stop_the_monitor_at_once)
{
    char *memory[] = {map_pages(1), map_pages(1), map_pages(1)};
    struct crew crew;

    require_monitor();
    crew_start(&crew, ARRAY_SIZE(memory), open_use_and_close, memory);
    crew_join(&crew);
    assert_int_equal(each_thread(NULL) + count_watched(), 0);
    for (size_t i = 0; i < ARRAY_SIZE(memory); i++)
        unmap_pages(memory[i], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_the_low_descriptors_are_the_programs),
        ENTRY(test_a_program_that_closes_our_descriptors_gets_no_hang_and_no_stale_key),
        ENTRY(test_files_that_take_our_descriptors_numbers_are_left_alone),
        ENTRY(test_the_monitors_thread_has_only_the_userfaultfd),
        ENTRY(test_an_unmap_makes_the_caches_descriptor_readable),
        ENTRY(test_threads_do_not_inherit_a_pollers_policy_or_cpu),
        ENTRY(test_a_cache_locks_little_under_mlockall),
        ENTRY(test_a_callback_has_its_stack_beside_large_static_tls),
        ENTRY(test_nothing_remains_after_the_last_close),
        ENTRY(test_the_last_close_unwatches_though_a_copy_of_the_descriptor_lives_on),
        ENTRY(test_the_last_close_unwatches_a_mapping_that_keeps_moving),
        ENTRY(test_threads_start_and_stop_the_monitor_at_once),
    };

    return RUN_TESTS(tests);
}
