#include "cache/check.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sanitizer.h"
#include "cache/cache.h"

enum { BUCKETS = 4096, FRAMES = 12, NAMED_FRAMES = 3, NAMED_HOLDERS = 20 };

struct call_stack {
    int depth;
    void *frame[FRAMES];
};

/* pincache_retain() returns the same pointer each time, so one lease may have several entries. */
struct entry {
    struct entry *next;
    const struct pincache_lease *lease;
    struct call_stack taker;
};

struct table {
    pthread_mutex_t lock;
    size_t checked, unchecked; /* open caches */
    bool incomplete;           /* memory ran out for an entry */
    uint16_t serial;
    struct entry *bucket[BUCKETS];
};

FORK_WIPED(struct table, table);

_Atomic uintptr_t check_lease_mask = LEASE_COUNTED;

static void count_cache(const struct pincache *cache, size_t change)
{
    /* Under TSan every lease is counted already. Bit 1, which no lease has, only marks releases as observed. */
    const uintptr_t unchecked = LEASE_COUNTED | (tsan_present() ? 2 : 0);

    *(cache->settings.environment.check ? &table->checked : &table->unchecked) += change;
    atomic_store_explicit(&check_lease_mask, table->checked ? UINTPTR_MAX : unchecked, memory_order_relaxed);
}

void check_open(const struct pincache *cache)
{
    pthread_mutex_lock(&table->lock);
    count_cache(cache, 1);
    pthread_mutex_unlock(&table->lock);
}

static void remove_entry(struct entry **link)
{
    struct entry *const entry = *link;

    *link = entry->next;
    free(entry);
}

void check_close(const struct pincache *cache)
{
    pthread_mutex_lock(&table->lock);
    for (size_t i = 0; cache->settings.environment.check && i < BUCKETS; i++)
        for (struct entry **link = &table->bucket[i]; *link;)
            if (lease_record((*link)->lease)->cache == cache)
                remove_entry(link);
            else
                link = &(*link)->next;
    count_cache(cache, (size_t)-1);
    pthread_mutex_unlock(&table->lock);
}

/* The link to an entry for @lease, or the NULL that ends its bucket. Under the lock. */
static struct entry **find(const struct pincache_lease *lease)
{
    struct entry **link = &table->bucket[((uintptr_t)lease * GOLDEN_RATIO >> 40) % BUCKETS];

    while (*link && (*link)->lease != lease)
        link = &(*link)->next;
    return link;
}

static struct call_stack call_stack(void)
{
    struct call_stack stack = {0};

    stack.depth = backtrace(stack.frame, FRAMES);
    return stack;
}

/* Under the lock. */
static void add_entry(const struct pincache_lease *lease, const struct call_stack *taker)
{
    struct entry **const link = find(lease), *const entry = malloc(sizeof(*entry));

    if (entry) {
        *entry = (struct entry){*link, lease, *taker};
        *link = entry;
    }
    table->incomplete |= !entry;
}

struct pincache_lease *check_grant(struct pincache_lease *lease)
{
    const struct call_stack taker = call_stack();

    pthread_mutex_lock(&table->lock);
    table->serial = (uint16_t)(table->serial % UINT16_MAX + 1);
    lease = (struct pincache_lease *)((uintptr_t)lease | (uintptr_t)table->serial << LEASE_SERIAL_SHIFT);
    add_entry(lease, &taker);
    pthread_mutex_unlock(&table->lock);
    return lease;
}

struct stack_text {
    char text[360];
};

/* The innermost frames outside our libraries, each as "symbol (file+offset)", where addr2line takes the offset. */
static struct stack_text describe(const struct call_stack *stack)
{
    struct stack_text result = {"an unknown caller"};
    size_t length = 0;
    Dl_info where;

    for (int i = 0, named = 0; i < stack->depth && named < NAMED_FRAMES && length < sizeof(result.text); i++) {
        if (!dladdr(stack->frame[i], &where))
            continue;
        const char *const slash = strrchr(where.dli_fname, '/'), *const file = slash ? slash + 1 : where.dli_fname;
        if (strncmp(file, "libpincache", strlen("libpincache")) != 0)
            length += (size_t)snprintf(result.text + length, sizeof(result.text) - length, "%s%s%s(%s+0x%tx)",
                                       named++ ? ", called from " : "", where.dli_sname ? where.dli_sname : "",
                                       where.dli_sname ? " " : "", file,
                                       (const char *)stack->frame[i] - 1 - (const char *)where.dli_fbase);
    }
    return result;
}

/* A lease that the table lacks may still be good: that of an unchecked cache, or one that a parent process took. */
static bool may_be_unknown(const struct pincache_lease *lease)
{
    return table->incomplete || !table->checked || (table->unchecked && !((uintptr_t)lease >> LEASE_SERIAL_SHIFT));
}

static bool warn_unless(bool good, const char *call, const struct pincache_lease *lease)
{
    if (!good) {
        const struct call_stack caller = call_stack();

        log_line(NULL,
                 "ignored a %s of %p, which is not a lease: it was released before (a double release), or no acquire "
                 "returned it; the caller is %s",
                 call, (const void *)lease, describe(&caller).text);
    }
    return good;
}

bool check_retain(const struct pincache_lease *lease)
{
    const struct call_stack taker = call_stack();

    pthread_mutex_lock(&table->lock);
    const bool known = *find(lease) != NULL, good = known || may_be_unknown(lease);
    if (known)
        add_entry(lease_of_count(lease_record(lease)), &taker);
    pthread_mutex_unlock(&table->lock);
    return warn_unless(good, "retain", lease);
}

bool check_release(const struct pincache_lease *lease)
{
    const int saved_errno = errno;

    pthread_mutex_lock(&table->lock);
    struct entry **const link = find(lease);
    const bool good = *link || may_be_unknown(lease);
    if (*link)
        remove_entry(link);
    pthread_mutex_unlock(&table->lock);
    warn_unless(good, "release", lease);
    errno = saved_errno;
    return good;
}

void check_name_holders(const struct pincache *cache)
{
    struct {
        struct pincache_region region;
        struct call_stack taker;
    } holders[NAMED_HOLDERS];
    size_t count = 0;

    /* Print only after the unlock: dladdr() takes the loader's lock, whose holder may be waiting for ours. */
    pthread_mutex_lock(&table->lock);
    for (size_t i = 0; i < BUCKETS; i++) {
        for (const struct entry *entry = table->bucket[i]; entry; entry = entry->next) {
            const struct record *const record = lease_record(entry->lease);

            if (record->cache == cache && count++ < NAMED_HOLDERS) {
                holders[count - 1].region = record->region;
                holders[count - 1].taker = entry->taker;
            }
        }
    }
    pthread_mutex_unlock(&table->lock);

    for (size_t i = 0; i < MIN(count, NAMED_HOLDERS); i++)
        log_line(cache->settings.name, "cannot close: a lease on %s at %p is still out; it was taken by %s",
                 log_size(holders[i].region.length).text, holders[i].region.addr, describe(&holders[i].taker).text);
    if (count > NAMED_HOLDERS)
        log_line(cache->settings.name, "cannot close: %zu more leases are still out", count - NAMED_HOLDERS);
}
