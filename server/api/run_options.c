/* Time-outs, and traces as the StepStats that TensorFlow's timeline and profiler read. */
#include "server/api/run_options.h"

#include "common/rpc/encode.h"

grun_stop grun_tf_run_stop(const Tensorflow__RunOptions *options, int64_t default_ms,
                           const grun_stop *parent)
{
    int64_t timeout_ms =
        options && options->timeout_in_ms > 0 ? options->timeout_in_ms : default_ms;
    grun_stop stop = { .parent = parent };
    if (timeout_ms > 0)
        stop.deadline_ms = grun_now_ms() + GRUN_MIN(timeout_ms, INT64_MAX / 2);
    return stop;
}

/* The reply's outer messages. */
typedef struct envelope {
    Tensorflow__RunMetadata metadata;
    Tensorflow__StepStats stats;
    Tensorflow__DeviceStepStats device, *devices[1];
} envelope;

/* What turns a time on grun_now_ns()'s clock into one since 1970. */
static int64_t epoch_offset_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec - grun_now_ns();
}

static void describe(const grun_traced_step *step, int64_t origin_ns, grun_arena *arena,
                     Tensorflow__NodeExecStats *out)
{
    out->node_name = (char *)step->node;
    out->timeline_label = grun_arena_format(arena, "%s = %s()", step->node, step->op);
    out->all_start_nanos = origin_ns + step->start_ns;
    out->all_start_micros = out->all_start_nanos / 1000;
    out->op_end_rel_nanos = out->all_end_rel_nanos = step->duration_ns;
    out->op_end_rel_micros = out->all_end_rel_micros = step->duration_ns / 1000;
}

grun_status grun_tf_run_metadata(const grun_trace *trace, grun_arena *arena,
                                 Tensorflow__RunMetadata **out, grun_error *err)
{
    size_t count = trace->steps.count;
    envelope *outer = GRUN_ARENA_NEW(arena, envelope, 1);
    Tensorflow__NodeExecStats **list =
        grun_messages_new(arena, &tensorflow__node_exec_stats__descriptor, count);
    if (!outer || !list)
        return grun_no_memory(err, "the run's trace");
    int64_t origin_ns = trace->origin_ns + epoch_offset_ns();
    for (size_t i = 0; i < count; i++) {
        describe(&trace->steps.items[i], origin_ns, arena, list[i]);
        if (!list[i]->timeline_label)
            return grun_no_memory(err, "the run's trace");
    }

    *outer = (envelope){ TENSORFLOW__RUN_METADATA__INIT,
                         TENSORFLOW__STEP_STATS__INIT,
                         TENSORFLOW__DEVICE_STEP_STATS__INIT,
                         { &outer->device } };
    outer->device.device = GRUN_TF_DEVICE;
    outer->device.node_stats = list;
    outer->device.n_node_stats = count;
    outer->stats.dev_stats = outer->devices;
    outer->stats.n_dev_stats = 1;
    outer->metadata.step_stats = &outer->stats;
    *out = &outer->metadata;
    return GRUN_OK;
}
