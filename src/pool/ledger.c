#include "pool/ledger.h"

#include <stdlib.h>

#include "base/compiler.h"

enum { SHEET_RECORDS = 255, FIRST_BUCKETS = 256 };

struct sheet {
    _Alignas(CACHE_LINE) struct block records[SHEET_RECORDS];
    struct sheet *next;
};

static struct block **bucket_of(const struct ledger *ledger, uintptr_t addr)
{
    /* Two rounds: after one, blocks at some even strides crowd into a few buckets. */
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15), once = addr * golden;

    return &ledger->buckets[(once ^ once >> 32) * golden >> (__builtin_clzll(ledger->bucket_count) + 1)];
}

/* The link that points to the block at @addr, or the NULL that ends its bucket. */
static struct block **link_to(const struct ledger *ledger, uintptr_t addr)
{
    struct block **link = bucket_of(ledger, addr);

    while (*link && (*link)->addr != addr)
        link = &(*link)->next;
    return link;
}

void ledger_enter(struct ledger *ledger, struct block *block)
{
    struct block **const bucket = bucket_of(ledger, block->addr);

    block->next = *bucket;
    *bucket = block;
    ledger->live++;
}

struct block *ledger_find(const struct ledger *ledger, uintptr_t addr)
{
    return ledger->live ? *link_to(ledger, addr) : NULL;
}

struct block *ledger_strike(struct ledger *ledger, uintptr_t addr)
{
    if (!ledger->live)
        return NULL;
    struct block **const link = link_to(ledger, addr), *const block = *link;
    if (block) {
        *link = block->next;
        ledger->live--;
    }
    return block;
}

struct supplies ledger_lacks(const struct ledger *ledger)
{
    const size_t more = ledger->bucket_count ? 4 * ledger->bucket_count : FIRST_BUCKETS;

    return (struct supplies){
        .wants_sheet = !ledger->spares || !ledger->spares->next,
        .bucket_count = ledger->live < ledger->bucket_count ? 0 : more,
    };
}

bool supplies_fetch(struct supplies *supplies)
{
    if (supplies->wants_sheet)
        supplies->sheet = aligned_alloc(CACHE_LINE, sizeof(struct sheet));
    if (supplies->bucket_count)
        supplies->buckets = calloc(supplies->bucket_count, sizeof(struct block *));
    return (supplies->sheet || !supplies->wants_sheet) && (supplies->buckets || !supplies->bucket_count);
}

/* Move to the new table, and leave the old one in @supplies. */
static void rehash(struct ledger *ledger, struct supplies *supplies)
{
    const struct ledger old = *ledger;

    ledger->buckets = supplies->buckets;
    ledger->bucket_count = supplies->bucket_count;
    ledger->live = 0;
    for (size_t i = 0; i < old.bucket_count; i++)
        for (struct block *block = old.buckets[i], *next; block; block = next) {
            next = block->next;
            ledger_enter(ledger, block);
        }
    supplies->buckets = old.buckets;
}

void ledger_stock(struct ledger *ledger, struct supplies *supplies)
{
    struct sheet *const sheet = supplies->sheet;

    if (sheet) {
        for (size_t i = SHEET_RECORDS; i--;)
            ledger_give_spare(ledger, &sheet->records[i]);
        sheet->next = ledger->sheets;
        ledger->sheets = sheet;
        supplies->sheet = NULL;
    }
    /* Another thread may have brought a table meanwhile. */
    if (supplies->buckets && supplies->bucket_count > ledger->bucket_count)
        rehash(ledger, supplies);
}

void supplies_discard(const struct supplies *supplies)
{
    free(supplies->sheet);
    free(supplies->buckets);
}

void ledger_destroy(const struct ledger *ledger)
{
    for (struct sheet *sheet = ledger->sheets, *next; sheet; sheet = next) {
        next = sheet->next;
        free(sheet);
    }
    free(ledger->buckets);
}
