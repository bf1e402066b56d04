/*
 * Parking: see src/cache/record.h, reclaim.c and lease.c, and src/limit/hand.c. A record that has counted leases may be
 * parked. Neither the CLOCK hand nor reclaim then looks at it, until its last counted lease is released.
 *
 * Five threads meet on one live record: a reader with a counted lease, a reader with a hazard pointer that may retain
 * its lease, a killer, the hand and a reclaimer. Store buffers are left to hazards.pml.
 *
 * The properties:
 * - The record is never queued for reclaim twice at once, and never unpinned under a lease.
 * - When all threads have finished, a dead record has been unpinned, and a live one is in the hand's queue.
 * - The quota counts the record as held only while it is parked.
 *
 * BROKEN HAND_PARKS_DEAD: the hand parks a record that has died, and been queued, since the hand read its state
 * BROKEN KILLER_QUEUES_PARKED: the killer queues a record that is parked
 * BROKEN NO_HANDOVER: the last release of a dead, parked record does not queue it
 * BROKEN NO_RETURN_TO_HAND: the last release of a live, parked record does not give it back to the hand
 * BROKEN COUNT_BEFORE_SCAN: reclaim reads the count before it scans the hazard pointers
 * BROKEN LET_GO_LATE: a release unparks the record before it tells the quota that the record is no longer held
 */

/* The state word, so one atomic step may use all three. `count` is the number of counted leases. */
bool live = true, parked;
byte count;

bool hazard;         /* the second reader's hazard pointer points to the record */
bool pinned = true;
bool in_hand = true; /* the record is in the hand's queue */
bool queued;         /* the record is in reclaim's inbox, or in one of reclaim's queues */
bool lock;           /* the mutex that reclaim and the hand share */
byte leases;         /* the true number of leases, of both kinds; only for an assertion */
short held;          /* what the quota counts as held: ever_held less ever_let_go */
byte finished;       /* counts the threads that have ended; the reclaimer never does */

inline enqueue()
{
    atomic { assert(!queued && pinned); queued = true }
}

/* quota_hold() */
inline hold()
{
    atomic { held++; assert(held <= parked) }
}

/*
 * record_try_release(), which declines to end the last lease of a parked record; release_parked() then does. Another
 * thread may take a lease between the two, and then the record stays parked.
 */
inline release_counted()
{
    atomic {
        leases--;
        last = parked && count == 1;
        count = (last -> count : count - 1)
    }
    if
    :: last ->
#ifndef LET_GO_LATE
       held--;
#endif
       atomic { count--; parked = count > 0; last = !parked; was_live = live; assert(held <= parked) }
#ifdef LET_GO_LATE
       held--;
#endif
       if
       :: !last -> hold()
#ifndef NO_RETURN_TO_HAND
       :: last && was_live -> in_hand = true
#endif
#ifndef NO_HANDOVER
       :: last && !was_live -> enqueue()
#endif
       :: else
       fi
    :: else
    fi
}

active proctype counting_reader()
{
    bool last, was_live;

    if
    :: atomic { live -> count++; leases++ }
       release_counted()
    :: else
    fi;
    finished++
}

active proctype hazard_reader()
{
    bool last, was_live;

    hazard = true;
    if
    :: atomic { live -> leases++ }
       if
       :: atomic { count++; leases++ } /* pincache_retain(), and the two releases in either order */
          if
          :: atomic { leases--; hazard = false } release_counted()
          :: release_counted(); atomic { leases--; hazard = false }
          fi
       :: atomic { leases--; hazard = false }
       fi
    :: else -> hazard = false
    fi;
    finished++
}

/* reclaim_kill() */
active proctype killer()
{
    bool was_parked, had_leases;

    if
    :: atomic { was_parked = parked; had_leases = count > 0; live = false; parked = count > 0 }
       if
#ifdef KILLER_QUEUES_PARKED
       :: was_parked -> enqueue()
#else
       :: was_parked
#endif
       :: !was_parked && had_leases -> hold()
       :: !was_parked && !had_leases -> enqueue()
       fi
    :: true /* the record stays live */
    fi;
    finished++
}

/* visit() and drop() in hand.c. The hand only parks here, since the killer stands for an eviction too. */
active proctype hand()
{
    bool scanned;

    atomic { !lock -> lock = true }
    scanned = hazard;
    if
    :: !scanned && live && !parked && count > 0 ->
       if
#ifdef HAND_PARKS_DEAD
       :: atomic { count > 0 && !parked -> parked = true }
#else
       :: atomic { live && count > 0 && !parked -> parked = true }
#endif
          hold();
          in_hand = false;
          if
          :: live && !parked -> in_hand = true
          :: else
          fi
       :: else
       fi
    :: else
    fi;
    lock = false;
    finished++
}

/* triage() in reclaim.c, and the unpin. A record that the scan finds in a hazard pointer stays queued. */
active proctype reclaimer()
{
    bool scanned, counted;

end:
    do
    :: atomic { queued && !lock -> lock = true }
#ifdef COUNT_BEFORE_SCAN
       counted = count > 0;
#else
       counted = true;
#endif
       scanned = hazard;
       if
       :: atomic { counted && count > 0 && !parked -> parked = true; queued = false }
          hold()
       :: else ->
          if
          :: !scanned -> atomic { assert(leases == 0 && pinned); pinned = false; queued = false }
          :: else
          fi
       fi;
       atomic { lock = false; scanned = false; counted = false }
    od
}

/* Checks the final state. */
active proctype at_rest()
{
    atomic { finished == 4 && !queued && !lock -> assert(held == 0 && !parked && (live -> in_hand : !pinned)) }
}
