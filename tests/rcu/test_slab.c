/* Slabs and deferred free. */
#include "rcu/deferred.h"
#include "rcu/read.h"

#include "support/harness.h"

enum { MANY = 60000 }; /* enough to reach the chunks of huge pages */

struct object {
    struct slab_link link;
    struct slab_tail tail;
    uint64_t mark, pinned;
    char rest[64];
};

static struct deferred deferred;
static struct slab slab;
static struct object *objects[MANY];

static bool is_unpinned(const void *object)
{
    return !((const struct object *)object)->pinned;
}

static void begin(void)
{
    const struct slab_type type = {
        .size = sizeof(struct object),
        .tail_offset = offsetof(struct object, tail),
        .type_stable = true,
        .may_zero = is_unpinned,
    };

    memset(&deferred, 0, sizeof(deferred));
    memset(&slab, 0, sizeof(slab));
    CHECK(deferred_init(&deferred) == 0 && deferred_add_slab(&deferred, &slab, &type) == 0);
}

static struct object *allocate(void)
{
    const struct srcu_reader reader = srcu_read_lock();
    struct object *const object = slab_alloc(&slab);

    srcu_read_unlock(reader);
    CHECK(object && (uintptr_t)object % 32 == 0);
    return object;
}

static void release(struct object *object)
{
    struct slab_list list = {0};

    slab_list_add(&list, &object->link);
    const struct srcu_reader reader = srcu_read_lock();
    const size_t bytes = slab_defer(&slab, &list);
    srcu_read_unlock(reader);
    deferred_account(&deferred, bytes);
}

static void allocate_many(void)
{
    for (size_t i = 0; i < MANY; i++) {
        objects[i] = allocate();
        CHECK(objects[i]->mark == 0);
        objects[i]->mark = i + 1;
    }
}

/* Returns how many marked objects the cursor finds, and sets *@visited to how many it visits in all. */
static size_t count_marked(size_t *visited)
{
    struct slab_cursor cursor = slab_walk(&slab);
    size_t marked = 0;

    *visited = 0;
    for (const struct object *object; (object = slab_next(&cursor)); ++*visited)
        marked += object->mark && objects[object->mark - 1] == object;
    return marked;
}

static bool is_resident(const void *object)
{
    unsigned char resident;

    CHECK(mincore((void *)((uintptr_t)object & -PAGE), PAGE, &resident) == 0);
    return resident & 1;
}

TEST(test_the_cursor_visits_every_object)
{
    size_t visited;

    begin();
    assert_int_equal(count_marked(&visited), 0);
    allocate_many();
    assert_int_equal(count_marked(&visited), MANY);
    assert_in_range(visited, MANY, MANY + PAGE / sizeof(struct object));
    deferred_destroy(&deferred);
}

TEST(test_an_object_is_reused_only_after_a_grace_period)
{
    begin();
    struct object *const object = allocate();

    read_enter();
    release(object);
    give_it_time();
    for (size_t i = 0; i < 1000; i++)
        assert_ptr_not_equal(allocate(), object);
    read_leave();
    deferred_wait(&deferred);
    assert_ptr_equal(allocate(), object);
    deferred_destroy(&deferred);
}

TEST(test_trim_drops_the_free_pages_and_no_others)
{
    enum { EVERY = 10000 };
    const size_t in_a_page = PAGE / sizeof(struct object);
    size_t resident = 0, visited;

    begin();
    allocate_many();
    /* Keep a few objects allocated. Free the rest, but have may_zero() refuse a few of those. */
    for (size_t i = 0; i < MANY; i++) {
        objects[i]->pinned = i % EVERY == EVERY / 2;
        if (i % EVERY)
            release(objects[i]);
    }
    deferred_wait(&deferred);
    deferred_trim(&deferred);
    for (size_t i = 0; i < MANY; i++)
        resident += is_resident(objects[i]);
    assert_in_range(resident, 2 * MANY / EVERY, 2 * MANY / EVERY * in_a_page);
    for (size_t i = 0; i < MANY; i += EVERY / 2)
        assert_int_equal(objects[i]->mark, i + 1);
    assert_int_equal(count_marked(&visited), resident);
    assert_int_equal(visited, resident);

    /* The pages are used again before any new chunk is, and no object is given out twice. */
    const struct slab_chunk *const newest = slab_walk(&slab).chunk;
    for (size_t i = 0; i < MANY; i++) {
        if (i % EVERY)
            objects[i] = allocate();
        objects[i]->mark = i + 1;
    }
    assert_int_equal(count_marked(&visited), MANY);
    assert_ptr_equal(slab_walk(&slab).chunk, newest);
    deferred_destroy(&deferred);
}

static void allocate_and_release(struct crew *crew, size_t index)
{
    struct object *mine[500];

    while (!get(&crew->stopping)) {
        for (size_t i = 0; i < ARRAY_SIZE(mine); i++)
            (mine[i] = allocate())->mark = index * MANY + i + 1;
        for (size_t i = 0; i < ARRAY_SIZE(mine); i++) {
            CHECK(mine[i]->mark == index * MANY + i + 1);
            release(mine[i]);
        }
    }
}

TEST(test_trim_may_run_beside_allocation)
{
    struct crew crew;

    begin();
    crew_start(&crew, 3, allocate_and_release, NULL);
    const double end = seconds_now() + 0.3;
    for (size_t i = 0; i < 3 || seconds_now() < end; i++) {
        deferred_wait(&deferred);
        slab_trim(&slab);
    }
    crew_stop(&crew);
    deferred_destroy(&deferred);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_the_cursor_visits_every_object),
        ENTRY(test_an_object_is_reused_only_after_a_grace_period),
        ENTRY(test_trim_drops_the_free_pages_and_no_others),
        ENTRY(test_trim_may_run_beside_allocation),
    };

    return RUN_TESTS(tests);
}
