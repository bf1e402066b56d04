/* The warning about uncached memory, the statistics file, and the advice at the end of a process. */
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "support/null_backend.h"
#include "support/recorder.h"

static char directory[] = "/tmp/pincache-test-XXXXXX", path[PATH_MAX];

static void assert_has(const char *text, const char *word)
{
    if (!strstr(text, word))
        fail_msg("no '%s' in '%s'", word, text);
}

/* Valid until the next call. A missing file is empty. */
static const char *contents(const char *name)
{
    static char text[1 << 20];
    const int fd = open(name, O_RDONLY);
    const ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof(text) - 1);

    CHECK(length >= 0 && (fd < 0 || close(fd) == 0));
    text[length] = 0;
    return text;
}

static uint64_t number_in(const char *line, const char *name)
{
    char key[64];

    snprintf(key, sizeof(key), "\"%s\":", name);
    assert_has(line, key);
    return strtoull(strstr(line, key) + strlen(key), NULL, 10);
}

static const char *last_line(void)
{
    const char *const text = contents(path);

    assert_true(*text && text[strlen(text) - 1] == '\n');
    const char *const before = memrchr(text, '\n', strlen(text) - 1);
    return before ? before + 1 : text;
}

static void begin_file(void)
{
    unlink(path);
    setenv("PINCACHE_STATS_FILE", path, 1);
}

static char *map_shared(const char *name)
{
    const int fd = memfd_create(name, 0);

    CHECK(fd >= 0 && ftruncate(fd, (off_t)PAGE) == 0);
    char *const memory = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(memory != MAP_FAILED && close(fd) == 0);
    return memory;
}

static void use_often(struct recorder *recorder, const void *addr, unsigned flags, size_t times)
{
    while (times--)
        use(recorder, addr, 100, flags);
}

/* What a cache prints on stderr while @addr is used @times. */
static const char *said_of(enum pincache_monitor monitor, const void *addr, unsigned flags, size_t times)
{
    struct recorder *const recorder = recorder_open(monitor, PINCACHE_RECLAIM_THREAD);

    capture_begin();
    use_often(recorder, addr, flags, times);
    recorder_close(recorder);
    return capture_end();
}

TEST(test_memory_that_keeps_going_uncached_gets_one_warning)
{
    require_monitor();
    char *const window = map_shared("window"), *const device = map_pages(1);
    const char *said = said_of(PINCACHE_MONITOR_KERNEL, window, 0, 500);

    assert_int_equal(occurrences(said, "\n"), 1);
    assert_has(said, "pincache: /memfd:window");
    assert_has(said, "because it is shared memory");
    assert_has(said, "the environment variable PINCACHE_MONITOR=wide");
    assert_has(said, "the C constant PINCACHE_STABLE");
    assert_has(said, "[cache recorder, pid ");

    assert_int_equal(mprotect(device, PAGE, PROT_NONE), 0);
    said = said_of(PINCACHE_MONITOR_KERNEL, device, 0, 500);
    assert_int_equal(occurrences(said, "\n"), 1);
    assert_has(said, "pincache_acquire_tagged");
    munmap(window, PAGE);
    unmap_pages(device, 1);
}

TEST(test_what_is_rare_or_intended_gets_no_warning)
{
    require_monitor();
    char *const window = map_shared("window");

    assert_string_equal(said_of(PINCACHE_MONITOR_KERNEL, window, 0, 10), "");
    assert_string_equal(said_of(PINCACHE_MONITOR_KERNEL, window, PINCACHE_UNCACHED, 100), "");
    assert_string_equal(said_of(PINCACHE_MONITOR_OFF, window, 0, 100), "");
    setenv("PINCACHE_LOG", "off", 1);
    assert_string_equal(said_of(PINCACHE_MONITOR_KERNEL, window, 0, 100), "");
    unsetenv("PINCACHE_LOG");
    munmap(window, PAGE);
}

TEST(test_the_final_line_has_the_counts_and_the_mappings)
{
    char *const often = map_shared("often \"quoted\" \xff"), *const cached = map_pages(1);

    begin_file();
    struct recorder *const recorder = open_manual();
    use_often(recorder, cached, 0, 8);
    use_often(recorder, often, PINCACHE_UNCACHED, 5);
    recorder_close(recorder);

    const char *const line = last_line();
    assert_int_equal(number_in(line, "format"), 1);
    assert_int_equal(number_in(line, "pid"), getpid());
    assert_int_equal(number_in(line, "hits"), 7);
    assert_int_equal(number_in(line, "misses"), 1);
    assert_int_equal(number_in(line, "uncached"), 5);
    assert_int_equal(number_in(line, "asked"), 5);
    assert_int_equal(number_in(line, "unpins"), 6);
    assert_int_equal(number_in(line, "total_pinned_bytes"), 6 * PAGE);
    assert_has(line, "\"name\":\"recorder\"");
    assert_has(line, "\"final\":true");
    assert_has(line, "\"max_bytes\":null");
    assert_has(line, "\"max_idle_ms\":null");
    assert_has(line, "{\"mapping\":\"anonymous memory\",\"reason\":\"miss\",\"count\":1,");
    assert_has(line, "/memfd:often \\\"quoted\\\" \\ufffd (deleted)\",\"reason\":\"asked\",\"count\":5,");
    munmap(often, PAGE);
    unmap_pages(cached, 1);
}

static int pin_slowly_if_noted(struct recorder *recorder, struct registration *registration)
{
    if (registration->region.addr == recorder->shared)
        usleep(1000);
    return 0;
}

TEST(test_the_worst_mapping_is_not_lost_among_many)
{
    char *const worst = map_shared("worst"), name[16];

    begin_file();
    struct recorder *const recorder = open_manual();
    recorder->shared = worst;
    recorder->on_pin = pin_slowly_if_noted;
    for (unsigned i = 0; i < 100; i++) {
        snprintf(name, sizeof(name), "once-%u", i);
        char *const once = map_shared(name);
        use_often(recorder, once, PINCACHE_UNCACHED, 1);
        munmap(once, PAGE);
        use_often(recorder, worst, PINCACHE_UNCACHED, i >= 50);
    }
    recorder_close(recorder);
    assert_has(last_line(), "/memfd:worst (deleted)\",\"reason\":\"asked\",\"count\":50,");
    munmap(worst, PAGE);
}

TEST(test_the_path_takes_the_process_host_and_rank_and_outlasts_chdir)
{
    char host[HOST_NAME_MAX + 1], expected[PATH_MAX];
    const int start = open(".", O_PATH);

    CHECK(gethostname(host, sizeof(host)) == 0 && chdir(directory) == 0);
    snprintf(expected, sizeof(expected), "%s/%d-%s-12-%%p-%%j%%", directory, getpid(), host);
    setenv("PINCACHE_STATS_FILE", " %p-%h-%r-%%p-%j%\r", 1);
    setenv("OMPI_COMM_WORLD_RANK", "12", 1);
    struct recorder *const recorder = open_manual();
    CHECK(fchdir(start) == 0 && close(start) == 0);
    recorder_close(recorder);
    unsetenv("OMPI_COMM_WORLD_RANK");
    assert_int_equal(number_in(contents(expected), "rank"), 12);
    unlink(expected);
}

TEST(test_a_path_that_cannot_be_written_is_one_warning)
{
    char fifo[PATH_MAX];

    snprintf(fifo, sizeof(fifo), "%s/fifo", directory);
    assert_int_equal(mkfifo(fifo, 0600), 0);
    const char *const paths[] = {"/no/such/directory/file", directory, "/dev/full", fifo};
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        setenv("PINCACHE_STATS_FILE", paths[i], 1);
        capture_begin();
        for (int caches = 0; caches < 3; caches++)
            recorder_close(open_manual());
        const char *const said = capture_end();
        assert_int_equal(occurrences(said, "\n"), 1);
        assert_has(said, paths[i]);
        assert_has(said, "PINCACHE_STATS_FILE");
    }
    unlink(fifo);
}

TEST(test_nothing_is_left_after_the_close)
{
    begin_file();
    /* A sanitizer starts a thread of its own with the first of ours. */
    recorder_close(open_manual());
    const size_t threads = status_of("Threads"), descriptors = open_descriptors();

    recorder_close(open_manual());
    assert_int_equal(status_of("Threads"), threads);
    assert_int_equal(open_descriptors(), descriptors);
}

/* How many threads have descriptor @fd. */
static size_t tables_with(int fd)
{
    char pattern[64];
    glob_t found;

    snprintf(pattern, sizeof(pattern), "/proc/self/task/*/fd/%d", fd);
    glob(pattern, 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

TEST(test_the_writer_cannot_reach_the_programs_descriptors)
{
    enum { CLOSE_RANGE = 436 };

    if (syscall(CLOSE_RANGE, ~0U, ~0U, 0) != 0)
        lacks("close_range", errno);
    begin_file();
    struct recorder *const recorder = open_manual();
    const int own = memfd_create("own", 0);

    WAIT_UNTIL(tables_with(own) == status_of("Threads") - 1);
    recorder_close(recorder);
    assert_int_equal(tables_with(own), status_of("Threads"));
    close(own);
}

/* Run @body in a child that then calls exit(), as a return from main() does. */
static pid_t start_child(void (*body)(void))
{
    fflush(NULL);
    const pid_t child = fork();

    CHECK(child >= 0);
    if (child == 0) {
        alarm(60);
        body();
        exit(0);
    }
    return child;
}

static int status_at_end(pid_t child)
{
    int status;

    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

static int pin_for_ever(struct recorder *recorder, struct registration *registration)
{
    (void)recorder, (void)registration;
    return pause();
}

/*
 * Points the low descriptors at a file of its own, all but one that contents() needs. Checks that the next line of
 * statistics does not land in that file. Then hits once more, and gets stuck in a pin.
 */
static void shuffle_hit_and_hang(void)
{
    struct recorder *const recorder = open_manual(), *const unused = open_manual();
    struct stat own;

    use(recorder, fake_page(0), 1, 0);
    for (int fd = 3; fd < 1024; fd++)
        close(fd);
    CHECK(unused && memfd_create("own", 0) == 3);
    for (int fd = 4; fd < 1024; fd++)
        CHECK(fd == 900 || dup2(3, fd) == fd || errno == EBADF);
    use_often(recorder, fake_page(0), 0, 41);
    WAIT_UNTIL(strstr(contents(path), "\"hits\":41"));
    CHECK(fstat(3, &own) == 0 && own.st_size == 0);
    use(recorder, fake_page(0), 1, 0);
    recorder->on_pin = pin_for_ever;
    use(recorder, lone_page(1), 1, 0);
}

TEST(test_a_job_that_is_stuck_and_killed_leaves_its_lines)
{
    begin_file();
    const pid_t child = start_child(shuffle_hit_and_hang);

    WAIT_UNTIL(strstr(contents(path), "\"hits\":42"));
    kill(child, SIGKILL);
    assert_int_equal(status_at_end(child), SIGKILL);
    assert_has(last_line(), "\"final\":false");
    assert_true(occurrences(contents(path), "\n") >= 2);
    assert_int_equal(occurrences(contents(path), "\"cache\":2"), 0);
}

static void do_nothing(void)
{
}

/* Does not use the recorder, as ASan would report its handles as leaks. */
static void use_two_caches_fork_and_never_close(void)
{
    const struct pincache_backend backend = {sizeof(backend), .pin = pin_nothing, .unpin = unpin_nothing};
    const struct pincache_config config = {sizeof(config), .backend = &backend, .monitor = PINCACHE_MONITOR_OFF};
    static struct pincache *caches[2];
    struct pincache_lease *lease;

    for (size_t i = 0; i < ARRAY_SIZE(caches); i++) {
        CHECK(pincache_open(&config, &caches[i]) == 0);
        for (int uses = 0; uses < 20; uses++) {
            CHECK(pincache_acquire(caches[i], fake_page(uses < 11), 1, uses < 11 ? PINCACHE_STABLE : 0, &lease) == 0);
            pincache_release(lease);
        }
    }
    CHECK(status_at_end(start_child(do_nothing)) == 0);
}

TEST(test_caches_that_are_never_closed_speak_once_at_exit)
{
    begin_file();
    setenv("PINCACHE_STATS", "advice", 1);
    capture_begin();
    const int status = status_at_end(start_child(use_two_caches_fork_and_never_close));
    const char *const said = capture_end();
    unsetenv("PINCACHE_STATS");

    if (status != 0)
        fail_msg("status %d after '%s'", status, said);
    assert_int_equal(occurrences(contents(path), "\"final\":true"), 2);
    assert_int_equal(occurrences(said, "pincache: hits=10 misses=1 uncached=9 "), 2);
    assert_int_equal(occurrences(said, "pincache: advice: 50.0% of 40 acquires hit"), 1);
    assert_int_equal(occurrences(said, " went uncached 18 times"), 1);
    assert_has(said, "because the monitor is off");
}

/* Under ASan, the exit status tells whether anything looked like a leak. */
TEST(test_an_exit_with_open_caches_is_silent_by_default)
{
    unsetenv("PINCACHE_STATS_FILE");
    capture_begin();
    const int status = status_at_end(start_child(use_two_caches_fork_and_never_close));
    assert_null(strstr(capture_end(), "pincache"));
    assert_int_equal(status, 0);
}

TEST(test_the_advice_comes_with_the_last_close)
{
    unsetenv("PINCACHE_STATS_FILE");
    setenv("PINCACHE_STATS", "advice", 1);
    struct recorder *const small = open_limited(4 * PAGE, 0, PINCACHE_RECLAIM_MANUAL), *const other = open_manual();
    unsetenv("PINCACHE_STATS");

    for (size_t i = 0; i < 100; i++)
        use(small, lone_page(i % 10), 1, 0);
    capture_begin();
    recorder_close(small);
    assert_null(strstr(capture_end(), "advice"));
    capture_begin();
    recorder_close(other);
    const char *const said = capture_end();
    assert_has(said, "because regions are evicted before their next use");
    assert_has(said, "PINCACHE_MAX_BYTES");
}

static void open_and_close_many(struct crew *crew, size_t index)
{
    (void)crew;
    for (int i = 0; i < 10; i++) {
        struct recorder *const recorder = open_manual();

        use_often(recorder, fake_page(index), 0, 4);
        recorder_close(recorder);
    }
}

TEST(test_pincache_info_sums_what_many_caches_append_to_one_file)
{
    char program[PATH_MAX] = "", *command, report[4096] = "";
    struct crew crew;

    begin_file();
    crew_start(&crew, 4, open_and_close_many, NULL);
    crew_join(&crew);
    CHECK(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
    *strrchr(program, '/') = 0;
    CHECK(asprintf(&command, "'%s/../pincache-info' --report %s 2>&1", program, path) > 0);
    FILE *const output = popen(command, "r"); /* NOLINT(cert-env33-c): the command is our own */
    CHECK(output && fread(report, 1, sizeof(report) - 1, output) && pclose(output) == 0);
    free(command);
    assert_ptr_equal(strstr(report, "40 caches in 1 process: 75.0% of 160 acquires hit"), report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_memory_that_keeps_going_uncached_gets_one_warning),
        ENTRY(test_what_is_rare_or_intended_gets_no_warning),
        ENTRY(test_the_final_line_has_the_counts_and_the_mappings),
        ENTRY(test_the_worst_mapping_is_not_lost_among_many),
        ENTRY(test_the_path_takes_the_process_host_and_rank_and_outlasts_chdir),
        ENTRY(test_a_path_that_cannot_be_written_is_one_warning),
        ENTRY(test_nothing_is_left_after_the_close),
        ENTRY(test_the_writer_cannot_reach_the_programs_descriptors),
        ENTRY(test_a_job_that_is_stuck_and_killed_leaves_its_lines),
        ENTRY(test_caches_that_are_never_closed_speak_once_at_exit),
        ENTRY(test_an_exit_with_open_caches_is_silent_by_default),
        ENTRY(test_the_advice_comes_with_the_last_close),
        ENTRY(test_pincache_info_sums_what_many_caches_append_to_one_file),
    };

    CHECK(mkdtemp(directory));
    snprintf(path, sizeof(path), "%s/stats", directory);
    const int failed = RUN_TESTS(tests);
    unlink(path);
    rmdir(directory);
    return failed;
}
