/*
 * The two-phase counter of src/rcu/two_phase.c, on which SRCU readers rest.
 *
 * Two readers use whichever of two objects is published. A writer publishes the other one, waits, and frees the old.
 * A second waiter may flip the phase at any time. No reader may hold a freed object.
 *
 * BROKEN ONE_FLIP: the waiter flips the phase and drains only the count that was current
 */
bit phase, published;
byte inside[2];
bool freed[2];

active [2] proctype reader()
{
    bit ticket, object;

end:
    do
    :: ticket = phase;
       inside[ticket]++;
       object = published;
       assert(!freed[object]);
       atomic { inside[ticket]--; ticket = 0; object = 0 }
    od
}

active proctype writer()
{
    bit seen;
    bool drained[2], idle[2];

end:
    do
    :: freed[1 - published] = false;
       published = 1 - published;
#ifdef ONE_FLIP
       atomic { seen = phase; phase = 1 - phase }
       inside[seen] == 0;
#else
       do
       :: seen = phase;
          atomic { idle[0] = inside[0] == 0; drained[0] = drained[0] || idle[0] }
          atomic { idle[1] = inside[1] == 0; drained[1] = drained[1] || idle[1] }
          if
          :: drained[0] && drained[1] -> break
          :: else -> atomic { phase = (idle[1 - seen] && phase == seen -> 1 - seen : phase) }
          fi
       od;
       atomic { drained[0] = false; drained[1] = false }
#endif
       freed[1 - published] = true
    od
}

#ifndef ONE_FLIP
active proctype other_waiter()
{
end:
    do
    :: phase = 1 - phase
    od
}
#endif
