/* Preloaded, this takes invalidation out, to show that the job in threads.c notices a stale key. */
#include <pincache/pincache.h>

void pincache_invalidate_all(const void *addr, size_t length)
{
    (void)addr, (void)length;
}
