/*
 * Which monitor caches which kind of memory on this machine, by trial.
 *
 * The hooks work only if they are loaded before libc, so the trials are made by a new run of this program, which writes
 * its table to a pipe.
 */
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/compiler.h"
#include "checks.h"
#include "config/environment.h"

enum { CACHED = 'y', UNCACHED = 'n', UNTRIED = '-' };
enum kind { HEAP, ANONYMOUS, STACK, BSS, DATA, LIBRARY, PRIVATE_FILE, SHARED, SYSTEM_V, HUGETLB, UNREADABLE, KINDS };

static const struct {
    const char *key, *label;
} kinds[KINDS] = {
    [HEAP] = {"heap", "malloc"},
    [ANONYMOUS] = {"anonymous", "private anonymous mmap"},
    [STACK] = {"stack", "stack"},
    [BSS] = {"bss", "the program's .bss"},
    [DATA] = {"data", "the program's .data"},
    [LIBRARY] = {"library", "a library's .data"},
    [PRIVATE_FILE] = {"file", "private file mapping"},
    [SHARED] = {"shared", "shared mapping"},
    [SYSTEM_V] = {"system_v", "System V segment"},
    [HUGETLB] = {"hugetlb", "private hugetlb"},
    [UNREADABLE] = {"unreadable", "unreadable (a device's)"},
};

static const enum pincache_monitor monitors[] = {PINCACHE_MONITOR_AUTO, PINCACHE_MONITOR_WIDE, PINCACHE_MONITOR_HOOKS};

/* Wider than two of the largest pages, so that its middle shares no page with another section. */
enum { STATIC_BYTES = 3 << 16 };

static char *map_byte(int protection, int flags, int fd)
{
    char *const memory = mmap(NULL, 1, protection, flags, fd, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static char *attach_segment(void)
{
    const int id = shmget(IPC_PRIVATE, 1, 0600);
    char *const memory = shmat(id, NULL, 0);

    shmctl(id, IPC_RMID, NULL);
    return (intptr_t)memory == -1 ? NULL : memory;
}

/* A byte of @kind, or NULL if this machine has none to give. It is never freed, as the process is about to end. */
static char *obtain(enum kind kind, char *on_stack)
{
    static char zeroed[STATIC_BYTES], initialised = 1;
    const int writable = PROT_READ | PROT_WRITE;

    switch (kind) {
    case HEAP:
        return malloc(1);
    case ANONYMOUS:
        return map_byte(writable, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    case STACK:
        return on_stack;
    case BSS:
        return zeroed + STATIC_BYTES / 2;
    case DATA:
        return &initialised;
    case LIBRARY:
        return (char *)stdin;
    case PRIVATE_FILE:
        return map_byte(writable, MAP_PRIVATE, open("/bin/sh", O_RDONLY | O_CLOEXEC));
    case SHARED:
        return map_byte(writable, MAP_SHARED | MAP_ANONYMOUS, -1);
    case SYSTEM_V:
        return attach_segment();
    case HUGETLB:
        return map_byte(writable, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_POPULATE, -1);
    default:
        return map_byte(PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    }
}

/* Acquires twice before the lookup, as the last page of the heap goes uncached at its first use. */
static bool is_cached(struct pincache *cache, const char *byte)
{
    struct pincache_lease *lease = NULL;

    for (int use = 0; use < 2; use++)
        if (pincache_acquire(cache, byte, 1, 0, &lease) == 0)
            pincache_release(lease);
    if (pincache_lookup(cache, byte, 1, 0, &lease))
        return false;
    pincache_release(lease);
    return true;
}

struct table {
    char results[ARRAY_SIZE(monitors)][KINDS];
};

static struct table untried(void)
{
    struct table table;

    memset(&table, UNTRIED, sizeof(table));
    return table;
}

static void try_monitor(enum pincache_monitor monitor, char *const bytes[KINDS], char results[KINDS])
{
    struct pincache_stats stats = {.struct_size = sizeof(stats)};
    struct pincache *cache;

    if (trial_open(monitor, &cache))
        return;
    /* If the hooks are not in force, WIDE falls back to another monitor. Its column is then left untried. */
    pincache_get_stats(cache, &stats);
    for (size_t kind = 0; kind < KINDS && (monitor == PINCACHE_MONITOR_AUTO || stats.monitor == monitor); kind++) {
        if (bytes[kind])
            results[kind] = is_cached(cache, bytes[kind]) ? CACHED : UNCACHED;
        pincache_flush(cache);
    }
    pincache_close(cache);
}

_Noreturn void try_memory(void)
{
    struct table table = untried();
    char on_stack = 0, *bytes[KINDS];

    for (enum kind kind = 0; kind < KINDS; kind++)
        bytes[kind] = obtain(kind, &on_stack);
    for (size_t i = 0; i < ARRAY_SIZE(monitors); i++)
        try_monitor(monitors[i], bytes, table.results[i]);
    _exit(write(STDOUT_FILENO, &table, sizeof(table)) == sizeof(table) ? EXIT_SUCCESS : EXIT_FAILURE);
}

static struct table run_trials(void)
{
    char *const arguments[] = {"pincache-info", "--" TRY_MEMORY_OPTION, NULL};
    posix_spawn_file_actions_t actions;
    struct table table = untried();
    int ends[2];
    pid_t child;

    if (pipe2(ends, O_CLOEXEC))
        return table;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    const int error = posix_spawn(&child, "/proc/self/exe", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (!error && read(ends[0], &table, sizeof(table)) != sizeof(table))
        table = untried();
    if (!error)
        waitpid(child, NULL, 0);
    close(ends[0]);
    return table;
}

/* Changes LD_PRELOAD for good, which is harmless as no other check starts a program. */
static void preload_hooks(void)
{
    const char *const others = getenv("LD_PRELOAD");
    char list[TEXT_BYTES];

    snprintf(list, sizeof(list), "%s %s", hooks_path(), others ? others : "");
    setenv("LD_PRELOAD", list, 1);
}

static void print_json(const struct table *table)
{
    for (size_t i = 0; i < ARRAY_SIZE(monitors); i++) {
        printf(", \"%s\": {", environment_monitor_name(monitors[i]));
        for (size_t kind = 0; kind < KINDS; kind++) {
            const char result = table->results[i][kind];

            printf("%s\"%s\": %s", kind ? ", " : "", kinds[kind].key,
                   result == CACHED     ? "true"
                   : result == UNCACHED ? "false"
                                        : "null");
        }
        putchar('}');
    }
}

static void print_table(const struct table *table)
{
    printf("%*s%-24s", FINDING_INDENT, "", "");
    for (size_t i = 0; i < ARRAY_SIZE(monitors); i++)
        printf("%7s", environment_monitor_name(monitors[i]));
    for (size_t kind = 0; kind < KINDS; kind++) {
        printf("\n%*s%-24s", FINDING_INDENT, "", kinds[kind].label);
        for (size_t i = 0; i < ARRAY_SIZE(monitors); i++) {
            const char result = table->results[i][kind];

            printf("%7s", result == CACHED ? "yes" : result == UNCACHED ? "no" : "-");
        }
    }
    putchar('\n');
}

void check_memory(void)
{
    preload_hooks();
    const struct table table = run_trials();

    finding("memory", STATUS_OK,
            "what each value of PINCACHE_MONITOR caches here; wide and hooks have libpincache-hooks preloaded, and - "
            "could not be tried");
    if (findings_are_json())
        print_json(&table);
    else
        print_table(&table);
}
