/* Recording a run's steps. Names are copied, since a trace may outlive its graph. */
#include "server/runtime/execution/trace.h"

#include <string.h>

void grun_trace_clear(grun_trace *trace)
{
    grun_free(GRUN_MOVE(trace->steps).items);
    grun_arena_clear(&trace->names);
}

grun_status grun_trace_add(grun_trace *trace, const grun_ir_node *node, int64_t began_ns,
                           int64_t ended_ns, grun_error *err)
{
    if (trace->steps.count == GRUN_MAX_TRACED_STEPS || !node->origin)
        return GRUN_OK;
    const grun_node *origin = node->origin;
    grun_traced_step step = {
        .node = grun_arena_text(&trace->names, origin->name, strlen(origin->name)),
        .op = grun_arena_text(&trace->names, origin->op, strlen(origin->op)),
        .kernel = node->op->name,
        .start_ns = began_ns - trace->origin_ns,
        .duration_ns = ended_ns - began_ns,
    };
    if (!step.node || !step.op)
        return grun_no_memory(err, "the run's trace");
    return GRUN_PUSH(&trace->steps, step, err);
}
