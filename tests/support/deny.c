#include "deny.h"

#include <linux/filter.h>
#include <linux/membarrier.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "harness.h"

/* Fail system call @number with @error if the low half of its argument @argument, under @mask, is @value. */
static void deny(unsigned number, unsigned argument, uint32_t mask, uint32_t value, unsigned error)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + sizeof(uint64_t) * argument),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {ARRAY_SIZE(steps), steps};

    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

void deny_userfaultfd(void)
{
    deny(SYS_userfaultfd, 0, 0, 0, EPERM);
}

void deny_membarrier(void)
{
    deny(SYS_membarrier, 0, UINT32_MAX, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, ENOSYS);
}

void deny_all_membarriers(void)
{
    deny(SYS_membarrier, 0, 0, 0, EPERM);
}

void deny_procmap_query(void)
{
    deny(SYS_ioctl, 1, 0xffff, _IO('f', 17), ENOTTY);
}

void deny_probe(void)
{
    deny(SYS_ioctl, 1, UINT32_MAX, UFFDIO_WRITEPROTECT, EINVAL);
}

void deny_mmap(void)
{
    /* A slab grows by mapping a huge page, and as much again to align it. Other sizes must work, for sanitizers. */
    deny(SYS_mmap, 1, UINT32_MAX, 4 * MIB, ENOMEM);
}
