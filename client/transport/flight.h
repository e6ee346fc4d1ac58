/* What a channel shares with the calls on it. */
#pragma once

#include <pthread.h>

#include "client/transport/channel.h"
#include "client/transport/pass.h"
#include "common/stop.h"

/* All that gRPC writes to in the course of a call, so that one that is stuck can be left behind. */
typedef struct grun_flight {
    grpc_completion_queue *queue; /* which alone is kept from call to call */
    const ProtobufCMethodDescriptor *method;
    grpc_call *call;
    grpc_metadata own_headers[2];
    grpc_metadata_array headers, trailers;
    grpc_byte_buffer *sent, *received;
    grpc_status_code code;
    grpc_slice details;
    struct grun_flight *next_idle;
} grun_flight;

struct grun_channel {
    grun_address_string address;
    grun_pass pass;
    grpc_channel *grpc;
    atomic_bool slow; /* the last answer took longer than a spin */
    atomic_uint mishaps;
    pthread_mutex_t lock;
    grun_flight *idle;
    void *methods[]; /* registered with gRPC, in the order of the service */
};

/* Makes a call of the method that takes `request`. NULL if memory is refused. */
grun_flight *grun_flight_begin(grun_channel *channel, const ProtobufCMessageDescriptor *request,
                               gpr_timespec deadline);

/* Cancels the call if it has not ended. No batch may be pending. */
void grun_flight_end(grun_channel *channel, grun_flight *flight);

/* Leaves one that has a batch pending to a thread of its own, if one can be started. */
bool grun_flight_abandon(grun_flight *flight);

/* Waits for the batch that is pending, whose tag is the flight. */
static inline grpc_event grun_flight_pluck(grun_flight *flight, gpr_timespec until)
{
    return grpc_completion_queue_pluck(flight->queue, flight, until, NULL);
}

static inline gpr_timespec grun_gpr_after_ms(int64_t delay_ms)
{
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(delay_ms, GPR_TIMESPAN));
}

static inline gpr_timespec grun_gpr_deadline(const grun_stop *stop)
{
    return stop->deadline_ms ? grun_gpr_after_ms(stop->deadline_ms - grun_now_ms())
                             : gpr_inf_future(GPR_CLOCK_MONOTONIC);
}
