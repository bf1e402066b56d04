#include "reuse.h"

#include <malloc.h>

#define SIZE (MIB / 4)

bool is_filled(const char *buffer, size_t length, char byte)
{
    return buffer[0] == byte && memcmp(buffer, buffer + 1, length - 1) == 0;
}

static void first_use(struct pincache *cache, fill_function *fill, char *buffer, bool invalidate)
{
    CHECK(buffer);
    fill(cache, buffer, SIZE, 'a');
    CHECK(is_filled(buffer, SIZE, 'a'));

    const uint64_t hits = stats_of(cache).hits;
    fill(cache, buffer, SIZE, 'b');
    CHECK(is_filled(buffer, SIZE, 'b') && stats_of(cache).hits > hits);
    if (invalidate)
        pincache_invalidate(cache, buffer, SIZE);
}

static bool second_use(struct pincache *cache, fill_function *fill, char *buffer)
{
    memset(buffer, '-', SIZE);
    fill(cache, buffer, SIZE, 'c');

    const bool landed = is_filled(buffer, SIZE, 'c');
    CHECK(landed || is_filled(buffer, SIZE, '-'));
    CHECK(pincache_flush(cache) == 0);
    return landed;
}

static bool lands_in_a_new_block(struct pincache *cache, fill_function *fill, bool invalidate)
{
    /* A fixed threshold keeps glibc mapping and unmapping blocks of this size. */
    CHECK(mallopt(M_MMAP_THRESHOLD, (int)(SIZE / 2)) == 1);

    char *block = malloc(SIZE);
    const uintptr_t address = (uintptr_t)block;
    first_use(cache, fill, block, invalidate);
    free(block);
    block = malloc(SIZE);
    CHECK((uintptr_t)block == address);

    const bool landed = second_use(cache, fill, block);
    free(block);
    return landed;
}

bool lands_after_reuse(struct pincache *cache, fill_function *fill, bool invalidate)
{
    char *const memory = map_pages(SIZE / PAGE);

    first_use(cache, fill, memory, invalidate);
    CHECK(munmap(memory, SIZE) == 0);
    map_again(memory, SIZE);

    const bool landed = second_use(cache, fill, memory);
    unmap_pages(memory, SIZE / PAGE);
    /* A sanitizer's allocator does not give the address back. */
    CHECK(SANITIZED || lands_in_a_new_block(cache, fill, invalidate) == landed);
    return landed;
}
