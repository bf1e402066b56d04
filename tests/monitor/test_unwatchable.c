/* Memory that can lose its pages with no event is registered for each use, unless the caller passes PINCACHE_STABLE. */
#include <sys/shm.h>

#include "monitor/inspect.h"

#define SIZE (4 * PAGE)

static void check_registered_for_each_use(struct recorder *recorder, const char *memory, size_t length)
{
    const struct pincache_stats before = stats_of(recorder->cache);
    const uint64_t first = use(recorder, memory, length, 0);

    assert_int_equal(times_unpinned(recorder, first), 1);
    assert_false(is_cached(recorder, memory, length, 0));
    assert_int_equal(use(recorder, memory, length, 0), first + 1);
    assert_int_equal(stats_of(recorder->cache).uncached, before.uncached + 2);
    assert_int_equal(stats_of(recorder->cache).misses, before.misses);

    assert_int_equal(use(recorder, memory, length, PINCACHE_STABLE), first + 2);
    assert_int_equal(use(recorder, memory, length, PINCACHE_STABLE), first + 2);
    pincache_invalidate(recorder->cache, memory, length);
}

static void map_over(char *memory, size_t length, int flags, int fd)
{
    CHECK(mmap(memory, length, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, 0) == memory);
    memset(memory, 1, length);
}

TEST(test_shared_and_file_backed_memory_and_what_replaces_it)
{
    struct recorder *const recorder = open_watching();
    FILE *const file = tmpfile();
    const int fds[] = {-1, memfd_create("test", 0), fileno(file)};
    char *const memory = map_pages(4);

    for (size_t i = 1; i < 2 * ARRAY_SIZE(fds); i++) {
        const int fd = fds[i / 2];

        assert_true(fd < 0 || ftruncate(fd, (off_t)SIZE) == 0);
        map_over(memory, SIZE, (i % 2 ? MAP_SHARED : MAP_PRIVATE) | (fd < 0 ? MAP_ANONYMOUS : 0), fd);
        check_registered_for_each_use(recorder, memory, SIZE);
        map_over(memory, SIZE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
        use_and_hit(recorder, memory, SIZE);
    }
    close(fds[1]);
    fclose(file);
    unmap_pages(memory, 4);
    recorder_close(recorder);
}

TEST(test_a_range_that_is_only_partly_watchable)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(4);

    map_over(memory + 2 * PAGE, PAGE, MAP_SHARED | MAP_ANONYMOUS, -1);
    check_registered_for_each_use(recorder, memory, SIZE);
    assert_int_equal(munmap(memory + 2 * PAGE, PAGE), 0);
    check_registered_for_each_use(recorder, memory, SIZE);
    use_and_hit(recorder, memory, 2 * PAGE);
    recorder_close(recorder);
    assert_int_equal(munmap(memory - PAGE, 3 * PAGE) | munmap(memory + 3 * PAGE, 2 * PAGE), 0);
}

TEST(test_one_system_v_segment_in_place_of_another)
{
    struct recorder *const recorder = open_watching();
    char *const addr = map_pages(4);

    assert_int_equal(munmap(addr, SIZE), 0);
    for (uint64_t round = 1; round <= 3; round++) {
        const int id = shmget(IPC_PRIVATE, SIZE, 0600);
        const char *const attached = shmat(id, addr, 0);

        assert_int_equal(shmctl(id, IPC_RMID, NULL), 0);
        assert_ptr_equal(attached, addr);
        assert_int_equal(use(recorder, addr, SIZE, 0), round);
        assert_int_equal(shmdt(addr), 0);
    }
    unmap_pages(addr, 4);
    recorder_close(recorder);
}

static int host_watch(int uffd, const char *memory)
{
    return host_register(uffd, memory, SIZE, UFFDIO_REGISTER_MODE_MISSING);
}

static void *serve_one_fault(void *uffd)
{
    struct uffd_msg fault;

    CHECK(read(*(int *)uffd, &fault, sizeof(fault)) == sizeof(fault) && fault.event == UFFD_EVENT_PAGEFAULT);
    CHECK(ioctl(*(int *)uffd, UFFDIO_ZEROPAGE,
                &(struct uffdio_zeropage){.range = {fault.arg.pagefault.address, PAGE}}) == 0);
    return NULL;
}

TEST(test_a_host_with_a_userfaultfd_of_its_own)
{
    struct recorder *const recorder = open_watching();
    char *const theirs = map_pages(4), *const ours = map_pages(4), *const stable = map_pages(4);
    int uffd = host_uffd();

    assert_int_equal(host_watch(uffd, theirs), 0);
    check_registered_for_each_use(recorder, theirs, SIZE);
    assert_true(goes_uncached(recorder, theirs, SIZE, PINCACHE_UNCACHED_REFUSED));
    const pthread_t server = spawn(serve_one_fault, &uffd);
    assert_int_equal(*(volatile char *)theirs, 0);
    join(server);

    use_and_hit(recorder, ours, SIZE);
    assert_int_equal(host_watch(uffd, ours), EBUSY);
    use(recorder, stable, SIZE, PINCACHE_STABLE);
    assert_int_equal(host_watch(uffd, stable), 0);

    /* Once the program has closed its userfaultfd, that memory can be cached. */
    close(uffd);
    WAIT_UNTIL(use(recorder, theirs, SIZE, 0) && is_cached(recorder, theirs, SIZE, 0));
    unmap_pages(theirs, 4);
    unmap_pages(ours, 4);
    unmap_pages(stable, 4);
    recorder_close(recorder);
}

static size_t bytes_read(void)
{
    FILE *const file = fopen("/proc/thread-self/io", "r");
    char line[64];

    if (!file)
        lacks("I/O accounting", errno);
    CHECK(fgets(line, sizeof(line), file) && strncmp(line, "rchar:", 6) == 0);
    fclose(file);
    return strtoul(line + 6, NULL, 10);
}

/* The cost to avoid is reading the list of mappings, so this counts the bytes read instead of timing the uses. */
TEST(test_ten_thousand_mappings_are_not_scanned_for_each_use)
{
    enum { MAPPINGS = 10000, USES = 2000, LONGEST_LINE = 128 };
    /* The warning about uncached memory looks mappings up too, within a limit of its own. */
    assert_int_equal(setenv("PINCACHE_LOG", "off", 1), 0);
    struct recorder *const recorder = open_watching();
    assert_int_equal(unsetenv("PINCACHE_LOG"), 0);
    char *const memory = map_pages(MAPPINGS + 4), *const refused = memory + MAPPINGS * PAGE;
    const int uffd = host_uffd();

    for (size_t i = 0; i < MAPPINGS; i += 2)
        map_over(memory + i * PAGE, PAGE, MAP_SHARED | MAP_ANONYMOUS, -1);
    assert_int_equal(host_watch(uffd, refused), 0);

    size_t before = bytes_read();
    for (size_t i = 0; i < USES; i++)
        use(recorder, memory + (MAPPINGS - 2 - 2 * i) * PAGE, PAGE, 0);
    assert_in_range(bytes_read() - before, 0, 3 * MAPPINGS * LONGEST_LINE);

    before = bytes_read();
    for (size_t i = 0; i < USES; i++)
        use(recorder, refused, SIZE, 0);
    assert_in_range(bytes_read() - before, 0, USES / 20 * MAPPINGS * LONGEST_LINE);
    assert_int_equal(stats_of(recorder->cache).uncached, 2 * USES);
    close(uffd);
    unmap_pages(memory, MAPPINGS + 4);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_shared_and_file_backed_memory_and_what_replaces_it),
        ENTRY(test_a_range_that_is_only_partly_watchable),
        ENTRY(test_one_system_v_segment_in_place_of_another),
        ENTRY(test_a_host_with_a_userfaultfd_of_its_own),
        ENTRY(test_ten_thousand_mappings_are_not_scanned_for_each_use),
    };

    return RUN_TESTS(tests);
}
