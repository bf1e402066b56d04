/*
 * A mapping must be named while its buffer is in use, as it may be gone a moment later. Before Linux 6.11 that means
 * reading /proc/self/maps, which can take milliseconds. So a token bucket holds the look-ups to a small share of one
 * thread's time. Its second half is kept for addresses that no entry covers, and when it is empty those go unnamed.
 */
#include "config/misses.h"

#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "base/wait.h"
#include "monitor/maps.h"

enum { LOOKUP_SHARE = 50 };

#define BUCKET (4 * SECOND)
#define LOCK_PATIENCE (100 * MILLISECOND)

static bool lock(struct misses *misses)
{
    for (struct wait wait = wait_for(LOCK_PATIENCE); pthread_mutex_trylock(&misses->lock) != 0;)
        if (!wait_pause(&wait))
            return false;
    return true;
}

static int64_t thread_time(void)
{
    struct timespec time;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* Name @use after its mapping, in a form that fits one line of a message. Returns the processor time that it took. */
static int64_t look_up(struct hotspot *use)
{
    const int64_t start = thread_time();
    struct mapping mapping;
    const bool found = maps_find(use->addr, &mapping) == 0;
    const size_t length = found ? strlen(mapping.name) : 0, most = sizeof(use->name) - sizeof("...");

    /* The end of a long path says more than its start. */
    if (length)
        snprintf(use->name, sizeof(use->name), "%s%.*s", length > most ? "..." : "", (int)most,
                 mapping.name + (length > most ? length - most : 0));
    else
        snprintf(use->name, sizeof(use->name), "%s", found ? "anonymous memory" : "memory outside any mapping");
    for (char *at = use->name; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = '?';
    use->start = found ? mapping.start : 0;
    use->end = found ? mapping.end : 0;
    return thread_time() - start;
}

/* Name @use without a look-up, unless one can be afforded. Runs under the lock. */
static bool name_from_table(const struct misses *misses, struct hotspot *use, int64_t now)
{
    const struct hotspot *const known = hotspots_find(&misses->hotspots, use->addr, use->reason);

    if (misses->paid_until - now < (known ? BUCKET / 2 : BUCKET))
        return false;
    snprintf(use->name, sizeof(use->name), "%s", known ? known->name : "memory that was not looked up");
    use->start = known ? known->start : 0;
    use->end = known ? known->end : 0;
    return true;
}

void misses_count(struct misses *misses, struct hotspot *use)
{
    const int64_t now = clock_now();

    if (!lock(misses))
        return;
    if (!name_from_table(misses, use, now)) {
        pthread_mutex_unlock(&misses->lock);
        const int64_t cost = look_up(use);
        if (!lock(misses))
            return;
        misses->paid_until = MAX(misses->paid_until, now) + cost * LOOKUP_SHARE;
    }
    *use = *hotspots_add(&misses->hotspots, use);
    pthread_mutex_unlock(&misses->lock);
}

void misses_copy(struct misses *misses, struct hotspots *copy)
{
    copy->used = 0;
    if (!lock(misses))
        return;
    *copy = misses->hotspots;
    pthread_mutex_unlock(&misses->lock);
    hotspots_sort(copy);
}
