/* When memory or descriptors run out, calls fail cleanly and lose nothing. */
#include <pincache/tree.h>
#include <sys/resource.h>

#include "support/deny.h"
#include "support/recorder.h"

struct filling {
    struct pincache_tree *tree;
    struct recorder *recorder;
    size_t count;
};

/* The read section keeps replaced nodes from being reused, so once the slab is full even a delete fails. */
static void *fill_tree(void *argument)
{
    struct filling *const filling = argument;
    int error;

    pincache_read_lock();
    deny_mmap();
    while (!(error = pincache_tree_insert(filling->tree, filling->count, filling->count, NULL, 0)))
        filling->count++;
    CHECK(error == -ENOMEM);
    CHECK(pincache_tree_delete(filling->tree, 0, 0, NULL) == -ENOMEM);
    pincache_read_unlock();
    return NULL;
}

TEST(test_a_tree_is_unchanged_by_a_failed_update)
{
    struct filling filling = {0};

    assert_int_equal(pincache_tree_create(NULL, NULL, &filling.tree), 0);
    join(spawn(fill_tree, &filling));
    assert_int_equal(pincache_tree_size(filling.tree), filling.count);
    assert_int_equal(pincache_tree_covered_bytes(filling.tree), filling.count);
    for (uintptr_t i = 0; i < filling.count; i++)
        assert_int_equal(pincache_tree_delete(filling.tree, i, i, NULL), 0);
    pincache_tree_destroy(filling.tree);
}

static void *fill_cache(void *argument)
{
    struct filling *const filling = argument;
    struct pincache *const cache = filling->recorder->cache;
    struct pincache_lease *lease;
    int error;

    pincache_read_lock();
    deny_mmap();
    for (; !(error = pincache_acquire(cache, lone_page(filling->count), PAGE, 0, &lease)); filling->count++)
        pincache_release(lease);
    CHECK(error == -ENOMEM);
    CHECK(stats_of(cache).regions == filling->count && stats_of(cache).pinned_bytes == filling->count * PAGE);
    CHECK(is_cached(filling->recorder, fake_page(0), PAGE, 0));
    /* Unpinning needs no memory, though taking the records out of the tree must wait. */
    CHECK(pincache_flush(cache) == 0 && get(&filling->recorder->unpins) == filling->count);
    pincache_read_unlock();
    return NULL;
}

TEST(test_a_cache_still_hits_and_unpins_without_memory)
{
    struct filling filling = {.recorder = open_manual()};
    char text[1024] = "";
    FILE *const out = fmemopen(text, sizeof(text), "w");

    capture_begin();
    join(spawn(fill_cache, &filling));
    assert_non_null(strstr(capture_end(), "pincache: cannot map memory for the cache's own records"));
    assert_int_equal(pincache_progress(filling.recorder->cache, 1), 0);
    assert_int_equal(pincache_dump(filling.recorder->cache, out), 0);
    assert_null(strstr(text, "dead"));
    fclose(out);
    use_and_hit(filling.recorder, fake_page(0), PAGE);
    recorder_close(filling.recorder);
}

TEST(test_only_the_first_call_for_the_descriptor_needs_any_and_a_failure_keeps_none)
{
    const size_t descriptors = open_descriptors();
    struct recorder *const recorder = open_threaded();
    struct rlimit before, tight;
    int error = -EMFILE;

    assert_int_equal(getrlimit(RLIMIT_NOFILE, &before), 0);
    for (tight = (struct rlimit){0, before.rlim_max}; error < 0; tight.rlim_cur++) {
        assert_int_equal(error, -EMFILE);
        assert_int_equal(open_descriptors(), descriptors);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &tight), 0);
        error = pincache_fd(recorder->cache);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &before), 0);
    }
    assert_true(tight.rlim_cur > 3);
    assert_int_equal(pincache_fd(recorder->cache), error);
    recorder_close(recorder);
    assert_int_equal(open_descriptors(), descriptors);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_tree_is_unchanged_by_a_failed_update),
        ENTRY(test_a_cache_still_hits_and_unpins_without_memory),
        ENTRY(test_only_the_first_call_for_the_descriptor_needs_any_and_a_failure_keeps_none),
    };

    return RUN_TESTS(tests);
}
