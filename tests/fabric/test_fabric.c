/* <pincache/fabric.h> on the fake device, with libfabric's own cache left on, and on a provider that takes our keys. */
#include <infiniband/verbs.h>

#include <pincache/fabric.h>

#include "fabric/site.h"
#include "fake_verbs/fake_verbs.h"
#include "support/harness.h"

#define FABRIC_ENTRY(name) cmocka_unit_test_setup_teardown(name, open_cache, close_cache)

static const struct pincache_config config = {sizeof(config), .monitor = PINCACHE_MONITOR_HOST};
static struct site site;
static struct pincache *cache;
static char *memory;

static int open_cache(void **state)
{
    harness_start_deadline(state);
    memory = map_pages(16);
    return site_open_fake(&site) || pincache_fabric_open(site.domain, &config, &cache);
}

static int close_cache(void **state)
{
    (void)state;
    fake_verbs_set(NULL);
    /* A region that libfabric's own cache had kept would still be there. */
    const bool failed = pincache_close(cache) || fake_verbs_counts().regions || site_close(&site);
    unmap_pages(memory, 16);
    return failed;
}

static uint64_t key_for(struct pincache *from, const void *addr, unsigned flags)
{
    struct pincache_keyed keyed;

    assert_int_equal(pincache_acquire_keyed(from, addr, PAGE, flags, &keyed), 0);
    assert_int_equal(keyed.key, fi_mr_key(pincache_fabric_mr(pincache_lease_region(keyed.lease))));
    pincache_release(keyed.lease);
    return keyed.key;
}

TEST(test_a_buffer_is_registered_once_until_it_is_invalidated)
{
    const uint64_t key = key_for(cache, memory, PINCACHE_REMOTE_READ);

    assert_int_equal(key_for(cache, memory, PINCACHE_REMOTE_READ), key);
    pincache_invalidate(cache, memory, PAGE);
    assert_int_not_equal(key_for(cache, memory, PINCACHE_REMOTE_READ), key);
    assert_int_equal(pincache_flush(cache), 0);
    assert_false(fake_verbs_find((uint32_t)key, NULL));
}

TEST(test_a_key_has_the_rights_that_were_asked_for)
{
    const unsigned rights[] = {PINCACHE_LOCAL_WRITE, PINCACHE_REMOTE_READ, PINCACHE_REMOTE_WRITE,
                               PINCACHE_REMOTE_ATOMIC};
    struct fake_verbs_region region;

    for (size_t i = 0; i < ARRAY_SIZE(rights); i++) {
        assert_true(fake_verbs_find((uint32_t)key_for(cache, memory + 2 * i * PAGE, rights[i]), &region));
        assert_int_equal(region.access & rights[i], rights[i]);
    }
}

TEST(test_the_providers_error_is_passed_on)
{
    struct pincache_lease *lease;

    fake_verbs_set(&(struct fake_verbs_settings){.register_error = EPERM});
    assert_int_equal(pincache_acquire(cache, memory, PAGE, 0, &lease), -FI_EPERM);
}

TEST(test_a_full_provider_evicts)
{
    fake_verbs_set(&(struct fake_verbs_settings){.max_bytes = 2 * PAGE});
    for (size_t i = 0; i < 8; i++)
        key_for(cache, memory + 2 * i * PAGE, 0);
}

TEST(test_bad_arguments_are_refused)
{
    struct pincache *other = NULL;

    assert_int_equal(pincache_fabric_open(NULL, NULL, &other), -EINVAL);
    assert_int_equal(pincache_fabric_open((struct fid_domain *)site.fabric, NULL, &other), -EINVAL);
    assert_int_equal(pincache_fabric_open(site.domain, NULL, NULL), -EINVAL);
    assert_int_equal(pincache_fabric_open(site.domain, &(struct pincache_config){0}, &other), -EINVAL);
    assert_null(other);
    assert_null(pincache_fabric_mr(NULL));
    assert_int_equal(pincache_fabric_open(site.domain, NULL, &other), 0);
    assert_int_equal(pincache_close(other), 0);
}

/* The shm provider opens nothing until it has an endpoint. */
TEST(test_where_the_caller_picks_keys_those_in_use_are_passed_over)
{
    struct fi_info *const hints = site_hints("shm", FI_EP_RDM);
    struct pincache *picking;
    struct site shm;
    struct fid_mr *own;

    hints->caps = FI_RMA;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR;
    assert_int_equal(site_open(&shm, hints, NULL), 0);
    assert_int_equal(pincache_fabric_open(shm.domain, &config, &picking), 0);
    const uint64_t first = key_for(picking, memory, PINCACHE_REMOTE_READ);

    assert_in_range(first, 0x40000000, 0x7fffffff);
    assert_int_equal(fi_mr_reg(shm.domain, memory, 1, FI_REMOTE_READ, 0, first + 1, 0, &own, NULL), 0);
    assert_int_equal(key_for(picking, memory + 2 * PAGE, PINCACHE_REMOTE_READ), first + 2);
    assert_int_equal(fi_close(&own->fid) || pincache_close(picking) || site_close(&shm), 0);
    fi_freeinfo(hints);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FABRIC_ENTRY(test_a_buffer_is_registered_once_until_it_is_invalidated),
        FABRIC_ENTRY(test_a_key_has_the_rights_that_were_asked_for),
        FABRIC_ENTRY(test_the_providers_error_is_passed_on),
        FABRIC_ENTRY(test_a_full_provider_evicts),
        FABRIC_ENTRY(test_bad_arguments_are_refused),
        FABRIC_ENTRY(test_where_the_caller_picks_keys_those_in_use_are_passed_over),
    };

    return RUN_TESTS(tests);
}
