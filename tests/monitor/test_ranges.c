/* The sorted set of ranges, against an array with a flag for each address. */
#include "monitor/ranges.h"
#include "support/harness.h"

enum { ADDRESSES = 48 };

static struct range draw_range(struct random *random)
{
    const uintptr_t start = random_below(random, ADDRESSES);

    return (struct range){start, start + 1 + random_below(random, 1 + random_below(random, ADDRESSES - start))};
}

/* Unless @exact, the set may fill up and drop addresses. It must never hold one that it was not given. */
static void compare_with_flags(size_t capacity, bool exact)
{
    struct ranges set = {calloc(capacity, sizeof(struct range)), 0, capacity};
    struct random random = random_stream(capacity);
    bool in[ADDRESSES] = {false};

    for (size_t step = 0; step < shrunk(100000); step++) {
        const struct range changed = draw_range(&random), asked = draw_range(&random);
        bool added = false, all = true, any = false;

        if (random_below(&random, 2))
            added = ranges_add(&set, changed);
        else
            ranges_remove(&set, changed);
        for (uintptr_t i = changed.start; i < changed.end; i++)
            in[i] = added;
        for (uintptr_t i = asked.start; i < asked.end; i++) {
            all &= in[i];
            any |= in[i];
        }
        CHECK(set.count <= capacity && ranges_cover(&set, changed) == added);
        CHECK(exact ? ranges_cover(&set, asked) == all : ranges_cover(&set, asked) <= all);
        CHECK(exact ? ranges_overlap(&set, asked) == any : ranges_overlap(&set, asked) <= any);
    }
    free(set.at);
}

TEST(test_a_roomy_set_holds_exactly_what_it_was_given)
{
    compare_with_flags(ADDRESSES + 1, true);
}

TEST(test_a_full_set_only_forgets)
{
    compare_with_flags(3, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_roomy_set_holds_exactly_what_it_was_given),
        ENTRY(test_a_full_set_only_forgets),
    };

    return RUN_TESTS(tests);
}
