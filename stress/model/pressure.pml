/*
 * Making room: the loop of src/limit/pressure.c, over the counter of quota.c.
 *
 * Thread 0 makes one request, of one page or two. Thread 1, the rival, makes requests for ever, and may also hit idle
 * regions. A request that does not fit unpins dead regions, evicts idle ones, and tries again. It counts a loss each
 * time that its charge fails, and each time that it sees an unpin while it makes room. After enough losses it joins a
 * queue. The first request in that queue has a reservation, which the other thread must leave free.
 *
 * The properties:
 * - The backend never has more pages pinned than the limit.
 * - Thread 0's request returns, under every schedule in which each thread gets to run. The plain model has no deadline,
 *   so there this shows that the rival cannot starve the request.
 *
 * The count of leased pages is exact here. The code's count may be too low, and parking.pml shows that it is never too
 * high.
 *
 * SOUND STUCK_UNPIN: there is a deadline, and one of the rival's unpins may never return
 * SOUND FULL_BACKEND: there is a deadline, and the backend always refuses thread 0 while the rival goes on unpinning
 * BROKEN NO_DEADLINE: as STUCK_UNPIN, but with no deadline
 * BROKEN HEADWAY_ONLY: as FULL_BACKEND, but with no limit on the total time, so that every unpin renews the deadline
 * BROKEN NO_QUEUE: a request that keeps losing never joins the queue
 * BROKEN LATE_QUEUE: a request joins the queue only when it finds no room, and not when it finds room and then loses it
 * BROKEN UNPINS_ONLY: a request counts a loss when it sees an unpin, but not when its charge fails
 * BROKEN NO_RESERVATION: the first request in the queue reserves nothing
 * BROKEN UNCHARGE_FIRST: a region's charge is given back before its unpin
 * BROKEN CHECK_THEN_ADD: a charge is a check and then an addition, instead of one compare-and-swap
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

/*
 * A deadline multiplies the number of states. To keep those variants small, their rival always asks for one page, and a
 * request joins the queue at its first loss.
 */
#if defined(STUCK_UNPIN) || defined(FULL_BACKEND)
#define LOSSES 1
#define MAY_BE_LARGE (_pid == 0)
#else
#define LOSSES 2
#define MAY_BE_LARGE true
#endif

/* What a round of freeing has found: leases hold the room, another thread should free some soon, or it freed some. */
mtype = { held_up, waiting, moving };

byte charged, pinned, leased, reserved; /* pages */
byte idle[LIMIT + 1], dead[LIMIT + 1];  /* how many regions there are of each size */
byte need[THREADS];                     /* the pages of each thread's request */
bool unpin_unseen[THREADS];             /* there has been an unpin since the thread last read the count of unpins */
byte first = NOBODY, second = NOBODY;   /* the queue */
bool returned;                          /* thread 0's request has returned */

/* Whether thread 0 has passed each of its two time limits: that since the last unpin, and that on the whole request. */
bool no_headway_for_long, out_of_time;

/* It is a thread's turn to take what is reserved if it is first in the queue, or is making its last attempt. */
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

/* Unpin one dead region, if there is any, and then give its charge back. */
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

/* Unpin a dead region. If there is none, evict an idle one, unless the leases alone leave the request no room. */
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

/* If only another request's reservation is in the way, join the queue and evict nothing. */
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
    :: atomic { _pid != 0 && idle[1] -> idle[1]--; leased++; need[_pid] = 1 } goto release /* a hit */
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
    /* A request that is out of time gets one last attempt, as in give_up(). */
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
        need[_pid] = 0; unpin_unseen[_pid] = false; losses = 0;
        overdue = false; late = false; headway = false; refused = false; outlook = 0;
        returned = returned || _pid == 0
    }
    if
    :: _pid != 0 -> goto request
    :: else
    fi
}

#ifdef DEADLINE
/* The limit since the last unpin can only end a request sooner, so the sound variants use the total limit alone. */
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

/* Spin reports an error if there is a fair schedule in which thread 0's request never returns. */
never {
accept:
    do
    :: !returned
    od
}
