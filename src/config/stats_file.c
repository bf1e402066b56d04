#include "config/stats_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/os.h"
#include "config/environment.h"

struct stats_file {
    take_snapshot_function *take;
    struct diagnosis *diagnosis;
    bool warn;
    pthread_t thread;
    _Atomic uint32_t stopping;
    char path[PATH_MAX];

    /* Only the thread uses these, until it is joined. */
    int error;
    char line[SNAPSHOT_LINE_BYTES];
};

/*
 * Append with one write, so that the lines of different processes do not mix. Returns 0 or a negative errno.
 *
 * O_NONBLOCK keeps a FIFO that nobody reads from hanging the cache's close. The system calls bypass libc because tools
 * that wrap it, such as ThreadSanitizer, would confuse this thread's descriptor with the process's of the same number.
 */
static int append(const char *path, const char *text, size_t length)
{
    const long fd =
        syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);

    if (fd < 0)
        return -errno;
    const long written = syscall(SYS_write, fd, text, length);
    const int error = written < 0 ? -errno : (size_t)written < length ? -ENOSPC : 0;
    syscall(SYS_close, fd);
    return error;
}

/* A cache that was never used gets only its final line. */
static void write_line(struct stats_file *file, bool final)
{
    struct snapshot *const snapshot = file->take(file->diagnosis);
    const struct pincache_stats *const stats = &snapshot->stats;
    struct json_text line = {file->line, sizeof(file->line), 0};

    if (!final && !stats->misses && !stats->uncached && !stats->refusals && !stats->regions)
        return;
    snapshot->line++;
    snapshot->final = final;
    snapshot_format(snapshot, &line);
    const int error = append(file->path, line.buffer, line.length);
    if (error)
        file->error = error;
}

/* Sleep for a second. Returns false as soon as the thread is told to stop. */
static bool await_next_line(struct stats_file *file)
{
    /* Pairs with stats_file_stop(), so that the final line has all that the closing thread counted. */
    for (const int64_t due = clock_now() + SECOND; clock_now() < due;)
        if (os_await(&file->stopping, due))
            return false;
    return true;
}

static void *run(void *argument)
{
    struct stats_file *const file = argument;

    /* Where the kernel refuses, the thread holds one of the process's descriptors during each write. */
    os_unshare_descriptors(-1);
    while (await_next_line(file))
        write_line(file, false);
    write_line(file, true);
    return NULL;
}

/* A hash of the path in the last warning. One is enough, as the caches of a process normally share their path. */
static _Atomic uint64_t warned_of;

static void warn_once(const char *path, int error)
{
    uint64_t hash = 1;

    for (const char *at = path; *at; at++)
        hash = hash * 31 + (unsigned char)*at;
    if (atomic_exchange_explicit(&warned_of, hash, memory_order_relaxed) != hash)
        log_line(NULL,
                 "cannot write statistics to %.500s (%s); set the environment variable PINCACHE_STATS_FILE to a path "
                 "that this process can write, in a directory that exists",
                 path, strerror(-error));
}

struct stats_file *stats_file_start(const char *pattern, bool warn, take_snapshot_function *take,
                                    struct diagnosis *diagnosis)
{
    struct stats_file *const file = os_map(sizeof(*file));
    int error = file ? stats_path_expand(pattern, file->path) : -ENOMEM;

    /* Try the path here, so that the user hears of a bad one before the job runs. The new thread has no stderr. */
    if (!error)
        error = append(file->path, "", 0);
    if (!error) {
        file->take = take;
        file->diagnosis = diagnosis;
        file->warn = warn;
        error = os_spawn(&file->thread, "pincache-stats", run, file);
    }
    if (!error)
        return file;
    if (warn)
        warn_once(file ? file->path : pattern, error);
    if (file)
        os_unmap(file, sizeof(*file));
    return NULL;
}

void stats_file_stop(struct stats_file *file)
{
    if (!file)
        return;
    os_notify(&file->stopping, 1);
    os_join(file->thread);
    if (file->error && file->warn)
        warn_once(file->path, file->error);
    os_unmap(file, sizeof(*file));
}
