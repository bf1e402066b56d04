#include "host.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum {
    BLOCKS = 4096, /* small ones from malloc, which are kept */
    BLOCKS_AT_ONCE = 64,
    LARGE_BLOCKS = 4, /* which malloc maps one by one */
    AREAS = 4,
    AREA_PAGES = 64, /* at most */
    LANE_PAGES = 4 * AREA_PAGES,
};

/* Memory, each page of which starts with `mark`. */
struct block {
    char *addr;
    size_t size;
    char mark;
};

/*
 * One mmap: an accessible part, and above it an inaccessible reserve. Each area has two lanes, which are ranges of
 * addresses that nothing else uses, and mremap moves it between them.
 */
struct area {
    struct block committed;
    size_t reserve;
    unsigned lane;
};

static const struct world *world;
static struct random numbers;
static struct block blocks[BLOCKS], large_blocks[LARGE_BLOCKS];
static size_t block_count;
static struct area areas[AREAS];
static char *lanes;
static pid_t lingering_child;

static size_t draw(size_t limit)
{
    return random_below(&numbers, limit);
}

/* Observe whether a call worked, and if not, why. */
static bool worked(const char *call, bool success)
{
    world->observe(call, success ? 0 : errno);
    return success;
}

static void write_and_send(struct block *block, size_t from)
{
    for (size_t offset = from; offset < block->size; offset += PAGE)
        block->addr[offset] = block->mark;
    for (size_t times = 1 + draw(2); times && from < block->size; times--)
        world->send(block->addr + from, block->size - from);
}

static bool is_intact(const struct block *block)
{
    for (size_t offset = 0; offset < block->size; offset += PAGE)
        if (block->addr[offset] != block->mark)
            return false;
    return true;
}

static void reallocate(struct block *block, size_t size)
{
    char *const addr = realloc(block->addr, size);

    if (!worked("realloc", addr))
        return;
    *block = (struct block){addr, size < block->size ? size : block->size, block->mark};
    world->observe("the contents after realloc", is_intact(block));
    *block = (struct block){addr, size, (char)draw(256)};
    write_and_send(block, 0);
}

static void grow_heap(void)
{
    for (size_t i = 0; i < BLOCKS_AT_ONCE && block_count < BLOCKS; i++)
        reallocate(&blocks[block_count++], PAGE + draw(3 * PAGE));
}

static void shrink_heap(void)
{
    for (size_t count = draw(BLOCKS_AT_ONCE); count && block_count; count--) {
        struct block *const block = &blocks[--block_count];

        world->observe("the contents before free", is_intact(block));
        free(block->addr);
        *block = (struct block){0};
    }
    if (draw(2))
        malloc_trim(0);
}

static void resize_block(void)
{
    if (block_count && draw(2))
        reallocate(&blocks[draw(block_count)], 1 + draw(8 * PAGE));
    else
        reallocate(&large_blocks[draw(LARGE_BLOCKS)], MIB / 4 + draw(MIB));
}

static void move_the_break(void)
{
    struct block block = {.size = (1 + draw(8)) * PAGE, .mark = 'b'};

    block.addr = sbrk((intptr_t)block.size);
    if (!worked("sbrk", block.addr != MAP_FAILED))
        return;
    write_and_send(&block, 0);
    /* The communication library may have called malloc, and so moved the break. */
    if (draw(2) && sbrk(0) == block.addr + block.size)
        CHECK(sbrk(-(intptr_t)block.size) != MAP_FAILED);
}

static char *lane_of(const struct area *area, unsigned lane)
{
    return lanes + (2 * (size_t)(area - areas) + lane) * LANE_PAGES * PAGE;
}

static void unmap_area(struct area *area)
{
    const size_t size = area->committed.size + area->reserve;

    world->observe("the contents before munmap", is_intact(&area->committed));
    if (size)
        worked("munmap", munmap(area->committed.addr, size) == 0);
    *area = (struct area){0};
}

static void commit(void)
{
    struct area *const area = &areas[draw(AREAS)];
    struct block *const block = &area->committed;

    if (!area->reserve) {
        unmap_area(area);
        *area = (struct area){{lane_of(area, 0), 0, (char)draw(256)}, (2 + draw(AREA_PAGES - 1)) * PAGE, 0};
        CHECK(mmap(block->addr, area->reserve, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) ==
              block->addr);
    }
    const size_t more = (1 + draw(area->reserve / PAGE)) * PAGE;
    if (!worked("mprotect of a reserve", mprotect(block->addr + block->size, more, PROT_READ | PROT_WRITE) == 0))
        return;
    area->reserve -= more;
    block->size += more;
    write_and_send(block, block->size - more);
}

/* To grow or move, mremap needs the whole range to be one mapping. */
static void remap(void)
{
    struct area *const area = &areas[draw(AREAS)];
    struct block *const block = &area->committed;
    const size_t size = (1 + draw(AREA_PAGES)) * PAGE, kept = size < block->size ? size : block->size;
    const unsigned lane = (unsigned)draw(2);

    if (!block->size)
        return;
    if (area->reserve && worked("munmap of a reserve", munmap(block->addr + block->size, area->reserve) == 0))
        area->reserve = 0;
    char *const addr = lane == area->lane
                           ? mremap(block->addr, block->size, size, 0)
                           : mremap(block->addr, block->size, size, MREMAP_MAYMOVE | MREMAP_FIXED, lane_of(area, lane));
    if (!worked("mremap", addr != MAP_FAILED))
        return;
    area->lane = lane;
    *block = (struct block){addr, kept, block->mark};
    world->observe("the contents after mremap", is_intact(block));
    block->size = size;
    write_and_send(block, kept);
}

static void discard_or_protect(void)
{
    struct block *const block = &areas[draw(AREAS)].committed;

    if (!block->size)
        return;
    const size_t from = draw(block->size / PAGE) * PAGE, length = block->size - from;
    if (draw(2)) {
        worked("madvise", madvise(block->addr + from, length, MADV_DONTNEED) == 0);
        world->observe("the contents after madvise", block->addr[from]);
    } else {
        worked("mprotect to read-only", mprotect(block->addr + from, length, PROT_READ) == 0);
        worked("mprotect back", mprotect(block->addr + from, length, PROT_READ | PROT_WRITE) == 0);
    }
    write_and_send(block, from);
}

static void use_memory(void)
{
    static void (*const uses[])(void) = {grow_heap, grow_heap, shrink_heap, resize_block,      move_the_break,
                                         commit,    commit,    remap,       discard_or_protect};

    uses[draw(ARRAY_SIZE(uses))]();
}

static void *use_memory_in_thread(void *unused)
{
    for (size_t steps = 1 + draw(4); steps; steps--)
        use_memory();
    return unused;
}

static int highest_descriptor(void)
{
    struct rlimit limit;

    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    return (int)(limit.rlim_cur < 1024 ? limit.rlim_cur : 1024) - 1;
}

/* Put some input on a run of descriptors, as a shell or a daemon does, and see that it is still there later. */
static void shuffle_descriptors(void)
{
    static const char input[] = "what the program is about to read, which is longer than an event of the kernel";
    const int first = draw(8) ? 3 : highest_descriptor() - 6;
    char received[2 * sizeof(input)];
    int ends[2];

    if (!draw(8))
        for (int fd = 3; fd <= highest_descriptor(); fd++)
            close(fd);
    CHECK(pipe2(ends, O_NONBLOCK) == 0);
    world->observe("the number of a new descriptor", ends[0]);
    CHECK(write(ends[1], input, sizeof(input)) == sizeof(input));
    const int both[] = {ends[0], fcntl(ends[1], F_DUPFD, 20)};
    CHECK(close(ends[1]) == 0);
    /* If the library still used one of these numbers, its writes would add to our input and its reads take from it. */
    for (int fd = first; fd <= first + 6; fd++)
        if (fd != both[0])
            worked("dup2", dup2(both[draw(2)], fd) == fd);
    for (size_t steps = 0; steps < 3; steps++)
        use_memory();
    world->observe("the length of the program's input", read(both[0], received, sizeof(received)));
    for (int fd = first; fd <= first + 6; fd++)
        if (fd != both[0])
            worked("close", close(fd) == 0);
    CHECK(close(both[0]) == 0 && close(both[1]) == 0);
}

static _Noreturn void be_a_child(void)
{
    bool right = true;

    for (size_t i = 0; i < block_count; i++)
        right &= is_intact(&blocks[i]);
    for (struct area *area = areas; area < areas + AREAS; area++)
        if (area->committed.size)
            right &= is_intact(&area->committed) && munmap(area->committed.addr, area->committed.size) == 0;
    _exit(right ? 0 : 1);
}

static void end_lingering_child(void)
{
    if (lingering_child)
        CHECK(kill(lingering_child, SIGKILL) == 0 && waitpid(lingering_child, NULL, 0) == lingering_child);
    lingering_child = 0;
}

static void fork_a_child(void)
{
    const bool lingers = !draw(4);
    const pid_t parent = getpid(), child = fork();
    int status;

    if (child == 0 && lingers) {
        while (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
            pause();
        _exit(0);
    }
    if (child == 0)
        be_a_child();
    if (!worked("fork", child > 0))
        return;
    if (lingers) {
        end_lingering_child();
        lingering_child = child;
    } else {
        CHECK(waitpid(child, &status, 0) == child);
        world->observe("the exit status of a child", status);
    }
}

static void look_at_signals(void)
{
    uint64_t handled = 0, blocked = 0;
    struct sigaction action;
    sigset_t mask;

    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0);
    for (int number = 1; number < NSIG; number++) {
        handled = handled << 1 | (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL);
        blocked = blocked << 1 | (sigismember(&mask, number) == 1);
    }
    world->observe("the signals with a handler", (int64_t)handled);
    world->observe("the blocked signals", (int64_t)blocked);
}

void host_begin(const struct world *its_world, struct random random)
{
    const size_t gap = 4096 * MIB;

    world = its_world;
    numbers = random;
    /* The kernel fills a gap from its top, so nobody else takes the addresses near the bottom of a large one. */
    char *const bottom = mmap(NULL, gap, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(bottom != MAP_FAILED && munmap(bottom, gap) == 0);
    lanes = bottom + 64 * MIB;
}

void host_step(void)
{
    const size_t choice = draw(32);

    if (choice == 0)
        fork_a_child();
    else if (choice == 1)
        look_at_signals();
    else if (choice < 4)
        shuffle_descriptors();
    else if (choice < 8)
        join(spawn(use_memory_in_thread, NULL));
    else
        use_memory();
}

void host_end(void)
{
    while (block_count)
        shrink_heap();
    for (struct area *area = areas; area < areas + AREAS; area++)
        unmap_area(area);
    end_lingering_child();
}
