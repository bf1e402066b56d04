/*
 * Invalidation against miss and merge: src/cache/invalidate.c, miss.c, publish.c and merge.c.
 *
 * The model follows one page. A miss on that page makes record 0. Misses on neighbouring pages make records 1 and 2,
 * and each of those merges: it takes a live record that has the page as its source, and widens over the page. So one
 * merge may be the source of the other. At any time a live record may be killed, as by eviction, and a dead one may
 * leave the tree. The page is invalidated once, at some time after record 0 was pinned.
 *
 * The properties: the invalidation ends, and from then on no record that has the page is live.
 *
 * The code's accesses are all seq_cst, so there are no store buffers here. Nor is a record reused, since an
 * invalidation and a merge each stay in one read section.
 *
 * BROKEN PIN_FIRST: a miss pins before it publishes its record in the tree
 * BROKEN PENDING_SPARED: invalidation kills live records, but not pending ones
 * BROKEN NO_SECOND_WALK: invalidation ignores the absorbed mark, and walks the tree only once
 * BROKEN TWO_WALKS_AT_MOST: invalidation never walks a third time, so it can miss a merge of a merge
 * BROKEN OLD_MARKS_COUNT: invalidation walks again even for a record that its previous walk met, and so may never end
 * BROKEN OWN_KILLS_ONLY: invalidation ignores the mark on a record that another thread killed
 * BROKEN MARK_READ_FIRST: invalidation reads a record's mark before it kills the record
 * BROKEN NO_RECHECK: a merge marks its source, but does not check that the source is still live
 * BROKEN ABSORB_FIRST: a merge marks its source before it publishes the wide record
 */
#define RECORDS 3
#define BIT(record) (1 << (record))

mtype = { unused, pending, live, dead };

mtype state[RECORDS] = unused;
bool absorbed[RECORDS]; /* the mark that a merge puts on its source */
byte tree;              /* a bit for each record that is in it */
bool pinned;            /* record 0 has been pinned */
bool invalidated;       /* the invalidation has returned */

inline publish(record)
{
    atomic { state[record] = pending; tree = tree | BIT(record) }
}

/* record_go_live(). A record that was killed while it was pending stays dead. */
inline go_live(record)
{
    atomic {
        state[record] = (state[record] == pending -> live : dead);
        assert(!(invalidated && state[record] == live))
    }
}

/* One process for each record: it kills the record unless that is dead already, and takes it out of the tree. */
active [RECORDS] proctype reclaim()
{
end:
    atomic { state[_pid] == live || state[_pid] == dead -> state[_pid] = dead }
    tree = tree & ~BIT(_pid)
}

active proctype miss()
{
#ifdef PIN_FIRST
    pinned = true;
#endif
    publish(0);
    pinned = true;
    go_live(0)
}

active [RECORDS - 1] proctype merge()
{
    byte me = _pid - RECORDS, source;
    bool vouched;

end:
    if
    :: state[0] == live -> source = 0
    :: state[1] == live -> source = 1
    :: state[2] == live -> source = 2
    fi;
#ifndef ABSORB_FIRST
    publish(me);
#endif
    /* record_absorb() */
    atomic { absorbed[source] = true; vouched = state[source] == live }
#ifdef ABSORB_FIRST
    publish(me);
#endif
#ifdef NO_RECHECK
    vouched = true;
#endif
    if
    :: vouched -> go_live(me)
    :: else -> state[me] = dead
    fi
}

/* kill_range(). `snapshot` is the tree that this walk reads, and `walked` the one that the previous walk read. */
active proctype invalidate()
{
    byte snapshot, walked, record, walks;
    bool again, killed, marked;

    pinned;
    do
    :: atomic { walked = snapshot; snapshot = tree; again = false; walks++ }
       /* Each walk after the first needs a new merge as its cause, so the walks end. */
       assert(walks <= RECORDS);
       for (record : 0 .. RECORDS - 1) {
           if
           :: snapshot & BIT(record) ->
#ifdef MARK_READ_FIRST
              marked = absorbed[record];
#endif
              atomic {
#ifdef PENDING_SPARED
                  killed = state[record] == live;
#else
                  killed = state[record] != dead;
#endif
                  state[record] = (killed -> dead : state[record])
              }
#if defined(OWN_KILLS_ONLY)
              marked = killed && absorbed[record];
#elif !defined(MARK_READ_FIRST)
              marked = absorbed[record];
#endif
#ifdef OLD_MARKS_COUNT
              again = again || marked
#else
              again = again || (marked && !(walked & BIT(record)))
#endif
           :: else
           fi
       }
#if defined(NO_SECOND_WALK)
       again = false;
#elif defined(TWO_WALKS_AT_MOST)
       again = again && walks < 2;
#endif
       if
       :: !again -> break
       :: else
       fi
    od;
    atomic { invalidated = true; assert(state[0] != live && state[1] != live && state[2] != live) }
}
