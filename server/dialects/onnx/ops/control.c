/* The ops that have subgraphs. All but If are loops that count their steps, carry some values from
 * each step to the next, and collect others in lists. */

#include "kernels/math/elementwise.h"
#include "kernels/state/list.h"
#include "server/compile/compose/compose.h"
#include "server/compile/lowering/calls.h"
#include "server/dialects/onnx/node.h"
#include "server/dialects/onnx/sequences.h"

static grun_value **values(grun_ir *ir, int count)
{
    return grun_ir_alloc(ir, (size_t)count, sizeof(grun_value *));
}

/* Appends `count` values at `to`, and yields their end. */
static grun_value **append(grun_value **to, grun_value *const *from, int count)
{
    for (int i = 0; i < count; i++)
        *to++ = from[i];
    return to;
}

/* Whether all is well, and the graph has those counts. */
static bool expect_graph(grun_onnx_call *op, const char *name, int inputs, int outputs)
{
    grun_onnx_subgraph graph = grun_onnx_graph(op, name);
    if (graph.inputs != inputs || graph.outputs != outputs)
        grun_onnx_invalid(op, "its %s must have %d inputs and %d outputs, not %d and %d", name,
                          inputs, outputs, graph.inputs, graph.outputs);
    return op->ir->status == GRUN_OK;
}

static grun_value *branch(grun_onnx_call *op)
{
    if (!expect_graph(op, "else_branch", 0, op->outputs) ||
        !expect_graph(op, "then_branch", 0, op->outputs))
        return NULL;
    const char *ways[] = { grun_onnx_graph(op, "else_branch").function,
                           grun_onnx_graph(op, "then_branch").function };
    grun_call_site site = { op->lowering->caller, op->ir,  op->captured,
                            op->capture_count,    op->out, op->outputs };
    op->lowering->dead =
        !grun_lower_choice(&site, GRUN_SELECT_BOOL, grun_ir_only(op->ir, op->in[0]), ways, 2);
    return op->out[0];
}

/* ---- What the loops share */

typedef struct repetition {
    /* Its inputs are the carried values, and then those that stay. Its outputs are the carried
     * values, and then the lists. */
    grun_onnx_call call;
    int carried;
    grun_value *steps; /* the most that there are */
    bool tests;        /* the first carried value says whether to go on */
    /* Gets the call as the body sees it, and gives an element for each list. False if it fails
     * whenever it runs. */
    bool (*step)(grun_onnx_call *op, int carried, grun_value *index);
    grun_fact *elements; /* of each list, by the place of its output */
} repetition;

/* The state is these, the call's inputs, what it captures, and the lists. */
enum {
    INDEX,
    STEPS,
    INPUTS
};

static void build_step(void *context, grun_ir *body, grun_value *const *state, grun_value **next)
{
    const repetition *self = context;
    grun_onnx_call op = self->call;
    int lists = INPUTS + op.inputs + op.capture_count;
    op.ir = body;
    op.in = values(body, op.inputs);
    op.out = values(body, op.outputs);
    op.captured = state + INPUTS + op.inputs;
    if (body->status != GRUN_OK)
        return;
    append(op.in, state + INPUTS, op.inputs);

    grun_value *goes_on = GRUN_EMIT(body, less, state[INDEX], state[STEPS]);
    grun_ir_test(body, self->tests ? GRUN_EMIT(body, bit_and, goes_on, op.in[0]) : goes_on);
    if (!self->step(&op, self->carried, state[INDEX]))
        return;
    next[INDEX] = GRUN_EMIT(body, add, state[INDEX], grun_ir_int(body, 1));
    append(next + INPUTS, op.out, self->carried);
    for (int i = self->carried, at = lists; i < op.outputs; i++) {
        self->elements[i] = grun_fact_of(op.out[i]->fact.dtype, op.out[i]->fact.shape);
        next[at] = GRUN_EMIT(body, list_push, state[at], op.out[i]);
        at++;
    }
}

static bool repeat(repetition *self)
{
    grun_onnx_call *op = &self->call;
    grun_ir *ir = op->ir;
    int lists = INPUTS + op->inputs + op->capture_count;
    int count = lists + op->outputs - self->carried;
    grun_value **initial = values(ir, count), ** final = values(ir, count);
    self->elements = grun_ir_alloc(ir, (size_t)op->outputs, sizeof *self->elements);
    if (ir->status != GRUN_OK)
        return false;
    initial[INDEX] = grun_ir_int(ir, 0);
    initial[STEPS] = self->steps;
    append(append(initial + INPUTS, op->in, op->inputs), op->captured, op->capture_count);
    for (int i = lists; i < count; i++)
        initial[i] = grun_onnx_new_sequence(ir);
    for (int i = self->carried; i < op->outputs; i++) /* unless a step ever ends */
        self->elements[i] = grun_fact_of(GRUN_F32, grun_shape_unknown(GRUN_UNKNOWN_RANK));

    grun_ir_loop(ir, &(grun_loop){ initial, count, build_step, self }, final);
    append(append(op->out, final + INPUTS, self->carried), final + lists, count - lists);
    for (int i = self->carried; i < op->outputs; i++)
        op->out[i]->held = &self->elements[i];
    return ir->status == GRUN_OK;
}

/* Calls the node's body on the first of `op->in`, or on `first` and then those. */
static bool call_body(grun_onnx_call *op, grun_value *first)
{
    grun_onnx_subgraph body = grun_onnx_graph(op, "body");
    int inputs = body.inputs + op->capture_count;
    grun_value **in = values(op->ir, inputs);
    if (!in)
        return false;
    int own = first != NULL;
    append(append(append(in, &first, own), op->in, body.inputs - own), op->captured,
           op->capture_count);
    grun_call_site site = { op->lowering->caller, op->ir, in, inputs, op->out, body.outputs };
    return grun_lower_call(&site, body.function);
}

/* ---- Loop */

/* A scalar, as a vector if the body declares that input so. */
static grun_value *as_declared(grun_onnx_call *op, int input, grun_value *scalar)
{
    const grun_function *body =
        grun_graph_function(op->lowering->library, grun_onnx_graph(op, "body").function);
    if (!body || grun_onnx_node_of(body->arguments[input].node)->declared->shape.rank != 1)
        return scalar;
    return GRUN_EMIT(op->ir, reshape, scalar, GRUN_INTS(op->ir, 1));
}

static bool loop_step(grun_onnx_call *op, int carried, grun_value *index)
{
    (void)carried;
    op->in[0] = as_declared(op, 1, op->in[0]);
    if (!call_body(op, as_declared(op, 0, index)))
        return false;
    op->out[0] = grun_ir_only(op->ir, op->out[0]);
    return true;
}

static bool expect_inputs_from(grun_onnx_call *op, int first)
{
    for (int i = first; i < op->inputs; i++)
        if (!op->in[i])
            grun_onnx_invalid(op, "input %d is missing", i);
    return op->ir->status == GRUN_OK;
}

/* As in ONNX Runtime, the body's condition counts even if the node has none. */
static grun_value *loop(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    int carried = GRUN_MAX(op->inputs - 2, 0);
    int outputs = GRUN_MAX(grun_onnx_graph(op, "body").outputs - 1, GRUN_MAX(op->outputs, carried));
    repetition self = { *op, 1 + carried, .tests = true, .step = loop_step };
    self.call.in = op->in + 1;
    self.call.inputs = 1 + carried;
    self.call.out = values(ir, 1 + outputs);
    self.call.outputs = 1 + outputs;
    self.steps = op->in[0] ? grun_ir_only(ir, op->in[0]) : grun_ir_int(ir, INT64_MAX);
    op->in[1] = op->in[1] ? grun_ir_only(ir, op->in[1]) : grun_ir_scalar(ir, GRUN_BOOL, 1);
    if (!expect_inputs_from(op, 2) || !expect_graph(op, "body", 2 + carried, 1 + outputs) ||
        !repeat(&self))
        return NULL;
    append(op->out, self.call.out + 1, op->outputs);
    for (int i = carried; i < op->outputs; i++)
        op->out[i] = grun_onnx_stack(ir, op->out[i], 0, GRUN_UNKNOWN_DIM);
    return op->out[0];
}

/* ---- Scan */

/* An item of an attribute that has one for each scanned input or output. */
static int64_t setting(grun_onnx_call *op, const char *name, int item, int items)
{
    size_t count;
    const int64_t *list = grun_onnx_ints(op, name, &count);
    if (count && count != (size_t)items)
        grun_onnx_invalid(op, "attribute \"%s\" must have %d items, not %zu", name, items, count);
    return count == (size_t)items ? list[item] : 0;
}

static grun_value *length_of(grun_ir *ir, grun_value *x, int64_t axis)
{
    return grun_ir_sizes(ir, x, grun_ir_int(ir, axis));
}

/* The indices of an axis of `x`, which must be of that length. */
static grun_value *order_of(grun_ir *ir, grun_value *x, int64_t axis, grun_value *length)
{
    grun_value *order = grun_ir_count_to(ir, length_of(ir, x, axis));
    return GRUN_EMIT(ir, ensure_shape, order, GRUN_EMIT(ir, reshape, length, GRUN_INTS(ir, 1)));
}

/* After the carried values come the scanned inputs, and then the order of each. */
static bool scan_step(grun_onnx_call *op, int carried, grun_value *index)
{
    int scanned = (op->inputs - carried) / 2;
    grun_value **in = op->in + carried;
    for (int i = 0; i < scanned; i++)
        in[i] = grun_ir_gather(op->ir, in[i], grun_ir_gather(op->ir, in[scanned + i], index, 0),
                               setting(op, "scan_input_axes", i, scanned));
    return call_body(op, NULL);
}

static bool scan_sequence(grun_onnx_call *op, int carried)
{
    grun_ir *ir = op->ir;
    int scanned = op->inputs - carried, collected = op->outputs - carried;
    repetition self = { *op, carried, .step = scan_step };
    self.call.inputs += scanned;
    if (!(self.call.in = values(ir, self.call.inputs)))
        return false;
    grun_value **orders = append(self.call.in, op->in, op->inputs);
    self.steps = length_of(ir, op->in[carried], setting(op, "scan_input_axes", 0, scanned));
    for (int i = 0; i < scanned; i++) {
        orders[i] = order_of(ir, op->in[carried + i], setting(op, "scan_input_axes", i, scanned),
                             self.steps);
        if (setting(op, op->opset < 9 ? "directions" : "scan_input_directions", i, scanned))
            orders[i] = GRUN_EMIT(ir, reverse, orders[i], GRUN_INTS(ir, 0));
    }
    if (!repeat(&self))
        return false;
    for (int i = 0; i < collected; i++) {
        int64_t axis = setting(op, "scan_output_axes", i, collected);
        grun_value **out = &op->out[carried + i];
        *out = grun_onnx_stack(ir, *out, axis, grun_shape_count(&orders[0]->fact.shape));
        if (setting(op, "scan_output_directions", i, collected))
            *out = GRUN_EMIT(ir, reverse, *out, GRUN_INTS(ir, axis));
    }
    return ir->status == GRUN_OK;
}

static int count_carried(grun_onnx_call *op, int inputs)
{
    int64_t scanned = grun_onnx_int(op, grun_onnx_required(op, "num_scan_inputs"), 1);
    if (scanned >= 1 && scanned <= inputs && inputs - scanned <= op->outputs)
        return inputs - (int)scanned;
    grun_onnx_invalid(op, "attribute \"num_scan_inputs\" does not suit %d inputs and %d outputs",
                      inputs, op->outputs);
    return 0;
}

/* Adds rows of zeros, up to `rows`. */
static grun_value *extend(grun_ir *ir, grun_value *x, grun_value *rows)
{
    grun_value *one = GRUN_INTS(ir, 1), *zero = grun_ir_int(ir, 0);
    grun_value *lacking =
        GRUN_EMIT(ir, sub, GRUN_EMIT(ir, reshape, rows, one), length_of(ir, x, 0));
    grun_value *rest = GRUN_EMIT(ir, slice, grun_ir_dims(ir, x), one, GRUN_INTS(ir, -1));
    return GRUN_EMIT(ir, concat, zero, x,
                     grun_ir_zeros(ir, x->fact.dtype, GRUN_EMIT(ir, concat, zero, lacking, rest)));
}

/* One sequence of a batch, whose length is the first input. */
static bool batch_step(grun_onnx_call *op, int carried, grun_value *index)
{
    grun_ir *ir = op->ir;
    for (int i = 0; i < op->inputs; i++)
        op->in[i] = grun_ir_gather(ir, op->in[i], index, 0);
    grun_value *used = grun_ir_count_to(ir, op->in[0]);
    op->in++;
    op->inputs--;
    carried = count_carried(op, op->inputs);
    grun_value *longest = length_of(ir, op->in[carried], 0);
    for (int i = carried; i < op->inputs; i++)
        op->in[i] = grun_ir_gather(ir, op->in[i], used, 0);
    if (!scan_sequence(op, carried))
        return false;
    for (int i = carried; i < op->outputs; i++)
        op->out[i] = extend(ir, op->out[i], longest);
    return true;
}

/* In opset 8, all inputs and outputs have a batch axis. */
static void scan_batch(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *last = op->in[op->inputs - 1], *batch = length_of(ir, last, 0);
    if (!op->in[0])
        op->in[0] = GRUN_EMIT(ir, broadcast, length_of(ir, last, 1),
                              GRUN_EMIT(ir, reshape, batch, GRUN_INTS(ir, 1)));
    if (repeat(&(repetition){ *op, .steps = batch, .step = batch_step }))
        for (int i = 0; i < op->outputs; i++)
            op->out[i] = grun_onnx_stack(ir, op->out[i], 0, GRUN_UNKNOWN_DIM);
}

static grun_value *scan(grun_onnx_call *op)
{
    int batched = op->opset < 9, carried = count_carried(op, op->inputs - batched);
    if (!expect_inputs_from(op, batched) ||
        !expect_graph(op, "body", op->inputs - batched, op->outputs))
        return NULL;
    if (batched)
        scan_batch(op);
    else
        scan_sequence(op, carried);
    return op->out[0];
}

/* ---- SequenceMap */

static bool map_step(grun_onnx_call *op, int carried, grun_value *index)
{
    (void)carried;
    for (int i = 0; i < op->inputs; i++)
        if (op->in[i]->fact.dtype == GRUN_VARIANT)
            op->in[i] = grun_onnx_element(op->ir, op->in[i], index);
    return call_body(op, NULL);
}

static grun_value *sequence_map(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    /* Counting to the longest makes a shorter one fail. */
    grun_value *steps = grun_onnx_length(ir, op->in[0]);
    for (int i = 1; i < op->inputs; i++)
        if (op->in[i]->fact.dtype == GRUN_VARIANT)
            steps = GRUN_EMIT(ir, max, steps, grun_onnx_length(ir, op->in[i]));
    if (expect_graph(op, "body", op->inputs, op->outputs))
        repeat(&(repetition){ *op, .steps = steps, .step = map_step });
    return op->out[0];
}

const grun_onnx_op grun_onnx_control_ops[] = {
    { "If", 1, 1, "then_branch else_branch", branch },
    { "Loop", 0, GRUN_ANY_COUNT, "body", loop, .inputs_may_be_absent = true },
    { "Scan", 0, GRUN_ANY_COUNT,
      "body num_scan_inputs directions scan_input_axes scan_input_directions scan_output_axes "
      "scan_output_directions",
      scan, .inputs_may_be_absent = true },
    { "SequenceMap", 1, GRUN_ANY_COUNT, "body", sequence_map },
    { 0 },
};
