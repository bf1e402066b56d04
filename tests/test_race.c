/*
 * The kernel lets one thread map an address before it has reported another's unmap of it.
 *
 * Each mapping has its generation in its first word, and each registration notes those that it saw.
 */
#include <sys/syscall.h>
#include <sys/uio.h>

#include "support/deny.h"
#include "support/recorder.h"

struct race {
    struct recorder *recorder;
    bool without_probe;
    size_t mappings; /* for all threads together */
    counter generation, stale;
};

/* A merged region has other threads' pages, which may be gone. So the kernel reads them, as it would to pin. */
static int note_generation(struct recorder *recorder, struct registration *registration)
{
    const size_t pages = registration->region.length / PAGE;
    const struct iovec to = {registration->page_notes, pages * sizeof(uint64_t)};
    struct iovec from[COUNT_OF(registration->page_notes)];

    (void)recorder;
    if (pages == 1) {
        registration->page_notes[0] = *(const uint64_t *)registration->region.addr;
        return 0;
    }
    if (pages > COUNT_OF(from))
        return -EFAULT;
    for (size_t i = 0; i < pages; i++)
        from[i] = (struct iovec){(char *)registration->region.addr + i * PAGE, sizeof(uint64_t)};
    return syscall(SYS_process_vm_readv, getpid(), &to, 1, from, pages, 0) == (long)to.iov_len ? 0 : -EFAULT;
}

static void judge(struct race *race, struct pincache_lease *lease, const uint64_t *memory)
{
    const struct registration *const registration = registration_of(lease);

    if (registration->page_notes[((uintptr_t)memory - (uintptr_t)registration->region.addr) / PAGE] != *memory)
        tally(&race->stale);
    pincache_release(lease);
}

static void map_lease_unmap(struct crew *crew, size_t index)
{
    struct race *const race = crew->shared;
    struct pincache_lease *lease;

    (void)index;
    if (race->without_probe)
        deny_probe();
    for (uint64_t generation; (generation = tally(&race->generation)) <= race->mappings;) {
        uint64_t *const memory = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        CHECK(memory != MAP_FAILED);
        *memory = generation;
        if (pincache_lookup(race->recorder->cache, memory, PAGE, 0, &lease) == 0)
            judge(race, lease, memory);
        for (int uses = 0; uses < 3; uses++)
            judge(race, lease_on(race->recorder, memory, PAGE, 0), memory);
        CHECK(munmap(memory, PAGE) == 0);
        if (race->without_probe && get(&race->stale))
            break;
    }
}

/* Returns the stale leases, and adds the hits to *@hits. */
static uint64_t run(size_t threads, size_t mappings, bool without_probe, uint64_t *hits)
{
    struct race race = {.recorder = open_watching(), .without_probe = without_probe, .mappings = mappings};
    struct crew crew;

    race.recorder->on_pin = note_generation;
    crew_start(&crew, threads, map_lease_unmap, &race);
    crew_join(&crew);

    const struct pincache_stats stats = stats_of(race.recorder->cache);
    print_message("%zu threads, %zu mappings: %zu hits, %zu stale, %zu uncached\n", threads,
                  (size_t)get(&race.generation) - (without_probe ? 0 : threads), (size_t)stats.hits,
                  (size_t)get(&race.stale), (size_t)stats.uncached);
    *hits += stats.hits;
    recorder_close(race.recorder);
    return get(&race.stale);
}

TEST(test_no_stale_hit_in_a_million)
{
    const size_t wanted = shrunk(1000000);
    uint64_t hits = 0;

    /* A million mappings, and then as many more as it takes for a million hits. */
    for (size_t round = 0; round < 4 || hits < wanted; round++)
        assert_int_equal(run(2 + 2 * (round % 4), wanted / 4, false, &hits), 0);
}

TEST(test_the_same_race_finds_stale_hits_without_the_probe)
{
    uint64_t hits = 0;

    assert_true(run(4, 250000, true, &hits) > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_no_stale_hit_in_a_million),
        ENTRY(test_the_same_race_finds_stale_hits_without_the_probe),
    };

    return RUN_TESTS(tests);
}
