/* Each pair of operands becomes one matrix product. Of the ways to lay that out, the one that moves
 * the fewest elements is taken. */
#include "server/compile/compose/einsum.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "kernels/array/array.h"
#include "kernels/array/operands.h"
#include "kernels/math/reduce.h"
#include "kernels/nn/nn.h"
#include "server/compile/compose/compose.h"
#include "server/compile/compose/equation.h"

#define TYPICAL_DIM 32 /* stands for an unknown one in estimates */

static int64_t dim_of(labelled x, int label)
{
    const grun_shape *shape = &x.value->fact.shape;
    int place = place_of(x.labels, label);
    return place < shape->rank ? shape->dims[place] : GRUN_UNKNOWN_DIM;
}

/* ---- Checking sizes */

typedef struct agreement {
    labels of[2];
} agreement;

/* (x, the shape of another) -> x, in both of which each letter must stand for one size */
static grun_status infer_agreement(grun_infer *op, grun_error *err)
{
    const agreement *attrs = op->attrs;
    grun_shape shapes[2] = { op->in[0].shape };
    GRUN_TRY(grun_read_shape(&op->in[1], &shapes[1], NULL, err));
    int64_t sizes[LABELS];
    memset(sizes, 0xff, sizeof sizes);
    for (int k = 0; k < 2; k++)
        for (int i = 0; i < shapes[k].rank; i++) {
            int label = attrs->of[k].at[i];
            int64_t size = shapes[k].dims[i];
            if (label < LETTERS && size >= 0 && sizes[label] >= 0 && size != sizes[label])
                return grun_invalid(err, "label '%c' stands for both %" PRId64 " and %" PRId64,
                                    letters[label], sizes[label], size);
            sizes[label] = GRUN_MAX(sizes[label], size);
        }
    op->out[0] = grun_fact_of(op->in[0].dtype, op->in[0].shape);
    for (int i = 0; i < op->in[0].shape.rank; i++)
        if (attrs->of[0].at[i] < LETTERS)
            op->out[0].shape.dims[i] = sizes[attrs->of[0].at[i]];
    return GRUN_OK;
}

static const grun_op grun_op_agreement = {
    .name = "EinsumSizes",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .traits = GRUN_OP_VIEW,
    .value_inputs = GRUN_INPUT(1),
    .infer = infer_agreement,
};

/* Checks the letters of `shared`, unless they are known to agree. A constant stays one, and the
 * weights of attention, which come first, stay next to their product. */
static void agree(grun_ir *ir, labelled *a, labelled *b, label_set shared)
{
    bool proven = a != b;
    for (int label = 0; label < LETTERS; label++)
        if (shared & BIT(label))
            proven &= dim_of(*a, label) >= 0 && dim_of(*a, label) == dim_of(*b, label);
    if (proven)
        return;
    labelled *viewed = grun_fact_known(&b->value->fact) ? a : b, *other = viewed == a ? b : a;
    agreement attrs = { { viewed->labels, other->labels } };
    grun_value *shape = grun_ir_dims(ir, other->value);
    viewed->value = GRUN_EMIT_WITH(ir, agreement, &attrs, viewed->value, shape);
}

/* ---- Rearranging one term */

static labelled permuted(grun_ir *ir, labelled x, labels order)
{
    int64_t permutation[GRUN_COUNT(order.at)];
    labels left = x.labels;
    bool moves = false;
    for (int i = 0; i < order.count; i++) {
        permutation[i] = place_of(left, order.at[i]);
        left.at[permutation[i]] = LABELS;
        moves |= permutation[i] != i;
    }
    if (moves)
        x.value = GRUN_EMIT(ir, transpose, x.value, grun_ir_ints(ir, permutation, order.count));
    return (labelled){ x.value, order };
}

static bool same(labels a, labels b)
{
    return a.count == b.count && !memcmp(a.at, b.at, (size_t)a.count);
}

/* Whether the elements are in that order already. Dimensions of 1 can be anywhere. */
static bool lies_as(labelled x, labels order)
{
    label_set wide = 0;
    for (int i = 0; i < x.labels.count; i++)
        if (dim_of(x, x.labels.at[i]) != 1)
            wide |= BIT(x.labels.at[i]);
    return same(among(x.labels, wide), among(order, wide));
}

static grun_value *places_of(grun_ir *ir, labelled x, labels group)
{
    int64_t places[GRUN_COUNT(group.at)];
    for (int i = 0; i < group.count; i++)
        places[i] = place_of(x.labels, group.at[i]);
    return grun_ir_ints(ir, places, group.count);
}

/* A vector of the sizes of some labels. */
static grun_value *sizes_of(grun_ir *ir, labelled x, labels group)
{
    grun_value *shape = grun_ir_dims(ir, x.value);
    return grun_ir_gather(ir, shape, places_of(ir, x, group), 0);
}

static grun_value *merged_size(grun_ir *ir, labelled x, labels group)
{
    return GRUN_EMIT_WITH(ir, reduce_prod, &(grun_reduce_attrs){ .keep_dims = true },
                          sizes_of(ir, x, group), grun_ir_int(ir, 0));
}

static grun_value *reshaped(grun_ir *ir, grun_value *x, grun_value *batch, grun_value *rows,
                            grun_value *columns)
{
    return GRUN_EMIT(ir, reshape, x, GRUN_JOIN(ir, batch, rows, columns));
}

static labelled summed(grun_ir *ir, labelled x, label_set kept)
{
    labels dropped = among(x.labels, ~kept);
    if (dropped.count)
        x.value = GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ 0 }, x.value,
                                 places_of(ir, x, dropped));
    return (labelled){ x.value, among(x.labels, kept) };
}

static labelled take_diagonals(grun_ir *ir, labelled x)
{
    if (repeated(x.labels) >= 0)
        agree(ir, &x, &x, 0);
    for (int label; (label = repeated(x.labels)) >= 0;) {
        labels rest = join(without(without(x.labels, label), label), single(label));
        grun_value *matrices = permuted(ir, x, join(rest, single(label))).value;
        x = (labelled){ GRUN_EMIT_WITH(ir, get_diagonals, &(grun_diagonals_attrs){ 0 }, matrices,
                                       grun_ir_int(ir, 0),
                                       grun_ir_scalar(ir, matrices->fact.dtype, 0)),
                        rest };
    }
    return x;
}

static labelled make_diagonals(grun_ir *ir, labelled x, labels result)
{
    for (int label; (label = repeated(result)) >= 0; result = without(result, label)) {
        x = permuted(ir, x, join(without(x.labels, label), single(label)));
        grun_value *least = grun_ir_int(ir, -1), *zero = grun_ir_scalar(ir, x.value->fact.dtype, 0);
        x.value = GRUN_EMIT_WITH(ir, from_diagonals, &(grun_diagonals_attrs){ 0 }, x.value,
                                 grun_ir_int(ir, 0), least, least, zero);
        x.labels = join(x.labels, single(label));
    }
    return x;
}

/* ---- Multiplying two terms */

/* [batch, rows, inner] times [batch, inner, columns] */
typedef struct layout {
    labelled a, b;
    labels batch, rows, inner, columns;
} layout;

static labels stacked(labels batch, labels rows, labels columns)
{
    return join(batch, join(rows, columns));
}

static double elements_of(labelled x, labels group)
{
    double elements = 1;
    for (int i = 0; i < group.count; i++)
        elements *= dim_of(x, group.at[i]) < 0 ? TYPICAL_DIM : (double)dim_of(x, group.at[i]);
    return elements;
}

/* A constant is transposed only once, and a product's own transposition is part of its packing. */
static double operand_cost(labelled x, labels batch, labels rows, labels columns)
{
    double elements = elements_of(x, x.labels) * (grun_fact_known(&x.value->fact) ? 1e-3 : 1);
    if (lies_as(x, stacked(batch, rows, columns)))
        return 0;
    return lies_as(x, stacked(batch, columns, rows)) ? elements / 8 : elements;
}

static double cost_of(const layout *l, labels wanted)
{
    double cost = operand_cost(l->a, l->batch, l->rows, l->inner) +
                  operand_cost(l->b, l->batch, l->inner, l->columns);
    if (!same(stacked(l->batch, l->rows, l->columns), wanted))
        cost += elements_of(l->a, join(l->batch, l->rows)) * elements_of(l->b, l->columns);
    return cost + grun_fact_known(&l->a.value->fact); /* weights are packed on the right */
}

/* Each group of labels can take its order from either of the terms that have it. */
static layout best_layout(labelled a, labelled b, labels wanted)
{
    layout best = { a, b };
    double least = INFINITY;
    for (int choice = 0; choice < 48; choice++) {
        layout l = { choice & 1 ? b : a, choice & 1 ? a : b };
        label_set left = set_of(l.a.labels), right = set_of(l.b.labels), kept = set_of(wanted);
        const labels orders[] = { wanted, l.a.labels, l.b.labels };
        l.rows = among(choice & 2 ? l.a.labels : wanted, left & ~right);
        l.columns = among(choice & 4 ? l.b.labels : wanted, right & ~left);
        l.inner = among(choice & 8 ? l.b.labels : l.a.labels, ~kept);
        l.batch = among(orders[choice / 16], left & right & kept);
        double cost = cost_of(&l, wanted);
        if (cost < least) {
            least = cost;
            best = l;
        }
    }
    return best;
}

/* Whether the product's flag serves better than a transposition, or moves longer runs. */
static bool flips(labelled x, labels batch, labels rows, labels columns)
{
    if (lies_as(x, stacked(batch, rows, columns)))
        return false;
    return lies_as(x, stacked(batch, columns, rows)) ||
           (!grun_fact_known(&x.value->fact) &&
            set_of(rows) & BIT(x.labels.at[x.labels.count - 1]));
}

static grun_value *as_matrices(grun_ir *ir, labelled x, labels batch, labels rows, labels columns)
{
    labels order = stacked(batch, rows, columns);
    labelled moved = lies_as(x, order) ? x : permuted(ir, x, order);
    if (rows.count == 1 && columns.count == 1 && same(moved.labels, order))
        return moved.value;
    return reshaped(ir, moved.value, sizes_of(ir, x, batch), merged_size(ir, x, rows),
                    merged_size(ir, x, columns));
}

/* The result has the labels of `wanted`, in that order if it comes cheaply. */
static labelled multiplied(grun_ir *ir, labelled a, labelled b, labels wanted)
{
    layout l = best_layout(a, b, wanted);
    grun_matmul_attrs attrs = { .transpose_a = flips(l.a, l.batch, l.rows, l.inner),
                                .transpose_b = flips(l.b, l.batch, l.inner, l.columns) };
    grun_value *right = attrs.transpose_b ? as_matrices(ir, l.b, l.batch, l.columns, l.inner)
                                          : as_matrices(ir, l.b, l.batch, l.inner, l.columns);
    /* A dense layer keeps its leading dimensions, so that no reshape parts it from its bias. */
    if (!l.batch.count && !attrs.transpose_a && l.rows.count > 1) {
        int last = l.rows.at[l.rows.count - 1];
        l.batch = without(l.rows, last);
        l.rows = single(last);
    }
    grun_value *left = attrs.transpose_a ? as_matrices(ir, l.a, l.batch, l.inner, l.rows)
                                         : as_matrices(ir, l.a, l.batch, l.rows, l.inner);
    labelled product = { GRUN_EMIT_WITH(ir, matmul, &attrs, left, right),
                         stacked(l.batch, l.rows, l.columns) };
    if (l.rows.count != 1 || l.columns.count != 1)
        product.value = reshaped(ir, product.value, sizes_of(ir, product, l.batch),
                                 sizes_of(ir, l.a, l.rows), sizes_of(ir, l.b, l.columns));
    return product;
}

grun_value *grun_ir_einsum(grun_ir *ir, grun_string equation, grun_value *const *operands,
                           int count)
{
    labelled *terms = grun_ir_alloc(ir, (size_t)count, sizeof *terms);
    label_set *later = grun_ir_alloc(ir, (size_t)count, sizeof *later);
    if (!terms || !later)
        return &ir->dummy;
    for (int k = 0; k < count && ir->status == GRUN_OK; k++)
        terms[k] = grun_einsum_operand(ir, &equation, operands[k], k);
    if (ir->status != GRUN_OK)
        return &ir->dummy;
    labels result = grun_einsum_result(ir, equation, terms, count);
    later[count - 1] = set_of(result);
    for (int k = count - 1; k > 0; k--)
        later[k - 1] = later[k] | set_of(terms[k].labels);

    labelled total = summed(ir, take_diagonals(ir, terms[0]), later[0]);
    for (int k = 1; k < count && ir->status == GRUN_OK; k++) {
        labelled next = summed(ir, take_diagonals(ir, terms[k]), later[k] | set_of(total.labels));
        labels both = join(total.labels, next.labels), kept = among(both, later[k]);
        if (kept.count > GRUN_MAX_RANK)
            return grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "a product's rank is over %d",
                                GRUN_MAX_RANK);
        agree(ir, &total, &next, set_of(total.labels) & set_of(next.labels));
        total = multiplied(ir, total, next, k == count - 1 ? among(result, later[k]) : kept);
    }
    if (ir->status != GRUN_OK)
        return &ir->dummy;
    total = permuted(ir, make_diagonals(ir, total, result), result);
    return grun_ir_cast(ir, total.value, operands[0]->fact.dtype);
}
