/* pincache-info: why caching is off or slow on this machine, and what to do about it. */
#include <getopt.h>
#include <stdlib.h>

#include "checks.h"
#include "report.h"

enum { EXIT_USAGE = 2 };

static const char usage[] = "usage: pincache-info [--json]\n"
                            "       pincache-info [--json] --report FILE...\n";
static const char help[] =
    "\n"
    "Say whether pincache works here and what slows it down, each problem with its remedy. Run it as the user, in the\n"
    "container and with the environment that the program has.\n"
    "\n"
    "  --report     sum a job's statistics files (see PINCACHE_STATS_FILE), and say what to do; - is standard input\n"
    "  --json       print the findings as JSON\n"
    "  --version    print the version\n"
    "  --help       print this\n"
    "\n"
    "The exit status is 0 if a cache can be opened, 1 if not, and 2 for bad arguments. With --report, it is 1\n"
    "if a file cannot be read or is not pincache's.\n";

static void check_backend(void (*check)(void), const char *topic, const char *needs)
{
    if (check) {
        check();
        return;
    }
    finding(topic, STATUS_NOTE, "pincache was built without this backend");
    finding_remedy("Install the development files of %s, and build pincache again.", needs);
    finding_flag("works", false);
}

static int check_machine(bool json)
{
    findings_begin(json);
    check_version();
    const bool opens = check_settings();
    check_monitor();
    check_memory();
    check_mprotect();
    check_vector();
    check_membarrier();
    check_memlock();
    check_backend(check_verbs, "rdma", "libibverbs");
    check_backend(check_uring, "io_uring", "liburing 2.2 or later");
    findings_end();
    return opens ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"report", no_argument, NULL, 'r'},
                                            {"version", no_argument, NULL, 'V'},
                                            {"help", no_argument, NULL, 'h'},
                                            {TRY_MEMORY_OPTION, no_argument, NULL, 't'},
                                            {NULL, 0, NULL, 0}};
    bool json = false, report = false;
    int option;

    while ((option = getopt_long(argc, argv, "hV", options, NULL)) == 'j' || option == 'r') {
        json |= option == 'j';
        report |= option == 'r';
    }
    if (option == 't')
        try_memory();
    if (option == 'h') {
        printf("%s%s", usage, help);
        return EXIT_SUCCESS;
    }
    if (option == 'V') {
        printf("pincache-info %s\n", pincache_version());
        return EXIT_SUCCESS;
    }
    if (option == -1 && report && optind < argc)
        return report_on_files(argv + optind, json) ? EXIT_SUCCESS : EXIT_FAILURE;
    if (option == -1 && !report && optind == argc)
        return check_machine(json);
    if (option == -1 && report)
        fputs("pincache-info: --report needs the files that a job wrote under PINCACHE_STATS_FILE\n", stderr);
    else if (option == -1)
        fprintf(stderr, "pincache-info: unexpected argument '%s'\n", argv[optind]);
    fputs(usage, stderr);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    const int status = run(argc, argv);

    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    perror("pincache-info: cannot write");
    return EXIT_FAILURE;
}
