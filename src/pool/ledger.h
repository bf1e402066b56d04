/*
 * Where block records come from, and the table that finds a live one by its address.
 *
 * The ledger is used under a lock, so it never allocates. Its owner asks what it lacks, fetches that with the lock
 * dropped, and stocks it. All zeros is empty.
 */
#ifndef POOL_LEDGER_H
#define POOL_LEDGER_H

#include "pool/block.h"

struct ledger {
    struct block **buckets;
    size_t bucket_count; /* a power of two */
    size_t live;
    struct block *spares;
    struct sheet *sheets; /* all records, spare or not */
};

/* Memory on its way to a ledger, or what the ledger did not keep. */
struct supplies {
    bool wants_sheet;
    size_t bucket_count; /* 0 if there are enough */
    struct sheet *sheet;
    struct block **buckets;
};

/* Whether there is enough for one allocation: two spare records, and room in the table. */
static inline bool ledger_stocked(const struct ledger *ledger)
{
    return ledger->spares && ledger->spares->next && ledger->live < ledger->bucket_count;
}

struct supplies ledger_lacks(const struct ledger *ledger);
void ledger_stock(struct ledger *ledger, struct supplies *supplies);

/* These three call malloc or free. Supplies must be discarded even if fetching fails. */
bool supplies_fetch(struct supplies *supplies);
void supplies_discard(const struct supplies *supplies);
void ledger_destroy(const struct ledger *ledger);

static inline struct block *ledger_take_spare(struct ledger *ledger)
{
    struct block *const block = ledger->spares;

    ledger->spares = block->next;
    return block;
}

static inline void ledger_give_spare(struct ledger *ledger, struct block *block)
{
    block->next = ledger->spares;
    ledger->spares = block;
}

void ledger_enter(struct ledger *ledger, struct block *block);

/* The live block that starts at @addr, or NULL. The second takes it out of the table. */
struct block *ledger_find(const struct ledger *ledger, uintptr_t addr);
struct block *ledger_strike(struct ledger *ledger, uintptr_t addr);

#endif
