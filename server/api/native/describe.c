/* The native service's Describe: a survey of a graph, as messages. */
#include "server/api/native/methods.h"
#include "server/runtime/session.h"

static grun_status read_question(const Graphrun__DescribeRequest *request, grun_arena *arena,
                                 grun_question *out, grun_error *err)
{
    grun_tensor_spec *inputs = GRUN_ARENA_NEW(arena, grun_tensor_spec, request->n_inputs);
    if (!inputs)
        return grun_no_memory(err, "the inputs");
    for (size_t i = 0; i < request->n_inputs; i++) {
        inputs[i].name = request->inputs[i]->name;
        if (grun_spec_from_message(request->inputs[i], &inputs[i].dtype, &inputs[i].shape, err))
            return grun_error_prefix(err, "input %zu", i);
    }
    *out = (grun_question){ inputs, request->n_inputs, (const char *const *)request->outputs,
                            request->n_outputs, request->nodes };
    return GRUN_OK;
}

/* With a node, each is named as that output of it. NULL if memory is refused. */
static Graphrun__TensorSpec **write_specs(grun_arena *arena, const grun_tensor_spec *tensors,
                                          size_t count, const grun_node *node)
{
    Graphrun__TensorSpec **specs = GRUN_ARENA_NEW(arena, Graphrun__TensorSpec *, count);
    for (size_t i = 0; specs && i < count; i++) {
        const grun_tensor_spec *each = &tensors[i];
        const char *name =
            node ? grun_edge_spelling(arena, (grun_edge){ node, (int)i }) : each->name;
        if (!name || !(specs[i] = grun_spec_to_message(arena, name, each->dtype, &each->shape)))
            return NULL;
    }
    return specs;
}

static char **write_edges(grun_arena *arena, const grun_node *node, size_t count)
{
    char **names = GRUN_ARENA_NEW(arena, char *, count);
    for (size_t i = 0; names && i < count; i++) {
        names[i] = (char *)grun_edge_spelling(arena, node->edges[i]);
        if (!names[i])
            return NULL;
    }
    return names;
}

static bool write_node(grun_arena *arena, const grun_node_report *report, Graphrun__Node *message)
{
    const grun_node *node = report->node;
    message->name = (char *)node->name;
    message->op = (char *)node->op;
    message->n_inputs = (size_t)node->inputs + node->controls;
    message->inputs = write_edges(arena, node, message->n_inputs);
    message->n_outputs = (size_t)report->output_count;
    message->outputs = write_specs(arena, report->outputs, message->n_outputs, node);
    message->supported = report->supported;
    message->needed = report->needed;
    if (report->error)
        message->error = (char *)report->error;
    return message->inputs && message->outputs;
}

static bool write_survey(grun_arena *arena, const grun_survey *survey,
                         Graphrun__DescribeResponse *reply)
{
    reply->n_inputs = survey->input_count;
    reply->inputs = write_specs(arena, survey->inputs, survey->input_count, NULL);
    reply->n_outputs = survey->output_count;
    reply->outputs = write_specs(arena, survey->outputs, survey->output_count, NULL);
    reply->n_nodes = survey->node_count;
    reply->nodes = grun_messages_new(arena, &graphrun__node__descriptor, survey->node_count);
    for (size_t i = 0; reply->nodes && i < survey->node_count; i++)
        if (!write_node(arena, &survey->nodes[i], reply->nodes[i]))
            return false;
    return reply->inputs && reply->outputs && reply->nodes;
}

GRUN_NATIVE_HANDLER(describe)
{
    const Graphrun__DescribeRequest *request = message;
    grun_arena *arena = &call->outgoing.arena;
    grun_call_slow(call);
    GRUN_AUTO(grun_session) session = NULL;
    GRUN_TRY(grun_session_find(call->context, call->principal, request->session, &session, err));
    grun_question question;
    GRUN_TRY(read_question(request, arena, &question, err));
    question.stop = &call->stop;
    grun_temporary temporary;
    GRUN_TRY(grun_native_temporary(call, &request->temporary_graph, &temporary, err));
    grun_survey survey;
    GRUN_TRY(grun_session_survey(session, &temporary, &question, arena, &survey, err));

    Graphrun__DescribeResponse reply = GRAPHRUN__DESCRIBE_RESPONSE__INIT;
    if (!write_survey(arena, &survey, &reply))
        return grun_no_memory(err, "describing the graph");
    return grun_call_send(call, &reply.base, err);
}
