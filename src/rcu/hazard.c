#include "rcu/hazard.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sanitizer.h"

/* Commands of membarrier(), which older headers lack: PRIVATE_EXPEDITED and REGISTER_PRIVATE_EXPEDITED. */
enum { BARRIER_EXPEDITED = 1 << 3, BARRIER_REGISTER = 1 << 4 };

enum { WORDS = BITMAP_WORDS(HAZARD_BLOCKS), LEAST_CAPACITY = 16 };

_Static_assert(sizeof(struct hazard_block) == BLOCK_BYTES, "hazard_block_of() rounds down to a multiple of this");
_Static_assert((size_t)2 * BLOCK_HAZARDS * HAZARD_BLOCKS < ARRAY_SIZE(((struct hazard_set *)0)->object),
               "a set must hold every hazard pointer and stay half empty");

THREAD_LOCAL size_t hazard_offset;

static _Atomic uint64_t numbers[WORDS] = {1}; /* a bit for each thread number that is taken; 0 is never handed out */
static _Atomic unsigned numbers_end;          /* one more than the greatest number ever taken, where scans stop */
static pthread_key_t exit_key;
static bool have_exit_key;

static unsigned own_number(void)
{
    return (unsigned)(hazard_offset / sizeof(struct hazard_block));
}

/* Runs when a thread exits. */
static void give_number_back(void *unused)
{
    const unsigned number = own_number();

    (void)unused;
    hazard_offset = 0;
    if (number)
        bitmap_give(numbers, number);
}

/* glibc's pthread_setspecific() allocates for all but the first few keys, so ours is created early, at load. */
__attribute__((constructor(101))) static void make_exit_key(void)
{
    have_exit_key = pthread_key_create(&exit_key, give_number_back) == 0;
}

void hazard_init(struct hazard_domain *domain)
{
    domain->fenced = syscall(SYS_membarrier, BARRIER_REGISTER, 0, 0) != 0;
    pthread_mutex_init(&domain->lock, NULL);
}

bool hazard_join(struct hazard_domain *domain)
{
    if (!hazard_offset) {
        const int number =
            have_exit_key && !pthread_setspecific(exit_key, &exit_key) ? bitmap_take(numbers, WORDS) : -1;

        if (number < 0)
            return false;
        /* Raise numbers_end before the first hazard_protect(), so that a scan which must see that gets this far. */
        for (unsigned end = 0; end <= (unsigned)number &&
                               !atomic_compare_exchange_weak_explicit(&numbers_end, &end, (unsigned)number + 1,
                                                                      memory_order_seq_cst, memory_order_seq_cst);)
            continue;
        hazard_offset = (size_t)number * sizeof(struct hazard_block);
    }

    struct hazard_block *const block = hazard_block(domain);
    if (!hazard_cursor(block)) {
        atomic_store_explicit(&block->cursor, block->hazard, memory_order_relaxed);
        block->searches_to_skip = 0;
        /* Set the bit before the first hazard_protect(), so that a scan that must see that store visits this block. */
        atomic_fetch_or_explicit(&domain->in_service[own_number() / 64], UINT64_C(1) << own_number() % 64,
                                 memory_order_seq_cst);
    }
    return true;
}

/* The number of the first block in service after block @number, or 0. */
static unsigned next_in_service(const struct hazard_domain *domain, unsigned number)
{
    const unsigned end = atomic_load_explicit(&numbers_end, memory_order_relaxed);

    for (number++; number < end; number = (number | 63) + 1) {
        /* Pairs with take_out_of_service(): if we skip a block, its readers' accesses have happened before. */
        const uint64_t rest =
            atomic_load_explicit(&domain->in_service[number / 64], memory_order_acquire) >> number % 64;

        if (rest)
            return number + (unsigned)__builtin_ctzll(rest);
    }
    return 0;
}

bool hazard_block_has(const struct hazard_block *block, const void *object)
{
    for (size_t i = 0; i < BLOCK_HAZARDS; i++) {
        const void *const held = hazard_object(&block->hazard[i]);

        if (held && (held == object || !object))
            return true;
    }
    return false;
}

bool hazard_domain_has(const struct hazard_domain *domain, const void *object)
{
    for (unsigned number = next_in_service(domain, 0); number; number = next_in_service(domain, number))
        if (hazard_block_has(&domain->block[number], object))
            return true;
    return false;
}

/*
 * Take the block of a thread that has exited out of service, if all its hazard pointers are clear. We hold the thread's
 * number meanwhile, so that no new thread adopts the block. The caller holds the domain's lock, so that hazard_uses()
 * counts the block's uses exactly once.
 */
static void take_out_of_service(struct hazard_domain *domain, unsigned number)
{
    struct hazard_block *const block = &domain->block[number];

    if (!bitmap_take_this(numbers, number))
        return;
    if (!hazard_block_has(block, NULL)) {
        atomic_store_explicit(&block->cursor, NULL, memory_order_relaxed);
        atomic_fetch_add_explicit(&domain->other_uses, atomic_exchange_explicit(&block->uses, 0, memory_order_relaxed),
                                  memory_order_relaxed);
        /* Pairs with next_in_service(). */
        atomic_fetch_and_explicit(&domain->in_service[number / 64], ~(UINT64_C(1) << number % 64),
                                  memory_order_release);
    }
    bitmap_give(numbers, number);
}

size_t hazard_users(struct hazard_domain *domain)
{
    size_t users = 0;

    for (unsigned number = next_in_service(domain, 0); number; number = next_in_service(domain, number)) {
        const bool exited = !(atomic_load_explicit(&numbers[number / 64], memory_order_relaxed) >> number % 64 & 1);

        /* Never wait for the lock: a later call can take the block out of service. */
        if (unlikely(exited) && pthread_mutex_trylock(&domain->lock) == 0) {
            take_out_of_service(domain, number);
            pthread_mutex_unlock(&domain->lock);
        }
        users += !exited || hazard_cursor(&domain->block[number]);
    }
    return users;
}

void hazard_count_any_use(struct hazard_domain *domain)
{
    if (likely(hazard_cursor(hazard_block(domain))))
        hazard_count_use(hazard_block(domain));
    else
        atomic_fetch_add_explicit(&domain->other_uses, 1, memory_order_relaxed);
}

uint64_t hazard_uses(struct hazard_domain *domain)
{
    hazard_users(domain);
    pthread_mutex_lock(&domain->lock);
    uint64_t uses = atomic_load_explicit(&domain->other_uses, memory_order_relaxed);
    for (unsigned number = next_in_service(domain, 0); number; number = next_in_service(domain, number))
        uses += atomic_load_explicit(&domain->block[number].uses, memory_order_relaxed);
    pthread_mutex_unlock(&domain->lock);
    return uses;
}

bool hazard_barrier(const struct hazard_domain *domain)
{
    /* The system call pairs with the compiler barrier in hazard_protect(), and the fence with hazard_fence(). */
    if (!domain->fenced)
        return syscall(SYS_membarrier, BARRIER_EXPEDITED, 0, 0) == 0;
    atomic_thread_fence(memory_order_seq_cst);
    return true;
}

/* One scan at the set's present capacity. Returns false if the set would be more than half full. */
static bool scan_into(const struct hazard_domain *domain, struct hazard_set *set)
{
    set->count = 0;
    tsan_ignore_begin();
    memset(set->object, 0, set->capacity * sizeof(set->object[0]));
    tsan_ignore_end();
    for (unsigned number = next_in_service(domain, 0); number; number = next_in_service(domain, number)) {
        for (size_t i = 0; i < BLOCK_HAZARDS; i++) {
            void *const object = hazard_object(&domain->block[number].hazard[i]);

            if (likely(!object))
                continue;
            void **const entry = &set->object[hazard_set_index(set, object)];
            if (!*entry && ++set->count > set->capacity / 2)
                return false;
            *entry = object;
        }
    }
    return true;
}

void hazard_scan(struct hazard_domain *domain, struct hazard_set *set)
{
    hazard_users(domain);
    /* Size the set for as many objects as the last scan found. If that is too small, scan again with a larger one. */
    for (set->capacity = LEAST_CAPACITY; set->capacity / 2 < set->count;)
        set->capacity *= 2;
    while (!scan_into(domain, set))
        set->capacity *= 2;
}
