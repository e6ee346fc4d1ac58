/* What the native service says of the daemon itself. */
#include "kernels/pool.h"
#include "kernels/simd/isa.h"
#include "server/api/native/methods.h"
#include "server/dialects/onnx/node.h"
#include "server/dialects/tensorflow/registry.h"
#include "server/runtime/counters.h"
#include "server/runtime/session.h"

GRUN_NATIVE_HANDLER(get_status)
{
    (void)message;
    grun_call_slow(call);
    GRUN_SCOPED(grun_handle_list) list = { 0 };
    GRUN_TRY(grun_handles_describe(call->context, call->principal, NULL, &list, err));
    Graphrun__GetStatusResponse reply = GRAPHRUN__GET_STATUS_RESPONSE__INIT;
    reply.handles = list.handles.count;
    for (size_t i = 0; i < list.handles.count; i++)
        reply.handle_bytes += list.handles.items[i].size_bytes;
    grun_handle_list_clear(&list); /* so that it does not count as memory in use */

    reply.version = GRUN_VERSION;
    reply.isa = (char *)grun_isa_text(grun_isa_current());
    reply.threads = grun_pool_threads();
    reply.uptime_ms = grun_runtime_age_ms(call->context);
    reply.memory_bytes = grun_memory_used();
    reply.memory_limit_bytes = grun_memory_limit();
    reply.sessions = grun_session_count(call->context, call->principal);
    reply.leases = grun_lease_count(call->context, call->principal);
    reply.runs = grun_counted.runs;
    reply.program_hits = grun_counted.program_hits;
    reply.program_misses = grun_counted.program_misses;
    reply.plan_hits = grun_counted.plan_hits;
    reply.plan_misses = grun_counted.plan_misses;
    return grun_call_send(call, &reply.base, err);
}

GRUN_NATIVE_HANDLER(list_ops)
{
    (void)message;
    Graphrun__ListOpsResponse reply = GRAPHRUN__LIST_OPS_RESPONSE__INIT;
    const grun_tf_op *const *rows = grun_tf_ops(&reply.n_ops);
    grun_arena *arena = &call->outgoing.arena;
    reply.ops = grun_messages_new(arena, &graphrun__list_ops_response__op__descriptor, reply.n_ops);
    const grun_onnx_op *const *onnx_rows = grun_onnx_ops(&reply.n_onnx_ops);
    reply.onnx_ops = GRUN_ARENA_NEW(arena, char *, reply.n_onnx_ops);
    if (!reply.ops || !reply.onnx_ops)
        return grun_no_memory(err, "a list of ops");
    for (size_t i = 0; i < reply.n_onnx_ops; i++)
        reply.onnx_ops[i] = (char *)onnx_rows[i]->name;
    for (size_t i = 0; i < reply.n_ops; i++) {
        reply.ops[i]->name = (char *)rows[i]->name;
        reply.ops[i]->signature = (char *)rows[i]->signature;
        reply.ops[i]->stateful = rows[i]->stateful;
    }
    return grun_call_send(call, &reply.base, err);
}
