/* Usage: restricted RESTRICTION PROGRAM [ARGUMENT...]. Run a program as on a stricter or older machine. */
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/deny.h"
#include "support/harness.h"

/* The whole call, unlike deny_membarrier(): liburcu, which is yet to load, aborts if only a part is missing. */
static void deny_all_membarriers(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {COUNT_OF(steps), steps};

    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

/* It fails for those who never had it. */
static void deny_ipc_lock(void)
{
    prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK, 0, 0, 0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*impose)(void);
    } restrictions[] = {
        {"no-userfaultfd", deny_userfaultfd},
        {"no-membarrier", deny_all_membarriers},
        {"no-procmap-query", deny_procmap_query},
        {"no-ipc-lock", deny_ipc_lock},
    };

    for (size_t i = 0; argc > 2 && i < COUNT_OF(restrictions); i++) {
        if (strcmp(argv[1], restrictions[i].name) == 0) {
            restrictions[i].impose();
            execv(argv[2], argv + 2);
        }
    }
    return 125;
}
