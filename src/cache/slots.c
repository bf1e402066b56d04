#include "cache/slots.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/bitmap.h"
#include "rcu/read.h"

THREAD_LOCAL size_t slots_offset;

static _Atomic uint64_t numbers[BITMAP_WORDS(SLOT_BLOCKS)] = {1};
static _Atomic unsigned greatest_number;
static pthread_key_t exit_key;
static bool have_exit_key;

static void give_number_back(void *unused)
{
    const size_t number = slots_offset / sizeof(struct slot_block);

    (void)unused;
    slots_offset = 0;
    if (number)
        bitmap_give(numbers, (unsigned)number);
}

/* At load, when keys are low enough for pthread_setspecific() not to allocate. */
__attribute__((constructor(101))) static void make_exit_key(void)
{
    have_exit_key = pthread_key_create(&exit_key, give_number_back) == 0;
}

bool slots_take_number(void)
{
    /* Joining liburcu takes a lock. Done now, it cannot hold up the first lookup that needs the tree. */
    read_enter();
    read_leave();
    if (!have_exit_key || pthread_setspecific(exit_key, &exit_key))
        return false;
    const int taken = bitmap_take(numbers, ARRAY_SIZE(numbers));
    if (taken < 0)
        return false;

    const unsigned number = (unsigned)taken;
    unsigned greatest = atomic_load_explicit(&greatest_number, memory_order_relaxed);
    /* It comes before this thread's first slot store, so the barrier that reveals the slot reveals the number too. */
    while (greatest < number && !atomic_compare_exchange_weak_explicit(&greatest_number, &greatest, number,
                                                                       memory_order_relaxed, memory_order_relaxed))
        continue;
    slots_offset = number * sizeof(struct slot_block);
    return true;
}

static const struct slot_block *blocks_end(const struct slots *slots)
{
    return slots->block + atomic_load_explicit(&greatest_number, memory_order_relaxed) + 1;
}

void slots_init(struct slots *slots)
{
    static struct record nobody;

    slots->fenced = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) != 0;
    atomic_store_explicit(&slots->block[0].slot[0].record, &nobody, memory_order_relaxed);
}

uint64_t slots_hits(const struct slots *slots)
{
    uint64_t hits = 0;

    for (const struct slot_block *block = slots->block, *end = blocks_end(slots); block < end; block++)
        hits += atomic_load_explicit(&block->hits, memory_order_relaxed);
    return hits;
}

size_t slots_users(const struct slots *slots)
{
    size_t users = 0;

    for (const struct slot_block *block = slots->block, *end = blocks_end(slots); block < end; block++)
        users += atomic_load_explicit(&block->hits, memory_order_relaxed) ||
                 atomic_load_explicit(&block->missed, memory_order_relaxed);
    return users ? users : 1;
}

bool slots_barrier(const struct slots *slots)
{
    /* Either one pairs with the fence in slot_fill(). */
    if (!slots->fenced)
        return syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
    atomic_thread_fence(memory_order_seq_cst);
    return true;
}

void slots_scan(const struct slots *slots, struct record *const *records, size_t count, bool *leased)
{
    memset(leased, 0, count * sizeof(*leased));
    for (const struct slot_block *block = slots->block + 1, *end = blocks_end(slots); block < end; block++) {
        for (size_t s = 0; s < BLOCK_SLOTS; s++) {
            const struct record *const held = atomic_load_explicit(&block->slot[s].record, memory_order_acquire);

            for (size_t i = 0; held && i < count; i++)
                leased[i] |= records[i] == held;
        }
    }
    WEAK_POINT("between-slots-and-counts");
    /*
     * Counts come after slots. A retain raises the count and then empties the slot, so the other order could miss both.
     * Pairs with the decrement in lease_end().
     */
    for (size_t i = 0; i < count; i++)
        leased[i] |= record_leases(atomic_load_explicit(&records[i]->state, memory_order_acquire)) != 0;
}

void slots_mark(const struct slots *slots, uint64_t flag)
{
    for (const struct slot_block *block = slots->block + 1, *end = blocks_end(slots); block < end; block++) {
        for (size_t s = 0; s < BLOCK_SLOTS; s++) {
            struct record *const held = atomic_load_explicit(&block->slot[s].record, memory_order_acquire);

            if (held)
                atomic_fetch_or_explicit(&held->state, flag, memory_order_relaxed);
        }
    }
}

bool slots_all_empty(const struct slots *slots)
{
    for (const struct slot_block *block = slots->block + 1, *end = blocks_end(slots); block < end; block++)
        for (size_t s = 0; s < BLOCK_SLOTS; s++)
            if (!slot_is_empty(&block->slot[s]))
                return false;
    return true;
}
