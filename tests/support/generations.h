/*
 * An oracle for stale hits. The test writes a new generation number into a word of each new buffer, and each pin notes
 * the numbers in its pages. A lease whose noted number is not the buffer's is stale.
 */
#ifndef TESTS_GENERATIONS_H
#define TESTS_GENERATIONS_H

#include "recorder.h"

/* Past the header that malloc puts at the start of a mapped block. */
enum { GENERATION_OFFSET = 64 };

static inline uint64_t *generation_word(const char *memory)
{
    return (uint64_t *)(((uintptr_t)memory & -PAGE) + GENERATION_OFFSET);
}

/* For a recorder's on_pin. */
int note_generations(struct recorder *recorder, struct registration *registration);

/* What @word held when the region of @lease was pinned. */
uint64_t noted_generation(const struct pincache_lease *lease, const uint64_t *word);

#endif
