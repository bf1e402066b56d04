#include "hooks/hooks.h"

#include <dlfcn.h>
#include <stdbool.h>

_Atomic(any_function *) next_functions[NEXT_COUNT];
_Alignas(CACHE_LINE) _Atomic uint8_t trust[TRUST_ENTRIES];
THREAD_LOCAL unsigned wrappers_passed;

static unsigned take_wrappers_passed(void)
{
    const unsigned passed = wrappers_passed;

    wrappers_passed = 0;
    return passed;
}

EXPORTED struct handouts HANDOUTS = {.trust = trust, .wrappers_passed = take_wrappers_passed};

any_function *next_find(enum next which)
{
#define AS_NAME(name) #name,
    static const char *const names[] = {WRAPPED(AS_NAME)};
    static THREAD_LOCAL volatile bool finding;
    const int saved_errno = errno;

    if (finding)
        return NULL;
    finding = true;
    for (size_t i = 0; i < NEXT_COUNT; i++)
        atomic_store_explicit(&next_functions[i], (any_function *)dlsym(RTLD_NEXT, names[i]), memory_order_relaxed);
    finding = false;
    errno = saved_errno;
    return atomic_load_explicit(&next_functions[which], memory_order_relaxed);
}

/* dlsym takes a lock that dlopen holds while it allocates, so it must not wait for an allocator's first call. */
__attribute__((constructor(101))) static void find_early(void)
{
    next_function(NEXT_malloc);
}

void distrust(uintptr_t first, size_t size)
{
    const size_t pages = ((first + (size - (size != 0))) >> TRUST_PAGE_BITS) - (first >> TRUST_PAGE_BITS) + 1;

    for (size_t i = 0; i < pages && i < TRUST_ENTRIES; i++) {
        _Atomic uint8_t *const entry = &trust[(trust_index(first) + i) % TRUST_ENTRIES];

        /* Pairs with the fence in trust_probe(). Whatever takes the block to another thread carries the store. */
        if (atomic_load_explicit(entry, memory_order_relaxed) != TRUST_NONE)
            atomic_store_explicit(entry, TRUST_NONE, memory_order_relaxed);
    }
}

void mapped(const void *addr, size_t length)
{
    /* Pairs with trust_attach(). A mapping that comes before it has no watched predecessor. */
    range_report *const report = atomic_load_explicit(&HANDOUTS.report, memory_order_seq_cst);

    if (report && length)
        report((uintptr_t)addr, (uintptr_t)addr + (length - 1));
}
