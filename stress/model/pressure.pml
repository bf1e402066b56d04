/*
 * Making room: the loop of src/limit/pressure.c, over the counter of quota.c.
 *
 * Thread 0 makes one request, of any size that can fit. A rival makes requests for ever, and may hit idle regions too.
 * The backend must never have more than the limit, and under any schedule in which every thread gets to run, thread 0's
 * request must return. The plain model has no deadline, so there it returns only because it is not starved.
 *
 * Leases are counted exactly here; parking.pml shows that the real count never overstates them.
 *
 * SOUND STUCK_UNPIN: an unpin of the rival's may never return, and requests have their deadline
 * SOUND FULL_BACKEND: the backend always refuses thread 0, while the rival goes on unpinning; with the deadline
 * BROKEN NO_DEADLINE: as STUCK_UNPIN, without the deadline
 * BROKEN HEADWAY_ONLY: as FULL_BACKEND, but any unpin renews the whole deadline
 * BROKEN NO_QUEUE: a request that keeps losing never joins the queue
 * BROKEN LATE_QUEUE: it joins only when it finds no room, and not when it finds some and then loses that
 * BROKEN UNPINS_ONLY: it counts a loss when it sees an unpin, but not when its charge fails
 * BROKEN NO_RESERVATION: the first in the queue reserves nothing
 * BROKEN UNCHARGE_FIRST: a region's charge is given back before its unpin
 * BROKEN CHECK_THEN_ADD: a charge is a check and then an addition, not one compare-and-swap
 */
#define THREADS 2
#define LIMIT 2
#define NOBODY THREADS

#if defined(NO_DEADLINE)
#define STUCK_UNPIN
#elif defined(HEADWAY_ONLY)
#define FULL_BACKEND
#endif
#if (defined(STUCK_UNPIN) || defined(FULL_BACKEND)) && !defined(NO_DEADLINE)
#define DEADLINE
#endif

/* The deadline multiplies the states, so there the rival is always small, and requests queue at their first loss. */
#if defined(STUCK_UNPIN) || defined(FULL_BACKEND)
#define LOSSES 1
#define MAY_BE_LARGE (_pid == 0)
#else
#define LOSSES 2
#define MAY_BE_LARGE true
#endif

mtype = { held_up, waiting, moving }; /* the outlook */

byte charged, pinned, leased, reserved; /* pages */
byte idle[LIMIT + 1], dead[LIMIT + 1];  /* regions, by their size */
byte need[THREADS];
bool unpin_unseen[THREADS];
byte first = NOBODY, second = NOBODY; /* the queue */
bool returned;

/* Thread 0's limits on the time since an unpin, and on the time in all. */
bool no_headway_for_long, out_of_time;

#define QUEUED (first == _pid || second == _pid)
#define MY_TURN (first == _pid || overdue)
#define FITS(reservation) (charged + need[_pid] + (reservation) <= LIMIT)
#define HAS_ROOM FITS((MY_TURN -> 0 : reserved))

inline count_loss(lost)
{
    losses = (lost && losses < LOSSES -> losses + 1 : losses)
}

inline give_turn_to_first()
{
#ifndef NO_RESERVATION
    reserved = (first == NOBODY -> 0 : need[first])
#else
    skip
#endif
}

inline join_queue()
{
    d_step {
        if
#ifndef NO_QUEUE
        :: !QUEUED && first == NOBODY -> first = _pid
        :: !QUEUED && first != NOBODY -> second = _pid
#endif
        :: else
        fi;
        give_turn_to_first()
    }
}

inline leave_queue()
{
    d_step {
        first = (first == _pid -> second : first);
        second = (second == _pid || second == first -> NOBODY : second);
        give_turn_to_first()
    }
}

inline unpin_the_dead()
{
    atomic {
        if
        :: dead[1] -> size = 1; dead[1]--
        :: dead[2] -> size = 2; dead[2]--
        :: else
        fi
    }
    if
    :: size ->
#ifdef UNCHARGE_FIRST
       charged = charged - size;
#endif
#ifdef STUCK_UNPIN
       if
       :: _pid != 0 -> false
       :: true
       fi;
#endif
       atomic { pinned = pinned - size; unpin_unseen[0] = true; unpin_unseen[1] = true }
       atomic {
#ifndef UNCHARGE_FIRST
           charged = charged - size;
#endif
           size = 0;
           outlook = moving
       }
    :: else
    fi
}

inline free_up()
{
    outlook = waiting;
    unpin_the_dead();
    if
    :: outlook != moving ->
       /* held_lock() and hand_evict() */
       atomic {
           if
           :: !refused && leased + need[_pid] > LIMIT || refused && leased == charged -> outlook = held_up
           :: else ->
              if
              :: idle[1] -> idle[1]--; dead[1]++; outlook = moving
              :: idle[2] -> idle[2]--; dead[2]++; outlook = moving
              :: else
              fi
           fi
       }
       if
       :: outlook == moving -> unpin_the_dead()
       :: else
       fi
    :: else
    fi
}

inline join_queue_after_losses()
{
    atomic {
        if
        :: losses >= LOSSES -> join_queue()
        :: else
        fi
    }
}

inline free_quota()
{
#ifndef LATE_QUEUE
    join_queue_after_losses();
#endif
    if
    :: FITS(0) ->
       if
       :: !HAS_ROOM -> join_queue()
       :: else
       fi;
       outlook = waiting
    :: else ->
#ifdef LATE_QUEUE
       join_queue_after_losses();
#endif
       free_up()
    fi
}

active [THREADS] proctype thread()
{
    byte size, losses, others_share;
    bool refused, overdue, headway, late;
    mtype outlook;

request:
    if
    :: need[_pid] = 1
    :: atomic { MAY_BE_LARGE -> need[_pid] = 2 }
    :: atomic { _pid != 0 && idle[1] -> idle[1]--; leased++; need[_pid] = 1 } goto release
    fi;

attempt:
    /* pressure_charge() */
    atomic { unpin_unseen[_pid] = false; refused = false; others_share = (MY_TURN -> 0 : reserved) }
#ifdef CHECK_THEN_ADD
    if
    :: FITS(others_share) -> charged = charged + need[_pid]
#else
    if
    :: atomic { FITS(others_share) -> charged = charged + need[_pid]; others_share = 0 }
#endif
#ifdef UNPINS_ONLY
    :: atomic { !FITS(others_share) -> others_share = 0 } goto make_room
#else
    :: atomic { !FITS(others_share) -> others_share = 0; count_loss(true) } goto make_room
#endif
    fi;
    leave_queue();
#ifdef FULL_BACKEND
    if
    :: _pid == 0 -> atomic { charged = charged - need[0]; refused = true } goto make_room
    :: else
    fi;
#endif
    atomic { pinned = pinned + need[_pid]; leased = leased + need[_pid]; assert(pinned <= LIMIT) }
release:
    atomic { leased = leased - need[_pid]; idle[need[_pid]]++ }
    goto done;

make_room:
    if
    :: refused -> free_up()
    :: else -> free_quota()
    fi;
    /* note_headway() and is_overdue() */
    atomic {
        headway = unpin_unseen[_pid];
        unpin_unseen[_pid] = false;
        count_loss(headway);
#ifdef DEADLINE
        no_headway_for_long = no_headway_for_long && !(headway && _pid == 0);
        late = _pid == 0 && (no_headway_for_long || out_of_time)
#endif
    }
    atomic {
        if
        :: late && overdue -> goto refuse
        :: late && !overdue -> overdue = true; late = false; headway = false; outlook = 0; goto attempt
        :: !late && (refused -> headway : HAS_ROOM) -> headway = false; outlook = 0; goto attempt
        :: else ->
           headway = false;
           if
           :: outlook == held_up -> goto refuse
           :: else -> outlook = 0; goto make_room
           fi
        fi
    }

refuse:
    leave_queue();
done:
    atomic {
        need[_pid] = 0; unpin_unseen[_pid] = false; losses = 0; overdue = false; late = false; headway = false; refused = false; outlook = 0;
        returned = returned || _pid == 0
    }
    if
    :: _pid != 0 -> goto request
    :: else
    fi
}

#ifdef DEADLINE
/* The first limit only ever ends a request sooner, so the sound variants do without it. */
active proctype clock()
{
    do
#ifdef HEADWAY_ONLY
    :: no_headway_for_long = true
#else
    :: out_of_time = true; break
#endif
    od
}
#endif

/* A fair schedule in which this stays true for ever is an error. */
never {
accept:
    do
    :: !returned
    od
}
