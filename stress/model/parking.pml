/*
 * Parking: who takes a dead record to reclaim. See src/cache/record.h, reclaim.c, lease.c and src/limit/hand.c.
 *
 * One live record meets a reader that counts its lease, a reader that sets a hazard pointer and may then retain, a
 * killer, the CLOCK hand and a reclaimer. It must be queued in one place at a time, never be unpinned under a lease, and
 * be unpinned in the end. The quota may count it as held only while it is parked. hazards.pml has the store buffers.
 *
 * BROKEN HAND_PARKS_DEAD: the hand parks a record that has died since it looked, and is in the inbox already
 * BROKEN KILLER_QUEUES_PARKED: the killer queues a record that is parked
 * BROKEN NO_HANDOVER: the last release of a dead, parked record does not queue it
 * BROKEN NO_RETURN_TO_HAND: the last release of a live, parked record does not give it back to the hand
 * BROKEN COUNT_BEFORE_SCAN: reclaim reads the count before it scans the hazard pointers
 * BROKEN LET_GO_LATE: a release unparks the record before it tells the quota
 */

/* The state word. */
bool live = true, parked;
byte count;

bool hazard, pinned = true, in_hand = true, queued, lock;
byte leases;     /* of both kinds, as their holders know them */
short held;      /* ever_held less ever_let_go */
byte finished;

inline enqueue()
{
    atomic { assert(!queued && pinned); queued = true }
}

inline hold()
{
    atomic { held++; assert(held <= parked) }
}

/* record_try_release(), and else release_parked(). */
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

/* visit() and drop(). An eviction is a kill. */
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

/* sort(). A record that a hazard pointer has stays queued. */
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

active proctype at_rest()
{
    atomic { finished == 4 && !queued && !lock -> assert(held == 0 && !parked && (live -> in_hand : !pinned)) }
}
