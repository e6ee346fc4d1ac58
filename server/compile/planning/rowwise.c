/* The IR is walked with two sets of shapes side by side, those of one row and those of many, and
 * each value's pair is related in one of three ways.
 *
 * What follows from shapes and constants is computed on both sides and compared, so no arithmetic
 * on shapes needs to be understood. An op that only moves elements is run on labels, which shows
 * where each goes. An op that computes must have a rule here. */
#include "server/compile/planning/rowwise.h"

#include <string.h>

#include "kernels/array/array.h"
#include "kernels/image/image.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "kernels/nn/attention.h"
#include "kernels/nn/group_norm.h"
#include "kernels/nn/nn.h"
#include "kernels/nn/normalise.h"
#include "kernels/nn/quantised/quantised.h"
#include "kernels/nn/recur.h"
#include "kernels/nn/rotary.h"
#include "server/compile/deduce.h"

/* A larger value is related by rule, even if it could be computed. */
#define MOST_COMPUTED_BYTES ((size_t)256 << 10)

enum {
    ONE,
    MANY,
    SIDES
};

typedef enum relation {
    UNRELATED, /* as a shape is; it may steer an op, and be no other part of a result */
    SAME,      /* whatever is fed */
    STACKED,   /* each row's value, as if it ran alone, interleaved along one axis */
} relation;

typedef struct pair {
    grun_fact facts[SIDES];
    relation relation;
    int axis;        /* if stacked: the one dimension in which the sides differ, */
    int64_t stretch; /* along which the rows take turns to have this many positions */
} pair;

typedef struct prover {
    int64_t rows;
    const grun_stop *stop;
    pair *pairs; /* by the id of a value */
    GRUN_VEC(grun_fact) facts;
    grun_arena arena;
} prover;

static void prover_clear(prover *p)
{
    grun_free(p->facts.items);
    grun_arena_clear(&p->arena);
}

static pair *input(const prover *p, const grun_ir_node *node, int i)
{
    return &p->pairs[node->in[i]->id];
}

static pair *output(const prover *p, const grun_ir_node *node, int i)
{
    return &p->pairs[node->out[i].id];
}

static grun_status refuse(grun_error *err, const char *why)
{
    return grun_fail(err, GRUN_FAILED_PRECONDITION, "%s", why);
}

/* Finds the axis, if the shapes are those of a stacked value with some elements. */
static bool find_axis(const prover *p, pair *value)
{
    const grun_shape *one = &value->facts[ONE].shape, *many = &value->facts[MANY].shape;
    if (one->rank != many->rank || !grun_shape_count(one))
        return false;
    int differing = 0;
    for (int i = 0; i < one->rank; i++)
        if (one->dims[i] != many->dims[i]) {
            differing++;
            value->axis = i;
        }
    return differing == 1 && many->dims[value->axis] % p->rows == 0 &&
           many->dims[value->axis] / p->rows == one->dims[value->axis];
}

/* The elements at each position along the axis, between one position and the next. */
static int64_t step_of(const pair *value)
{
    const grun_shape *shape = &value->facts[ONE].shape;
    return grun_shape_span(shape, value->axis + 1, shape->rank);
}

static int from_end(const pair *value)
{
    return value->facts[ONE].shape.rank - 1 - value->axis;
}

/* ---- Comparing elements */

/* Whether `size_bytes` of `many` are what `row` should have in place of those of `one`. */
typedef bool turn_test(const void *many, const void *one, size_t size_bytes, int64_t row);

static bool takes_turns(const prover *p, const pair *value, const grun_tensor *sides,
                        turn_test *test)
{
    size_t turn_bytes = (size_t)(value->stretch * step_of(value)) * grun_dtype_bytes(sides->dtype);
    const char *one = sides[ONE].data, *many = sides[MANY].data;
    for (size_t at = 0; at < grun_tensor_bytes(&sides[ONE]); at += turn_bytes)
        for (int64_t row = 0; row < p->rows; row++, many += turn_bytes)
            if (!test(many, one + at, turn_bytes, row))
                return false;
    return true;
}

/* Relates a value by the elements of its two sides, or of stand-ins for them. */
static relation compare(const prover *p, pair *value, const grun_tensor *sides, turn_test *test)
{
    if (!find_axis(p, value))
        return UNRELATED;
    const int64_t stretches[] = { sides[ONE].shape.dims[value->axis], 1 };
    for (size_t i = 0; i < GRUN_COUNT(stretches); i++) {
        value->stretch = stretches[i];
        if (takes_turns(p, value, sides, test))
            return STACKED;
    }
    return UNRELATED;
}

static bool is_copy(const void *many, const void *one, size_t size_bytes, int64_t row)
{
    (void)row;
    return memcmp(many, one, size_bytes) == 0;
}

static void relate_known(const prover *p, pair *value)
{
    grun_tensor sides[] = { grun_fact_view(&value->facts[ONE]),
                            grun_fact_view(&value->facts[MANY]) };
    size_t size_bytes = grun_tensor_bytes(sides);
    bool same = grun_shape_equal(&sides[ONE].shape, &sides[MANY].shape) &&
                (!size_bytes || is_copy(sides[MANY].data, sides[ONE].data, size_bytes, 0));
    value->relation = same ? SAME : compare(p, value, sides, is_copy);
}

/* ---- Ops that move elements */

/* Names an element of an op's inputs. It is moved as one int64, and all zeros is a filler. */
typedef struct label {
    uint32_t place; /* from 1, among the elements of the inputs on the side of one row */
    uint32_t row;   /* from 1; or 0 if it is the same for all */
} label;

static bool is_relabelled(const void *many, const void *one, size_t size_bytes, int64_t row)
{
    const label *got = many, *alone = one;
    for (size_t i = 0; i < size_bytes / sizeof(label); i++)
        if (got[i].place != alone[i].place || got[i].row != (alone[i].row ? row + 1 : 0))
            return false;
    return true;
}

static void write_labels(label *to, const pair *value, uint32_t rows, uint32_t first)
{
    bool stacked = value->relation == STACKED;
    uint32_t count = (uint32_t)grun_shape_count(&value->facts[ONE].shape);
    uint32_t turn = stacked ? (uint32_t)(value->stretch * step_of(value)) : count;
    for (uint32_t at = 0; at < count; at += turn)
        for (uint32_t row = stacked; row <= (stacked ? rows : 0); row++)
            for (uint32_t i = 0; i < turn; i++)
                *to++ = (label){ first + at + i, row };
}

static bool steers(const grun_op *op, int i)
{
    return i < 32 && (op->value_inputs | op->index_inputs) & GRUN_INPUT(i);
}

/* Runs one side of a node on labels. `arena` owns the outputs. */
static grun_status move_labels(const prover *p, const grun_ir_node *node, int side,
                               grun_arena *arena, grun_tensor **out, grun_error *err)
{
    grun_tensor *in = GRUN_ARENA_NEW(arena, grun_tensor, (size_t)node->inputs + node->outputs);
    if (!in)
        return grun_no_memory(err, "labels");
    int64_t first = 1;
    for (int i = 0; i < node->inputs; i++) {
        const pair *value = input(p, node, i);
        in[i] = grun_fact_view(&value->facts[side]);
        if (steers(node->op, i))
            continue;
        int64_t next = first + grun_shape_count(&value->facts[ONE].shape);
        if (next > INT32_MAX || p->rows > INT32_MAX)
            return refuse(err, "it moves too many elements to follow");
        GRUN_SCOPED(grun_tensor) labels = { 0 };
        GRUN_TRY(grun_tensor_init(&labels, GRUN_I64, &in[i].shape, err));
        GRUN_TRY(grun_arena_hold(arena, labels.buffer, err));
        write_labels(labels.data, value, side == ONE ? 1 : (uint32_t)p->rows, (uint32_t)first);
        in[i] = labels;
        first = next;
    }
    grun_dynamic_args args = { node->attrs, node->inputs,      node->outputs,
                               in,          in + node->inputs, p->stop };
    GRUN_TRY(grun_op_eval(node->op, &args, err));
    grun_status status = GRUN_OK;
    for (int i = 0; i < node->outputs; i++) {
        if (status == GRUN_OK)
            status = grun_arena_hold(arena, args.out[i].buffer, err);
        grun_buffer_unref(args.out[i].buffer);
    }
    *out = args.out;
    return status;
}

static bool can_follow(const prover *p, const grun_ir_node *node)
{
    for (int i = 0; i < node->inputs; i++) {
        const pair *value = input(p, node, i);
        if (steers(node->op, i) ? !value->facts[ONE].data : value->relation == UNRELATED)
            return false;
    }
    return node->op->traits & GRUN_OP_MOVES;
}

static grun_status follow(const prover *p, const grun_ir_node *node, grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    grun_tensor *one, *many;
    GRUN_TRY(move_labels(p, node, ONE, &arena, &one, err));
    GRUN_TRY(move_labels(p, node, MANY, &arena, &many, err));
    for (int i = 0; i < node->outputs; i++) {
        pair *value = output(p, node, i);
        value->relation = compare(p, value, (grun_tensor[]){ one[i], many[i] }, is_relabelled);
        if (value->relation != STACKED)
            return refuse(err, "it moves elements between rows");
    }
    return GRUN_OK;
}

/* ---- Ops that compute */

/* Whether an op treats the positions along the axis of a stacked input apart and alike, as it does
 * those along the axis of `out`. Its other inputs are stacked, and pass the same test, or are the
 * same on both sides. */
typedef bool rule(const prover *p, const grun_ir_node *node, int i, const pair *out);

static bool broadcasts(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    return from_end(input(p, node, i)) == from_end(out);
}

static bool is_first(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    (void)p, (void)node, (void)out;
    return i == 0;
}

static bool spares_last_axis(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    return i == 0 && from_end(input(p, node, 0)) > 0 && broadcasts(p, node, 0, out);
}

static bool takes_images(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    return i == 0 && input(p, node, 0)->axis == 0 && broadcasts(p, node, 0, out);
}

/* The rows must come before the axes, since their place decides the order in which sums add. */
static bool takes_axes(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    (void)out;
    const pair *x = input(p, node, 0);
    grun_ints axes;
    grun_error ignored;
    if (i || grun_fact_ints(&input(p, node, 1)->facts[ONE], "axes", &axes, &ignored) != GRUN_OK)
        return false;
    for (int k = 0; k < axes.count; k++)
        if (axes.items[k] + (axes.items[k] < 0 ? x->facts[ONE].shape.rank : 0) <= x->axis)
            return false;
    return true;
}

static bool ranks(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    int64_t axis = ((const grun_top_k_attrs *)node->attrs)->axis;
    return i == 0 && broadcasts(p, node, 0, out) && axis != out->axis && axis != -1 - from_end(out);
}

static bool normalises(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    (void)p;
    int64_t first = ((const grun_normalise_attrs *)node->attrs)->axis;
    return i == 0 && (first < 0 ? from_end(out) >= -first : out->axis < first);
}

static bool looks_up(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    (void)p, (void)out;
    return i == 1 && !((const grun_gather_attrs *)node->attrs)->batch_dims;
}

static bool is_residual(const grun_ir_node *node, int i, const grun_epilogue *epilogue)
{
    return epilogue->has_residual && i == node->inputs - 1;
}

static bool convolves(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    if (is_residual(node, i, &((const grun_conv_attrs *)node->attrs)->epilogue))
        return broadcasts(p, node, i, out);
    return takes_images(p, node, i, out);
}

static bool multiplies_bytes(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    if (is_residual(node, i, &((const grun_byte_attrs *)node->attrs)->epilogue))
        return broadcasts(p, node, i, out);
    return (node->op == &grun_op_byte_conv ? takes_images : spares_last_axis)(p, node, i, out);
}

static bool multiplies(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    const grun_matmul_attrs *attrs = node->attrs;
    if (out->facts[ONE].dtype == GRUN_F64) /* OpenBLAS rounds by the size of the product */
        return false;
    if (i > 1)
        return is_residual(node, i, &attrs->epilogue) && broadcasts(p, node, i, out);
    int place = from_end(input(p, node, i));
    if (place < 2 && (i ? attrs->transpose_b : attrs->transpose_a))
        place = 1 - place;
    int summed = i; /* A's columns, and B's rows */
    return place != summed && place == from_end(out);
}

/* The place of a stacked value's axis among those of a view of it, from the last; or -1. */
static int seen_from_end(const grun_matrix_view *view, const pair *value)
{
    for (int i = 0; i < view->rank; i++)
        if (view->axes[i] == value->axis && !(view->length && view->cut_axis == value->axis))
            return view->rank - 1 - i;
    return -1;
}

static bool attends(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    const grun_attention_attrs *attrs = node->attrs;
    const pair *in = input(p, node, i);
    int place = i <= GRUN_VALUES ? seen_from_end(&attrs->views[i], in) : from_end(in);
    bool shares = attrs->views[GRUN_KEYS].is_shared || attrs->views[GRUN_VALUES].is_shared;
    return place >= (shares ? 3 : 2) && place == seen_from_end(&attrs->result, out);
}

static bool rotates(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    return input(p, node, i)->axis == 0 && out->axis == 0;
}

/* The batch is the last axis of the mask, and the last but one of the sums and the states. */
static bool recurs(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    const pair *in = input(p, node, i);
    return from_end(out) == 1 && from_end(in) == (in->facts[ONE].dtype != GRUN_BOOL);
}

static const struct {
    const grun_op *op;
    rule *holds;
} rules[] = {
    { &grun_op_map, broadcasts },
    { &grun_op_join_strings, broadcasts },
    { &grun_op_transpose, is_first },
    { &grun_op_one_hot, is_first },
    { &grun_op_gather, looks_up },
    { &grun_op_matmul, multiplies },
    { &grun_op_conv, convolves },
    { &grun_op_normalise, normalises },
    { &grun_op_group_norm, takes_images },
    { &grun_op_top_k, ranks },
    { &grun_op_byte_matmul, multiplies_bytes },
    { &grun_op_byte_conv, multiplies_bytes },
    { &grun_op_byte_map, is_first },
    { &grun_op_max_pool, takes_images },
    { &grun_op_average_pool, takes_images },
    { &grun_op_resize, takes_images },
    { &grun_op_reduce_sum, takes_axes },
    { &grun_op_reduce_mean, takes_axes },
    { &grun_op_reduce_prod, takes_axes },
    { &grun_op_reduce_min, takes_axes },
    { &grun_op_reduce_max, takes_axes },
    { &grun_op_argmin, takes_axes },
    { &grun_op_argmax, takes_axes },
    { &grun_op_softmax, takes_axes },
    { &grun_op_log_softmax, takes_axes },
    { &grun_op_cumsum, takes_axes },
    { &grun_op_cumprod, takes_axes },
    { &grun_op_attention, attends },
    { &grun_op_rotary, rotates },
    { &grun_op_recur, recurs },
};

static rule *rule_of(const grun_op *op)
{
    for (size_t i = 0; i < GRUN_COUNT(rules); i++)
        if (rules[i].op == op)
            return rules[i].holds;
    return op->elementwise ? broadcasts : NULL;
}

static bool stacks_by_rule(const prover *p, const grun_ir_node *node, pair *out)
{
    rule *holds = rule_of(node->op);
    if (!holds || !find_axis(p, out))
        return false;
    out->stretch = 0;
    for (int i = 0; i < node->inputs; i++) {
        const pair *in = input(p, node, i);
        if (in->relation == SAME)
            continue;
        if (in->relation != STACKED || grun_op_reads_value(node->op, i) ||
            !holds(p, node, i, out) || (out->stretch && out->stretch != in->stretch))
            return false;
        out->stretch = in->stretch;
    }
    return true;
}

/* The elements stay in their order, so the rows' turns must fit the new axis. */
static bool stacks_as_view(const prover *p, const pair *in, pair *out)
{
    if (in->relation != STACKED || !find_axis(p, out))
        return false;
    int64_t turn = in->stretch * step_of(in);
    out->stretch = turn / step_of(out);
    return turn % step_of(out) == 0 && out->facts[ONE].shape.dims[out->axis] % out->stretch == 0;
}

static bool stacks(const prover *p, const grun_ir_node *node)
{
    for (int i = 0; i < node->outputs; i++) {
        pair *out = output(p, node, i);
        if (!(node->op->traits & GRUN_OP_VIEW ? stacks_as_view(p, input(p, node, 0), out)
                                              : stacks_by_rule(p, node, out)))
            return false;
        out->relation = STACKED;
    }
    return true;
}

/* ---- The walk */

static grun_status infer(prover *p, const grun_ir_node *node, int side, grun_infer *call,
                         grun_error *err)
{
    grun_fact *in = p->facts.items + side * ((size_t)node->inputs + node->outputs);
    for (int i = 0; i < node->inputs; i++) {
        in[i] = input(p, node, i)->facts[side];
        if (grun_op_reads_value(node->op, i) && !in[i].data)
            return refuse(err, "a shape, an axis or a bound depends on what is fed");
    }
    *call = (grun_infer){ node->op, node->attrs,       node->inputs, node->outputs,
                          in,       in + node->inputs, &p->arena };
    GRUN_TRY(grun_op_infer(call, err));
    for (int i = 0; i < node->outputs; i++)
        if (!grun_shape_known(&call->out[i].shape))
            return refuse(err, "its shape depends on what is fed");
    return GRUN_OK;
}

static bool is_cheap(const grun_infer *call)
{
    return grun_can_compute(call) &&
           grun_facts_bytes(call->out, call->outputs) <= MOST_COMPUTED_BYTES;
}

/* Gives the outputs their shapes and, on both sides or neither, their elements. */
static grun_status describe(prover *p, const grun_ir_node *node, bool *known, grun_error *err)
{
    GRUN_TRY(GRUN_RESERVE(&p->facts, SIDES * ((size_t)node->inputs + node->outputs), err));
    grun_infer calls[SIDES];
    for (int side = 0; side < SIDES; side++)
        GRUN_TRY(infer(p, node, side, &calls[side], err));
    bool inferred = node->op->traits & GRUN_OP_SHAPE_ONLY;
    *known = inferred || (is_cheap(&calls[ONE]) && is_cheap(&calls[MANY]));
    for (int side = 0; side < SIDES; side++) {
        if (*known && !inferred)
            GRUN_TRY(grun_compute(&calls[side], node->attrs_bytes, p->stop, err));
        for (int i = 0; i < node->outputs; i++) {
            grun_fact fact = calls[side].out[i];
            output(p, node, i)->facts[side] = *known ? fact : grun_fact_of(fact.dtype, fact.shape);
        }
    }
    return GRUN_OK;
}

static grun_status relate(prover *p, const grun_ir_node *node, grun_error *err)
{
    if (node->guard || node->op->run || node->op->traits & GRUN_OP_EFFECT)
        return refuse(err, "it has state or control flow, or its shape depends on what is fed");
    bool known, same = true;
    GRUN_TRY(describe(p, node, &known, err));
    for (int i = 0; i < node->inputs; i++)
        same &= input(p, node, i)->relation == SAME;
    for (int i = 0; i < node->outputs; i++)
        if (same)
            output(p, node, i)->relation = SAME;
        else if (known)
            relate_known(p, output(p, node, i));
    if (same || known || stacks(p, node))
        return GRUN_OK;
    return can_follow(p, node) ? follow(p, node, err) : refuse(err, "it may mix rows");
}

static grun_status describe_sources(prover *p, const grun_ir *ir, const grun_feed *feeds,
                                    grun_error *err)
{
    for (size_t i = 0; i < ir->constants.count; i++) {
        const grun_value *constant = ir->constants.items[i];
        p->pairs[constant->id] = (pair){ { constant->fact, constant->fact }, SAME };
    }
    for (size_t i = 0; i < ir->feeds.count; i++) {
        const grun_value *declared = ir->feeds.items[i];
        pair *feed = &p->pairs[declared->id];
        *feed = (pair){ .relation = STACKED, .stretch = 1 };
        for (int side = 0; side < SIDES; side++) {
            grun_shape shape = feeds[i].value.shape;
            shape.dims[0] = side == ONE ? 1 : p->rows;
            GRUN_TRY(grun_shape_check(&shape, err));
            if (!grun_shape_compatible(&shape, &declared->fact.shape) || !grun_shape_count(&shape))
                return grun_invalid(err, "input \"%s\" cannot have shape %s in a batch",
                                    feeds[i].name, grun_shape_text(&shape).text);
            feed->facts[side] = grun_fact_of(feeds[i].value.dtype, shape);
        }
    }
    return GRUN_OK;
}

static grun_status prove(prover *p, const grun_ir *ir, const grun_feed *feeds, grun_error *err)
{
    p->pairs = GRUN_ARENA_NEW(&p->arena, pair, (size_t)ir->values);
    if (!p->pairs)
        return grun_no_memory(err, "checking a batch");
    GRUN_TRY(describe_sources(p, ir, feeds, err));
    GRUN_EACH_NODE (node, ir) {
        GRUN_TRY(grun_stop_check(p->stop, err));
        if (relate(p, node, err) != GRUN_OK)
            return grun_node_blame(node->origin, err);
    }
    for (size_t i = 0; i < ir->results.count; i++) {
        const pair *result = ir->results.items[i] ? &p->pairs[ir->results.items[i]->id] : NULL;
        if (!result || result->relation != STACKED || result->axis != 0 ||
            result->stretch != result->facts[ONE].shape.dims[0])
            return refuse(err, "an output does not have the rows along its first axis");
    }
    return GRUN_OK;
}

grun_status grun_prove_rowwise(const grun_ir *ir, const grun_feed *feeds, int64_t rows,
                               const grun_stop *stop, grun_error *err)
{
    GRUN_SCOPED(prover) p = { rows, stop };
    grun_status status = prove(&p, ir, feeds, err);
    bool passing = status == GRUN_RESOURCE_EXHAUSTED || grun_stop_reason(stop) != GRUN_OK;
    if (status == GRUN_OK || passing)
        return status;
    return err->status = GRUN_FAILED_PRECONDITION;
}
