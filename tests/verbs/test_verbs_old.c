/* The ordinary build of the backend, run on the libibverbs of old/, which has no dmabuf support. */
#include "fake.h"

/* NOLINTNEXTLINE(readability-non-const-parameter): the callback's type */
static int never_called(void *context, uint64_t *offset)
{
    CHECK(context == offset);
    return -EIO;
}

TEST(test_memory_is_registered_and_a_dmabuf_is_not_supported)
{
    const struct pincache_dmabuf allocation = {sizeof(allocation), 1, lone_page(1), PAGE, never_called, NULL};
    struct pincache *const cache = open_fake(0, (struct pincache_config){0});
    struct pincache_verbs_keys keys;

    use_once(cache, lone_page(0), PAGE);
    assert_int_equal(pincache_verbs_acquire_dmabuf(cache, &allocation, 0, &keys), -EOPNOTSUPP);
    assert_int_equal(fake_verbs_counts().registrations, 1);
    close_fake(cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {ENTRY(test_memory_is_registered_and_a_dmabuf_is_not_supported)};

    return RUN_TESTS(tests);
}
