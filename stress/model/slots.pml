/*
 * The slot protocol of src/cache/slots.h, on a machine with store buffers.
 *
 * Two readers follow a stale hint to one record, while it is killed, unpinned and reused, first for another range and
 * then for theirs again. A reader's stores to its slot wait in its buffer until they drain, in order, at any time.
 * A lease must be on a pinned region that fits, for as long as it is held.
 *
 * SOUND FENCED: there is no membarrier, and readers use a real fence
 * BROKEN NO_BARRIER: the scan does not wait for the store buffers
 * BROKEN NO_RECHECK: the state is read before the slot is filled
 * BROKEN FIT_FIRST: the range is read before the state
 * BROKEN COUNTS_FIRST: the counts are read before the slots
 */
#define READERS 2

/* The record. `live` and `count` share a word. */
bool live = true, pinned = true, fits = true;
byte count;

bool slot[READERS];
chan buffer[READERS] = [2] of { bool };
bool leased[READERS];

inline drain(reader)
{
    do
    :: buffer[reader] ? slot[reader]
    :: empty(buffer[reader]) -> break
    od
}

active [READERS] proctype memory()
{
end:
    do
    :: buffer[_pid] ? slot[_pid]
    od
}

active [READERS] proctype reader()
{
    byte me = _pid - READERS;
    bool was_live, did_fit, counted;

end:
    do
    :: if
       :: /* take_count(): the thread has no slot left */
          atomic { live -> count++; counted = true; was_live = true }
          did_fit = fits
       :: /* slot_fill() */
#if defined(NO_RECHECK)
          was_live = live;
#elif defined(FIT_FIRST)
          did_fit = fits;
#endif
          buffer[me] ! true;
#ifdef FENCED
          empty(buffer[me]);
#endif
#ifndef NO_RECHECK
          was_live = live;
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
       atomic { counted = false; was_live = false; did_fit = false }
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
       atomic { drain(0) }
       atomic { drain(1) }
#endif
       do
       :: held = false;
#ifdef COUNTS_FIRST
          held = count > 0;
#endif
          held = held || slot[0];
          held = held || slot[1];
#ifndef COUNTS_FIRST
          held = held || count > 0;
#endif
          if
          :: !held -> break
          :: else
          fi
       od;
       atomic { assert(!leased[0] && !leased[1]); pinned = false }
       fits = !fits;
       pinned = true;
       live = true
    od
}
