/*
 * Known extents: src/monitor/extents.c, and its callers in watch.c, thread.c and monitor.c.
 *
 * One mapping has two pages. A learner keeps missing on the first, which stays put. The second is unmapped and mapped
 * anew, or is mapped over with no event and then invalidated. Its new owner misses on it, perhaps while the unmap's
 * event is still pending. If that miss is told that the page is known, the kernel must be watching it.
 *
 * BROKEN NO_SECOND_LOOKUP: the learner believes the look-up that it made before it registered
 * BROKEN LATE_SEQUENCE: the learner reads the sequence number after its second look-up
 * BROKEN NO_REPLAY: the learner ignores what was forgotten meanwhile
 * BROKEN NO_LOG_CHECK: the learner replays a log that has wrapped round
 * BROKEN NO_PROBE: a miss believes an extent without asking the kernel
 * BROKEN NO_PHASE: a miss believes an extent while the monitor's thread has an event in hand
 * BROKEN CHECKS_LAST: a miss reads the extents first, and makes its checks afterwards
 * BROKEN NO_OVERRUN: a thread that cannot get the lock just drops the range
 * BROKEN NO_INVALIDATE: an invalidation forgets nothing
 */
#define LOG_LENGTH 1
#define ROUNDS 2

/* The kernel's view of the second page. The first is mapped throughout. */
bool mapped = true, watchable = true, watched, first_watched;
bool queued, in_flight;

/* The library. The log says of each forgotten range whether it held the second page. */
bool busy, known, locked, overrun, log[LOG_LENGTH];
byte sequence;

/* The kernel joins neighbours only if both are watched or neither is, and does not have to. */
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
       /* Registration succeeds across a hole. */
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

/* The thread that unmapped, once its event has been read. */
active proctype unmapper()
{
end:
    do
    :: atomic { in_flight && !queued -> in_flight = false }
    od
}

/* Some other range, which only fills the log. */
active proctype bystander()
{
    forget(false)
}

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
       :: atomic { !in_flight -> mapped = false; queued = watched; in_flight = watched; watched = false }
          atomic { mapped = true; watchable = true }
       :: atomic { watchable = false; watched = false }
#ifndef NO_INVALIDATE
          forget(true)
#endif
       fi;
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
