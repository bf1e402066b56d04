/*
 * The two-phase counter of src/rcu/two_phase.c, which gives the SRCU readers their grace periods.
 *
 * There are two objects, and two readers keep using the one that is published. The writer publishes the other one,
 * waits for a grace period, and frees the old one. Waiters take no lock, so a second waiter may flip the phase at any
 * time.
 *
 * The property: no reader uses an object that has been freed.
 *
 * BROKEN ONE_FLIP: the writer flips the phase once, and waits only for the old phase's count. It overlooks a reader
 * that read the phase before an earlier flip and was counted after it.
 */
bit phase, published;
byte inside[2]; /* how many readers have entered in each phase and not left */
bool freed[2];

/* two_phase_enter(), a use of the object, and two_phase_leave(). */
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
       /* two_phase_wait_for(): see each count at zero once. Flip the phase only towards a count that is zero. */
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
