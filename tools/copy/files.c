#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The name of the unfinished copy. A signal handler removes it too. */
static char unfinished[PATH_MAX + 32];
static _Atomic bool unfinished_exists;

static void remove_unfinished(void)
{
    /* Pairs with the release in files_create(), so that the whole name is seen. */
    if (atomic_load_explicit(&unfinished_exists, memory_order_acquire))
        unlink(unfinished);
}

static void die_cleanly(int number)
{
    remove_unfinished();
    signal(number, SIG_DFL);
    raise(number);
}

static void handle_signals(void)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

    for (size_t i = 0; i < sizeof(fatal) / sizeof(fatal[0]); i++)
        if (signal(fatal[i], die_cleanly) == SIG_IGN)
            signal(fatal[i], SIG_IGN);
    /* A write past RLIMIT_FSIZE then fails, and gets a message. */
    signal(SIGXFSZ, SIG_IGN);
}

/* Check that SOURCE has no byte past its size. Files under /proc have a size of 0, and others may grow. */
static bool ends_at_its_size(const struct files *files, struct problem *problem)
{
    char byte;
    const ssize_t more = pread(files->source, &byte, 1, (off_t)files->size);

    if (more < 0)
        return files_note_failure(files, false, -errno, problem);
    return !more || problem_note(problem, 0, "%s is longer than its size of %s: it is growing, or is no ordinary file",
                                 files->source_name, size_text(files->size).text);
}

static bool check_dest(struct files *files, const struct stat *source, struct problem *problem)
{
    const char *const name = files->dest_name;
    struct stat *const dest = &files->model;

    if (stat(name, dest)) {
        const mode_t mask = umask(0);

        umask(mask);
        if (errno != ENOENT || !*name)
            return problem_note(problem, errno, "cannot write '%s'", name);
        if (lstat(name, dest) == 0)
            return problem_note(problem, 0, "%s is a symbolic link to nothing; remove it, or name its target", name);
        *dest = (struct stat){.st_mode = source->st_mode & ~mask, .st_uid = (uid_t)-1, .st_gid = (gid_t)-1};
        snprintf(files->target, sizeof(files->target), "%s", name);
        return true;
    }
    if (dest->st_dev == source->st_dev && dest->st_ino == source->st_ino)
        return problem_note(problem, 0, "%s and %s are the same file", files->source_name, name);
    if (S_ISDIR(dest->st_mode))
        return problem_note(problem, 0, "%s is a directory; name the file to write", name);
    if (S_ISFIFO(dest->st_mode) || S_ISSOCK(dest->st_mode))
        return problem_note(problem, 0, "%s is a pipe or a socket, and the threads write at offsets; name a file",
                            name);
    if (access(name, W_OK) || !realpath(name, files->target))
        return problem_note(problem, errno, "cannot write %s", name);
    files->in_place = !S_ISREG(dest->st_mode);
    return true;
}

bool files_open(struct files *files, const char *source, const char *dest, struct problem *problem)
{
    struct stat status;

    *files = (struct files){.source_name = source, .dest_name = dest, .dest = -1};
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    files->source = open(source, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (files->source < 0 || fstat(files->source, &status) || fcntl(files->source, F_SETFL, 0))
        return problem_note(problem, errno, "cannot read %s", source);
    if (!S_ISREG(status.st_mode))
        return problem_note(problem, 0, "%s is %s", source,
                            S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
    files->size = (uint64_t)status.st_size;
    return ends_at_its_size(files, problem) && check_dest(files, &status, problem);
}

bool files_create(struct files *files, struct problem *problem)
{
    const char *const slash = strrchr(files->target, '/');

    handle_signals();
    if (files->in_place) {
        files->dest = open(files->target, O_WRONLY | O_CLOEXEC | O_NOCTTY);
        if (files->dest < 0 || lseek(files->dest, 0, SEEK_SET) < 0)
            return files_note_failure(files, true, -errno, problem);
        return true;
    }
    snprintf(unfinished, sizeof(unfinished), "%.*s.pincache-copy.XXXXXX", slash ? (int)(slash + 1 - files->target) : 0,
             files->target);
    files->dest = mkostemp(unfinished, O_CLOEXEC);
    if (files->dest < 0)
        return problem_note(problem, errno, "cannot create a file in the directory of %s", files->dest_name);
    atomic_store_explicit(&unfinished_exists, true, memory_order_release);
    return true;
}

bool files_rewind(const struct files *files, struct problem *problem)
{
    return files->in_place || ftruncate(files->dest, 0) == 0 || files_note_failure(files, true, -errno, problem);
}

bool files_commit(struct files *files, struct problem *problem)
{
    if (!ends_at_its_size(files, problem))
        return false;
    /* EINVAL: a device that has nothing to flush. */
    if (fsync(files->dest) && errno != EINVAL)
        return files_note_failure(files, true, -errno, problem);
    if (files->in_place)
        return true;
    /*
     * Neither failure stops the copy: only root may give a file away, and some file systems have no modes. If the owner
     * could not be set, the group's rights are dropped, as they might go to the wrong group.
     */
    const bool same_owner = fchown(files->dest, files->model.st_uid, files->model.st_gid) == 0;
    fchmod(files->dest, files->model.st_mode & (same_owner ? 0777 : 0707));
    if (rename(unfinished, files->target))
        return files_note_failure(files, true, -errno, problem);
    atomic_store_explicit(&unfinished_exists, false, memory_order_relaxed);
    return true;
}

void files_close(const struct files *files)
{
    remove_unfinished();
    if (files->source >= 0)
        close(files->source);
    if (files->dest >= 0)
        close(files->dest);
}

bool files_note_failure(const struct files *files, bool writing, long result, struct problem *problem)
{
    if (writing)
        return problem_note(problem, result ? (int)-result : ENOSPC, "cannot write %s", files->dest_name);
    if (result)
        return problem_note(problem, (int)-result, "cannot read %s", files->source_name);
    return problem_note(problem, 0, "%s is shorter than its size of %s: it is shrinking, or is no ordinary file",
                        files->source_name, size_text(files->size).text);
}
