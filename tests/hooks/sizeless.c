/* An allocator that has no malloc_usable_size of its own. */
#include <stdlib.h>

void *libc_malloc(size_t size) __asm__("__libc_malloc");
void libc_free(void *block) __asm__("__libc_free");

void *malloc(size_t size)
{
    return libc_malloc(size);
}

void free(void *ptr)
{
    libc_free(ptr);
}
