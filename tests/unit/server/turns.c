/* Taking turns at long work. */
#include "server/runtime/execution/turns.h"

#include <sched.h>

#include "server/runtime/tally.h"
#include "tests/unit/harness/test.h"

#define ROOM 3

static const char work, other_work;
static const grun_stop stopped = { .cancelled = true };
static atomic_int inside, done;

/* A run that has been stopped never waits, so this tells whether there is room. */
static bool is_free(const void *what)
{
    grun_error err;
    GRUN_SCOPED(grun_turn) turn = { 0 };
    return grun_turn_take(&turn, what, &stopped, &err) == GRUN_OK;
}

static void fill(grun_turn *turns)
{
    grun_turns_set_room(ROOM);
    grun_error err;
    for (int i = 0; i < ROOM; i++)
        GRUN_EXPECT_OK(grun_turn_take(&turns[i], &work, &stopped, &err), &err);
}

static void empty(grun_turn *turns)
{
    for (int i = 0; i < ROOM; i++)
        grun_turn_clear(&turns[i]);
}

GRUN_TEST(only_the_same_work_waits)
{
    grun_turn held[ROOM];
    fill(held);
    ck_assert(!is_free(&work));
    ck_assert(is_free(&other_work));
    grun_turn_clear(&held[1]);
    ck_assert(is_free(&work));
    empty(held);
}

GRUN_TEST(a_deadline_ends_the_wait)
{
    grun_turn held[ROOM], late;
    fill(held);
    grun_error err;
    grun_stop soon = { .deadline_ms = grun_now_ms() + 10 };
    GRUN_EXPECT_ERROR(grun_turn_take(&late, &work, &soon, &err), &err, GRUN_DEADLINE_EXCEEDED,
                      "deadline");
    grun_turn_clear(&late);
    ck_assert_int_gt(grun_tallied.queued_ns, 0);
    ck_assert(!is_free(&work));
    empty(held);
}

GRUN_TEST(turns_go_in_order_of_arrival)
{
    grun_turn held[ROOM], first, second;
    fill(held);
    grun_error err;
    ck_assert_int_eq(grun_turn_take(&first, &work, &stopped, &err), GRUN_CANCELLED);
    ck_assert_int_eq(grun_turn_take(&second, &work, &stopped, &err), GRUN_CANCELLED);
    grun_turn_clear(&held[0]);
    ck_assert(first.granted && !second.granted);
    grun_turn_clear(&first);
    ck_assert(second.granted);
    grun_turn_clear(&second);
    empty(held);
}

static void *take_many(void *unused)
{
    cpu_set_t before, during;
    sched_getaffinity(0, sizeof before, &before);
    for (int i = 0; i < 10; i++) {
        grun_error err;
        GRUN_SCOPED(grun_turn) turn = { 0 };
        if (grun_turn_take(&turn, &work, NULL, &err) != GRUN_OK)
            break;
        sched_getaffinity(0, sizeof during, &during);
        done += ++inside <= ROOM && CPU_EQUAL(&before, &during);
        sched_yield();
        inside--;
    }
    return unused;
}

GRUN_TEST(a_crowd_all_get_turns_and_never_too_many)
{
    grun_turns_set_room(ROOM);
    pthread_t threads[3 * ROOM];
    for (size_t i = 0; i < GRUN_COUNT(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, take_many, NULL), 0);
    for (size_t i = 0; i < GRUN_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_eq(done, 10 * GRUN_COUNT(threads));
}
