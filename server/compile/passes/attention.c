/* Finds attention that a graph spells out:
 *
 *     softmax(masked(queries * keys' * scale)) * values
 *
 * The scale may be in several factors, on the queries, the keys or the scores, and is applied to
 * the scores. Weights are divided by their sum after the second product. The op reads its operands
 * through the transpositions and splits that lead to it, and writes through the one that follows.
 */
#include "kernels/nn/attention/attention.h"

#include <math.h>

#include "kernels/array/array.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "kernels/nn/nn.h"
#include "server/compile/passes/passes.h"

#define MAX_FACTORS 6
#define MAX_STEPS 8 /* from an operand to its source, and from the softmax to the scores */

/* Each is a Mul or a Div. */
typedef struct factors {
    int count;
    struct {
        const grun_op *op;
        grun_value *number;
    } items[MAX_FACTORS];
} factors;

typedef struct match {
    grun_attention_attrs attrs;
    grun_value *in[GRUN_FIRST_MASK + GRUN_MAX_MASKS];
    int masks;
    factors scale;
} match;

static bool is_factor(const grun_value *value, const grun_value *other)
{
    const double tame = 0x1p20;
    double number;
    if (grun_is_number(value, other, &number))
        return fabs(number) < tame && fabs(number) > 1 / tame;
    return grun_shape_count(&value->fact.shape) == 1 && grun_rank_of(value) <= grun_rank_of(other);
}

/* The value that `x` is a multiple of, or NULL. */
static grun_value *unscaled(const grun_value *x, factors *scale)
{
    const grun_ir_node *node = x->producer;
    int sides = grun_made_by(x, &grun_op_mul) ? 2 : !!grun_made_by(x, &grun_op_div);
    for (int i = 0; i < sides && scale->count < MAX_FACTORS; i++) {
        if (is_factor(node->in[!i], node->in[i])) {
            scale->items[scale->count].op = node->op;
            scale->items[scale->count++].number = node->in[!i];
            return node->in[i];
        }
    }
    return NULL;
}

/* ---- Operands. Each of these turns a view of `x` into one of the value that it gives. */

static grun_matrix_view plain_view(int rank, bool transposed)
{
    grun_matrix_view view = { rank };
    for (int i = 0; i < rank; i++)
        view.axes[i] = transposed && i >= rank - 2 ? 2 * rank - 3 - i : i;
    return view;
}

static grun_value *untransposed(const grun_value *x, grun_matrix_view *view)
{
    grun_ints order;
    grun_value *source = grun_untransposed(x, &order);
    if (!source)
        return NULL;
    for (int i = 0; i < view->rank; i++)
        view->axes[i] = (int32_t)order.items[view->axes[i]];
    view->cut_axis = view->length ? (int32_t)order.items[view->cut_axis] : 0;
    return source;
}

static void insert_axis(grun_matrix_view *view, int axis)
{
    for (int i = 0; i < view->rank; i++)
        view->axes[i] += view->axes[i] >= axis;
    view->cut_axis += view->length && view->cut_axis >= axis;
}

static grun_value *unsqueezed(const grun_value *x, grun_matrix_view *view)
{
    const grun_ir_node *node = grun_made_by(x, &grun_op_squeeze);
    int axis = node && node->inputs == 2 ? grun_axis_of(node->in[1], node->in[0]) : -1;
    if (axis < 0 || node->in[0]->fact.shape.dims[axis] != 1)
        return NULL;
    insert_axis(view, axis);
    return node->in[0];
}

/* The size along an axis that may be cut, or 0. */
static int64_t size_to_cut(const grun_value *whole, int axis, const grun_matrix_view *view)
{
    int64_t size = axis < 0 || view->length ? 0 : whole->fact.shape.dims[axis];
    return size < 0 || size > INT32_MAX ? 0 : size;
}

static void cut(grun_matrix_view *view, int axis, int64_t first, int64_t length)
{
    view->cut_axis = axis;
    view->first = (int32_t)first;
    view->length = (int32_t)length;
}

static grun_value *unsplit(const grun_value *x, grun_matrix_view *view)
{
    const grun_ir_node *node = x->producer;
    if (!grun_made_by(x, &grun_op_split) && !grun_made_by(x, &grun_op_split_unevenly))
        return NULL;
    int axis = grun_axis_of(node->in[1], node->in[0]);
    if (!size_to_cut(node->in[0], axis, view) || node->outputs > MAX_STEPS)
        return NULL;
    int64_t first = 0;
    for (const grun_value *part = node->out; part < node->out + node->outputs; part++) {
        if (part->fact.shape.dims[axis] < 1)
            return NULL;
        first += part < x ? part->fact.shape.dims[axis] : 0;
    }
    cut(view, axis, first, x->fact.shape.dims[axis]);
    return node->in[0];
}

static grun_value *unsliced(const grun_value *x, grun_matrix_view *view)
{
    const grun_ir_node *node = grun_made_by(x, &grun_op_slice_axes);
    int64_t begin, step = 1;
    if (!node || !grun_is_int(node->in[1], &begin) ||
        (node->inputs == 5 && !grun_is_int(node->in[4], &step)))
        return NULL;
    int axis = grun_axis_of(node->in[3], node->in[0]);
    if (!size_to_cut(node->in[0], axis, view) || step != 1 || begin < 0 ||
        x->fact.shape.dims[axis] < 1)
        return NULL;
    cut(view, axis, begin, x->fact.shape.dims[axis]);
    return node->in[0];
}

static grun_value *unindexed(const grun_value *x, grun_matrix_view *view)
{
    const grun_ir_node *node = grun_made_by(x, &grun_op_gather);
    int64_t index;
    if (!node || ((const grun_gather_attrs *)node->attrs)->batch_dims ||
        grun_rank_of(node->in[1]) || !grun_is_int(node->in[1], &index))
        return NULL;
    int axis = grun_axis_of(node->in[2], node->in[0]);
    if (index < 0 || index >= size_to_cut(node->in[0], axis, view))
        return NULL;
    insert_axis(view, axis);
    cut(view, axis, index, 1);
    return node->in[0];
}

/* Takes the earliest source of an operand in which its rows are contiguous, if there is one. */
static bool match_operand(match *m, int operand, grun_value *x, bool transposed)
{
    if (grun_rank_of(x) < 2)
        return false;
    grun_matrix_view view = plain_view(grun_rank_of(x), transposed);
    factors scale = m->scale;
    for (int step = 0; x && step < MAX_STEPS; step++) {
        if (view.axes[view.rank - 1] == grun_rank_of(x) - 1) {
            m->in[operand] = x;
            m->attrs.views[operand] = view;
            m->scale = scale;
        }
        grun_value *source = operand == GRUN_VALUES ? NULL : unscaled(x, &scale);
        source = source ? source : untransposed(x, &view);
        source = source ? source : unsqueezed(x, &view);
        source = source ? source : unsplit(x, &view);
        source = source ? source : unsliced(x, &view);
        x = source ? source : unindexed(x, &view);
    }
    return m->in[operand];
}

/* ---- Scores */

static const grun_ir_node *plain_product(const grun_value *value)
{
    const grun_ir_node *node = grun_made_by(value, &grun_op_matmul);
    if (!node || node->inputs != 2 || value->fact.dtype != GRUN_F32 || grun_rank_of(value) < 2)
        return NULL;
    const grun_matmul_attrs *attrs = node->attrs;
    return attrs->transpose_a || attrs->epilogue.activation ? NULL : node;
}

static bool transposes_b(const grun_ir_node *product)
{
    return ((const grun_matmul_attrs *)product->attrs)->transpose_b;
}

/* Masks are met from last to first, and a scale must come before them all. */
static bool add_mask(match *m, grun_value *value, grun_mask mask)
{
    if (m->masks == GRUN_MAX_MASKS || m->scale.count || grun_rank_of(value) < 0)
        return false;
    for (int i = m->masks++; i > 0; i--) {
        m->attrs.masks[i] = m->attrs.masks[i - 1];
        m->in[GRUN_FIRST_MASK + i] = m->in[GRUN_FIRST_MASK + i - 1];
    }
    m->attrs.masks[0] = mask;
    m->in[GRUN_FIRST_MASK] = value;
    return true;
}

/* Follows `x` back to the product of queries and keys. `fit` is the node that measures the
 * product, if `x` is held to that shape. Changes `out` only if it succeeds. */
static bool match_scores(const grun_measures *measures, const grun_value *x,
                         const grun_ir_node *fit, int steps, match *out)
{
    const grun_ir_node *node = x->producer;
    if (!node || !grun_is_read(measures, x, 1) || steps == MAX_STEPS)
        return false;
    for (int side = 0; side < 2; side++) {
        match m = *out;
        const grun_value *source = NULL;
        bool found = false;
        double filler;
        if (node->op == &grun_op_add) {
            if (add_mask(&m, node->in[!side], (grun_mask){ GRUN_MASK_ADDS, 0, fit != NULL }))
                source = node->in[side];
        } else if (node->op == &grun_op_select) {
            grun_mask_kind kind = side ? GRUN_MASK_DROPS : GRUN_MASK_KEEPS;
            if (grun_is_number(node->in[2 - side], node->in[1 + side], &filler) &&
                add_mask(&m, node->in[0], (grun_mask){ kind, (float)filler, fit != NULL }))
                source = node->in[1 + side];
        } else if (side) {
            break;
        } else if (node->op == &grun_op_ensure_shape && !fit) {
            fit = grun_made_by(node->in[1], &grun_op_shape);
            source = fit ? node->in[0] : NULL;
        } else if (plain_product(x)) {
            found = (!fit || fit->in[0] == x) &&
                    match_operand(&m, GRUN_QUERIES, node->in[0], false) &&
                    match_operand(&m, GRUN_KEYS, node->in[1], !transposes_b(node));
        } else {
            source = unscaled(x, &m.scale);
        }
        if (found || (source && match_scores(measures, source, fit, steps + 1, &m))) {
            *out = m;
            return true;
        }
    }
    return false;
}

/* The weights that `x` is, with zeros in place of NaNs; or NULL. */
static const grun_value *unguarded(const grun_measures *measures, const grun_value *x)
{
    const grun_ir_node *choice = grun_made_by(x, &grun_op_select);
    const grun_ir_node *test = choice ? grun_made_by(choice->in[0], &grun_op_not_equal) : NULL;
    if (!test || test->in[0] != choice->in[2] || test->in[1] != choice->in[2] ||
        !grun_is_read(measures, test->out, 1) || !grun_is_read(measures, test->in[0], 3) ||
        !grun_is_exactly(choice->in[1], test->in[0], 0))
        return NULL;
    return test->in[0];
}

static grun_value *fuse_product(grun_ir *ir, const grun_measures *measures,
                                const grun_ir_node *product)
{
    if (!plain_product(product->out))
        return NULL;
    const grun_value *weights = product->in[0], *raw = unguarded(measures, weights);
    const grun_ir_node *softmax = grun_made_by(raw ? raw : weights, &grun_op_softmax);
    if (!softmax || !grun_is_read(measures, weights, 1) || grun_rank_of(weights) < 2 ||
        grun_axis_of(softmax->in[1], weights) != grun_rank_of(weights) - 1)
        return NULL;
    match m = { .attrs = { .result = plain_view(grun_rank_of(product->out), false),
                           .zeroes_nans = raw != NULL } };
    if (!match_scores(measures, softmax->in[0], NULL, 0, &m) ||
        !match_operand(&m, GRUN_VALUES, product->in[1], transposes_b(product)))
        return NULL;
    grun_value *scale = grun_ir_scalar(ir, GRUN_F32, 1);
    for (int i = 0; i < m.scale.count; i++) {
        const grun_op *op = m.scale.items[i].op;
        grun_value *number = m.scale.items[i].number;
        scale = !i && op == &grun_op_mul ? number : GRUN_EMIT_OP(ir, op, NULL, 0, scale, number);
    }
    m.in[GRUN_SCORE_SCALE] = GRUN_EMIT(ir, squeeze, scale);
    return grun_ir_add_one(ir, &(grun_ir_call){ &grun_op_attention, &m.attrs, sizeof m.attrs, m.in,
                                                GRUN_FIRST_MASK + m.masks });
}

static grun_value *fuse_transposition(grun_ir *ir, const grun_measures *measures,
                                      const grun_ir_node *node)
{
    if (node->op != &grun_op_transpose)
        return NULL;
    const grun_ir_node *attention = grun_made_by(node->in[0], &grun_op_attention);
    int rank = grun_rank_of(node->out);
    if (!attention || !grun_is_read(measures, attention->out, 1) || rank < 2)
        return NULL;
    grun_matrix_view sources = plain_view(rank, false);
    if (!untransposed(node->out, &sources) || sources.axes[rank - 1] != rank - 1)
        return NULL;
    const grun_attention_attrs *before = attention->attrs;
    grun_attention_attrs attrs = *before;
    for (int i = 0; i < rank; i++)
        for (int axis = 0; axis < rank; axis++)
            if (sources.axes[axis] == before->result.axes[i])
                attrs.result.axes[i] = axis;
    grun_ir_call call = grun_ir_call_of(attention);
    call.attrs = &attrs;
    ir->origin = attention->origin;
    return grun_ir_add_one(ir, &call);
}

void grun_fuse_attention(grun_ir *ir)
{
    grun_ir_replace_measured(ir, fuse_product);
    grun_ir_replace_measured(ir, fuse_transposition);
}
