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

static size_t size_unknown(void *block)
{
    (void)block;
    return 0;
}

/* An allocator that lacks one of the family leaves libc's in its place, which knows nothing of its blocks. */
static bool same_object(enum next one, enum next other)
{
    Dl_info first, second;

    return dladdr((void *)atomic_load_explicit(&next_functions[one], memory_order_relaxed), &first) &&
           dladdr((void *)atomic_load_explicit(&next_functions[other], memory_order_relaxed), &second) &&
           first.dli_fbase == second.dli_fbase;
}

any_function *next_find(enum next which)
{
#define AS_NAME(name) #name,
    static const char *const names[] = {CALLED(AS_NAME)};
    static THREAD_LOCAL volatile bool finding;
    const int saved_errno = errno;

    if (finding)
        return NULL;
    finding = true;
    for (size_t i = 0; i < NEXT_COUNT; i++)
        atomic_store_explicit(&next_functions[i], (any_function *)dlsym(RTLD_NEXT, names[i]), memory_order_relaxed);
    if (!same_object(NEXT_realloc, NEXT_malloc_usable_size))
        atomic_store_explicit(&next_functions[NEXT_malloc_usable_size], (any_function *)size_unknown,
                              memory_order_relaxed);
    finding = false;
    errno = saved_errno;
    return atomic_load_explicit(&next_functions[which], memory_order_relaxed);
}

/* dlsym takes a lock that dlopen holds while it allocates, so it must not wait for an allocator's first call. */
__attribute__((constructor(101))) static void find_early(void)
{
    next_function(NEXT_malloc);
}

/* Most entries of a long block are clear already, so they are read eight at a time. */
static bool eight_clear(size_t index)
{
    typedef _Atomic uint64_t __attribute__((may_alias)) eight_entries;

    return !atomic_load_explicit((eight_entries *)__builtin_assume_aligned(&trust[index], 8), memory_order_relaxed);
}

void distrust(uintptr_t first, size_t size)
{
    const size_t pages = ((first + (size - (size != 0))) >> TRUST_PAGE_BITS) - (first >> TRUST_PAGE_BITS) + 1;
    const size_t start = trust_index(first), end = start + (pages < TRUST_ENTRIES ? pages : TRUST_ENTRIES);

    /* Until a monitor attaches, nothing is trusted. */
    if (!atomic_load_explicit(&HANDOUTS.report, memory_order_relaxed))
        return;
    for (size_t group = start / 8 * 8; group < end; group += 8) {
        /* Pairs with the fence in trust_probe(). Whatever takes the block to another thread carries the stores. */
        if (likely(eight_clear(group % TRUST_ENTRIES)))
            continue;
        for (size_t i = group < start ? start : group; i < group + 8 && i < end; i++)
            if (atomic_load_explicit(&trust[i % TRUST_ENTRIES], memory_order_relaxed) != TRUST_NONE)
                atomic_store_explicit(&trust[i % TRUST_ENTRIES], TRUST_NONE, memory_order_relaxed);
    }
}

void mapped(const void *addr, size_t length)
{
    /* Pairs with trust_attach(). A mapping that comes before it has no watched predecessor. */
    monitor_listener *const report = atomic_load_explicit(&HANDOUTS.report, memory_order_seq_cst);

    if (report && length)
        report(EVENT_PAGES_LOST, (uintptr_t)addr, (uintptr_t)addr + (length - 1));
}
