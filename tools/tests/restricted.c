/* Usage: restricted RESTRICTION PROGRAM [ARGUMENT...]. Run a program as on a stricter or older machine. */
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "support/deny.h"
#include "support/harness.h"

/* The call fails for an ordinary user, who lacks the capability anyway. */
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

    for (size_t i = 0; argc > 2 && i < ARRAY_SIZE(restrictions); i++) {
        if (strcmp(argv[1], restrictions[i].name) == 0) {
            restrictions[i].impose();
            execv(argv[2], argv + 2);
        }
    }
    return 125;
}
