/* What a protocol gives the gRPC server: a table of methods, whose handlers answer calls. */
#pragma once

#include "common/rpc/encode.h"
#include "server/api/access/audience.h"
#include "server/api/admission.h"

/* The most calls that may be in slow work for long at once. Each has a thread. */
#define GRUN_MAX_SLOW_CALLS 256

/* What follows a handler that succeeds, once any message that it sent has gone out. */
typedef enum grun_next {
    GRUN_NEXT_FINISH,  /* the call ends with OK */
    GRUN_NEXT_RECEIVE, /* the handler gets the next request, or NULL if the client has no more */
    GRUN_NEXT_RESUME,  /* the handler runs again, with NULL */
    GRUN_NEXT_LINGER,  /* the call stays open until the client leaves or the server stops */
} grun_next;

/* One call, as its handler sees it. A unary handler needs none of the last five fields. */
typedef struct grun_call {
    void *context; /* the service's */
    grun_principal principal;
    grun_stop stop; /* the client's deadline and, after grun_call_slow(), its cancellation */
    /* Holds the request and whatever the reply points to. Cleared after each run of the handler. */
    grun_outgoing outgoing;

    grun_next next;                   /* GRUN_NEXT_FINISH each time the handler starts */
    void *state;                      /* the handler's own; NULL at first */
    grun_arena arena;                 /* cleared when the call ends, however it does */
    const ProtobufCMessage *farewell; /* if set, sent to a lingering call when the server stops */
    struct grun_hatch *hatch; /* if set, may carry the reply and more requests; `arena` holds it */
} grun_call;

/* Runs on a thread that other calls are waiting for, so it must be quick or call grun_call_slow().
 * It first runs with the call's first request, which is never NULL. A failure ends the call with
 * that status, and drops a message that this run of the handler sent. */
typedef grun_status (*grun_handler)(grun_call *call, const void *request, grun_error *err);

typedef struct grun_method {
    const char *name;
    const ProtobufCMessageDescriptor *request;
    grun_handler handler;
    grun_audience audience;
    grun_bulk bulk; /* how requests are decoded */
    grun_manner manner;
} grun_method;

typedef struct grun_service {
    const char *name; /* with its package: "graphrun.GraphRun" */
    const grun_method *methods;
    size_t method_count;
    void *context;
} grun_service;

/* Encodes a reply at once, to be sent when the handler returns. At most once in each run of it. */
GRUN_MUST_CHECK grun_status grun_call_send(grun_call *call, const ProtobufCMessage *reply,
                                           grun_error *err);

/* Says that the handler is about to take over some 100 microseconds: another thread takes on the
 * other calls, and cancellation starts to reach `stop`. If the server has no thread left, `stop`
 * fires, and a handler that then fails with GRUN_CANCELLED is reported as GRUN_RESOURCE_EXHAUSTED.
 *
 * `context` is the grun_call, to fit grun_run.on_slow. Repeating it is cheap. Large requests imply
 * it. */
void grun_call_slow(void *context);

static inline grun_caller grun_caller_of(grun_call *call)
{
    return (grun_caller){ &call->stop, grun_call_slow, call };
}
