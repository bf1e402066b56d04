/*
 * Known extents: src/monitor/extents.c, and its callers in watch.c, thread.c and monitor.c. An extent is a range that
 * the monitor remembers as watched by its userfaultfd, so that a miss there need not register it again.
 *
 * One mapping has two pages. The learner keeps missing on the first page, which stays mapped. Each time, it registers
 * the mapping and adds it to the known extents. Meanwhile the second page is replaced, in one of two ways. It is
 * unmapped, which sends an event, and its next owner maps it anew. Or its owner maps over it in a way that sends no
 * event, and calls pincache_invalidate(). The owner then misses on that page, perhaps while the event is still pending.
 *
 * The property: if the owner's miss finds no event pending and the page known, the kernel is watching that page.
 *
 * BROKEN NO_SECOND_LOOKUP: the learner relies on the look-up that it made before it registered the mapping
 * BROKEN LATE_SEQUENCE: the learner reads the sequence number after its second look-up, instead of before it registers
 * BROKEN NO_REPLAY: the learner does not subtract the ranges that were forgotten while it asked the kernel
 * BROKEN NO_LOG_CHECK: the learner relies on the log even when entries that it needs have been overwritten
 * BROKEN NO_PROBE: a miss relies on an extent without asking the kernel whether an event is pending
 * BROKEN NO_PHASE: a miss relies on an extent while the monitor's thread is in the middle of an event
 * BROKEN CHECKS_LAST: a miss reads the extents first, and checks for pending events afterwards
 * BROKEN NO_OVERRUN: a thread that cannot get the lock to forget a range does not set `overrun`
 * BROKEN NO_INVALIDATE: pincache_invalidate() does not make the monitor forget the range
 */
#define LOG_LENGTH 1
#define ROUNDS 2

/* The kernel's view of the second page, and whether it watches the first. */
bool mapped = true, watchable = true, watched, first_watched;
bool queued;    /* the unmap's event has not been read */
bool in_flight; /* the unmapping thread is still in the kernel; this is what the probe sees */

/* The library. */
bool busy;            /* the monitor's thread is in the middle of an event: its phase is odd */
bool known;           /* the known extents cover the second page */
bool locked;
bool overrun;         /* a thread could not get the lock to forget a range, so the next holder forgets everything */
bool log[LOG_LENGTH]; /* for each of the last ranges to be forgotten, whether it held the second page */
byte sequence;        /* how many ranges have been forgotten */

/*
 * Look up the first page's mapping. The result says whether that mapping holds the second page too. The kernel may join
 * the two if both are watched or neither is, but does not have to.
 */
inline look_up(result)
{
    atomic {
        if
        :: mapped && watchable && watched == first_watched -> result = true
        :: result = false
        fi
    }
}

inline lock()
{
    atomic { !locked -> locked = true }
    if
    :: overrun -> overrun = false; known = false; sequence = sequence + LOG_LENGTH + 1
    :: else
    fi
}

/* extents_forget(). `second` says whether the range holds the second page. The wait for the lock may time out. */
inline forget(second)
{
    if
    :: lock();
       known = known && !second;
       log[sequence % LOG_LENGTH] = second;
       sequence++;
       locked = false
#ifndef NO_OVERRUN
    :: locked -> overrun = true
#else
    :: locked
#endif
    :: overrun
    fi
}

/* watch_mappings(): look the mapping up, register it, look it up again, and call extents_learn(). */
active proctype learner()
{
    bool surveyed, found;
    byte since, round;

    do
    :: round == ROUNDS -> break
    :: else ->
       round++;
       look_up(surveyed);
       since = sequence;
       /* Registration succeeds even if the second page has been unmapped since the look-up. */
       atomic { first_watched = true; watched = watched || (surveyed && mapped && watchable) }
#ifdef NO_SECOND_LOOKUP
       found = surveyed;
#else
       look_up(found);
#endif
#ifdef LATE_SEQUENCE
       since = sequence;
#endif
       lock();
       d_step {
#ifdef NO_LOG_CHECK
           since = (sequence - since > LOG_LENGTH -> sequence - LOG_LENGTH : since);
#endif
           if
           :: found && sequence - since <= LOG_LENGTH ->
              known = true;
#ifndef NO_REPLAY
              do
              :: since != sequence -> known = known && !log[since % LOG_LENGTH]; since++
              :: else -> break
              od
#endif
           :: else
           fi;
           since = 0; found = false; surveyed = false; locked = false
       }
    od
}

active proctype monitor()
{
end:
    do
    :: queued ->
       busy = true;
       queued = false;
       forget(true);
       busy = false
    od
}

/* The unmapping thread leaves the kernel at some time after its event has been read. */
active proctype unmapper()
{
end:
    do
    :: atomic { in_flight && !queued -> in_flight = false }
    od
}

/* Forgets an unrelated range, which takes up an entry of the log. */
active proctype bystander()
{
    forget(false)
}

/* The probe, and then the check of the monitor's thread. */
inline no_event_pending(result)
{
#ifdef NO_PROBE
    result = true;
#else
    result = !in_flight;
#endif
#ifndef NO_PHASE
    result = result && !busy
#endif
}

active proctype owner()
{
    bool clear, covered;
    byte round;

    do
    :: round == ROUNDS -> break
    :: else ->
       round++;
       if
       :: /* Some thread unmaps the page, and the owner maps it anew, perhaps before that munmap has returned. */
          atomic { !in_flight -> mapped = false; queued = watched; in_flight = watched; watched = false }
          atomic { mapped = true; watchable = true }
       :: /* The owner maps over the page with no event, as shmat() does, and invalidates it. */
          atomic { watchable = false; watched = false }
#ifndef NO_INVALIDATE
          forget(true)
#endif
       fi;
       /* The miss: no_event_pending(), and then extents_cover(). */
#ifndef CHECKS_LAST
       no_event_pending(clear);
#endif
       lock();
       atomic { covered = known; locked = false }
#ifdef CHECKS_LAST
       no_event_pending(clear);
#endif
       atomic { assert(!(clear && covered) || watched); clear = false; covered = false }
    od
}
