/* The threads of a round. Each repeats one step until the round ends. */
#ifndef TORTURE_ACTORS_H
#define TORTURE_ACTORS_H

#include "oracle.h"

/* The round's cache and its settings. main.c sets them before it calls any of the functions below. */
extern struct pincache *cache;
extern struct pincache_config cache_config;

/* cache_actors.c */
void step_reader(void);
void step_writer(void);
void step_pipeline(void);
void step_revoker(void);
void step_hoarder(void);
void step_allocator(void);
void step_progress(void);
void step_visitor(void);
void step_in_callback(void);

/* After chaos_stop(): release the leases that are on their way between threads. */
void cache_actors_end(void);

/* Once no lease is left: check that the cache still serves requests. This leaves regions for close to unpin. */
void cache_actors_check_usable(void);

/* Once no lease is left, in a cache that has a max_idle_ms: check that every region expires by itself. */
void cache_actors_check_expiry(void);

/* async_actor.c */
void step_async(void);

/* pincache_progress(), the one call inside which an asynchronous acquire may complete. */
int make_progress(unsigned budget);

/* Wait a moment for the cache's descriptor, and make progress only if it is readable. */
void make_progress_when_asked(void);

/* Once no lease is left: every request that is pending must complete. */
void async_actor_end(void);

/* holder_actor.c: HELD_LEASES leases, each on a page of its own, are out from begin to end. */
enum { HELD_LEASES = 4000 };
void holder_actor_begin(void);
void step_holder(void);
void holder_actor_end(void);

/* pool_actors.c: a pool on the round's cache. */
void pool_actors_begin(void);
void step_pool(void);
void pool_actors_end(void);

/* heap_actor.c */
void step_heap(void);

/* sibling_actor.c */
void step_sibling(void);

/* tree_actors.c */
void tree_actors_begin(void);
void step_tree_reader(void);
void step_tree_writer(void);

/* Returns how many values were retired. */
uint64_t tree_actors_end(void);

#endif
