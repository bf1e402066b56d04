/* What the monitor's tests ask the kernel about their own process. */
#ifndef TESTS_MONITOR_INSPECT_H
#define TESTS_MONITOR_INSPECT_H

#include <dirent.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "support/recorder.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define READ_WRITE (PROT_READ | PROT_WRITE)

/* The number of lines of the file that contain both @first and @second. */
static inline size_t count_lines(const char *path, const char *first, const char *second)
{
    FILE *const file = fopen(path, "r");
    char line[512];
    size_t count = 0;

    CHECK(file);
    while (fgets(line, sizeof(line), file))
        count += strstr(line, first) && strstr(line, second);
    fclose(file);
    return count;
}

static inline size_t count_mappings(void)
{
    return count_lines("/proc/self/maps", "\n", "");
}

/* The number of mappings that any userfaultfd has in write-protect mode. */
static inline size_t count_watched(void)
{
    return count_lines("/proc/self/smaps", "VmFlags:", " uw");
}

/* The lowest descriptor whose target's name contains @text, or -1. */
static inline int find_descriptor(const char *text)
{
    for (int fd = 0; fd < 1024; fd++) {
        char path[64], target[64] = "";

        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, text))
            return fd;
    }
    return -1;
}

/* Call @visit, unless it is NULL, for each thread of the process. Returns how many of them are the library's. */
static inline size_t each_thread(void (*visit)(pid_t thread, bool ours))
{
    DIR *const directory = opendir("/proc/self/task");
    size_t count = 0;

    CHECK(directory);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        char path[64], name[32] = "";

        snprintf(path, sizeof(path), "/proc/self/task/%d/comm", thread);
        FILE *const file = fopen(path, "r");
        if (file && fgets(name, sizeof(name), file)) {
            const bool ours = strncmp(name, "pincache-", 9) == 0;

            count += ours;
            if (visit)
                visit(thread, ours);
        }
        if (file)
            fclose(file);
    }
    closedir(directory);
    return count;
}

/* A userfaultfd of the program's own. */
static inline int host_uffd(void)
{
    const int uffd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

    CHECK(uffd >= 0 && ioctl(uffd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0);
    return uffd;
}

/* Returns 0 or a positive errno. */
static inline int host_register(int uffd, const char *memory, size_t length, uint64_t mode)
{
    struct uffdio_register watch = {.range = {(uintptr_t)memory, length}, .mode = mode};

    return ioctl(uffd, UFFDIO_REGISTER, &watch) ? errno : 0;
}

static inline bool is_watched(const char *memory, size_t length)
{
    const int uffd = host_uffd();
    const int error = host_register(uffd, memory, length, UFFDIO_REGISTER_MODE_WP);

    close(uffd);
    return error == EBUSY;
}

/* Use the buffer once, and say whether it was left uncached for @reason. */
static inline bool goes_uncached(struct recorder *recorder, const void *addr, size_t length,
                                 enum pincache_uncached_reason reason)
{
    const uint64_t before = stats_of(recorder->cache).uncached_by[reason];

    use(recorder, addr, length, 0);
    return stats_of(recorder->cache).uncached_by[reason] == before + 1 && !is_cached(recorder, addr, length, 0);
}

#endif
