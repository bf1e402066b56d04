/*
 * Hits without the probe: src/monitor/validation.h, and the event's range of src/monitor/checks.c.
 *
 * One cached region covers three pages. The first two belong to the heir. The owner of the third unmaps or discards it.
 * After an unmap the heir may get that address at once: from mmap or malloc, or by growing its own two pages in place
 * with mremap or realloc. It then looks up a request that has bytes of the third page. Meanwhile other memory is
 * unmapped, and two threads validate entries of the table, as hits on pages that share them would. A hit by whoever has
 * the third page must be on the present one.
 *
 * SOUND UNHOOKED: there is no table, and every hit probes
 * BROKEN NO_RESET: malloc leaves the table alone
 * BROKEN NO_EARLY_EVENT: mmap leaves the invalidation to the kernel
 * BROKEN GROWTH_UNSEEN: so does mremap, when it grows a mapping in place
 * BROKEN MIDDLE_PAGE: a hit tests the middle of its request, which realloc has not reset
 * BROKEN NO_PAGE_BEFORE: realloc resets only the pages that it adds
 * BROKEN NO_MARK: a probe validates a page though a block was handed out since
 * BROKEN TWO_CHECKERS: two threads may mark an entry at once
 * BROKEN NO_PHASE: a hit on a validated page ignores the monitor's thread
 * BROKEN NO_BLANK: the last event's range is still there when the next is read
 * BROKEN RAW_MMAP: the address comes back past the wrappers, which is their blind spot
 */
#define UNKNOWN 0
#define CHECKING 1
#define VALIDATED 2

/* The pages: any earlier one of the heir's, its last, and the one that is lost. */
#define EARLY 0
#define LAST_OLD 1
#define LOST 2

/* What an event is about. */
#define BLANK 0
#define OURS 1
#define OTHER 2

bool live = true, stale, vacant, checking;
byte phase, shown, in_flight;

/* The page that the heir's request will test, and its entry. No other entry matters. */
byte tested = LOST, entry;
bool unread[3];

/* From the call that unmaps until it returns. */
inline send_event(what)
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

/* validation_covers(), or else the probe between validation_begin() and validation_end() */
inline first_check(clear)
{
#ifdef UNHOOKED
    clear = in_flight == 0
#else
    if
    :: entry == VALIDATED -> clear = true
    :: else ->
       if
#ifndef TWO_CHECKERS
       :: checking -> clear = in_flight == 0
#endif
       :: atomic { !checking -> checking = true }
#ifdef TWO_CHECKERS
          checking = false;
#endif
          entry = CHECKING;
          clear = in_flight == 0;
#ifdef NO_MARK
          entry = (clear -> VALIDATED : UNKNOWN);
#else
          atomic { entry = (entry != CHECKING -> entry : (clear -> VALIDATED : UNKNOWN)) }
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
    /* The second check: the monitor's thread has no event about this region in hand. */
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
       send_event(OURS)
    :: /* The event of a discard comes first, and leaves the address with its owner. */
       in_flight++;
       send_event(OURS);
       stale = true;
       look_up(clear, seen)
    fi
}

/* reset_pages() */
inline reset(which)
{
    if
    :: which == tested && entry != UNKNOWN -> entry = UNKNOWN
    :: else
    fi
}

/* Which page validation_index_of() picks depends on whether the request ends early in the new page, or late. */
inline grow()
{
    if
    :: tested = LOST
    :: tested = LAST_OLD
#ifdef MIDDLE_PAGE
    :: tested = EARLY
#endif
    fi;
    if
    :: skip; /* mremap */
#ifndef GROWTH_UNSEEN
       live = false
#endif
    :: skip; /* realloc */
#ifndef NO_PAGE_BEFORE
       reset(LAST_OLD);
#endif
       reset(LOST)
    fi
}

active proctype heir()
{
    bool clear;
    byte seen;

end:
    vacant;
    if
    :: skip; /* mmap */
#ifndef NO_EARLY_EVENT
       live = false
#endif
    :: skip; /* malloc */
#ifndef NO_RESET
       reset(LOST)
#endif
#ifdef RAW_MMAP
    :: skip
#endif
    :: grow()
    fi;
    look_up(clear, seen)
}

active proctype bystander()
{
    in_flight++;
    send_event(OTHER)
}

active [2] proctype neighbour()
{
    bool clear;

    first_check(clear)
}
