/* The calls that make mappings. Only pages that are new are reported, as the others may have valid regions. */
#include <stdarg.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hooks/hooks.h"

/* The whole pages that growth from @old_end to @new_end adds. */
static void grown(uintptr_t old_end, uintptr_t new_end)
{
    const uintptr_t first = old_end + -old_end % getauxval(AT_PAGESZ);

    if (first < new_end)
        mapped((const void *)first, new_end - first);
}

EXPORTED void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    __typeof__(&mmap) const next = NEXT(mmap);
    void *const memory = next ? next(addr, len, prot, flags, fd, offset)
                              : (void *)syscall(SYS_mmap, addr, len, (long)prot, (long)flags, (long)fd, offset);

    wrappers_passed |= WRAPPER_MMAP;
    if (memory != MAP_FAILED)
        mapped(memory, len);
    return memory;
}

EXPORTED void *mmap64(void *addr, size_t len, int prot, int flags, int fd, off64_t offset)
    __attribute__((alias("mmap")));

EXPORTED void *mremap(void *addr, size_t old_len, size_t new_len, int flags, ...)
{
    va_list arguments;

    va_start(arguments, flags);
    void *const wanted = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(arguments, void *) : NULL;
    va_end(arguments);

    void *const memory = NEXT(mremap)(addr, old_len, new_len, flags, wanted);
    wrappers_passed |= WRAPPER_MREMAP;
    if (memory != MAP_FAILED)
        grown((uintptr_t)memory + (memory == addr ? old_len : 0), (uintptr_t)memory + new_len);
    return memory;
}

EXPORTED void *sbrk(intptr_t delta)
{
    void *const before = NEXT(sbrk)(delta);

    wrappers_passed |= WRAPPER_SBRK;
    if (before != (void *)-1 && delta > 0)
        grown((uintptr_t)before, (uintptr_t)before + (uintptr_t)delta);
    return before;
}

EXPORTED int brk(void *addr)
{
    const uintptr_t before = (uintptr_t)NEXT(sbrk)(0);
    const int result = NEXT(brk)(addr);

    if (result == 0)
        grown(before, (uintptr_t)addr);
    return result;
}

EXPORTED void *shmat(int shmid, const void *shmaddr, int shmflg)
{
    void *const memory = NEXT(shmat)(shmid, shmaddr, shmflg);
    struct shmid_ds segment;

    wrappers_passed |= WRAPPER_SHMAT;
    if (memory == (void *)-1)
        return memory;

    const int saved_errno = errno;
    /* A region too many dies if the size cannot be had. */
    mapped(memory, shmctl(shmid, IPC_STAT, &segment) == 0 ? segment.shm_segsz : UINTPTR_MAX - (uintptr_t)memory);
    errno = saved_errno;
    return memory;
}
