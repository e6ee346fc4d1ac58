/* The deadline, cancellation, progress and loans that an exchange's calls share. */
#include "client/transport/exchange.h"

#include "client/transport/flight.h"

#define REDIAL_MS 250

grun_exchange grun_exchange_begin(grun_channel *channel, grun_call_options options)
{
    int64_t deadline_ms = 0;
    if (options.timeout_ms &&
        __builtin_add_overflow(grun_now_ms(), GRUN_MAX(options.timeout_ms, 0), &deadline_ms))
        deadline_ms = 0;
    return (grun_exchange){ channel, { .deadline_ms = deadline_ms }, options };
}

void grun_exchange_redial(grun_exchange *exchange)
{
    grpc_channel *grpc = exchange->channel->grpc;
    if (grpc_channel_check_connectivity_state(grpc, false) != GRPC_CHANNEL_TRANSIENT_FAILURE)
        return;
    grpc_channel_reset_connect_backoff(grpc);
    grpc_completion_queue *queue = grpc_completion_queue_create_for_pluck(NULL);
    gpr_timespec until =
        gpr_time_min(grun_gpr_after_ms(REDIAL_MS), grun_gpr_deadline(&exchange->stop));
    grpc_channel_watch_connectivity_state(grpc, GRPC_CHANNEL_TRANSIENT_FAILURE, until, queue,
                                          queue);
    grpc_completion_queue_pluck(queue, queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    grpc_completion_queue_destroy(queue);
}

void grun_exchange_report(const grun_exchange *exchange, size_t done_bytes, size_t total_bytes)
{
    if (exchange->options.on_progress)
        exchange->options.on_progress(
            exchange->options.context, exchange->done_bytes + done_bytes,
            GRUN_MAX(exchange->total_bytes, exchange->done_bytes + total_bytes));
}

/* Why the caller no longer wants the answer, or GRUN_OK. */
grun_status grun_exchange_reason_to_stop(grun_exchange *exchange, int64_t *ask_at_ms)
{
    if (exchange->options.should_cancel && grun_now_ms() >= *ask_at_ms) {
        *ask_at_ms = grun_now_ms() + GRUN_ASK_EVERY_MS;
        if (!exchange->stop.cancelled && exchange->options.should_cancel(exchange->options.context))
            exchange->stop.cancelled = true;
    }
    return grun_stop_reason(&exchange->stop);
}

void grun_exchange_clear(grun_exchange *exchange)
{
    grun_outgoing_clear(&exchange->outgoing);
    /* A call that failed may end before the transport has dropped what it was sending. */
    while (exchange->keeper && exchange->keeper->refs > 1) {
        grpc_completion_queue *queue = grpc_completion_queue_create_for_pluck(NULL);
        grpc_completion_queue_pluck(queue, exchange, grun_gpr_after_ms(1), NULL);
        grpc_completion_queue_destroy(queue);
    }
    grun_buffer_unref(GRUN_MOVE(exchange->keeper));
}

grun_status grun_exchange_keeper(grun_exchange *exchange, grun_buffer **out, grun_error *err)
{
    if (!exchange->keeper)
        exchange->keeper = grun_buffer_new(0);
    if (!exchange->keeper)
        return grun_no_memory(err, "a request");
    *out = exchange->keeper;
    return GRUN_OK;
}
