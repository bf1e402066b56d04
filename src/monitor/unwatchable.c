#include "monitor/unwatchable.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/os.h"
#include "monitor/maps.h"

enum { MAX_FILES = 1 << 20, REFUSALS = 64 };

#define REFUSAL_LIFE (100 * MILLISECOND)

struct span {
    uintptr_t start, end;
};

/* Sorted. Only the pages in use are ever touched. */
struct files {
    size_t count;
    struct span span[MAX_FILES];
};

struct memory {
    pthread_mutex_t lock; /* never held across a system call */
    struct files *files;
    struct {
        struct span span;
        int64_t expiry;
    } refusal[REFUSALS];
    unsigned next_refusal;
};

FORK_WIPED(struct memory, memory);

/* The first remembered file that ends after @addr, or an empty span. Under the lock. */
static struct span file_from(uintptr_t addr)
{
    const struct files *const files = memory->files;
    size_t low = 0, high = files ? files->count : 0;
    const size_t count = high;

    while (low < high) {
        const size_t middle = low + (high - low) / 2;

        if (files->span[middle].end <= addr)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count ? files->span[low] : (struct span){0, 0};
}

static bool overlaps(struct span span, uintptr_t start, uintptr_t end)
{
    return span.start < end && start < span.end;
}

bool unwatchable_known(uintptr_t start, uintptr_t end)
{
    const int64_t now = clock_now();
    bool refused = false;

    pthread_mutex_lock(&memory->lock);
    const struct span file = file_from(start);
    for (size_t i = 0; i < REFUSALS; i++)
        refused |= memory->refusal[i].expiry > now && overlaps(memory->refusal[i].span, start, end);
    pthread_mutex_unlock(&memory->lock);
    return refused || (overlaps(file, start, end) && maps_is_file(file.start, file.end));
}

void unwatchable_learn_files(void)
{
    struct files *files = os_map(sizeof(*files));
    struct maps_reader reader;
    struct mapping mapping;

    if (files && maps_begin(&reader)) {
        while (files->count < MAX_FILES && maps_next(&reader, &mapping))
            if (mapping.kind != MAPPING_ANONYMOUS)
                files->span[files->count++] = (struct span){mapping.start, mapping.end};
        maps_end(&reader);

        pthread_mutex_lock(&memory->lock);
        struct files *const older = memory->files;
        memory->files = files;
        pthread_mutex_unlock(&memory->lock);
        files = older;
    }
    if (files)
        os_unmap(files, sizeof(*files));
}

void unwatchable_learn_refusal(uintptr_t start, uintptr_t end)
{
    const int64_t expiry = clock_now() + REFUSAL_LIFE;

    pthread_mutex_lock(&memory->lock);
    const unsigned i = memory->next_refusal++ % REFUSALS;
    memory->refusal[i].span = (struct span){start, end};
    memory->refusal[i].expiry = expiry;
    pthread_mutex_unlock(&memory->lock);
}
