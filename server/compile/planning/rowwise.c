/* The IR is walked with two sets of shapes side by side, those of one row and those of many, and
 * each value's pair is related in one of three ways.
 *
 * What follows from shapes and constants is computed on both sides and compared, so no arithmetic
 * on shapes needs to be understood. An op that only moves elements is run on labels, which shows
 * where each goes. An op that computes must have a rule in stacking.c. */
#include "server/compile/planning/rowwise.h"

#include <string.h>

#include "server/compile/deduce.h"
#include "server/compile/planning/stacking.h"

/* A larger value is related by rule, even if it could be computed. */
#define MOST_COMPUTED_BYTES ((size_t)256 << 10)

static void prover_clear(prover *p)
{
    grun_free(p->facts.items);
    grun_arena_clear(&p->arena);
}

static grun_status refuse(grun_error *err, const char *why)
{
    return grun_fail(err, GRUN_FAILED_PRECONDITION, "%s", why);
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
        if (grun_input_steers(node->op, i))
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
        if (grun_input_steers(node->op, i) ? !value->facts[ONE].data : value->relation == UNRELATED)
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
    if (same || known || grun_op_stacks(p, node))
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
