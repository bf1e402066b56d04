/* Hazard pointers on their own, with no cache. */
#include "rcu/hazard.h"

#include "support/harness.h"

struct rig {
    struct hazard_domain domain;
    struct hazard_set set;
};

static struct rig *rig_new(void)
{
    struct rig *const rig = (struct rig *)map_pages(sizeof(*rig) / PAGE + 1);

    hazard_init(&rig->domain);
    return rig;
}

static void rig_free(struct rig *rig)
{
    unmap_pages((char *)rig, sizeof(*rig) / PAGE + 1);
}

static struct hazard *protect(struct rig *rig, void *object)
{
    CHECK(hazard_join(&rig->domain));
    struct hazard *const hazard = hazard_find(hazard_block(&rig->domain));

    if (hazard) {
        hazard_protect(hazard, object);
        hazard_fence(&rig->domain);
    }
    return hazard;
}

TEST(test_a_scan_finds_each_protected_object_once_and_no_other)
{
    struct rig *const rig = rig_new();
    struct hazard *hazards[BLOCK_HAZARDS];
    char objects[BLOCK_HAZARDS];

    for (size_t i = 0; i < BLOCK_HAZARDS; i++)
        assert_non_null(hazards[i] = protect(rig, &objects[i / 2]));
    assert_null(protect(rig, objects));
    for (size_t cleared = 0; cleared < BLOCK_HAZARDS; hazard_clear(hazards[cleared++])) {
        hazard_scan(&rig->domain, &rig->set);
        assert_int_equal(rig->set.count, BLOCK_HAZARDS / 2 - cleared / 2);
        for (size_t i = 0; i < BLOCK_HAZARDS; i++) {
            assert_int_equal(hazard_set_has(&rig->set, &objects[i]), i >= cleared / 2 && i < BLOCK_HAZARDS / 2);
            assert_int_equal(hazard_domain_has(&rig->domain, &objects[i]), hazard_set_has(&rig->set, &objects[i]));
        }
    }
    assert_false(hazard_domain_has(&rig->domain, NULL));
    assert_non_null(protect(rig, objects));
    rig_free(rig);
}

static void *protect_and_exit(void *rig)
{
    struct hazard *const hazard = protect(rig, rig);

    hazard_count_any_use(&((struct rig *)rig)->domain);
    return hazard;
}

TEST(test_a_block_stays_in_service_until_its_thread_has_exited_and_it_is_clear)
{
    struct rig *const rig = rig_new();

    for (uint64_t round = 1; round <= 3; round++) {
        void *hazard;

        assert_int_equal(pthread_join(spawn(protect_and_exit, rig), &hazard), 0);
        assert_int_equal(hazard_users(&rig->domain), 1);
        assert_true(hazard_domain_has(&rig->domain, rig));
        hazard_clear(hazard);
        assert_int_equal(hazard_users(&rig->domain), 0);
        assert_int_equal(hazard_uses(&rig->domain), round);
    }
    rig_free(rig);
}

struct object {
    _Atomic bool live;
    uint64_t payload; /* odd while the reclaimer has it */
};

struct contest {
    struct rig *rig;
    struct object objects[4];
    counter reads;
};

static void keep_reading(struct crew *crew, size_t index)
{
    struct contest *const contest = crew->shared;

    for (size_t i = index; !get(&crew->stopping); i++) {
        struct object *const object = &contest->objects[i % ARRAY_SIZE(contest->objects)];
        struct hazard *const hazard = protect(contest->rig, object);

        if (atomic_load_explicit(&object->live, memory_order_acquire)) {
            CHECK(*(volatile uint64_t *)&object->payload % 2 == 0);
            tally(&contest->reads);
        }
        hazard_clear(hazard);
    }
}

TEST(test_an_object_that_a_scan_does_not_find_has_no_reader)
{
    struct contest contest = {.rig = rig_new()};
    struct crew crew;

    crew_start(&crew, 2, keep_reading, &contest);
    for (size_t i = 0; i < shrunk(20000) || get(&contest.reads) < 1000; i++) {
        struct object *const object = &contest.objects[i % ARRAY_SIZE(contest.objects)];

        atomic_store_explicit(&object->live, false, memory_order_seq_cst);
        assert_true(hazard_barrier(&contest.rig->domain));
        hazard_scan(&contest.rig->domain, &contest.rig->set);
        for (int step = 0; step < 2 && !hazard_set_has(&contest.rig->set, object); step++)
            ++*(volatile uint64_t *)&object->payload;
        atomic_store_explicit(&object->live, true, memory_order_release);
    }
    crew_stop(&crew);
    rig_free(contest.rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_scan_finds_each_protected_object_once_and_no_other),
        ENTRY(test_a_block_stays_in_service_until_its_thread_has_exited_and_it_is_clear),
        ENTRY(test_an_object_that_a_scan_does_not_find_has_no_reader),
    };

    return RUN_TESTS(tests);
}
