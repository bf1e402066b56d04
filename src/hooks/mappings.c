/*
 * The wrappers of the calls that map, unmap, discard and truncate, whether made by name or through syscall().
 *
 * A wrapper invalidates the pages that may be lost before it passes the call on, since another thread can reuse an
 * address as soon as the kernel has unmapped it. After the call, it invalidates only the pages that are newly mapped.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "hooks/next.h"
#include "hooks/notify.h"

/* Older headers lack these. */
#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif
#ifndef SYS_process_madvise
#define SYS_process_madvise 440
#endif
enum { ADVICE_COLD = 20, ADVICE_POPULATE_WRITE = 23, ADVICE_COLLAPSE = 25, ADVICE_GUARD_REMOVE = 103 };

#define LARGEST_PAGE ((size_t)1 << 30)

static uintptr_t page_up(uintptr_t addr)
{
    return addr + -addr % getauxval(AT_PAGESZ);
}

/* A mapping's end is about to move from @old_end to @new_end. If it shrinks, the whole pages between are lost. */
static void before_shrink(uintptr_t old_end, uintptr_t new_end)
{
    if (new_end < old_end && page_up(new_end) < old_end)
        lose_pages(page_up(new_end), old_end - page_up(new_end));
}

/* A mapping's end has moved from @old_end to @new_end. If that was up, the pages past the old last one are new. */
static void after_growth(uintptr_t old_end, uintptr_t new_end)
{
    if (page_up(old_end) < new_end)
        new_mapping(page_up(old_end), new_end - page_up(old_end));
}

/*
 * The most that a mapping of huge pages at @addr can cover. The kernel rounds @length up to the size of those pages. We
 * do not know that size, but @addr is aligned to it, so we round up to the lowest set bit of @addr.
 */
static size_t huge_length(uintptr_t addr, size_t length)
{
    return length + -length % ((addr | LARGEST_PAGE) & -(addr | LARGEST_PAGE));
}

/* Whether the file @path, or @fd if that is NULL, is on a file system of type @magic. */
static bool on_file_system(int fd, const char *path, uint32_t magic)
{
    const int saved_errno = errno;
    struct statfs system;
    const bool is = (path ? statfs(path, &system) : fstatfs(fd, &system)) == 0 && (uint32_t)system.f_type == magic;

    errno = saved_errno;
    return is;
}

static void before_mmap(uintptr_t addr, size_t length, int flags, int fd)
{
    if (!(flags & MAP_FIXED) || !attached_monitor())
        return;

    const bool huge = flags & MAP_ANONYMOUS ? flags & MAP_HUGETLB : on_file_system(fd, NULL, HUGETLBFS_MAGIC);
    lose_pages(addr, huge ? huge_length(addr, length) : length);
}

static void before_mremap(uintptr_t addr, size_t old_length, size_t new_length, int flags, uintptr_t target)
{
    if (flags & MREMAP_FIXED)
        lose_pages(target, new_length);
    if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) || (flags & MREMAP_MAYMOVE && new_length > old_length))
        lose_pages(addr, old_length);
    else
        before_shrink(addr + old_length, addr + new_length);
}

static void after_mremap(uintptr_t addr, size_t old_length, size_t new_length, uintptr_t result)
{
    after_growth(result + (result == addr ? old_length : 0), result + new_length);
}

/* Advice that is not known to be harmless counts as a discard. */
static bool keeps_pages(int advice)
{
    return (advice >= MADV_NORMAL && advice <= MADV_WILLNEED) ||
           (advice >= MADV_DONTFORK && advice <= MADV_KEEPONFORK) ||
           (advice >= ADVICE_COLD && advice <= ADVICE_POPULATE_WRITE) || advice == ADVICE_COLLAPSE ||
           advice == ADVICE_GUARD_REMOVE;
}

static void before_madvise(uintptr_t addr, size_t length, int advice)
{
    const struct hooks_monitor *const monitor = attached_monitor();

    if (!monitor || keeps_pages(advice))
        return;
    lose_pages(addr, length);
    if (advice == MADV_REMOVE && length)
        monitor->lose_files_at(addr, addr + (length - 1));
}

static void before_shmdt(uintptr_t addr)
{
    const struct hooks_monitor *const monitor = attached_monitor();

    if (monitor && addr == page_up(addr))
        monitor->lose_segment(addr);
}

/* If the size cannot be read, assume that the segment covers all the addresses above its start. */
static size_t segment_size(int id)
{
    const int saved_errno = errno;
    struct shmid_ds segment;
    const size_t size = shmctl(id, IPC_STAT, &segment) == 0 ? segment.shm_segsz : SIZE_MAX / 2;

    errno = saved_errno;
    return size;
}

/* We cannot tell whether a segment has huge pages, so we assume that it has. */
static void before_shmat(int id, uintptr_t addr, int flags)
{
    const uintptr_t start = addr - addr % (uintptr_t)SHMLBA;

    if (flags & SHM_REMAP && attached_monitor())
        lose_pages(start, huge_length(start, segment_size(id)));
}

static void after_shmat(int id, uintptr_t result)
{
    if (validating() || attached_monitor())
        new_mapping(result, segment_size(id));
}

/* The file @path, or @fd if that is NULL, is about to lose pages at or after @offset, if it reaches that far. */
static void before_cut(int fd, const char *path, off_t offset)
{
    const struct hooks_monitor *const monitor = attached_monitor();
    const int saved_errno = errno;
    struct stat file;

    /* On overlayfs, /proc may show the inode of the underlying file instead, so we invalidate all files. */
    if (monitor && (path ? stat(path, &file) : fstat(fd, &file)) == 0 && offset < file.st_size)
        monitor->lose_file(on_file_system(fd, path, OVERLAYFS_SUPER_MAGIC) ? ANY_FILE : file.st_ino);
    errno = saved_errno;
}

/* Plain allocation keeps the pages. Every other mode punches, zeroes or shifts them. */
static void before_fallocate(int fd, int mode, off_t offset)
{
    if (mode & ~FALLOC_FL_KEEP_SIZE)
        before_cut(fd, NULL, offset);
}

EXPORTED void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    before_mmap((uintptr_t)addr, len, flags, fd);

    void *const memory = NEXT(mmap)(addr, len, prot, flags, fd, offset);
    wrappers_reached |= WRAPPER_MAPPING;
    if (memory != MAP_FAILED)
        new_mapping((uintptr_t)memory, len);
    return memory;
}

EXPORTED int munmap(void *addr, size_t len)
{
    wrappers_reached |= WRAPPER_MAPPING;
    lose_pages((uintptr_t)addr, len);
    return NEXT(munmap)(addr, len);
}

EXPORTED void *mremap(void *addr, size_t old_len, size_t new_len, int flags, ...)
{
    va_list arguments;

    va_start(arguments, flags);
    void *const target = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(arguments, void *) : NULL;
    va_end(arguments);
    before_mremap((uintptr_t)addr, old_len, new_len, flags, (uintptr_t)target);

    void *const memory = NEXT(mremap)(addr, old_len, new_len, flags, target);
    wrappers_reached |= WRAPPER_MAPPING;
    if (memory != MAP_FAILED)
        after_mremap((uintptr_t)addr, old_len, new_len, (uintptr_t)memory);
    return memory;
}

EXPORTED int madvise(void *addr, size_t len, int advice)
{
    wrappers_reached |= WRAPPER_MAPPING;
    before_madvise((uintptr_t)addr, len, advice);
    return NEXT(madvise)(addr, len, advice);
}

EXPORTED void *sbrk(intptr_t delta)
{
    if (delta < 0) {
        const uintptr_t end = (uintptr_t)NEXT(sbrk)(0);

        before_shrink(end, end + (uintptr_t)delta);
    }

    void *const before = NEXT(sbrk)(delta);
    wrappers_reached |= WRAPPER_MAPPING;
    if (before != (void *)-1 && delta > 0)
        after_growth((uintptr_t)before, (uintptr_t)before + (uintptr_t)delta);
    return before;
}

EXPORTED int brk(void *addr)
{
    const uintptr_t before = (uintptr_t)NEXT(sbrk)(0);

    /* brk(NULL) only asks where the heap ends. */
    if (addr)
        before_shrink(before, (uintptr_t)addr);

    const int result = NEXT(brk)(addr);
    if (result == 0)
        after_growth(before, (uintptr_t)addr);
    return result;
}

EXPORTED void *shmat(int shmid, const void *shmaddr, int shmflg)
{
    before_shmat(shmid, (uintptr_t)shmaddr, shmflg);

    void *const memory = NEXT(shmat)(shmid, shmaddr, shmflg);
    wrappers_reached |= WRAPPER_MAPPING;
    if (memory != (void *)-1)
        after_shmat(shmid, (uintptr_t)memory);
    return memory;
}

EXPORTED int shmdt(const void *shmaddr)
{
    wrappers_reached |= WRAPPER_MAPPING;
    before_shmdt((uintptr_t)shmaddr);
    return NEXT(shmdt)(shmaddr);
}

EXPORTED int truncate(const char *file, off_t length)
{
    before_cut(-1, file, length);
    return NEXT(truncate)(file, length);
}

EXPORTED int ftruncate(int fd, off_t length)
{
    before_cut(fd, NULL, length);
    return NEXT(ftruncate)(fd, length);
}

EXPORTED int fallocate(int fd, int mode, off_t offset, off_t len)
{
    before_fallocate(fd, mode, offset);
    return NEXT(fallocate)(fd, mode, offset, len);
}

_Static_assert(sizeof(off_t) == sizeof(off64_t), "the 64 forms are the same functions");
EXPORTED void *mmap64(void *addr, size_t len, int prot, int flags, int fd, off64_t offset)
    __attribute__((alias("mmap")));
EXPORTED int truncate64(const char *file, off64_t length) __attribute__((alias("truncate")));
EXPORTED int ftruncate64(int fd, off64_t length) __attribute__((alias("ftruncate")));
EXPORTED int fallocate64(int fd, int mode, off64_t offset, off64_t len) __attribute__((alias("fallocate")));

enum { SYSCALL_ARGUMENTS = 6 };

/* For brk, returns the end of the heap before the call, which after_syscall() needs. */
static uintptr_t before_syscall(long number, const uintptr_t arg[SYSCALL_ARGUMENTS])
{
    uintptr_t heap_end = 0;

    switch (number) {
    case SYS_mmap:
        before_mmap(arg[0], arg[1], (int)arg[3], (int)arg[4]);
        break;
    case SYS_munmap:
    case SYS_remap_file_pages:
        lose_pages(arg[0], arg[1]);
        break;
    case SYS_mremap:
        before_mremap(arg[0], arg[1], arg[2], (int)arg[3], arg[4]);
        break;
    case SYS_madvise:
        before_madvise(arg[0], arg[1], (int)arg[2]);
        break;
    case SYS_process_madvise:
        /* The ranges are behind a pointer that may be invalid, so we do not read them, and invalidate everything. */
        if (!keeps_pages((int)arg[3]))
            lose_pages(0, SIZE_MAX);
        break;
    case SYS_brk:
        heap_end = (uintptr_t)NEXT(syscall)(SYS_brk, 0L);
        if (arg[0])
            before_shrink(heap_end, arg[0]);
        break;
    case SYS_shmat:
        before_shmat((int)arg[0], arg[1], (int)arg[2]);
        break;
    case SYS_shmdt:
        before_shmdt(arg[0]);
        break;
    case SYS_truncate:
        before_cut(-1, (const char *)arg[0], (off_t)arg[1]);
        break;
    case SYS_ftruncate:
        before_cut((int)arg[0], NULL, (off_t)arg[1]);
        break;
    case SYS_fallocate:
        before_fallocate((int)arg[0], (int)arg[1], (off_t)arg[2]);
        break;
    default:
        break;
    }
    return heap_end;
}

static void after_syscall(long number, const uintptr_t arg[SYSCALL_ARGUMENTS], uintptr_t heap_end, uintptr_t result)
{
    if (number == SYS_mmap)
        new_mapping(result, arg[1]);
    else if (number == SYS_mremap)
        after_mremap(arg[0], arg[1], arg[2], result);
    else if (number == SYS_brk)
        after_growth(heap_end, result);
    else if (number == SYS_shmat)
        after_shmat((int)arg[0], result);
}

/* Like libc's, this takes six arguments, however many were passed. */
EXPORTED long syscall(long sysno, ...)
{
    uintptr_t arg[SYSCALL_ARGUMENTS];
    va_list arguments;

    va_start(arguments, sysno);
    for (size_t i = 0; i < SYSCALL_ARGUMENTS; i++)
        arg[i] = va_arg(arguments, uintptr_t);
    va_end(arguments);

    const uintptr_t heap_end = before_syscall(sysno, arg);
    const long result = NEXT(syscall)(sysno, arg[0], arg[1], arg[2], arg[3], arg[4], arg[5]);
    if (result != -1)
        after_syscall(sysno, arg, heap_end, (uintptr_t)result);
    return result;
}

EXPORTED int remap_file_pages(void *start, size_t size, int prot, size_t pgoff, int flags)
{
    return (int)syscall(SYS_remap_file_pages, start, size, (long)prot, pgoff, (long)flags);
}

#if __GLIBC_PREREQ(2, 36)
EXPORTED ssize_t process_madvise(int pid_fd, const struct iovec *iov, size_t count, int advice, unsigned flags)
{
    return syscall(SYS_process_madvise, (long)pid_fd, iov, count, (long)advice, (long)flags);
}
#endif
