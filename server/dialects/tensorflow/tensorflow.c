/* The dialect's entry points: drafting a GraphDef's nodes, declaring feeds, and lowering by row. */
#include "server/dialects/tensorflow/tensorflow.h"

#include <string.h>

#include "common/rpc/decode.h"
#include "common/rpc/tensorflow.h"
#include "server/compile/lowering/calls.h"
#include "server/compile/state.h"
#include "server/dialects/tensorflow/functions.h"
#include "server/dialects/tensorflow/registry.h"
#include "server/dialects/tensorflow/signature.h"

/* Before this version of the format, a Placeholder's empty shape stood for an unknown one. */
#define SCALAR_PLACEHOLDERS_SINCE 22

static bool supports(const grun_graph *library, const grun_node *node)
{
    return grun_tf_node_of(node)->row || grun_graph_function(library, node->op);
}

static int count_outputs(const grun_graph *library, const grun_node *node)
{
    if (!grun_tf_node_of(node)->row)
        return grun_tf_function_results(library, node->op);
    int count;
    grun_error ignored;
    return grun_tf_count_outputs(grun_tf_node_of(node), &count, &ignored) == GRUN_OK ? count : -1;
}

static grun_status declare_shape(const grun_tf_node *node, grun_shape *out, grun_error *err)
{
    const Tensorflow__AttrValue *value;
    GRUN_TRY(grun_tf_attr(node, "shape", GRUN_TF_SHAPE, &value, err));
    if (!value || (node->producer < SCALAR_PLACEHOLDERS_SINCE && !value->shape->n_dim))
        return GRUN_OK;
    return grun_tf_attr_blame("shape", grun_tf_shape_read(value->shape, out, err), err);
}

static grun_status declare(const grun_node *node, int output, grun_declaration *out,
                           grun_error *err)
{
    const grun_tf_node *record = grun_tf_node_of(node);
    grun_declaration declared = { .shape = grun_shape_unknown(GRUN_UNKNOWN_RANK) };
    if (record->row) {
        GRUN_TRY(grun_tf_output_dtype(record, output, &declared.dtype, err));
        declared.constant = strcmp(node->op, "Const") == 0;
        if (strncmp(node->op, "Placeholder", strlen("Placeholder")) == 0) {
            GRUN_TRY(declare_shape(record, &declared.shape, err));
            declared.placeholder = node->inputs == 0;
        }
    }
    *out = declared;
    return GRUN_OK;
}

/* For a node whose op is the name of a function. */
static void lower_call(grun_lowering *lowering)
{
    grun_ir *ir = lowering->ir;
    const grun_node *node = lowering->node;
    for (int i = 0; i < node->inputs; i++)
        lowering->in[i] = grun_ir_dereference(ir, lowering->in[i]);
    lowering->outputs = grun_tf_function_results(lowering->library, node->op);
    lowering->out = grun_ir_alloc(ir, (size_t)lowering->outputs, sizeof(grun_value *));
    grun_call_site site = { lowering->caller, ir, lowering->in, node->inputs, lowering->out,
                            lowering->outputs };
    lowering->dead = !grun_lower_call(&site, node->op);
}

static void lower(grun_lowering *lowering)
{
    grun_ir *ir = lowering->ir;
    const grun_tf_node *record = grun_tf_node_of(lowering->node);
    if (!record->row) {
        lower_call(lowering);
        return;
    }
    grun_tf_call op = {
        .ir = ir,
        .node = lowering->node,
        .row = record->row,
        .inputs = lowering->node->inputs,
        .in = lowering->in,
        .out = lowering->out,
        .lowering = lowering,
    };
    if (!GRUN_IR_TRY(ir, grun_tf_take_inputs(record, ir, lowering->in, op.inputs, &ir->error)) ||
        !GRUN_IR_TRY(ir, grun_tf_count_outputs(record, &op.outputs, &ir->error)))
        return;
    if (op.outputs > 1 && !(op.out = grun_ir_alloc(ir, (size_t)op.outputs, sizeof *op.out)))
        return;
    grun_value *first = op.row->lower(&op);
    op.out[0] = first;
    lowering->out = op.out;
    lowering->outputs = op.outputs;
}

static const grun_dialect dialect = { "tensorflow", supports, count_outputs,
                                      declare,      lower,    grun_tf_function };

typedef struct records {
    size_t count;
    grun_tf_node items[];
} records;

static void clear_records(void *object)
{
    records *all = object;
    for (size_t i = 0; i < all->count; i++)
        grun_tf_node_clear(&all->items[i]);
}

static grun_status draft_node(const grun_tf_node *record, grun_node_draft *out, grun_error *err)
{
    const Tensorflow__NodeDef *message = record->message;
    *out = (grun_node_draft){ message->name, message->op, record,
                              (const char *const *)message->input, message->n_input };
    if (record->row)
        out->role = record->row->writes ? GRUN_ROLE_WRITER : record->row->role;
    if (out->role != GRUN_ROLE_ENTER)
        return GRUN_OK;
    const Tensorflow__AttrValue *name;
    if (grun_tf_attr_required(record, "frame_name", GRUN_TF_STRING, &name, err) != GRUN_OK)
        return grun_error_prefix(err, "node \"%.400s\"", message->name);
    out->frame = grun_decoded_bytes(&name->s);
    return GRUN_OK;
}

grun_status grun_tf_draft_nodes(Tensorflow__NodeDef *const *messages, size_t count,
                                int32_t producer, grun_arena *arena, grun_node_draft *out,
                                grun_error *err)
{
    records *all = grun_arena_alloc(arena, 1, sizeof *all + count * sizeof *all->items);
    if (!all)
        return grun_no_memory(err, "a graph's nodes");
    all->count = count;
    GRUN_TRY(grun_arena_defer(arena, clear_records, all, err));
    for (size_t i = 0; i < count; i++) {
        grun_tf_node *record = &all->items[i];
        record->message = messages[i];
        record->row = grun_tf_op_find(messages[i]->op);
        record->producer = producer;
        GRUN_TRY(draft_node(record, &out[i], err));
    }
    return GRUN_OK;
}

grun_status grun_tf_graph_take(const Tensorflow__GraphDef *graph, grun_arena *arena,
                               grun_graph_draft *out, grun_error *err)
{
    size_t count = graph ? graph->n_node : 0;
    int32_t producer = graph && graph->versions ? graph->versions->producer : 0;
    grun_graph_draft draft = { &dialect, GRUN_ARENA_NEW(arena, grun_node_draft, count), count };
    if (!draft.nodes)
        return grun_no_memory(err, "a graph's nodes");
    GRUN_TRY(
        grun_tf_draft_nodes(count ? graph->node : NULL, count, producer, arena, draft.nodes, err));
    GRUN_TRY(grun_tf_draft_functions(graph, producer, arena, &draft, err));
    draft.arena = GRUN_MOVE(*arena);
    *out = draft;
    return GRUN_OK;
}

grun_status grun_tf_graph_read(const void *data, size_t size_bytes, grun_graph_draft *out,
                               grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    Tensorflow__GraphDef *graph;
    GRUN_TRY(grun_decode_bytes(&tensorflow__graph_def__descriptor, data, size_bytes, &arena, &graph,
                               err));
    return grun_tf_graph_take(graph, &arena, out, err);
}
