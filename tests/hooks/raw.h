/* System calls that no wrapper sees. */
#ifndef TESTS_HOOKS_RAW_H
#define TESTS_HOOKS_RAW_H

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>

typedef long syscall_function(long number, ...);

static syscall_function *libc_syscall;

__attribute__((constructor)) static void find_libc_syscall(void)
{
    libc_syscall = (syscall_function *)dlsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), "syscall");
}

static inline char *raw_mmap(char *at, size_t size, int flags)
{
    return (char *)libc_syscall(SYS_mmap, at, size, (long)(PROT_READ | PROT_WRITE),
                                (long)(MAP_PRIVATE | MAP_ANONYMOUS | flags), -1L, 0L);
}

static inline long raw_munmap(char *at, size_t size)
{
    return libc_syscall(SYS_munmap, at, size);
}

#endif
