/*
 * Under the hooks as a monitor, threads reuse each other's addresses as fast as they can.
 *
 * Each buffer holds a unique generation number, which the backend notes when it pins. New memory is mapped where no
 * wrapper sees, so only the wrappers of the calls that give memory up can prevent a stale hit.
 */
#include <inttypes.h>
#include <malloc.h>

#include "raw.h"
#include "support/generations.h"

enum { BLOCK_SIZE = 128 << 10 };

enum way { BY_MUNMAP, BY_FREE, BY_REALLOC, BY_DISCARD, WAYS, UNSEEN = WAYS };

struct race {
    struct recorder *recorder;
    uint64_t buffers; /* for all threads together */
    bool unseen;      /* the control: unmap past the wrappers */
    counter generation, stale;
};

/* The first lease would be the stale one. The second is a hit, unless a neighbour has killed a merged region. */
static void use_as(struct race *race, const char *memory, uint64_t generation)
{
    uint64_t *const word = generation_word(memory);

    CHECK(memory && memory != MAP_FAILED && (char *)word >= memory);
    *word = generation;
    for (int uses = 0; uses < 2; uses++) {
        struct pincache_lease *const lease = lease_on(race->recorder, word, sizeof(*word), 0);

        if (noted_generation(lease, word) != generation)
            tally(&race->stale);
        pincache_release(lease);
    }
}

static void take_use_give_up(struct crew *crew, size_t index)
{
    struct race *const race = crew->shared;
    struct random random = random_stream(index);
    char *const own = map_pages(1);

    for (uint64_t generation; (generation = tally(&race->generation)) <= race->buffers;) {
        enum way way = race->unseen ? UNSEEN : (enum way)random_below(&random, WAYS);

        /* A sanitizer's blocks are not mappings of their own, and TSan must see each mapping. */
        const bool by_name = SANITIZED && way != UNSEEN;
        if (by_name)
            way = way % 2 ? BY_DISCARD : BY_MUNMAP;
        char *memory = way == BY_DISCARD                     ? own
                       : way == BY_FREE || way == BY_REALLOC ? malloc(BLOCK_SIZE)
                       : by_name ? mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                 : raw_mmap(NULL, PAGE, 0);

        use_as(race, memory, generation);
        if (way == BY_REALLOC)
            memory = realloc(memory, (size_t)4 * BLOCK_SIZE);
        if (way == BY_FREE || way == BY_REALLOC)
            free(memory);
        else if (way == BY_DISCARD)
            CHECK(madvise(memory, PAGE, MADV_DONTNEED) == 0);
        else
            CHECK((way == UNSEEN ? raw_munmap(memory, PAGE) : munmap(memory, PAGE)) == 0);
    }
    unmap_pages(own, 1);
}

/* Returns the stale leases, and adds the hits to *@hits. */
static uint64_t run(enum pincache_monitor monitor, size_t threads, uint64_t buffers, bool unseen, uint64_t *hits)
{
    struct race race = {recorder_open(monitor, PINCACHE_RECLAIM_THREAD), buffers, unseen, 0, 0};
    struct crew crew;

    /* With these, glibc maps and unmaps each block. */
    CHECK(SANITIZED || (mallopt(M_MMAP_THRESHOLD, BLOCK_SIZE / 2) && mallopt(M_TOP_PAD, 0)));
    race.recorder->on_pin = note_generations;
    crew_start(&crew, threads, take_use_give_up, &race);
    crew_join(&crew);

    const struct pincache_stats stats = stats_of(race.recorder->cache);
    print_message("%zu threads, %" PRIu64 " buffers: %" PRIu64 " hits, %" PRIu64 " merges, %" PRIu64 " stale\n",
                  threads, buffers, stats.hits, stats.merges, get(&race.stale));
    *hits += stats.hits;
    recorder_close(race.recorder);
    return get(&race.stale);
}

TEST(test_no_stale_hit_in_a_million)
{
    const uint64_t wanted = shrunk(1000000);
    uint64_t hits = 0;

    /* A million buffers, and then as many more as it takes for a million hits. */
    for (size_t round = 0; round < 8 || hits < wanted; round++) {
        const bool stale_hit = run(PINCACHE_MONITOR_HOOKS, 2 + 2 * (round % 4), wanted / 8, false, &hits);

        CHECK(!stale_hit);
    }
}

TEST(test_the_same_race_finds_stale_hits_after_unmaps_that_no_wrapper_sees)
{
    uint64_t hits = 0;

    assert_true(run(PINCACHE_MONITOR_HOOKS, 1, 1000, true, &hits) > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_no_stale_hit_in_a_million),
        ENTRY(test_the_same_race_finds_stale_hits_after_unmaps_that_no_wrapper_sees),
    };

    return RUN_TESTS(tests);
}
