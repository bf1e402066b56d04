/* The pool under a malloc that fails, or calls the pool. Not run under a sanitizer, whose malloc cannot be replaced. */
#include "support/pool_rig.h"

enum { BLOCKS = 2000 };

/* Runs first in each call of this thread to the allocator; true makes an allocation fail. */
static _Thread_local bool (*hook)(void);

#if !SANITIZED
void *glibc_calloc(size_t nmemb, size_t size) __asm__("__libc_calloc");
void *glibc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");
void glibc_free(void *ptr) __asm__("__libc_free");

void *calloc(size_t nmemb, size_t size)
{
    return hook && hook() ? NULL : glibc_calloc(nmemb, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return hook && hook() ? NULL : glibc_memalign(alignment, size);
}

void free(void *ptr)
{
    if (hook)
        hook();
    glibc_free(ptr);
}
#endif

static struct rig *rig;
static size_t calls;

static void open_rig(void)
{
    rig = rig_open((struct rig_options){.segment_size = SEGMENT, .reclaim = PINCACHE_RECLAIM_MANUAL});
    calls = 0;
}

static bool take_the_lock(void)
{
    CHECK(pincache_pool_free(rig->pool, &calls) == -EINVAL);
    calls++;
    return false;
}

TEST(test_the_lock_is_not_held_across_malloc_or_free)
{
    static char *blocks[BLOCKS];

    open_rig();
    hook = take_the_lock;
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = rig_alloc(rig, 100, 0);
    for (size_t i = 0; i < BLOCKS; i++)
        rig_free(rig, blocks[i]);
    const int compacted = pincache_pool_compact(rig->pool);
    hook = NULL;
    assert_true(compacted > 0 && calls > 0);
    rig_close(rig, 0);
}

static bool refuse(void)
{
    return true;
}

TEST(test_running_out_of_bookkeeping_memory_loses_nothing)
{
    static void *blocks[BLOCKS];
    size_t refusals = 0;

    open_rig();
    for (size_t i = 0; i < BLOCKS; i++) {
        hook = refuse;
        const int error = pincache_pool_alloc(rig->pool, 100, 0, &blocks[i], NULL);
        void *first = blocks[0];

        CHECK(!error || (error == -ENOMEM && !blocks[i]));
        CHECK(!first || (pincache_pool_realloc(rig->pool, &first, 100, NULL) == 0 && first == blocks[0]));
        hook = NULL;
        if (error) {
            blocks[i] = rig_alloc(rig, 100, 0);
            refusals++;
        }
    }
    hook = refuse;
    for (size_t i = 0; i < BLOCKS; i++)
        rig_free(rig, blocks[i]);
    const int compacted = pincache_pool_compact(rig->pool);
    hook = NULL;
    assert_true(refusals > get(&rig->allocs));
    assert_int_equal(compacted, get(&rig->allocs));
    rig_close(rig, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_the_lock_is_not_held_across_malloc_or_free),
        ENTRY(test_running_out_of_bookkeeping_memory_loses_nothing),
    };

    return RUN_TESTS(tests);
}
