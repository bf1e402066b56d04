/* Memory other than ordinary anonymous pages: huge pages, static data, and a device's. */
#include <link.h>
#include <sys/auxv.h>
#include <sys/wait.h>

#include "monitor/inspect.h"

#define FEATURE_WP_ASYNC (1 << 15)

enum { SPAN = 1 << 16 };

static char initialised[4 * SPAN] = {1}, zeroed[4 * SPAN];
static const char constant[SPAN] = {1};

static bool kernel_offers(uint64_t feature)
{
    struct uffdio_api api = {.api = UFFD_API};
    const int uffd = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

    CHECK(uffd >= 0 && ioctl(uffd, UFFDIO_API, &api) == 0 && close(uffd) == 0);
    return api.features & feature;
}

static char *aligned(char *addr)
{
    return addr + -(uintptr_t)addr % SPAN;
}

TEST(test_unreadable_memory_is_registered_for_each_use)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(8), *const device = memory + 4 * PAGE;

    /* `device` gets watched as the reserve of the mapping below it, and must still not be cached. */
    assert_int_equal(mprotect(device, 4 * PAGE, PROT_NONE), 0);
    use_and_hit(recorder, memory, 4 * PAGE);
    for (int round = 0; round < 2; round++) {
        CHECK(goes_uncached(recorder, device, PAGE, PINCACHE_UNCACHED_UNREADABLE));
        CHECK(goes_uncached(recorder, device - PAGE, 2 * PAGE, PINCACHE_UNCACHED_UNREADABLE));
        CHECK(goes_uncached(recorder, (const char *)PAGE, PAGE, PINCACHE_UNCACHED_UNREADABLE));
    }
    const uint64_t stable = use(recorder, device + 2 * PAGE, PAGE, PINCACHE_STABLE);
    assert_int_equal(use(recorder, device + 2 * PAGE, PAGE, PINCACHE_STABLE), stable);
    assert_int_equal(mprotect(device, PAGE, PROT_READ), 0);
    use_and_hit(recorder, device, PAGE);
    unmap_pages(memory, 8);
    recorder_close(recorder);
}

/* The memory is touched only if TEST_HUGE_PAGES says that the machine has free huge pages. */
static char *map_huge(char *addr, size_t length, int flags, int fd)
{
    char *const memory = mmap(addr, length, READ_WRITE, flags | MAP_HUGETLB | MAP_NORESERVE, fd, 0);

    if (memory == MAP_FAILED)
        lacks("hugetlb", errno);
    if (getenv("TEST_HUGE_PAGES"))
        memory[0] = memory[length - 1] = 1;
    return memory;
}

static size_t huge_page_size(void)
{
    FILE *const file = fopen("/proc/meminfo", "r");
    char line[128];
    size_t size = 0;

    CHECK(file);
    while (fgets(line, sizeof(line), file))
        if (strncmp(line, "Hugepagesize:", 13) == 0)
            size = strtoul(line + 13, NULL, 10) << 10;
    fclose(file);
    return size;
}

TEST(test_private_huge_pages_are_cached_until_they_go)
{
    require_monitor();
    if (!kernel_offers(UFFD_FEATURE_WP_HUGETLBFS_SHMEM))
        lacks("watching huge pages", EOPNOTSUPP);
    const size_t huge = huge_page_size();
    char *const memory = map_huge(NULL, 2 * huge, ANONYMOUS, -1), *const buffer = memory + huge + PAGE;
    struct recorder *const recorder = open_watching();

    assert_int_equal(use_and_hit(recorder, buffer, PAGE), 1);
    assert_int_equal(madvise(memory + huge, huge, MADV_DONTNEED), 0);
    assert_int_equal(use_and_hit(recorder, buffer, PAGE), 2);
    map_huge(memory + huge, huge, ANONYMOUS | MAP_FIXED, -1);
    assert_int_equal(use_and_hit(recorder, buffer, PAGE), 3);

    /* A private mapping of a file, and a shared mapping, can both lose their pages with no event. */
    const int file = memfd_create("huge", MFD_HUGETLB);
    assert_true(file >= 0 && ftruncate(file, (off_t)huge) == 0);
    map_huge(memory, huge, MAP_PRIVATE | MAP_FIXED, file);
    CHECK(goes_uncached(recorder, memory, PAGE, PINCACHE_UNCACHED_FILE));
    map_huge(memory + huge, huge, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1);
    CHECK(goes_uncached(recorder, buffer, PAGE, PINCACHE_UNCACHED_SHARED));
    map_huge(memory + huge, huge, ANONYMOUS | MAP_FIXED, -1);
    use_and_hit(recorder, buffer, PAGE);
    assert_int_equal(close(file) | munmap(memory, 2 * huge), 0);
    recorder_close(recorder);
}

TEST(test_the_executables_static_data_is_cached_where_the_kernel_can_watch_it)
{
    struct recorder *const recorder = open_watching();
    char *const data = aligned(initialised), *const bss = aligned(zeroed);
    const size_t across = (size_t)(bss + SPAN - data);

    assert_true(data < bss);
    use_and_hit(recorder, bss + SPAN, SPAN);
    if (kernel_offers(FEATURE_WP_ASYNC)) {
        use_and_hit(recorder, constant, sizeof(constant));
        const uint64_t first = use_and_hit(recorder, data, across);
        assert_int_equal(madvise(data, PAGE, MADV_DONTNEED), 0);
        assert_int_equal(use_and_hit(recorder, data, across), first + 1);
        assert_int_equal(madvise(bss, PAGE, MADV_DONTNEED), 0);
        assert_int_equal(use_and_hit(recorder, data, across), first + 2);
    } else {
        CHECK(goes_uncached(recorder, data, across, PINCACHE_UNCACHED_FILE));
    }

    /* Another file that is mapped over the executable's data must not pass for the executable. */
    const int file = memfd_create("over", 0);
    assert_true(file >= 0 && ftruncate(file, SPAN) == 0);
    assert_ptr_equal(mmap(data + SPAN, SPAN, READ_WRITE, MAP_PRIVATE | MAP_FIXED, file, 0), data + SPAN);
    CHECK(goes_uncached(recorder, data + SPAN, SPAN, PINCACHE_UNCACHED_FILE));
    close(file);
    recorder_close(recorder);
}

TEST(test_a_librarys_static_data_is_not_cached)
{
    struct recorder *const recorder = open_watching();

    CHECK(goes_uncached(recorder, stdin, 8, PINCACHE_UNCACHED_FILE));
    recorder_close(recorder);
}

static int find_loader(struct dl_phdr_info *object, size_t size, void *path)
{
    (void)size;
    if (object->dlpi_addr == getauxval(AT_BASE))
        *(const char **)path = object->dlpi_name;
    return 0;
}

/* Started as "ld.so PROGRAM", the program's file can be overwritten while it runs, as a library's can. */
TEST(test_static_data_is_not_cached_in_a_program_that_the_loader_started)
{
    /* The paths stay relative, since an ordinary user may be unable to reach the source tree from the root. */
    const char *const program = program_invocation_name;
    char libraries[4096];
    const char *loader = NULL;
    int status;

    require_monitor();
    dl_iterate_phdr(find_loader, &loader);
    assert_non_null(loader);
    snprintf(libraries, sizeof(libraries), "%.*s..", (int)(program_invocation_short_name - program), program);
    const pid_t child = fork();
    if (child == 0)
        _exit(execl(loader, loader, "--library-path", libraries, program, "by-the-loader", NULL));
    assert_true(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

static int run_by_the_loader(void)
{
    struct recorder *const recorder = recorder_open(PINCACHE_MONITOR_KERNEL, PINCACHE_RECLAIM_MANUAL);

    CHECK(goes_uncached(recorder, aligned(initialised), SPAN, PINCACHE_UNCACHED_FILE));
    recorder_close(recorder);
    return 0;
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_unreadable_memory_is_registered_for_each_use),
        ENTRY(test_private_huge_pages_are_cached_until_they_go),
        ENTRY(test_the_executables_static_data_is_cached_where_the_kernel_can_watch_it),
        ENTRY(test_a_librarys_static_data_is_not_cached),
        ENTRY(test_static_data_is_not_cached_in_a_program_that_the_loader_started),
    };

    return argc > 1 && strcmp(argv[1], "by-the-loader") == 0 ? run_by_the_loader() : RUN_TESTS(tests);
}
