/* The threads that take events from a completion queue.
 *
 * One thread polls at a time, and handles each event itself: gRPC would wake a second poller for
 * every event, which costs more than a short run. Before slow work, or watching a hatch, it hands
 * the queue to another.
 *
 * A change of thread also costs more than many runs do, and gains nothing for a lone client. So
 * unless calls have lately overlapped, the other thread at first only glances at the queue every
 * 2 ms, and takes it when there is an event.
 */
#pragma once

#include <grpc/grpc.h>

#include "common/status.h"

/* Every tag on the queue is one of these. */
typedef struct grun_event {
    void (*handle)(void *context, bool ok);
    void *context;
} grun_event;

typedef struct grun_poller grun_poller;

/* Makes a queue, and starts one thread. More are started as needed, for up to `max_slow` handlers
 * in slow work. */
GRUN_MUST_CHECK grun_status grun_poller_new(size_t max_slow, grun_poller **out, grun_error *err);

/* Handles the remaining events and joins the threads. Nothing more may be started on the queue. */
void grun_poller_free(grun_poller *poller);

grpc_completion_queue *grun_poller_queue(const grun_poller *poller);

/* For an event's handler: has another thread poll from now on. Returns false if there is none to be
 * had. Repeating it is cheap. */
bool grun_poller_hand_off(grun_poller *poller);

/* The same, and the other thread polls at once. */
bool grun_poller_step_aside(grun_poller *poller);

/* For a handler whose slow work is done, before it answers: polls again, if no other thread does.
 */
void grun_poller_take_back(grun_poller *poller);

/* For the handler of a call's first event. */
void grun_poller_note_call(grun_poller *poller);
