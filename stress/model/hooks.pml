/*
 * Hits without the probe: src/monitor/handouts.h, and the event's range of src/monitor/checks.c.
 *
 * One address has a cached region. Its owner unmaps or discards it; after an unmap another thread may get the address
 * back at once, from mmap or from malloc, and look it up. Meanwhile other memory is unmapped, and two threads hit a
 * page that shares the entry of the table. A hit by whoever has the address must be on its present pages.
 *
 * SOUND UNHOOKED: there is no table, and every hit probes
 * BROKEN NO_DISTRUST: malloc leaves the trust alone
 * BROKEN NO_EARLY_REPORT: mmap leaves the report to the kernel
 * BROKEN NO_MARK: a probe gives trust though a block was handed out since
 * BROKEN TWO_CHECKERS: two threads may mark an entry at once
 * BROKEN NO_PHASE: a hit on a trusted page ignores the monitor's thread
 * BROKEN NO_BLANK: the last event's range is still there when the next is read
 * BROKEN RAW_MMAP: the address comes back past the wrappers, which is their blind spot
 */
#define NONE 0
#define CHECKING 1
#define GIVEN 2

/* What an event is about. */
#define BLANK 0
#define OURS 1
#define OTHER 2

bool live = true, stale, vacant, checking;
byte trust, phase, shown, in_flight;
bool unread[3];

/* From the call that unmaps until it returns. */
inline report(what)
{
    unread[what] = true;
    !unread[what];
    in_flight--
}

active proctype monitor()
{
    byte event;

end:
    do
    :: unread[OURS] || unread[OTHER] ->
       phase++;
       /* The read lets the unmapping thread go before it fills the buffer. */
       atomic {
           if
           :: unread[OURS] -> event = OURS
           :: unread[OTHER] -> event = OTHER
           fi;
           unread[event] = false
       }
       shown = event;
       live = live && event != OURS;
       phase++;
#ifndef NO_BLANK
       shown = BLANK
#endif
    od
}

/* kernel_clears() */
inline first_check(clear)
{
#ifdef UNHOOKED
    clear = in_flight == 0
#else
    if
    :: trust == GIVEN -> clear = true
    :: else ->
       if
#ifndef TWO_CHECKERS
       :: checking -> clear = in_flight == 0
#endif
       :: atomic { !checking -> checking = true }
#ifdef TWO_CHECKERS
          checking = false;
#endif
          trust = CHECKING;
          clear = in_flight == 0;
#ifdef NO_MARK
          trust = (clear -> GIVEN : NONE);
#else
          atomic { trust = (trust != CHECKING -> trust : (clear -> GIVEN : NONE)) }
#endif
          checking = false
       fi
    fi
#endif
}

inline look_up(clear, seen)
{
    first_check(clear);
#ifndef NO_PHASE
    /* reports_clear() */
    seen = phase;
    clear = clear && (seen % 2 == 0 || shown == OTHER || phase != seen);
#endif
    assert(!(clear && live && stale))
}

active proctype owner()
{
    bool clear;
    byte seen;

    if
    :: atomic { in_flight++; stale = true; vacant = true }
       report(OURS)
    :: /* A discard is reported first, and leaves the address with its owner. */
       in_flight++;
       report(OURS);
       stale = true;
       look_up(clear, seen)
    fi
}

active proctype heir()
{
    bool clear;
    byte seen;

end:
    vacant;
    if
    :: /* mapped() */
#ifndef NO_EARLY_REPORT
       live = false
#else
       skip
#endif
    :: skip; /* distrust(). Without a first step, the else would lose to the other choices above. */
       if
#ifndef NO_DISTRUST
       :: trust != NONE -> trust = NONE
#endif
       :: else
       fi
#ifdef RAW_MMAP
    :: skip
#endif
    fi;
    look_up(clear, seen)
}

active proctype bystander()
{
    in_flight++;
    report(OTHER)
}

active [2] proctype neighbour()
{
    bool clear;

    first_check(clear)
}
