/* The dialect's entry points: finding a node's row, and lowering by it or by a call. */
#include "server/compile/lowering/calls.h"
#include "server/dialects/onnx/node.h"
#include "server/dialects/rows.h"

#define LIST(name) grun_onnx_##name##_ops,
static const void *const families[] = { GRUN_ONNX_FAMILIES(LIST) NULL };
static grun_row_index rows = GRUN_ROW_INDEX(families, grun_onnx_op);

const grun_onnx_op *const *grun_onnx_ops(size_t *count)
{
    return (const grun_onnx_op *const *)grun_rows_sorted(&rows, count);
}

const grun_onnx_op *grun_onnx_op_find(const char *name)
{
    return grun_rows_find(&rows, name);
}

static bool supports(const grun_graph *library, const grun_node *node)
{
    const grun_onnx_node *record = grun_onnx_node_of(node);
    return !record->message || record->row || grun_graph_function(library, node->op);
}

static int count_outputs(const grun_graph *library, const grun_node *node)
{
    (void)library;
    return (int)node->output_names.count;
}

static grun_status declare(const grun_node *node, int output, grun_declaration *out,
                           grun_error *err)
{
    if ((size_t)output >= node->output_names.count)
        return grun_invalid(err, "has no output %d, since it has %zu", output,
                            node->output_names.count);
    const grun_declaration *declared = grun_onnx_node_of(node)->declared;
    *out =
        declared ? *declared : (grun_declaration){ .shape = grun_shape_unknown(GRUN_UNKNOWN_RANK) };
    return GRUN_OK;
}

static grun_status find_function(const grun_graph *library, const char *name,
                                 const grun_function **out, grun_error *err)
{
    *out = grun_graph_function(library, name);
    return *out ? GRUN_OK : grun_invalid(err, "the model has no function named \"%.400s\"", name);
}

/* What a function is given for an argument that is left out. */
static const grun_class absence = { "an input that was left out", GRUN_VARIANT };

static grun_value *absent(grun_ir *ir)
{
    GRUN_SCOPED(grun_tensor) marker = { 0 };
    if (!GRUN_IR_TRY(ir, grun_object_new(&absence, &marker, &ir->error)))
        return &ir->dummy;
    return grun_ir_constant(ir, &marker);
}

static bool is_absent(const grun_value *value)
{
    grun_tensor known = grun_fact_view(&value->fact);
    return grun_object_class(&known) == &absence;
}

static void call_function(grun_onnx_call *op, const grun_function *function)
{
    if (op->inputs > function->argument_count || op->outputs > function->result_count) {
        grun_onnx_invalid(op, "has %d inputs and %d outputs, but its function has only %d and %d",
                          op->inputs, op->outputs, function->argument_count,
                          function->result_count);
        return;
    }
    for (int i = 0; i < function->argument_count; i++)
        op->in[i] = op->in[i] ? op->in[i] : absent(op->ir);
    grun_call_site site = { op->lowering->caller,     op->ir,  op->in,
                            function->argument_count, op->out, function->result_count };
    op->lowering->dead = !grun_lower_call(&site, function->name);
}

static void apply_row(grun_onnx_call *op)
{
    const grun_onnx_op *row = op->row;
    if (op->inputs > row->max_inputs)
        grun_onnx_invalid(op, "has %d inputs but takes at most %d", op->inputs, row->max_inputs);
    bool all = row->max_inputs == GRUN_ANY_COUNT && !row->inputs_may_be_absent;
    for (int i = 0; i < GRUN_MAX(row->min_inputs, all ? op->inputs : 0); i++)
        if (!op->in[i])
            grun_onnx_invalid(op, "input %d is missing", i);
    grun_onnx_check_attrs(op);
    if (op->ir->status == GRUN_OK) {
        grun_value *first = row->lower(op);
        op->out[0] = first;
    }
}

bool grun_onnx_wants(const grun_onnx_call *op, int output)
{
    return output < op->outputs && *op->node->output_names.items[output];
}

static void lower_op(grun_lowering *lowering, const grun_onnx_node *record)
{
    grun_ir *ir = lowering->ir;
    const grun_node *node = lowering->node;
    const grun_function *function = grun_graph_function(lowering->library, node->op);
    int listed = (int)record->message->n_input;
    grun_onnx_call op = { ir,
                          node,
                          record->row,
                          record->opset,
                          .outputs = (int)node->output_names.count,
                          .captured = lowering->in + node->inputs - record->capture_count,
                          .capture_count = record->capture_count,
                          .lowering = lowering };
    int in_room = GRUN_MAX(listed, function ? function->argument_count : GRUN_ONNX_SLOTS);
    int out_room = GRUN_MAX(op.outputs, function ? function->result_count : GRUN_ONNX_SLOTS);
    op.in = grun_ir_alloc(ir, (size_t)in_room + out_room, sizeof(grun_value *));
    if (!op.in)
        return;
    op.out = op.in + in_room;
    grun_value *const *given = lowering->in;
    for (int i = 0; i < listed; i++) {
        grun_value *value = *record->message->input[i] ? *given++ : NULL;
        op.in[i] = value && !is_absent(value) ? value : NULL;
        op.inputs = op.in[i] ? i + 1 : op.inputs;
    }

    if (function)
        call_function(&op, function);
    else
        apply_row(&op);
    for (int i = 0; i < op.outputs && !lowering->dead; i++)
        if (!op.out[i])
            op.out[i] = grun_onnx_wants(&op, i)
                            ? grun_onnx_unsupported(&op, "output %d is not supported", i)
                            : absent(ir);
    lowering->out = op.out;
    lowering->outputs = op.outputs;
}

static void lower(grun_lowering *lowering)
{
    const grun_onnx_node *record = grun_onnx_node_of(lowering->node);
    if (record->message) {
        lower_op(lowering, record);
        return;
    }
    lowering->outputs = 1;
    lowering->out[0] = record->stored
                           ? grun_onnx_constant(lowering->ir, record->stored)
                           : grun_ir_fail(lowering->ir, GRUN_INVALID_ARGUMENT,
                                          "the run needs this input, and it was not fed");
}

const grun_dialect grun_onnx_dialect = { "onnx",  supports, count_outputs,
                                         declare, lower,    find_function };
