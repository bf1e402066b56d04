/*
 * The asymmetric hazard pointers of src/rcu/hazard.h, as src/cache/search.c and reclaim.c use them, on a machine with
 * store buffers.
 *
 * There is one record. The reclaimer kills it, unpins it and reuses it, again and again: for a range that the readers
 * do not want, and then for their range again. Meanwhile two readers keep following a hint to it. A reader's stores to
 * its hazard pointer wait in its store buffer, and reach memory in order, at any later time.
 *
 * The property: from the moment that a reader has a lease until it releases it, the record is pinned and fits the
 * reader's request.
 *
 * SOUND FENCED: there is no membarrier, and a reader has a real fence after it sets its hazard pointer
 * BROKEN NO_BARRIER: the reclaimer scans without membarrier, so a hazard pointer may still be in a store buffer
 * BROKEN NO_RECHECK: a reader reads the state before it sets its hazard pointer, instead of after
 * BROKEN FIT_FIRST: a reader reads the range before the state, so the record may be reused in between
 * BROKEN COUNTS_FIRST: the reclaimer reads the count of leases before it scans the hazard pointers
 * BROKEN FIRST_HIT_UNNOTED: a first hit does not set `ever_hit`, so the reclaimer skips the membarrier
 * BROKEN FIRST_HIT_UNCHECKED: a first hit sets `ever_hit`, but does not check in that step that the record is live
 */
#define READERS 2

/*
 * The record. `live`, `ever_hit` and `count`, the number of counted leases, share the state word, so one atomic step
 * may use all three. `fits` says whether the record's range is the one that the readers want.
 */
bool live = true, ever_hit, pinned = true, fits = true;
byte count;

bool hazard[READERS];                   /* whether the hazard pointer, as other cores see it, points to the record */
chan buffer[READERS] = [2] of { bool }; /* the stores to it that have not reached memory */
bool leased[READERS];                   /* only for the reclaimer's assertion */

inline drain(reader)
{
    do
    :: buffer[reader] ? hazard[reader]
    :: empty(buffer[reader]) -> break
    od
}

/* The hardware, which drains each store buffer when it pleases. */
active [READERS] proctype memory()
{
end:
    do
    :: buffer[_pid] ? hazard[_pid]
    od
}

/* try_record() in search.c, and then the release. */
active [READERS] proctype reader()
{
    byte me = _pid - READERS;
    bool was_live, was_hit, did_fit, counted;

end:
    do
    :: if
       :: /* A counted lease, by record_try_lease(), as when the thread has no hazard pointer left. */
          atomic { live -> count++; counted = true; was_live = true }
          did_fit = fits
       :: /* A hazard pointer: hazard_protect(), and then the load of the state. */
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
          /* record_note_first_hit(). It is a read-modify-write, so this reader's buffer drains before it. */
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
          :: !counted -> /* The lease moves to the count: pincache_retain(), and a release of the first lease. */
             count++;
             buffer[me] ! false;
             counted = true
          :: skip
          fi;
          leased[me] = false
       :: else
       fi;
       /* The release, which also follows a record that was dead or did not fit. */
       if
       :: counted -> count--
       :: else -> buffer[me] ! false
       fi;
       atomic { counted = false; was_live = false; was_hit = false; did_fit = false }
    od
}

/* record_kill(), and then triage() in reclaim.c until it finds no lease. */
active proctype reclaimer()
{
    bool held;

end:
    do
    :: live = false;
#if !defined(NO_BARRIER) && !defined(FENCED)
       /* membarrier, which a record that was never hit does without. It reaches the cores one by one. */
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
       /* Unpin the record, give it the other range, pin it, and let it go live. */
       atomic { assert(!leased[0] && !leased[1]); pinned = false }
       atomic { fits = !fits; ever_hit = false }
       pinned = true;
       live = true
    od
}
