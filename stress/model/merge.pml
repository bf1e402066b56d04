/*
 * Invalidation against miss and merge: src/cache/invalidate.c, miss.c, publish.c and merge.c.
 *
 * Record 0 is a miss on one page. Two merges for neighbouring pages may each widen over any live record that has the
 * page, and so over each other's. Any live record may be evicted or retired, and any dead one may leave the tree. The
 * page is invalidated at some time after its first pin. Once that returns, no record with the page may be live.
 *
 * All of these accesses are seq_cst. A record is not reused, as walks and merges are in read sections throughout.
 *
 * BROKEN PIN_FIRST: a miss pins before it publishes
 * BROKEN PENDING_SPARED: invalidation kills only live records
 * BROKEN NO_SECOND_WALK: invalidation ignores the absorbed mark
 * BROKEN TWO_WALKS_AT_MOST: it never walks a third time
 * BROKEN OLD_MARKS_COUNT: it walks again for a record that its last walk met too, and so may never stop
 * BROKEN OWN_KILLS_ONLY: it heeds the mark only on records that it killed itself
 * BROKEN MARK_READ_FIRST: it reads the mark before it kills
 * BROKEN NO_RECHECK: a merge marks its source, but does not see that it is live
 * BROKEN ABSORB_FIRST: a merge marks its source before it publishes
 */
#define RECORDS 3
#define BIT(record) (1 << (record))

mtype = { unused, pending, live, dead };

mtype state[RECORDS] = unused;
bool absorbed[RECORDS];
byte tree; /* a bit for each record */
bool pinned, invalidated;

inline publish(record)
{
    atomic { state[record] = pending; tree = tree | BIT(record) }
}

inline go_live(record)
{
    atomic {
        state[record] = (state[record] == pending -> live : dead);
        assert(!(invalidated && state[record] == live))
    }
}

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

active proctype invalidate()
{
    byte snapshot, walked, record, walks;
    bool again, killed, marked;

    pinned;
    do
    :: atomic { walked = snapshot; snapshot = tree; again = false; walks++ }
       /* Each further walk takes a further merge of this page. */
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
