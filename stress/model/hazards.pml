/*
 * The asymmetric hazard pointers of src/rcu/hazard.h, as src/cache/search.c and reclaim.c use them, on a machine with
 * store buffers.
 *
 * Two readers follow a stale hint to one record, while it is killed, unpinned and reused, first for another range and
 * then for theirs again. A reader's stores to its hazard pointer wait in its buffer until they drain, in order, at any
 * time. A lease must be on a pinned region that fits, for as long as it is held.
 *
 * SOUND FENCED: there is no membarrier, and readers use a real fence
 * BROKEN NO_BARRIER: the scan does not wait for the store buffers
 * BROKEN NO_RECHECK: the state is read before the hazard pointer is set
 * BROKEN FIT_FIRST: the range is read before the state
 * BROKEN COUNTS_FIRST: the counts are read before the hazard pointers
 * BROKEN FIRST_HIT_UNNOTED: a first hit does not tell reclaim that the record needs the barrier
 * BROKEN FIRST_HIT_UNCHECKED: it does, but believes the state that it read before
 */
#define READERS 2

/* The record. `live`, `ever_hit` and `count` share a word. */
bool live = true, ever_hit, pinned = true, fits = true;
byte count;

bool hazard[READERS];
chan buffer[READERS] = [2] of { bool };
bool leased[READERS];

inline drain(reader)
{
    do
    :: buffer[reader] ? hazard[reader]
    :: empty(buffer[reader]) -> break
    od
}

active [READERS] proctype memory()
{
end:
    do
    :: buffer[_pid] ? hazard[_pid]
    od
}

active [READERS] proctype reader()
{
    byte me = _pid - READERS;
    bool was_live, was_hit, did_fit, counted;

end:
    do
    :: if
       :: /* record_try_lease(): the thread has no hazard pointer left */
          atomic { live -> count++; counted = true; was_live = true }
          did_fit = fits
       :: /* hazard_set() */
#if defined(NO_RECHECK)
          atomic { was_live = live; was_hit = ever_hit }
#elif defined(FIT_FIRST)
          did_fit = fits;
#endif
          buffer[me] ! true;
#ifdef FENCED
          empty(buffer[me]);
#endif
#ifndef NO_RECHECK
          atomic { was_live = live; was_hit = ever_hit }
#endif
#ifndef FIRST_HIT_UNNOTED
          /* record_note_first_hit(), a read-modify-write, which drains this reader's stores first. */
          if
          :: was_live && !was_hit ->
             empty(buffer[me]);
#ifdef FIRST_HIT_UNCHECKED
             ever_hit = true
#else
             atomic { ever_hit = true; was_live = live }
#endif
          :: else
          fi;
#endif
#ifndef FIT_FIRST
          did_fit = fits
#endif
       fi;
       if
       :: was_live && did_fit ->
          atomic { leased[me] = true; assert(pinned && fits) }
          if
          :: !counted -> /* retain, and release the first lease */
             count++;
             buffer[me] ! false;
             counted = true
          :: skip
          fi;
          leased[me] = false
       :: else
       fi;
       if
       :: counted -> count--
       :: else -> buffer[me] ! false
       fi;
       atomic { counted = false; was_live = false; was_hit = false; did_fit = false }
    od
}

active proctype reclaimer()
{
    bool held;

end:
    do
    :: live = false;
#if !defined(NO_BARRIER) && !defined(FENCED)
       /* membarrier reaches the cores one by one. */
       if
       :: ever_hit ->
          atomic { drain(0) }
          atomic { drain(1) }
       :: else
       fi;
#endif
       do
       :: held = false;
#ifdef COUNTS_FIRST
          held = count > 0;
#endif
          held = held || hazard[0];
          held = held || hazard[1];
#ifndef COUNTS_FIRST
          held = held || count > 0;
#endif
          if
          :: !held -> break
          :: else
          fi
       od;
       atomic { assert(!leased[0] && !leased[1]); pinned = false }
       atomic { fits = !fits; ever_hit = false }
       pinned = true;
       live = true
    od
}
