/*
 * The hooks under the kernel monitor: hits make no system call, yet no wrapped call that reuses an address gets a stale
 * hit.
 */
#include <malloc.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <threads.h>

#include <linux/userfaultfd.h>

#include "raw.h"
#include "support/recorder.h"
#include "support/ucx.h"

#define SIZE (4 * MIB)

static counter probes, holding;

/* Stands in for libc's, to count the probes. */
int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;

    va_start(arguments, request);
    void *const argument = va_arg(arguments, void *);
    va_end(arguments);
    if (request == UFFDIO_WRITEPROTECT)
        tally(&probes);
    return (int)syscall(SYS_ioctl, fd, request, argument);
}

/* Stands in for libc's. If `holding` is 1, the monitor's thread makes it 2 and waits for 0, with its event unread. */
int poll(struct pollfd *fds, nfds_t nfds, int timeout)
{
    const struct timespec span = {timeout / 1000, timeout % 1000 * 1000000L};
    const int result = ppoll(fds, nfds, timeout < 0 ? NULL : &span, NULL);
    char name[16] = "";

    prctl(PR_GET_NAME, name);
    if (strcmp(name, "pincache-watch") == 0 && get(&holding)) {
        bump(&holding);
        WAIT_UNTIL(!get(&holding));
    }
    return result;
}

static struct recorder *recorder;

static void open_hooked(void)
{
    recorder = open_watching();
    if (__has_feature(thread_sanitizer) && !stats_of(recorder->cache).hooks) {
        recorder_close(recorder);
        lacks("hearing of ThreadSanitizer's aligned blocks", EOPNOTSUPP);
    }
    assert_int_equal(stats_of(recorder->cache).hooks, 1);
}

TEST(test_hits_between_small_mallocs_make_no_system_call)
{
    open_hooked();
    char *const block = malloc(16 * PAGE);
    use_and_hit(recorder, block, 16 * PAGE);

    const uint64_t before = get(&probes);
    for (size_t i = 0; i < 1000; i++) {
        void *volatile const small = malloc(64);

        free(small);
        assert_int_equal(use(recorder, block, 16 * PAGE, 0), 1);
    }
    /* A sanitizer's blocks wander, and may share an entry of the table. */
    assert_in_range(get(&probes) - before, 0, SANITIZED ? 100 : 0);
    free(block);
    recorder_close(recorder);
}

TEST(test_a_block_that_comes_back_with_its_pages_costs_one_probe_and_stays_cached)
{
    if (SANITIZED)
        lacks("reuse of blocks", EOPNOTSUPP);
    open_hooked();
    char *block = malloc(4 * PAGE);
    void *volatile const keeps_the_heap = malloc(4 * PAGE);
    const uintptr_t first = (uintptr_t)block;
    use_and_hit(recorder, block, 4 * PAGE);
    free(block);
    block = malloc(4 * PAGE);
    assert_int_equal((uintptr_t)block, first);

    const uint64_t before = get(&probes);
    assert_int_equal(use_and_hit(recorder, block, 4 * PAGE), 1);
    assert_int_equal(get(&probes) - before, 1);
    free(block);
    free(keeps_the_heap);
    recorder_close(recorder);
}

/* If each step reset the whole block, growing it would take quadratic time. */
TEST(test_growing_a_block_in_place_resets_only_its_end)
{
    if (SANITIZED)
        lacks("reuse of blocks", EOPNOTSUPP);
    open_hooked();
    /* Shrinking leaves a hole after the block. */
    char *block = realloc(malloc(66 * MIB), 33 * MIB);
    const uintptr_t first = (uintptr_t)block;
    use_and_hit(recorder, block, 32 * MIB);

    const uint64_t before = get(&probes);
    for (size_t size = 33 * MIB; size < 34 * MIB; size += 1000) {
        block = realloc(block, size);
        assert_int_equal((uintptr_t)block, first);
        assert_int_equal(use(recorder, block, 32 * MIB, 0), 1);
    }
    assert_int_equal(get(&probes), before);
    free(block);
    recorder_close(recorder);
}

/* The memory whose unmap is held in flight. */
static char *victim;
static struct stop go;

static void *unmap_victim(void *unused)
{
    stop_here(&go);
    CHECK(raw_munmap(victim, SIZE) == 0);
    return unused;
}

static char *map_raw(char *at, int flags)
{
    return raw_mmap(at, SIZE, flags);
}

static bool in_victim(const void *addr)
{
    return (uintptr_t)addr - (uintptr_t)victim < SIZE;
}

static bool hits(const void *addr)
{
    CHECK(in_victim(addr));
    return is_cached(recorder, addr, 1, 0);
}

/*
 * Map the victim at the address that @at returns, or anywhere if @at is NULL, and cache and validate it. Then hold its
 * unmap in flight, and have @reuse get the address back. Returns what @reuse does: whether a lookup there hit.
 */
static bool hits_after(bool (*reuse)(void), char *(*at)(void))
{
    open_hooked();
    char *const other = map_pages(1);
    set(&go.open, 0);
    set(&go.arrived, 0);
    const pthread_t thread = spawn(unmap_victim, NULL);
    WAIT_UNTIL(get(&go.arrived));
    victim = at ? map_raw(at(), MAP_FIXED_NOREPLACE) : map_raw(NULL, 0);
    CHECK(victim != MAP_FAILED);
    use(recorder, victim, SIZE, 0);
    use_and_hit(recorder, other, PAGE);
    for (size_t offset = 0; offset < SIZE; offset += 4096)
        CHECK(hits(victim + offset));

    set(&holding, 1);
    set(&go.open, 1);
    WAIT_UNTIL(get(&holding) == 2);
    CHECK(is_cached(recorder, other, PAGE, 0));
    const bool hit = reuse();
    set(&holding, 0);
    join(thread);
    unmap_pages(other, 1);
    recorder_close(recorder);
    return hit;
}

/* Returns a hole of SIZE bytes. The page before it is read-only, so that it will not join a mapping in the hole. */
static char *after_a_page(void)
{
    char *const memory = map_pages(1 + SIZE / PAGE);

    CHECK(munmap(memory + PAGE, SIZE) == 0 && mprotect(memory, PAGE, PROT_READ) == 0);
    return memory + PAGE;
}

static char *above_the_break(void)
{
    return (char *)(((uintptr_t)sbrk(0) + 2 * PAGE) & -PAGE);
}

static bool by_raw_mmap(void)
{
    return hits(map_raw(victim, MAP_FIXED_NOREPLACE));
}

static bool by_mmap(void)
{
    map_again(victim, SIZE);
    return hits(victim) || hits(victim + SIZE - 1);
}

static bool by_syscall(void)
{
    return hits((char *)syscall(SYS_mmap, victim, SIZE, (long)PROT_READ, (long)(MAP_PRIVATE | MAP_ANONYMOUS), -1L, 0L));
}

static bool by_growing(void)
{
    CHECK(mremap(victim - PAGE, PAGE, PAGE + SIZE, 0) == victim - PAGE);
    return hits(victim) || hits(victim + SIZE - 1);
}

static bool by_moving(void)
{
    return hits(mremap(victim - PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, victim + PAGE));
}

static bool by_shmat(void)
{
    const int segment = shmget(IPC_PRIVATE, SIZE, 0600);

    CHECK(segment >= 0 && shmat(segment, victim, 0) == victim && shmctl(segment, IPC_RMID, NULL) == 0);
    return hits(victim + SIZE - 1);
}

static bool by_sbrk(void)
{
    CHECK(sbrk((intptr_t)(3 * PAGE)) != (void *)-1);
    return hits(victim);
}

static bool by_brk(void)
{
    CHECK(brk(victim + PAGE) == 0);
    return hits(victim);
}

TEST(test_a_new_mapping_is_never_stale_unless_it_is_made_raw)
{
    assert_true(hits_after(by_raw_mmap, after_a_page));
    assert_false(hits_after(by_mmap, after_a_page));
    assert_false(hits_after(by_syscall, after_a_page));
    assert_false(hits_after(by_growing, after_a_page));
    assert_false(hits_after(by_moving, after_a_page));
    assert_false(hits_after(by_shmat, after_a_page));
    assert_false(hits_after(by_sbrk, above_the_break));
    assert_false(hits_after(by_brk, above_the_break));
}

static void *allocate(unsigned way, size_t size)
{
    void *block = NULL;

    switch (way) {
    case 0:
        return malloc(size);
    case 1:
        return calloc(size / 8, 8);
    case 2:
        return realloc(malloc(1), size);
    case 3:
        return memalign(64, size);
    case 4:
        return aligned_alloc(64, size);
    case 5:
        return valloc(size);
    case 6:
        return pvalloc(size);
    default:
        CHECK(posix_memalign(&block, 64, size) == 0);
        return block;
    }
}

static unsigned way_to_allocate;

/* The blocks are not freed. They fill any higher gap, until one lands on the victim. */
static bool by_allocating(void)
{
    for (;;) {
        const char *const block = allocate(way_to_allocate, SIZE / 2);

        CHECK(block && (uintptr_t)block + SIZE > (uintptr_t)victim);
        if (in_victim(block + SIZE / 4))
            return hits(block + SIZE / 4);
    }
}

static char *growing;

/* Returns the free addresses just after `growing`, a block that glibc has mapped. */
static char *after_a_block(void)
{
    growing = realloc(malloc(4 * SIZE), SIZE);
    CHECK(growing);
    return (char *)((uintptr_t)growing & -PAGE) + SIZE + 2 * PAGE;
}

static bool by_growing_the_block(void)
{
    const uintptr_t before = (uintptr_t)growing;

    growing = realloc(growing, 2 * SIZE);
    CHECK((uintptr_t)growing == before);
    return hits(victim) || hits(growing + 2 * SIZE - 1);
}

/* What the newest thread has found out about its stack. */
enum { UNDECIDED, MISSED, HIT, ELSEWHERE };
static counter verdict;

static int look_at_the_stack(void *unused)
{
    const char *const frame = __builtin_frame_address(0);

    (void)unused;
    set(&verdict, !in_victim(frame) ? ELSEWHERE : hits(frame) ? HIT : MISSED);
    /* Never exit, so that the next thread gets a new stack. */
    pause();
    return 0;
}

static void *look_as_a_pthread(void *unused)
{
    look_at_the_stack(unused);
    return NULL;
}

static bool by_starting_threads(void)
{
    thrd_t thread;

    do {
        set(&verdict, UNDECIDED);
        if (way_to_allocate % 2)
            CHECK(thrd_create(&thread, look_at_the_stack, NULL) == thrd_success);
        else
            spawn(look_as_a_pthread, NULL);
        WAIT_UNTIL(get(&verdict));
    } while (get(&verdict) == ELSEWHERE);
    return get(&verdict) == HIT;
}

static void reuse_through_libc(void *unused)
{
    pthread_attr_t small;

    (void)unused;
    CHECK(mallopt(M_MMAP_THRESHOLD, SIZE / 4) == 1);
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, SIZE / 2) == 0 &&
          pthread_setattr_default_np(&small) == 0);
    for (way_to_allocate = 0; way_to_allocate < 10; way_to_allocate++)
        CHECK(!hits_after(way_to_allocate < 8 ? by_allocating : by_starting_threads, NULL));
    CHECK(!hits_after(by_growing_the_block, after_a_block));
}

TEST(test_memory_that_libc_maps_for_a_block_or_a_stack_is_never_stale)
{
    if (SANITIZED)
        lacks("reuse of large blocks", EOPNOTSUPP);
    require_monitor();
    in_child(reuse_through_libc, NULL);
}

TEST(test_a_segment_attached_over_watched_memory_is_seen)
{
    open_hooked();
    char *const memory = map_pages(16);
    const int segment = shmget(IPC_PRIVATE, 16 * PAGE, 0600);

    use_and_hit(recorder, memory, PAGE);
    assert_ptr_equal(shmat(segment, memory, SHM_REMAP), memory);
    assert_int_equal(shmctl(segment, IPC_RMID, NULL), 0);
    assert_false(is_cached(recorder, memory, PAGE, 0));
    unmap_pages(memory, 16);
    recorder_close(recorder);
}

TEST(test_growth_in_place_spares_the_regions_that_were_there)
{
    open_hooked();
    char *const memory = after_a_page() - PAGE;

    use_and_hit(recorder, memory, PAGE);
    assert_ptr_equal(mremap(memory, 1, 2 * PAGE, 0), memory);
    assert_int_equal(use(recorder, memory, PAGE, 0), 1);
    recorder_close(recorder);
}

static void lose_the_calls_to_ucx(void *unused)
{
    (void)unused;
    open_hooked();
    char *const memory = map_pages(1);
    use_and_hit(recorder, memory, PAGE);
    CHECK(ucx_install_hooks("reloc"));
    /* A miss notices, within a second. */
    while (stats_of(recorder->cache).hooks) {
        pincache_invalidate(recorder->cache, memory, PAGE);
        use(recorder, memory, PAGE, 0);
        usleep(10000);
    }

    const uint64_t before = get(&probes);
    use_and_hit(recorder, memory, PAGE);
    CHECK(get(&probes) - before == 2);
}

TEST(test_hits_probe_again_once_another_library_bypasses_the_hooks)
{
    if (SANITIZED)
        lacks("patching a sanitizer's calls", EOPNOTSUPP);
    if (!ucx_is_installed())
        lacks("UCX's hooks", ENOENT);
    require_monitor();
    in_child(lose_the_calls_to_ucx, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_hits_between_small_mallocs_make_no_system_call),
        ENTRY(test_a_block_that_comes_back_with_its_pages_costs_one_probe_and_stays_cached),
        ENTRY(test_growing_a_block_in_place_resets_only_its_end),
        ENTRY(test_a_new_mapping_is_never_stale_unless_it_is_made_raw),
        ENTRY(test_memory_that_libc_maps_for_a_block_or_a_stack_is_never_stale),
        ENTRY(test_a_segment_attached_over_watched_memory_is_seen),
        ENTRY(test_growth_in_place_spares_the_regions_that_were_there),
        ENTRY(test_hits_probe_again_once_another_library_bypasses_the_hooks),
    };

    return RUN_TESTS(tests);
}
