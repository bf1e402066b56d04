/* pincache-run: set the environment that puts UCX, libfabric, Open MPI and plain verbs on pincache, and exec. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <pincache/pincache.h>

#include "base/compiler.h"
#include "environment.h"
#include "stacks.h"

static const char usage[] =
    "Usage: pincache-run [--stats] [--remote] [--skip STACK] [--dry-run] [--] PROGRAM [ARGUMENT...]\n"
    "\n"
    "Run PROGRAM with pincache as the registration cache of UCX, libfabric, Open MPI and libibverbs.\n"
    "Under MPI it comes after the launcher: mpirun -n 2 pincache-run ./program\n"
    "\n"
    "  --stats       end with each cache's statistics, and advice\n"
    "  --remote      also cache the remote keys of a program that calls libibverbs itself; such\n"
    "                a key then outlives ibv_dereg_mr, and may cover more than was registered\n"
    "  --skip STACK  leave ucx, libfabric, openmpi or verbs as it is; may be given again\n"
    "  --dry-run     print the variables and the command, and run nothing\n"
    "  --help, --version\n"
    "\n"
    "The exit status is PROGRAM's; or 125 if pincache-run fails, 126 if PROGRAM cannot be run,\n"
    "and 127 if it is not found.\n";

/* Open MPI comes first: serve_openmpi() may run ompi_info, which should not get the libraries that the rest preload. */
static const struct stack {
    const char *name;
    bool (*serve)(const char *libraries);
    bool has_cache; /* of its own, which serve() turns off */
} stacks[] = {
    {"openmpi", serve_openmpi, true},
    {"ucx", serve_ucx, true},
    {"libfabric", serve_libfabric, true},
    {"verbs", serve_verbs, false},
};

struct options {
    bool stats, remote, dry_run, skip[ARRAY_SIZE(stacks)];
    char **command;
};

static _Noreturn void finish_output(void)
{
    if (fflush(stdout) || ferror(stdout))
        die(STATUS_FAILED, "cannot write the output: %m");
    exit(0);
}

static void read_skip(const char *list, struct options *options)
{
    char *rest = text("%s", list);

    for (const char *name; (name = strsep(&rest, ","));) {
        size_t i = 0;

        while (i < ARRAY_SIZE(stacks) && strcmp(name, stacks[i].name) != 0)
            i++;
        if (i == ARRAY_SIZE(stacks))
            die(STATUS_FAILED, "--skip takes ucx, libfabric, openmpi or verbs, not \"%s\"", name);
        options->skip[i] = true;
    }
}

static struct options read_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"stats", no_argument, NULL, 's'},
        {"remote", no_argument, NULL, 'r'},
        {"skip", required_argument, NULL, 'k'},
        {"dry-run", no_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {0},
    };
    struct options options = {0};

    for (int option, at = optind; (option = getopt_long(argc, argv, "+:h", known, NULL)) != -1; at = optind) {
        switch (option) {
        case 's':
            options.stats = true;
            break;
        case 'r':
            options.remote = true;
            break;
        case 'k':
            read_skip(optarg, &options);
            break;
        case 'd':
            options.dry_run = true;
            break;
        case 'h':
            fputs(usage, stdout);
            finish_output();
        case 'v':
            puts("pincache-run " PINCACHE_VERSION_STRING);
            finish_output();
        case ':':
            die(STATUS_FAILED, "--skip takes ucx, libfabric, openmpi or verbs");
        default:
            die(STATUS_FAILED, "unknown option %s; see pincache-run --help", argv[at]);
        }
    }
    if (optind >= argc)
        die(STATUS_FAILED, "no program to run; usage: pincache-run [OPTION...] [--] PROGRAM [ARGUMENT...], or --help");
    options.command = argv + optind;
    return options;
}

/* The libraries are found from this program's own place, so that an installation can be moved as a whole. */
static const char *find_libraries(void)
{
    char path[PATH_MAX];

    if (!realpath("/proc/self/exe", path))
        die(STATUS_FAILED, "cannot find its own file by /proc/self/exe: %m; mount /proc");
    *strrchr(path, '/') = '\0';
    const char *const expected = text("%s/%s", path, LIBRARY_DIRECTORY);
    if (!realpath(expected, path))
        die(STATUS_FAILED, "cannot find the libraries in %s: %m; install pincache again", expected);
    if (strchr(path, ':'))
        die(STATUS_FAILED, "nothing can be loaded from a directory with a colon in its name; move %s", path);
    return text("%s", path);
}

/* The file that execvp() will run, opened; or -1. */
static int open_program(const char *name)
{
    const char *const search = value_of("PATH");
    char *rest = text("%s", search ? search : "/bin:/usr/bin");

    for (const char *directory; (directory = strsep(&rest, ":"));) {
        const char *const path = strchr(name, '/') || !*directory ? name : text("%s/%s", directory, name);

        if (access(path, X_OK) == 0)
            return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    }
    return -1;
}

static bool is_static(int file)
{
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;

    if (pread(file, &header, sizeof(header), 0) != sizeof(header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_phentsize != sizeof(segment))
        return false;
    for (size_t i = 0; i < header.e_phnum; i++)
        if (pread(file, &segment, sizeof(segment), (off_t)(header.e_phoff + i * sizeof(segment))) != sizeof(segment) ||
            segment.p_type == PT_INTERP)
            return false;
    return true;
}

static bool changes_identity(int file)
{
    struct stat status;

    return fstat(file, &status) == 0 && ((status.st_mode & S_ISUID && status.st_uid != getuid()) ||
                                         (status.st_mode & S_ISGID && status.st_gid != getgid()));
}

/* This only warns. The variables are still set, because the program may start others that can be preloaded into. */
static void warn_if_nothing_can_be_preloaded(const char *name)
{
    const int file = open_program(name);

    if (file < 0)
        return;
    if (is_static(file) || changes_identity(file))
        warn("%s is %s, so nothing is preloaded into it, and UCX, libfabric or Open MPI inside it would have no cache; "
             "if it uses them, run it without pincache-run",
             name, is_static(file) ? "linked statically" : "set-user-ID or set-group-ID");
    close(file);
}

/* Set the variables of each stack that is not skipped, and list those stacks in PINCACHE_RUN for our libraries. */
static void serve_stacks(const struct options *options, const char *libraries)
{
    const char *const outer = value_of("PINCACHE_RUN");
    const char *served = options->remote ? ",remote" : "";

    for (size_t i = 0; i < ARRAY_SIZE(stacks); i++) {
        const bool too_late = options->skip[i] && stacks[i].has_cache && list_has(outer, ",", stacks[i].name);

        if (too_late)
            warn("cannot skip %s, whose cache an outer pincache-run has turned off", stacks[i].name);
        if (too_late || (!options->skip[i] && stacks[i].serve(libraries)))
            served = text("%s,%s", served, stacks[i].name);
    }
    set("PINCACHE_RUN", *served ? served + 1 : "none");
}

int main(int argc, char **argv)
{
    const struct options options = read_options(argc, argv);
    const char *const libraries = find_libraries();

    serve_stacks(&options, libraries);
    preload_hooks(libraries);
    if (options.stats)
        set("PINCACHE_STATS", "advice");
    warn_if_nothing_can_be_preloaded(options.command[0]);
    if (options.dry_run) {
        print_plan(options.command);
        finish_output();
    }
    execvp(options.command[0], options.command);
    die(errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN, "cannot run %s: %m", options.command[0]);
}
