/* The verbs backend, on a real device. */
#include <pincache/pool.h>
#include <pincache/verbs.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include "support/reuse.h"
#include "tools/copy/loopback.h"

static struct device device;
static struct loopback loopback;

static struct pincache *open_device(enum pincache_monitor monitor, unsigned extra_access)
{
    const struct pincache_config config = {.struct_size = sizeof(config), .monitor = monitor};
    struct pincache *cache;
    const int error = device_open(&device);

    if (error)
        lacks("verbs", error);
    CHECK(loopback_open(&loopback, &device) == 0);
    CHECK(pincache_verbs_open(device.pd, extra_access, monitor ? &config : NULL, &cache) == 0);
    return cache;
}

/* ibv_dealloc_pd() fails if the cache has left a memory region behind. */
static void close_device(struct pincache *cache)
{
    CHECK(pincache_close(cache) == 0);
    loopback_close(&loopback);
    CHECK(ibv_dealloc_pd(device.pd) == 0 && ibv_close_device(device.context) == 0);
}

static struct pincache_lease *leased(struct pincache *cache, const char *addr, size_t length, unsigned flags)
{
    struct pincache_lease *lease;

    CHECK(pincache_acquire(cache, addr, length, flags, &lease) == 0);
    return lease;
}

static struct ibv_mr *mr_of(const struct pincache_lease *lease)
{
    return pincache_verbs_mr(pincache_lease_region(lease));
}

static enum ibv_wc_status write_with(struct pincache *cache, uint32_t rkey, const char *buffer, size_t length,
                                     char byte)
{
    static char source[MIB];

    memset(source, byte, length);
    struct pincache_lease *const from = leased(cache, source, length, PINCACHE_UNCACHED);
    const enum ibv_wc_status status = loopback_write(&loopback, (struct keyed){source, mr_of(from)->lkey},
                                                     (struct keyed){buffer, rkey}, (uint32_t)length);
    pincache_release(from);
    return status;
}

/* Whether a write failed for its remote key. Before Linux 6.1, Soft-RoCE may say only that it was flushed. */
static bool was_denied(enum ibv_wc_status status)
{
    struct utsname system;

    CHECK(uname(&system) == 0);
    return status == IBV_WC_REM_ACCESS_ERR || (status == IBV_WC_WR_FLUSH_ERR && strverscmp(system.release, "6.1") < 0);
}

static void fill(struct pincache *cache, char *buffer, size_t length, char byte)
{
    struct pincache_verbs_keys keys;

    CHECK(pincache_verbs_acquire(cache, buffer, length, PINCACHE_REMOTE_WRITE, &keys) == 0);
    CHECK(write_with(cache, keys.rkey, buffer, length, byte) == IBV_WC_SUCCESS);
    pincache_release(keys.lease);
}

TEST(test_data_lands_in_the_new_pages_by_default)
{
    require_monitor();
    struct pincache *const cache = open_device(PINCACHE_MONITOR_AUTO, 0);

    assert_true(lands_after_reuse(cache, fill, false));
    close_device(cache);
}

TEST(test_under_host_data_is_lost_unless_the_host_invalidates)
{
    struct pincache *const cache = open_device(PINCACHE_MONITOR_HOST, 0);

    assert_false(lands_after_reuse(cache, fill, false));
    assert_true(lands_after_reuse(cache, fill, true));
    close_device(cache);
}

TEST(test_a_key_is_good_until_its_last_release)
{
    struct pincache *const cache = open_device(PINCACHE_MONITOR_HOST, IBV_ACCESS_RELAXED_ORDERING);
    char *const memory = map_pages(1);
    struct pincache_lease *const lease = leased(cache, memory, PAGE, PINCACHE_REMOTE_WRITE);
    const uint32_t rkey = mr_of(lease)->rkey;

    pincache_invalidate(cache, memory, PAGE);
    assert_int_equal(pincache_flush(cache), 0);
    assert_int_equal(write_with(cache, rkey, memory, PAGE, 'a'), IBV_WC_SUCCESS);
    pincache_release(lease);
    assert_int_equal(pincache_flush(cache), 0);
    assert_true(was_denied(write_with(cache, rkey, memory, PAGE, 'b')));
    assert_true(is_filled(memory, PAGE, 'a'));
    close_device(cache);
    unmap_pages(memory, 1);
}

TEST(test_a_key_has_only_the_rights_asked_for)
{
    struct pincache *const cache = open_device(PINCACHE_MONITOR_HOST, 0);
    char *const memory = map_pages(1);
    struct pincache_lease *const reading = leased(cache, memory, PAGE, PINCACHE_REMOTE_READ);

    fill(cache, memory, PAGE, 'a');
    assert_true(was_denied(write_with(cache, mr_of(reading)->rkey, memory, PAGE, 'b')));
    assert_true(is_filled(memory, PAGE, 'a'));
    pincache_release(reading);
    close_device(cache);
    unmap_pages(memory, 1);
}

TEST(test_read_only_memory_can_be_sent_after_a_failed_request_to_write)
{
    struct pincache *const cache = open_device(PINCACHE_MONITOR_AUTO, 0);
    char *const source = map_pages(1), *const target = map_pages(1);
    struct pincache_lease *refused;

    memset(source, 'r', PAGE);
    assert_int_equal(mprotect(source, PAGE, PROT_READ), 0);
    struct pincache_lease *const from = leased(cache, source, PAGE, 0);
    struct pincache_lease *const to = leased(cache, target, PAGE, PINCACHE_REMOTE_WRITE);
    assert_int_equal(pincache_acquire(cache, source, PAGE, PINCACHE_REMOTE_WRITE, &refused), -EFAULT);
    assert_int_equal(loopback_write(&loopback, (struct keyed){source, mr_of(from)->lkey},
                                    (struct keyed){target, mr_of(to)->rkey}, (uint32_t)PAGE),
                     IBV_WC_SUCCESS);
    assert_true(is_filled(target, PAGE, 'r'));
    pincache_release(from);
    pincache_release(to);
    close_device(cache);
    unmap_pages(source, 1);
    unmap_pages(target, 1);
}

static void bind_window(struct ibv_mw *window, struct ibv_mr *mr, size_t length)
{
    struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED,
                               .bind_info = {mr, (uintptr_t)mr->addr, length, IBV_ACCESS_REMOTE_READ}};
    struct ibv_wc completion;

    assert_int_equal(ibv_bind_mw(loopback.qp, window, &bind), 0);
    WAIT_UNTIL(ibv_poll_cq(loopback.cq, 1, &completion) == 1);
    assert_int_equal(completion.status, IBV_WC_SUCCESS);
}

TEST(test_an_unpin_that_a_window_blocks_succeeds_later)
{
    struct pincache *const cache = open_device(PINCACHE_MONITOR_HOST, IBV_ACCESS_MW_BIND);
    struct ibv_mw *const window = ibv_alloc_mw(device.pd, IBV_MW_TYPE_1);

    if (!window) {
        close_device(cache);
        lacks("memory windows", EOPNOTSUPP);
    }
    char *const memory = map_pages(1);
    struct pincache_lease *const lease = leased(cache, memory, PAGE, PINCACHE_LOCAL_WRITE);
    bind_window(window, mr_of(lease), PAGE);
    pincache_release(lease);
    assert_int_equal(pincache_flush(cache), -EIO);
    assert_int_equal(stats_of(cache).regions, 1);
    assert_int_equal(ibv_dealloc_mw(window), 0);
    WAIT_UNTIL(stats_of(cache).regions == 0);
    close_device(cache);
    unmap_pages(memory, 1);
}

TEST(test_bad_arguments_are_refused)
{
    struct ibv_pd unused = {0};
    struct pincache *cache = NULL;

    assert_int_equal(pincache_verbs_open(NULL, 0, NULL, &cache), -EINVAL);
    assert_int_equal(pincache_verbs_open(&unused, 0, NULL, NULL), -EINVAL);
    assert_int_equal(pincache_verbs_open(&unused, IBV_ACCESS_ZERO_BASED, NULL, &cache), -EINVAL);
    assert_int_equal(pincache_verbs_open(&unused, IBV_ACCESS_REMOTE_WRITE, NULL, &cache), -EINVAL);
    assert_int_equal(pincache_verbs_open(&unused, 0, &(struct pincache_config){0}, &cache), -EINVAL);
    assert_null(cache);
    assert_null(pincache_verbs_mr(NULL));
}

static void pin_under_a_low_limit(void *unused)
{
    struct pincache *cache = open_device(PINCACHE_MONITOR_HOST, 0);
    char *const memory = map_pages(2 * MIB / PAGE);
    struct pincache_lease *lease;

    (void)unused;
    CHECK(pincache_close(cache) == 0 && setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){MIB, MIB}) == 0);
    CHECK(geteuid() != 0 || setuid(65534) == 0);
    CHECK(pincache_verbs_open(
              device.pd, 0, &(struct pincache_config){sizeof(struct pincache_config), .monitor = PINCACHE_MONITOR_HOST},
              &cache) == 0);
    CHECK(stats_of(cache).max_bytes == MIB);
    CHECK(pincache_acquire(cache, memory, 2 * MIB, 0, &lease) == -ENOMEM);
    for (int round = 0; round < 20; round++) {
        pincache_release(leased(cache, memory, 3 * MIB / 4, 0));
        pincache_invalidate(cache, memory, MIB);
    }
    close_device(cache);
}

TEST(test_the_memlock_limit_is_the_default_and_freed_quota_is_reused)
{
    close_device(open_device(PINCACHE_MONITOR_HOST, 0));
    in_child(pin_under_a_low_limit, NULL);
}

TEST(test_data_moves_between_blocks_of_a_pool_until_it_is_compacted)
{
    const struct pincache_pool_config config = {.struct_size = sizeof(config), .access = PINCACHE_REMOTE_WRITE};
    struct pincache *const cache = open_device(PINCACHE_MONITOR_AUTO, 0);
    const uint32_t length = 100000;
    const struct pincache_region *from, *to;
    struct pincache_pool *pool;
    void *source, *target;

    assert_int_equal(pincache_pool_create(cache, &config, &pool), 0);
    assert_int_equal(pincache_pool_alloc(pool, length, 0, &source, &from), 0);
    memset(source, 'p', length);
    assert_int_equal(pincache_pool_alloc(pool, 1, 0, &target, NULL), 0);
    assert_int_equal(pincache_pool_realloc(pool, &target, from->length, &to), 0);
    assert_ptr_not_equal(from, to);

    const struct keyed local = {source, pincache_verbs_mr(from)->lkey}, remote = {target, pincache_verbs_mr(to)->rkey};
    assert_int_equal(loopback_write(&loopback, local, remote, length), IBV_WC_SUCCESS);
    assert_true(is_filled(target, length, 'p'));
    assert_int_equal(pincache_pool_free(pool, target), 0);
    assert_int_equal(pincache_pool_compact(pool), 1);
    assert_true(was_denied(loopback_write(&loopback, local, remote, length)));
    pincache_pool_destroy(pool);
    close_device(cache);
}

/* The queues count against the limit too, so the kernel refuses before the cache does. */
static void fill_a_default_pool(void *unused)
{
    struct pincache_pool *pool;
    size_t blocks = 0;
    void *addr;
    int error;

    (void)unused;
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 * MIB, 8 * MIB}) == 0);
    CHECK(geteuid() != 0 || setuid(65534) == 0);
    struct pincache *const cache = open_device(PINCACHE_MONITOR_HOST, 0);
    CHECK(pincache_pool_create(cache, NULL, &pool) == 0);
    while (!(error = pincache_pool_alloc(pool, MIB / 4, 0, &addr, NULL)))
        CHECK(++blocks <= 32);
    CHECK(error == -ENOMEM && blocks >= 28);
    pincache_pool_destroy(pool);
    close_device(cache);
}

TEST(test_a_default_pool_can_use_most_of_the_memlock_limit)
{
    close_device(open_device(PINCACHE_MONITOR_HOST, 0));
    in_child(fill_a_default_pool, NULL);
}

/* Let the device copy the word at @word, under @lease, to @inbox. */
static void check_word(const struct pincache_lease *lease, uintptr_t *word, const uintptr_t *inbox, uint32_t rkey)
{
    *word = (uintptr_t)word;
    CHECK(loopback_write(&loopback, (struct keyed){word, mr_of(lease)->lkey}, (struct keyed){inbox, rkey},
                         sizeof(*word)) == IBV_WC_SUCCESS);
    CHECK(*inbox == (uintptr_t)word);
}

/*
 * Every piece is really pinned, but to save time under emulation, only its first and last words are sent. Huge pages
 * save time too, and so does a shorter message in the sanitized builds.
 */
static void send_a_gibibyte(void *unused)
{
    const size_t length = (SANITIZED ? 64 : 1024) * MIB;
    char *const message = map_pages(length / PAGE);
    uintptr_t *const inbox = (uintptr_t *)map_pages(1);
    struct pincache_verbs_keys keys;
    size_t pieces = 0, leased;

    (void)unused;
    madvise(message, length, MADV_HUGEPAGE);
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 * MIB, 8 * MIB}) == 0);
    CHECK(geteuid() != 0 || setuid(65534) == 0);
    struct pincache *const cache = open_device(PINCACHE_MONITOR_HOST, 0);
    CHECK(pincache_verbs_acquire(cache, inbox, sizeof(*inbox), PINCACHE_REMOTE_WRITE, &keys) == 0);
    for (size_t done = 0; done < length; done += leased, pieces++) {
        struct pincache_lease *lease;

        CHECK(pincache_acquire_prefix(cache, message + done, length - done, 0, &lease, &leased) == 0);
        check_word(lease, (uintptr_t *)(message + done), inbox, keys.rkey);
        check_word(lease, (uintptr_t *)(message + done + leased) - 1, inbox, keys.rkey);
        pincache_release(lease);
    }
    CHECK(stats_of(cache).total_pinned_bytes >= length && pieces > length / (8 * MIB) && pieces <= length / MIB);
    pincache_release(keys.lease);
    close_device(cache);
}

TEST(test_a_gibibyte_goes_through_8_mib_in_pieces)
{
    close_device(open_device(PINCACHE_MONITOR_HOST, 0));
    in_child(send_a_gibibyte, NULL);
}

TEST(test_a_revoked_key_is_dead_at_once)
{
    struct pincache *const cache = open_device(PINCACHE_MONITOR_HOST, 0);
    char *const memory = map_pages(1);
    struct pincache_verbs_keys keys;

    assert_int_equal(pincache_verbs_acquire(cache, memory, PAGE, PINCACHE_REMOTE_WRITE, &keys), 0);
    assert_int_equal(write_with(cache, keys.rkey, memory, PAGE, 'a'), IBV_WC_SUCCESS);
    assert_int_equal(pincache_revoke(keys.lease), 0);
    assert_true(was_denied(write_with(cache, keys.rkey, memory, PAGE, 'b')));
    assert_true(is_filled(memory, PAGE, 'a'));
    close_device(cache);
    unmap_pages(memory, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_data_lands_in_the_new_pages_by_default),
        ENTRY(test_under_host_data_is_lost_unless_the_host_invalidates),
        ENTRY(test_a_key_is_good_until_its_last_release),
        ENTRY(test_a_key_has_only_the_rights_asked_for),
        ENTRY(test_read_only_memory_can_be_sent_after_a_failed_request_to_write),
        ENTRY(test_an_unpin_that_a_window_blocks_succeeds_later),
        ENTRY(test_bad_arguments_are_refused),
        ENTRY(test_the_memlock_limit_is_the_default_and_freed_quota_is_reused),
        ENTRY(test_data_moves_between_blocks_of_a_pool_until_it_is_compacted),
        ENTRY(test_a_default_pool_can_use_most_of_the_memlock_limit),
        ENTRY(test_a_gibibyte_goes_through_8_mib_in_pieces),
        ENTRY(test_a_revoked_key_is_dead_at_once),
    };

    return RUN_TESTS(tests);
}
