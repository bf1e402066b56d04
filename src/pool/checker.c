#include "pool/checker.h"

#include <sys/mman.h>

#include "base/sanitizer.h"
#include "monitor/maps.h"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_GET_VBITS(addr, bits, size) ((void)(addr), (void)(bits), 0)
#define VALGRIND_MAKE_MEM_DEFINED(addr, size) 0
#define VALGRIND_MAKE_MEM_NOACCESS(addr, size) 0
#endif

/* Only memcheck answers this request. Under valgrind's profilers the pool must behave as it does natively. */
static bool memcheck_present(void)
{
    char byte = 0, bits = 0;

    return VALGRIND_GET_VBITS(&byte, &bits, 1) != 0;
}

bool checker_covers(uintptr_t addr)
{
    struct mapping mapping;

    return (asan_present() || memcheck_present()) && maps_find(addr, &mapping) == 0 && mapping.protection & PROT_READ;
}

void checker_allow(uintptr_t addr, size_t size)
{
    asan_unpoison((const void *)addr, size);
    (void)VALGRIND_MAKE_MEM_DEFINED(addr, size);
}

void checker_forbid(uintptr_t addr, size_t size)
{
    asan_poison((const void *)addr, size);
    (void)VALGRIND_MAKE_MEM_NOACCESS(addr, size);
}
