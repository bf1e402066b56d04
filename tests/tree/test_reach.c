/* The vector comparison of a node's bounds against the scalar one. */
#include "support/harness.h"
#include "tree/reach.h"

/* A random address, usually near a value at which a signed or a 32-bit comparison would go wrong. */
static uintptr_t awkward(struct random *random)
{
    static const uintptr_t edges[] = {0, (uintptr_t)1 << 31, (uintptr_t)1 << 32, (uintptr_t)1 << 63, UINTPTR_MAX};

    if (random_below(random, 4) == 0)
        return random_next(random);
    return edges[random_below(random, ARRAY_SIZE(edges))] + random_below(random, 5) - 2;
}

TEST(test_scalar_sets_the_bits_of_bounds_that_reach)
{
    _Alignas(CACHE_LINE) const uintptr_t bound[NODE_SLOTS] = {9, 10, 11, [15] = UINTPTR_MAX};

    assert_int_equal(reach_scalar(bound, 10), 0x8006);
    assert_int_equal(reach_scalar(bound, 0), 0xffff);
    assert_int_equal(reach_scalar(bound, UINTPTR_MAX), 0x8000);
}

TEST(test_vector_agrees_with_scalar)
{
    struct random random = random_stream(0);
    _Alignas(CACHE_LINE) uintptr_t bound[NODE_SLOTS];

    if (!reach_vector_works())
        lacks("vector search", EOPNOTSUPP);
    for (size_t round = 0; round < 100000; round++) {
        const uintptr_t address = awkward(&random);

        for (size_t i = 0; i < NODE_SLOTS; i++)
            bound[i] = awkward(&random);
        assert_int_equal(reach_vector(bound, address), reach_scalar(bound, address));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_scalar_sets_the_bits_of_bounds_that_reach),
        ENTRY(test_vector_agrees_with_scalar),
    };

    return RUN_TESTS(tests);
}
