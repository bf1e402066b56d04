/*
 * Hits that skip the probe: the validated pages of src/monitor/validation.h, and the checks of src/monitor/checks.c.
 *
 * One cached region covers three pages. A thread called the heir owns the first two. The third page's owner unmaps or
 * discards it. After an unmap the heir may get that address at once, before the monitor has read the event: from mmap
 * or malloc, or by growing its own two pages in place with mremap or realloc. The heir then looks up a request that has
 * bytes of the third page. After a discard it is the owner that looks the page up.
 *
 * Meanwhile a bystander unmaps other memory. Two neighbours hit on other pages that share an entry of the validation
 * table with the heir's request, so they may validate that entry.
 *
 * The property: once the third page has been replaced, no lookup of it hits the old region.
 *
 * SOUND UNHOOKED: there is no table, and every hit probes
 * BROKEN NO_RESET: the wrapper of malloc does not reset the block's pages in the table
 * BROKEN NO_EARLY_EVENT: the wrapper of mmap does not invalidate the new mapping, and leaves that to the kernel's event
 * BROKEN GROWTH_UNSEEN: the wrapper of mremap does not invalidate the pages by which a mapping grows in place
 * BROKEN MIDDLE_PAGE: a hit tests the page at the middle of its request, which realloc may not have reset
 * BROKEN NO_PAGE_BEFORE: the wrapper of realloc resets the pages that it adds, but not the one before them
 * BROKEN NO_MARK: a thread validates an entry even if a wrapper has reset it since the probe began
 * BROKEN TWO_CHECKERS: two threads may validate at once, so one can take the other's CHECKING for its own (ABA)
 * BROKEN NO_PHASE: a hit does not check whether the monitor's thread is in the middle of an event
 * BROKEN NO_BLANK: the monitor's thread still shows the previous event's range while it reads the next event
 * BROKEN RAW_MMAP: the heir gets the address by a raw system call. The hooks really cannot see that.
 */

/* The states of an entry of the table. */
#define UNKNOWN 0
#define CHECKING 1
#define VALIDATED 2

/* The region's pages: the heir's first (or any before its last), the heir's last, and the one that is replaced. */
#define EARLY 0
#define LAST_OLD 1
#define LOST 2

/* The range of an event: not known yet, the third page, or the bystander's memory. */
#define BLANK 0
#define OURS 1
#define OTHER 2

bool live = true; /* the region */
bool stale;       /* the third page has been replaced */
bool vacant;      /* the third page's address is free for the heir to take */
bool checking;    /* some thread is validating an entry */
byte phase;       /* odd while the monitor's thread reads or delivers an event */
byte shown;       /* the range in the monitor's event buffer, which hits may read */
byte in_flight;   /* how many unmaps and discards are in the kernel; the probe sees whether there is any */

/* The page that the heir's request will test, and that page's entry in the table. No other entry matters. */
byte tested = LOST, entry;
bool unread[3]; /* by range, the events that the monitor has yet to read */

/* The kernel's side of an unmap or a discard: queue the event, wait until the monitor has read it, and return. */
inline send_event(what)
{
    unread[what] = true;
    !unread[what];
    in_flight--
}

/* serve_event() in thread.c. */
active proctype monitor()
{
    byte event;

end:
    do
    :: unread[OURS] || unread[OTHER] ->
       phase++;
       /* read() wakes the unmapping thread first, and only then fills the event buffer. */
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

/*
 * The first check, that no event is pending in the kernel. It passes if validation_covers() finds the page validated.
 * Otherwise it probes, between validation_begin() and validation_end().
 */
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

/* A lookup hits if both checks pass and the region is then still live. */
inline look_up(clear, seen)
{
    first_check(clear);
#ifndef NO_PHASE
    /* The second check: the monitor's thread is idle, or is busy with other memory, or has finished that event. */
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
    :: /* An unmap frees the address first, and sends its event afterwards. */
       atomic { in_flight++; stale = true; vacant = true }
       send_event(OURS)
    :: /* A discard sends its event first, and drops the page afterwards. The owner keeps the address. */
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

/*
 * The heir grows its memory in place, over the third page. validation_index_of() picks that page if the request ends
 * late in it, and the page before if the request ends early in it.
 */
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
