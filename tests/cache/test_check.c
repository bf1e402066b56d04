/* PINCACHE_CHECK=1 catches a caller's mistakes with leases. */
#include "support/recorder.h"

static struct recorder *open_checked(void)
{
    setenv("PINCACHE_CHECK", "1", 1);
    struct recorder *const recorder = open_manual();
    unsetenv("PINCACHE_CHECK");
    return recorder;
}

TEST(test_a_double_release_is_named_and_does_not_end_a_later_lease)
{
    const unsigned kinds[] = {0, PINCACHE_UNCACHED};

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        struct recorder *const recorder = open_checked();
        struct pincache_lease *const first = lease_on(recorder, fake_page(0), PAGE, kinds[i]);

        pincache_release(first);
        struct pincache_lease *const second = lease_on(recorder, fake_page(0), PAGE, kinds[i]);
        capture_begin();
        pincache_release(first);
        const int revoked = pincache_revoke(first);
        const struct pincache_lease *const retained = pincache_retain(first);
        const char *const said = capture_end();
        assert_int_equal(occurrences(said, "which is not a lease"), 3);
        assert_int_equal(occurrences(said, "(test_check+0x") >= 3, true);
        assert_true(revoked == -EINVAL && !retained);

        assert_int_equal(pincache_flush(recorder->cache), 0);
        assert_int_equal(registration_of(second)->number, 1 + i);
        pincache_release(second);
        recorder_close(recorder);
    }
}

TEST(test_a_foreign_pointer_is_named_and_not_written_to)
{
    struct recorder *const recorder = open_checked();
    uint64_t words[16];

    memset(words, 0x55, sizeof(words));
    capture_begin();
    pincache_release((struct pincache_lease *)words);
    pincache_release((struct pincache_lease *)((char *)words + 1));
    pincache_release(NULL);
    assert_int_equal(occurrences(capture_end(), "ignored a release"), 2);
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        assert_int_equal(words[i], 0x5555555555555555);
    recorder_close(recorder);
}

TEST(test_right_use_is_silent_also_beside_an_unchecked_cache)
{
    struct recorder *const both[] = {open_checked(), open_manual()};

    capture_begin();
    for (size_t i = 0; i < ARRAY_SIZE(both); i++) {
        struct pincache_lease *const lease = lease_on(both[i], fake_page(0), PAGE, 0);
        struct pincache_lease *const kept = pincache_retain(lease), *prefix;
        struct pincache_keyed keyed;
        size_t leased;

        CHECK(pincache_retain(kept) == kept && is_cached(both[i], fake_page(0), 1, 0));
        CHECK(pincache_acquire_prefix(both[i]->cache, fake_page(0), 1, 0, &prefix, &leased) == 0);
        CHECK(pincache_acquire_keyed(both[i]->cache, fake_page(0), 1, 0, &keyed) == 0);
        pincache_release(keyed.lease);
        pincache_release(prefix);
        pincache_release(lease);
        pincache_release(kept);
        CHECK(pincache_revoke(kept) == 0);
    }
    assert_string_equal(capture_end(), "");
    for (size_t i = 0; i < ARRAY_SIZE(both); i++)
        recorder_close(both[i]);
}

TEST(test_close_names_the_callers_of_the_leases_that_are_out)
{
    struct recorder *const recorder = open_checked();

    use(recorder, lone_page(100), PAGE, 0);
    for (size_t i = 0; i < 25; i++)
        lease_on(recorder, lone_page(i), PAGE, 0);
    capture_begin();
    const int error = pincache_close(recorder->cache);
    const char *const said = capture_end();
    assert_int_equal(error, -EBUSY);
    assert_int_equal(occurrences(said, "is still out; it was taken by"), 20);
    assert_true(occurrences(said, "(test_check+0x") >= 20);
    assert_non_null(strstr(said, "5 more leases"));
    assert_int_equal(pincache_force_close(recorder->cache), 0);
    free(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_double_release_is_named_and_does_not_end_a_later_lease),
        ENTRY(test_a_foreign_pointer_is_named_and_not_written_to),
        ENTRY(test_right_use_is_silent_also_beside_an_unchecked_cache),
        ENTRY(test_close_names_the_callers_of_the_leases_that_are_out),
    };

    return RUN_TESTS(tests);
}
