/* Every way for watched memory to lose its pages, through libc and through raw system calls, gives a fresh region. */
#include <sys/syscall.h>

#include "support/recorder.h"

enum { PAGES = 8 };
#define SIZE (PAGES * PAGE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* Whether the by_*() functions call syscall() instead of libc's function of that name. */
static bool raw;

static void unmap(char *addr, size_t length)
{
    CHECK((raw ? syscall(SYS_munmap, addr, length) : munmap(addr, length)) == 0);
}

static void advise(char *addr, size_t length, int advice)
{
    CHECK((raw ? syscall(SYS_madvise, addr, length, advice) : madvise(addr, length, advice)) == 0);
}

static void remap(char *from, size_t old_length, size_t length, long flags, char *to)
{
    CHECK((raw ? (void *)syscall(SYS_mremap, from, old_length, length, flags, to)
               : mremap(from, old_length, length, (int)flags, to)) == to);
}

/* Each by_*() function leaves [memory, memory + SIZE) mapped, and replaces or discards at least its last page. */
static void by_munmap(char *memory)
{
    unmap(memory, SIZE);
    map_again(memory, SIZE);
}

static void by_munmap_of_the_last_page(char *memory)
{
    unmap(memory + SIZE - PAGE, PAGE);
    map_again(memory + SIZE - PAGE, PAGE);
}

static void by_mapping_over(char *memory)
{
    const long protection = PROT_READ | PROT_WRITE, flags = ANONYMOUS | MAP_FIXED;

    CHECK((raw ? (void *)syscall(SYS_mmap, memory, SIZE, protection, flags, -1L, 0L)
               : mmap(memory, SIZE, (int)protection, (int)flags, -1, 0)) == memory);
}

static void by_dontneed(char *memory)
{
    advise(memory + SIZE - PAGE, PAGE, MADV_DONTNEED);
}

static void by_madv_free(char *memory)
{
    advise(memory, SIZE, MADV_FREE);
}

static void by_shrinking(char *memory)
{
    remap(memory, SIZE, PAGE, 0, memory);
    remap(memory, PAGE, SIZE, 0, memory);
}

static void move_away(char *memory, long flags)
{
    char *const elsewhere = map_pages(PAGES);

    remap(memory, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED | flags, elsewhere);
    if (!flags)
        map_again(memory, SIZE);
    unmap_pages(elsewhere, PAGES);
}

static void by_moving_away(char *memory)
{
    move_away(memory, 0);
}

static void by_moving_the_pages_alone(char *memory)
{
    move_away(memory, MREMAP_DONTUNMAP);
}

static void by_moving_another_onto_it(char *memory)
{
    char *const other = map_pages(PAGES);

    remap(other, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, memory);
    unmap(other - PAGE, PAGE);
    unmap(other + SIZE, PAGE);
}

/* Lose the pages many times, since each mapping that replaces the last must be watched in its turn. */
static void check_fresh_after(void (*lose)(char *memory))
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(PAGES);

    for (uint64_t round = 1; round <= 20; round++) {
        memset(memory, 1, SIZE);
        assert_int_equal(use_and_hit(recorder, memory, SIZE), round);
        raw = round % 2;
        lose(memory);
        assert_false(is_cached(recorder, memory, SIZE, 0));
        WAIT_UNTIL(times_unpinned(recorder, round) == 1);
    }
    assert_int_equal(stats_of(recorder->cache).uncached, 0);
    unmap_pages(memory, PAGES);
    recorder_close(recorder);
}

TEST(test_munmap)
{
    check_fresh_after(by_munmap);
    check_fresh_after(by_munmap_of_the_last_page);
}

TEST(test_map_fixed)
{
    check_fresh_after(by_mapping_over);
}

TEST(test_madv_dontneed)
{
    check_fresh_after(by_dontneed);
}

TEST(test_madv_free)
{
    check_fresh_after(by_madv_free);
}

TEST(test_mremap)
{
    check_fresh_after(by_shrinking);
    check_fresh_after(by_moving_away);
    check_fresh_after(by_moving_the_pages_alone);
    check_fresh_after(by_moving_another_onto_it);
}

static char *move_break(intptr_t by)
{
    char *const before = raw ? (char *)syscall(SYS_brk, 0L) : sbrk(0);

    CHECK(raw ? (char *)syscall(SYS_brk, before + by) == before + by : sbrk(by) == before);
    return before;
}

/* Not on the main thread, so that the backend's own allocations come from another heap. */
static void *shrink_and_grow_the_heap(void *recorder)
{
    for (uint64_t round = 1; round <= 20; round++) {
        raw = round % 2;
        char *const top = move_break((intptr_t)SIZE) + PAGE;

        memset(top, 1, SIZE - PAGE);
        /* Short of the heap's last page, which is not cached at its first use. */
        CHECK(use_and_hit(recorder, top, SIZE - 2 * PAGE) == round);
        move_break(-(intptr_t)SIZE);
    }
    return NULL;
}

TEST(test_brk)
{
    struct recorder *const recorder = open_watching();

    join(spawn(shrink_and_grow_the_heap, recorder));
    recorder_close(recorder);
}

enum { DEEP = 256 << 10 };

struct stack_user {
    struct recorder *recorder;
    uintptr_t addr;
    uint64_t number;
};

static void *use_the_stack(void *argument)
{
    struct stack_user *const user = argument;
    char buffer[DEEP];

    memset(buffer, 1, sizeof(buffer));
    user->addr = (uintptr_t)buffer;
    user->number = use_and_hit(user->recorder, buffer, sizeof(buffer));
    return NULL;
}

/* glibc discards a finished thread's stack and reuses it, or unmaps it if it is too large to keep. */
TEST(test_thread_stacks)
{
    const size_t sizes[] = {4 * MIB, 64 * MIB};
    struct stack_user user = {.recorder = open_watching()};
    size_t same_address = 0;
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    for (uint64_t round = 0; round < 20; round++) {
        const uintptr_t before = user.addr;

        assert_int_equal(pthread_attr_setstacksize(&attributes, sizes[round / 10]), 0);
        assert_int_equal(pthread_create(&thread, &attributes, use_the_stack, &user), 0);
        join(thread);
        assert_int_equal(user.number, round + 1);
        same_address += user.addr == before;
    }
    assert_true(same_address > 0);
    pthread_attr_destroy(&attributes);
    recorder_close(user.recorder);
}

TEST(test_a_region_over_several_mappings_is_watched_in_each)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(3);

    assert_int_equal(mprotect(memory + PAGE, PAGE, PROT_READ), 0);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(use_and_hit(recorder, memory, 3 * PAGE), i + 1);
        assert_int_equal(madvise(memory + i * PAGE, PAGE, MADV_DONTNEED), 0);
    }
    assert_int_equal(use(recorder, memory, 3 * PAGE, 0), 4);
    unmap_pages(memory, 3);
    recorder_close(recorder);
}

TEST(test_one_unmap_kills_a_thousand_regions_and_spares_its_neighbours)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(1002);

    /* Neighbours with other rights do not merge. */
    for (size_t i = 0; i < 1002; i++)
        use(recorder, memory + i * PAGE, PAGE, i % 2 ? PINCACHE_REMOTE_READ : 0);
    assert_int_equal(munmap(memory + PAGE, 1000 * PAGE), 0);
    map_again(memory + PAGE, 1000 * PAGE);
    assert_int_equal(stats_of(recorder->cache).invalidations, 1000);
    WAIT_UNTIL(get(&recorder->unpins) == 1000);
    assert_int_equal(use(recorder, memory, PAGE, 0), 1);
    assert_int_equal(use(recorder, memory + 1001 * PAGE, PAGE, 0), 1002);
    unmap_pages(memory, 1002);
    recorder_close(recorder);
}

TEST(test_an_unmap_reaches_every_watching_cache_and_no_other)
{
    struct recorder *const one = open_watching(), *const two = open_watching(), *const host = open_manual();
    char *const memory = map_pages(1);

    use_and_hit(one, memory, PAGE);
    use_and_hit(two, memory, PAGE);
    use_and_hit(host, memory, PAGE);
    by_dontneed(memory + PAGE - SIZE);
    assert_int_equal(use(one, memory, PAGE, 0), 2);
    assert_int_equal(use(two, memory, PAGE, 0), 2);
    assert_int_equal(use(host, memory, PAGE, 0), 1);
    recorder_close(one);
    unmap_pages(memory, 1);
    WAIT_UNTIL(get(&two->unpins) == 2);
    recorder_close(two);
    recorder_close(host);
}

static pthread_mutex_t backend_lock = PTHREAD_MUTEX_INITIALIZER;

static int pin_under_a_mutex(struct recorder *recorder, struct registration *registration)
{
    (void)registration;
    bump(recorder->shared);
    pthread_mutex_lock(&backend_lock);
    pthread_mutex_unlock(&backend_lock);
    return 0;
}

static void *use_first_page(void *argument)
{
    const struct stack_user *const user = argument;

    use(user->recorder, (char *)user->addr, PAGE, 0);
    return NULL;
}

TEST(test_a_thread_may_unmap_under_the_backends_mutex_while_another_is_in_pin)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(2);
    struct stack_user user = {recorder, (uintptr_t)memory, 0};
    counter in_pin = 0;

    use(recorder, memory + PAGE, PAGE, 0);
    recorder->on_pin = pin_under_a_mutex;
    recorder->shared = &in_pin;
    pthread_mutex_lock(&backend_lock);
    const pthread_t thread = spawn(use_first_page, &user);
    WAIT_UNTIL(get(&in_pin));
    unmap_pages(memory, 2);
    pthread_mutex_unlock(&backend_lock);
    join(thread);
    WAIT_UNTIL(get(&recorder->unpins) == 2);
    recorder_close(recorder);
}

static int pin_discards(struct recorder *recorder, struct registration *registration)
{
    return registration->region.addr == recorder->shared ? madvise((char *)recorder->shared + PAGE, PAGE, MADV_DONTNEED)
                                                         : 0;
}

static int unpin_unmaps(struct recorder *recorder, const struct registration *registration)
{
    return registration->number == 1 ? madvise((char *)recorder->shared + 2 * PAGE, PAGE, MADV_DONTNEED) : 0;
}

TEST(test_callbacks_may_discard_watched_memory)
{
    struct recorder *const recorder = open_watching();
    char *const memory = map_pages(3);

    recorder->on_pin = pin_discards;
    recorder->on_unpin = unpin_unmaps;
    recorder->shared = memory;
    /* Neighbours with other rights do not merge. */
    for (size_t i = 1; i <= 3; i++)
        use(recorder, memory + i % 3 * PAGE, PAGE, i == 1 ? PINCACHE_REMOTE_READ : 0);
    WAIT_UNTIL(get(&recorder->unpins) == 2);
    assert_int_equal(times_unpinned(recorder, 1) + times_unpinned(recorder, 2), 2);
    recorder_close(recorder);
    unmap_pages(memory, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_munmap),
        ENTRY(test_map_fixed),
        ENTRY(test_madv_dontneed),
        ENTRY(test_madv_free),
        ENTRY(test_mremap),
        ENTRY(test_brk),
        ENTRY(test_thread_stacks),
        ENTRY(test_a_region_over_several_mappings_is_watched_in_each),
        ENTRY(test_one_unmap_kills_a_thousand_regions_and_spares_its_neighbours),
        ENTRY(test_an_unmap_reaches_every_watching_cache_and_no_other),
        ENTRY(test_a_thread_may_unmap_under_the_backends_mutex_while_another_is_in_pin),
        ENTRY(test_callbacks_may_discard_watched_memory),
    };

    return RUN_TESTS(tests);
}
