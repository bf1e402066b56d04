/*
 * The race that the probe prevents: one thread maps an address before the event of another's unmap of it has been read.
 *
 * Each mapping holds a unique generation number, which the backend notes when it pins. A lease is stale if the noted
 * number differs from the one in memory.
 */
#include <malloc.h>

#include "support/deny.h"
#include "support/generations.h"

struct race {
    struct recorder *recorder;
    bool by_malloc, without_probe;
    size_t mappings; /* for all threads together */
    counter generation, stale;
};

static void judge(struct race *race, struct pincache_lease *lease, const uint64_t *memory)
{
    if (noted_generation(lease, memory) != *memory)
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
        char *const block = race->by_malloc
                                ? malloc(MIB)
                                : mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        uint64_t *const memory = generation_word(block);

        CHECK(block && block != MAP_FAILED && (char *)memory >= block);
        *memory = generation;
        if (pincache_lookup(race->recorder->cache, memory, sizeof(*memory), 0, &lease) == 0)
            judge(race, lease, memory);
        for (int uses = 0; uses < 3; uses++)
            judge(race, lease_on(race->recorder, memory, sizeof(*memory), 0), memory);
        if (race->by_malloc)
            free(block);
        else
            CHECK(munmap(block, PAGE) == 0);
        if (race->without_probe && get(&race->stale))
            break;
    }
}

/* Returns the stale leases, and adds the hits to *@hits. */
static uint64_t run(size_t threads, size_t mappings, bool by_malloc, bool without_probe, uint64_t *hits)
{
    /* With a fixed threshold, glibc maps and unmaps each block where no wrapper sees. A sanitizer's malloc does not. */
    struct race race = {open_watching(), by_malloc && !SANITIZED, without_probe, mappings, 0, 0};
    struct crew crew;

    CHECK(!race.by_malloc || mallopt(M_MMAP_THRESHOLD, MIB / 2) == 1);
    race.recorder->on_pin = note_generations;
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
    for (size_t round = 0; round < 8 || hits < wanted; round++)
        assert_int_equal(run(2 + 2 * (round % 4), wanted / 8, round / 4 % 2, false, &hits), 0);
}

TEST(test_the_same_race_finds_stale_hits_without_the_probe)
{
    uint64_t hits = 0;

    /* The hooks invalidate each new mmap, so with them only blocks from malloc can be stale. */
    assert_true(run(4, 250000, getenv("TEST_HOOKS"), true, &hits) > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_no_stale_hit_in_a_million),
        ENTRY(test_the_same_race_finds_stale_hits_without_the_probe),
    };

    return RUN_TESTS(tests);
}
