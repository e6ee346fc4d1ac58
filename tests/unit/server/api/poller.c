/* Handing the queue from thread to thread, within the bound. */
#include "server/api/grpc/poller.h"

#include <semaphore.h>

#include "tests/unit/harness/test.h"

#define MAX_SLOW 3

typedef struct fixture {
    grun_poller *poller;
    sem_t handled, may_finish;
    bool handed_off;
} fixture;

static void work_slowly(void *context, bool ok)
{
    fixture *f = context;
    bool handed_off = ok && grun_poller_hand_off(f->poller) && grun_poller_hand_off(f->poller);
    f->handed_off = handed_off;
    sem_post(&f->handled);
    if (handed_off)
        sem_wait(&f->may_finish);
}

/* Puts an event on the queue, by shutting down a server that has no port. */
static bool hands_off(fixture *f, void (*work)(void *context, bool ok))
{
    grpc_completion_queue *queue = grun_poller_queue(f->poller);
    grpc_server *server = grpc_server_create(NULL, NULL);
    grpc_server_register_completion_queue(server, queue, NULL);
    grun_event event = { work, f };
    grpc_server_shutdown_and_notify(server, queue, &event);
    sem_wait(&f->handled);
    grpc_server_destroy(server);
    return f->handed_off;
}

static void begin(fixture *f)
{
    grun_error err;
    sem_init(&f->handled, 0, 0);
    sem_init(&f->may_finish, 0, 0);
    grpc_init();
    GRUN_EXPECT_OK(grun_poller_new(MAX_SLOW, &f->poller, &err), &err);
}

static void end(fixture *f)
{
    for (int i = 0; i < MAX_SLOW; i++)
        sem_post(&f->may_finish);
    grun_poller_free(f->poller);
    grpc_shutdown_blocking();
}

/* A thread whose work has ended is soon used again, though not at once. */
static void await_hand_off(fixture *f, void (*work)(void *context, bool ok))
{
    while (!hands_off(f, work))
        continue;
}

GRUN_TEST(one_thread_is_always_left_to_poll)
{
    fixture f;
    begin(&f);
    for (int i = 0; i < MAX_SLOW; i++)
        ck_assert(hands_off(&f, work_slowly));
    ck_assert(!hands_off(&f, work_slowly));
    ck_assert(!hands_off(&f, work_slowly));

    sem_post(&f.may_finish);
    await_hand_off(&f, work_slowly);
    end(&f);
}

static void work_briefly(void *context, bool ok)
{
    fixture *f = context;
    f->handed_off = ok && grun_poller_hand_off(f->poller);
    grun_poller_take_back(f->poller);
    sem_post(&f->handled);
}

GRUN_TEST(brief_work_does_not_keep_others_from_taking_over)
{
    fixture f;
    begin(&f);
    for (int slow = 0; slow < MAX_SLOW; slow++) {
        for (int i = 0; i < 20; i++)
            await_hand_off(&f, work_briefly);
        await_hand_off(&f, work_slowly);
    }
    ck_assert(!hands_off(&f, work_briefly));
    end(&f);
}
