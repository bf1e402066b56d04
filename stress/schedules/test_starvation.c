/* A large request frees room, but each time a rival thread takes a page of that room before the request is charged. */
#include "support/recorder.h"
#include "taps.h"

enum { LIMIT_PAGES = 2, MOST_LOSSES = 16 };

static struct recorder *recorder;
static counter turns_given, turns_taken, rival_waits, finished;
static _Thread_local bool is_victim, is_rival;

static void *rival(void *unused)
{
    is_rival = true;
    for (;;) {
        WAIT_UNTIL(get(&turns_taken) < get(&turns_given) || get(&finished));
        if (get(&finished))
            return unused;
        try_use(recorder, lone_page(LIMIT_PAGES + get(&turns_given)), PAGE, 0);
        bump(&turns_taken);
    }
}

/* Whenever the victim has freed all the room, it pauses until the rival has either pinned a page or begun to wait. */
static void at_weak_point(const char *name)
{
    if (is_rival && strcmp(name, "before-pressure-pause") == 0)
        bump(&rival_waits);
    if (!is_victim || strcmp(name, "lock") != 0 || pincache_torture_locks_held() || get(&recorder->bytes) ||
        get(&turns_taken) < get(&turns_given))
        return;

    const uint64_t waits = get(&rival_waits), turn = bump(&turns_given);
    const bool starves = turn > MOST_LOSSES;
    CHECK(!starves);
    WAIT_UNTIL(get(&turns_taken) == turn || get(&rival_waits) > waits);
}

TEST(test_a_request_that_keeps_losing_its_room_gets_a_reservation)
{
    static const struct torture_taps taps = {.weak_point = at_weak_point};

    recorder = open_limited(LIMIT_PAGES * PAGE, 0, PINCACHE_RECLAIM_MANUAL);
    use(recorder, lone_page(LIMIT_PAGES), PAGE, 0);
    pincache_torture_install(&taps);
    const pthread_t thread = spawn(rival, NULL);

    is_victim = true;
    assert_int_equal(try_use(recorder, fake_page(0), LIMIT_PAGES * PAGE, 0), 0);
    is_victim = false;
    assert_true(get(&turns_given) > 1);
    set(&finished, 1);
    join(thread);
    recorder_close(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENTRY(test_a_request_that_keeps_losing_its_room_gets_a_reservation),
    };

    return RUN_TESTS(tests);
}
