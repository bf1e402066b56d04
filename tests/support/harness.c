#include "harness.h"

#include <dirent.h>
#include <grp.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "deny.h"
#include "ucx.h"

enum { DEADLINE_SECONDS = 240, NOBODY = 65534 };

#define QUIET_SIZE (1024 * MIB)

static uint64_t seed;
static char *quiet_area;

static void deadline_passed(int number)
{
    static const char message[] = "the test missed its deadline\n";

    (void)number;
    (void)!write(STDERR_FILENO, message, sizeof(message) - 1);
    _exit(1);
}

static void become_ordinary(void)
{
    if (geteuid() == 0)
        CHECK(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0);
}

void harness_init(void)
{
    const char *const given = getenv("TEST_SEED"), *const only = getenv("TEST_ONLY");
    const char *const restriction = getenv("TEST_RESTRICT");

    seed = given ? strtoull(given, NULL, 10) : (uint64_t)(seconds_now() * 1e6);
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGALRM, deadline_passed);
    if (only)
        cmocka_set_test_filter(only);
    if (!restriction)
        return;
    if (strcmp(restriction, "no-membarrier") == 0) {
        deny_membarrier();
    } else if (strcmp(restriction, "no-procmap-query") == 0) {
        deny_procmap_query();
    } else if (strncmp(restriction, "ucx-", 4) == 0) {
        CHECK(ucx_install_hooks(restriction + 4));
    } else {
        CHECK(strcmp(restriction, "ordinary-user") == 0);
        become_ordinary();
    }
}

int harness_start_deadline(void **state)
{
    (void)state;
    alarm(DEADLINE_SECONDS);
    return 0;
}

void check_failed(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: check failed: %s (TEST_SEED=%" PRIu64 ")\n", file, line, condition, seed);
    _exit(1);
}

bool is_required(const char *facility)
{
    const char *const required = getenv("TEST_REQUIRE");

    return required && strstr(required, facility);
}

bool works_here(const char *facility, int error)
{
    if (error) {
        printf("skipped: %s does not work here: %s\n", facility, strerror(error));
        CHECK(!is_required(facility));
    }
    return !error;
}

void lacks(const char *facility, int error)
{
    print_message("%s does not work here: %s\n", facility, strerror(error));
    if (is_required(facility))
        fail();
    skip();
    abort();
}

size_t shrunk(size_t count)
{
    const char *const divisor = getenv("TEST_SHRINK");

    return divisor ? count / strtoul(divisor, NULL, 10) : count;
}

double seconds_now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

struct random random_stream(uint64_t stream)
{
    static counter announced;

    if (tally(&announced) == 1)
        printf("TEST_SEED=%" PRIu64 "\n", seed);
    return (struct random){seed + (stream << 48)};
}

uint64_t random_next(struct random *random)
{
    const uint64_t odd = UINT64_C(0xd1342543de82ef95);
    uint64_t bits = random->state = random->state * odd + 1;

    bits = (bits ^ bits >> 32) * odd;
    return bits ^ bits >> 29;
}

uint64_t random_below(struct random *random, uint64_t limit)
{
    return random_next(random) % limit;
}

void give_it_time(void)
{
    usleep(50000);
}

void stop_here(struct stop *stop)
{
    bump(&stop->arrived);
    WAIT_UNTIL(get(&stop->open));
}

pthread_t spawn(void *(*run)(void *), void *argument)
{
    pthread_t thread;

    CHECK(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

void join(pthread_t thread)
{
    CHECK(pthread_join(thread, NULL) == 0);
}

static void *crew_member(void *argument)
{
    struct crew *const crew = argument;

    crew->body(crew, tally(&crew->started) - 1);
    return NULL;
}

void crew_start(struct crew *crew, size_t count, void (*body)(struct crew *crew, size_t index), void *shared)
{
    *crew = (struct crew){.count = count, .body = body, .shared = shared, .threads = calloc(count, sizeof(pthread_t))};
    CHECK(crew->threads);
    for (size_t i = 0; i < count; i++)
        crew->threads[i] = spawn(crew_member, crew);
}

void crew_join(struct crew *crew)
{
    for (size_t i = 0; i < crew->count; i++)
        join(crew->threads[i]);
    free(crew->threads);
}

void crew_stop(struct crew *crew)
{
    set(&crew->stopping, 1);
    crew_join(crew);
}

void in_child(void (*body)(void *argument), void *argument)
{
    const pid_t child = fork();
    int status;

    CHECK(child >= 0);
    if (child == 0) {
        /* A crash must end the child, not jump back into its copy of cmocka's loop. */
        signal(SIGSEGV, SIG_DFL);
        signal(SIGBUS, SIG_DFL);
        alarm(DEADLINE_SECONDS);
        body(argument);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

/*
 * Tests unmap a range and map it again, and no other thread may take the hole in between. The kernel puts a new mapping
 * at the top of the highest gap that fits, so the bottom of a very large gap is safe.
 */
static void find_quiet_area(void)
{
    quiet_area = mmap(NULL, 16 * QUIET_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(quiet_area != MAP_FAILED && munmap(quiet_area, 16 * QUIET_SIZE) == 0);
}

char *map_pages(size_t pages)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static counter used;
    const size_t size = (pages + 2) * PAGE;

    pthread_once(&once, find_quiet_area);
    char *const wanted = quiet_area + atomic_fetch_add_explicit(&used, size, memory_order_relaxed) % QUIET_SIZE;
    char *const guarded = mmap(wanted, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(guarded != MAP_FAILED);
    CHECK(mprotect(guarded + PAGE, pages * PAGE, PROT_READ | PROT_WRITE) == 0);
    return guarded + PAGE;
}

void unmap_pages(char *memory, size_t pages)
{
    CHECK(munmap(memory - PAGE, (pages + 2) * PAGE) == 0);
}

void map_again(char *addr, size_t length)
{
    CHECK(mmap(addr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == addr);
}

static int real_stderr, captured;

void capture_begin(void)
{
    real_stderr = dup(STDERR_FILENO);
    captured = memfd_create("stderr", 0);
    CHECK(real_stderr >= 0 && captured >= 0 && dup2(captured, STDERR_FILENO) >= 0);
}

const char *capture_end(void)
{
    static char text[8192];

    CHECK(dup2(real_stderr, STDERR_FILENO) >= 0);
    const ssize_t length = pread(captured, text, sizeof(text) - 1, 0);
    CHECK(length >= 0 && close(real_stderr) == 0 && close(captured) == 0);
    text[length] = '\0';
    return text;
}

size_t occurrences(const char *text, const char *part)
{
    size_t count = 0;

    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

size_t status_of(const char *field)
{
    FILE *const file = fopen("/proc/self/status", "r");
    const size_t length = strlen(field);
    size_t figure = SIZE_MAX;
    char line[256];

    CHECK(file);
    while (fgets(line, sizeof(line), file))
        if (strncmp(line, field, length) == 0 && line[length] == ':')
            figure = strtoul(line + length + 1, NULL, 10);
    fclose(file);
    CHECK(figure != SIZE_MAX);
    return figure;
}

size_t open_descriptors(void)
{
    DIR *const directory = opendir("/proc/self/fd");
    size_t count = 0;

    CHECK(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}
