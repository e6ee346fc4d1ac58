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

/* Labels number the letters, and then the dimensions of an ellipsis from its last. */
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
#define LETTERS 52
#define LABELS (LETTERS + GRUN_MAX_RANK)
#define TYPICAL_DIM 32 /* stands for an unknown one in estimates */

typedef uint64_t label_set;
#define BIT(label) ((label_set)1 << (label))

typedef struct labels {
    int32_t count;
    uint8_t at[2 * GRUN_MAX_RANK];
} labels;

/* A value with a label for each dimension. */
typedef struct term {
    grun_value *value;
    labels labels;
} term;

static label_set set_of(labels list)
{
    label_set set = 0;
    for (int i = 0; i < list.count; i++)
        set |= BIT(list.at[i]);
    return set;
}

static int place_of(labels list, int label)
{
    int place = 0;
    while (place < list.count && list.at[place] != label)
        place++;
    return place;
}

/* Those of `set`, once each, in their order in `list`. */
static labels among(labels list, label_set set)
{
    labels chosen = { 0 };
    for (int i = 0; i < list.count; set &= ~BIT(list.at[i++]))
        if (set & BIT(list.at[i]))
            chosen.at[chosen.count++] = list.at[i];
    return chosen;
}

static labels join(labels first, labels second)
{
    for (int i = 0; i < second.count; i++)
        first.at[first.count++] = second.at[i];
    return first;
}

static labels single(int label)
{
    return (labels){ 1, { (uint8_t)label } };
}

/* `list`, with the last use of a label taken out. */
static labels without(labels list, int label)
{
    int place = list.count - 1;
    while (list.at[place] != label)
        place--;
    memmove(&list.at[place], &list.at[place + 1], (size_t)(--list.count - place));
    return list;
}

/* A label that is used twice, or -1. */
static int repeated(labels list)
{
    for (int i = 0; i < list.count; i++)
        if (place_of(list, list.at[i]) < i)
            return list.at[i];
    return -1;
}

static int64_t dim_of(term x, int label)
{
    const grun_shape *shape = &x.value->fact.shape;
    int place = place_of(x.labels, label);
    return place < shape->rank ? shape->dims[place] : GRUN_UNKNOWN_DIM;
}

/* Checking sizes. */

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
static void agree(grun_ir *ir, term *a, term *b, label_set shared)
{
    bool proven = a != b;
    for (int label = 0; label < LETTERS; label++)
        if (shared & BIT(label))
            proven &= dim_of(*a, label) >= 0 && dim_of(*a, label) == dim_of(*b, label);
    if (proven)
        return;
    term *viewed = grun_fact_known(&b->value->fact) ? a : b, *other = viewed == a ? b : a;
    agreement attrs = { { viewed->labels, other->labels } };
    grun_value *shape = GRUN_EMIT_WITH(ir, shape, &(grun_shape_attrs){ GRUN_I64 }, other->value);
    viewed->value = GRUN_EMIT_WITH(ir, agreement, &attrs, viewed->value, shape);
}

/* Rearranging one term. */

static term permuted(grun_ir *ir, term x, labels order)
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
    return (term){ x.value, order };
}

static bool same(labels a, labels b)
{
    return a.count == b.count && !memcmp(a.at, b.at, (size_t)a.count);
}

/* Whether the elements are in that order already. Dimensions of 1 can be anywhere. */
static bool lies_as(term x, labels order)
{
    label_set wide = 0;
    for (int i = 0; i < x.labels.count; i++)
        if (dim_of(x, x.labels.at[i]) != 1)
            wide |= BIT(x.labels.at[i]);
    return same(among(x.labels, wide), among(order, wide));
}

static grun_value *places_of(grun_ir *ir, term x, labels group)
{
    int64_t places[GRUN_COUNT(group.at)];
    for (int i = 0; i < group.count; i++)
        places[i] = place_of(x.labels, group.at[i]);
    return grun_ir_ints(ir, places, group.count);
}

/* A vector of the sizes of some labels. */
static grun_value *sizes_of(grun_ir *ir, term x, labels group)
{
    grun_value *shape = GRUN_EMIT_WITH(ir, shape, &(grun_shape_attrs){ GRUN_I64 }, x.value);
    return GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ 0 }, shape, places_of(ir, x, group),
                          grun_ir_int(ir, 0));
}

static grun_value *merged_size(grun_ir *ir, term x, labels group)
{
    return GRUN_EMIT_WITH(ir, reduce_prod, &(grun_reduce_attrs){ .keep_dims = true },
                          sizes_of(ir, x, group), grun_ir_int(ir, 0));
}

static grun_value *reshaped(grun_ir *ir, grun_value *x, grun_value *batch, grun_value *rows,
                            grun_value *columns)
{
    return GRUN_EMIT(ir, reshape, x,
                     GRUN_EMIT(ir, concat, grun_ir_int(ir, 0), batch, rows, columns));
}

static term summed(grun_ir *ir, term x, label_set kept)
{
    labels dropped = among(x.labels, ~kept);
    if (dropped.count)
        x.value = GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ 0 }, x.value,
                                 places_of(ir, x, dropped));
    return (term){ x.value, among(x.labels, kept) };
}

static term take_diagonals(grun_ir *ir, term x)
{
    if (repeated(x.labels) >= 0)
        agree(ir, &x, &x, 0);
    for (int label; (label = repeated(x.labels)) >= 0;) {
        labels rest = join(without(without(x.labels, label), label), single(label));
        grun_value *matrices = permuted(ir, x, join(rest, single(label))).value;
        x = (term){ GRUN_EMIT_WITH(ir, get_diagonals, &(grun_diagonals_attrs){ 0 }, matrices,
                                   grun_ir_int(ir, 0), grun_ir_scalar(ir, matrices->fact.dtype, 0)),
                    rest };
    }
    return x;
}

static term make_diagonals(grun_ir *ir, term x, labels result)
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

/* Multiplying two terms. */

/* [batch, rows, inner] times [batch, inner, columns] */
typedef struct layout {
    term a, b;
    labels batch, rows, inner, columns;
} layout;

static labels stacked(labels batch, labels rows, labels columns)
{
    return join(batch, join(rows, columns));
}

static double elements_of(term x, labels group)
{
    double elements = 1;
    for (int i = 0; i < group.count; i++)
        elements *= dim_of(x, group.at[i]) < 0 ? TYPICAL_DIM : (double)dim_of(x, group.at[i]);
    return elements;
}

/* A constant is transposed only once, and a product's own transposition is part of its packing. */
static double operand_cost(term x, labels batch, labels rows, labels columns)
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
static layout best_layout(term a, term b, labels wanted)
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
static bool flips(term x, labels batch, labels rows, labels columns)
{
    if (lies_as(x, stacked(batch, rows, columns)))
        return false;
    return lies_as(x, stacked(batch, columns, rows)) ||
           (!grun_fact_known(&x.value->fact) &&
            set_of(rows) & BIT(x.labels.at[x.labels.count - 1]));
}

static grun_value *as_matrices(grun_ir *ir, term x, labels batch, labels rows, labels columns)
{
    labels order = stacked(batch, rows, columns);
    term moved = lies_as(x, order) ? x : permuted(ir, x, order);
    if (rows.count == 1 && columns.count == 1 && same(moved.labels, order))
        return moved.value;
    return reshaped(ir, moved.value, sizes_of(ir, x, batch), merged_size(ir, x, rows),
                    merged_size(ir, x, columns));
}

/* The result has the labels of `wanted`, in that order if it comes cheaply. */
static term multiplied(grun_ir *ir, term a, term b, labels wanted)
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
    term product = { GRUN_EMIT_WITH(ir, matmul, &attrs, left, right),
                     stacked(l.batch, l.rows, l.columns) };
    if (l.rows.count != 1 || l.columns.count != 1)
        product.value = reshaped(ir, product.value, sizes_of(ir, product, l.batch),
                                 sizes_of(ir, l.a, l.rows), sizes_of(ir, l.b, l.columns));
    return product;
}

/* Reading the equation. */

/* A term as it is written. */
typedef struct pattern {
    labels letters;
    int ellipsis; /* how many letters come before it; -1 if there is none */
} pattern;

static bool skip(grun_string *text, const char *token)
{
    for (; text->size && *text->data == ' '; text->size--)
        text->data++;
    size_t size = strlen(token);
    if (text->size < size || (size && memcmp(text->data, token, size) != 0))
        return false;
    *text = (grun_string){ text->data + size, text->size - size };
    return true;
}

static pattern read_pattern(grun_ir *ir, grun_string *text)
{
    pattern read = { .ellipsis = -1 };
    for (;;) {
        if (read.ellipsis < 0 && skip(text, "..."))
            read.ellipsis = read.letters.count;
        int label = 0;
        while (label < LETTERS && !skip(text, (char[]){ letters[label], 0 }))
            label++;
        if (label == LETTERS)
            return read;
        if (read.letters.count == GRUN_MAX_RANK) {
            grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "a term has over %d labels", GRUN_MAX_RANK);
            return read;
        }
        read.letters = join(read.letters, single(label));
    }
}

/* The labels of a pattern whose ellipsis stands for `spread` dimensions. */
static labels expand(pattern written, int spread)
{
    labels all = { 0 };
    for (int i = 0; i <= written.letters.count; i++) {
        for (int k = spread; i == written.ellipsis && k--;)
            all = join(all, single(LETTERS + k));
        if (i < written.letters.count)
            all = join(all, single(written.letters.at[i]));
    }
    return all;
}

static term read_operand(grun_ir *ir, grun_string *text, grun_value *x, int number)
{
    pattern written = read_pattern(ir, text);
    int named = written.letters.count;
    if (x->fact.shape.rank < 0 && written.ellipsis >= 0)
        return (term){ grun_ir_fail(ir, GRUN_UNIMPLEMENTED,
                                    "operand %d has an ellipsis, so its rank must be known",
                                    number) };
    if (x->fact.shape.rank < 0)
        x = GRUN_EMIT(ir, ensure_shape, x, grun_ir_ints(ir, grun_shape_unknown(named).dims, named));
    int spread = x->fact.shape.rank - named;
    if (spread < 0 || (spread && written.ellipsis < 0))
        return (term){ grun_ir_fail(ir, GRUN_INVALID_ARGUMENT,
                                    "operand %d has shape %s, but the equation gives it %d labels",
                                    number, grun_shape_text(&x->fact.shape).text, named) };
    return (term){ grun_dtype_is_half(x->fact.dtype) ? grun_ir_cast(ir, x, GRUN_F32) : x,
                   expand(written, spread) };
}

/* Without an arrow, the result has the ellipsis and then the letters that are used once. */
static labels read_result(grun_ir *ir, grun_string text, const term *terms, int count)
{
    label_set used = 0, reused = 0;
    for (int k = 0; k < count; k++)
        for (int i = 0; i < terms[k].labels.count; i++) {
            reused |= used & BIT(terms[k].labels.at[i]);
            used |= BIT(terms[k].labels.at[i]);
        }
    pattern written = { 0 };
    if (skip(&text, "->"))
        written = read_pattern(ir, &text);
    else
        for (int label = 0; label < LETTERS && written.letters.count <= GRUN_MAX_RANK; label++)
            if (used & ~reused & BIT(label))
                written.letters = join(written.letters, single(label));

    int spread = __builtin_popcountll(used >> LETTERS);
    labels unknown = among(written.letters, ~used);
    if (text.size)
        grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "the equation should end before \"%.*s\"",
                     (int)GRUN_MIN(text.size, 40), text.data);
    else if (unknown.count)
        grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "no operand has the result's label '%c'",
                     letters[unknown.at[0]]);
    else if (spread && written.ellipsis < 0)
        grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "the result needs an ellipsis, as an operand has");
    else if (spread + written.letters.count > GRUN_MAX_RANK)
        grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "the result's rank is over %d", GRUN_MAX_RANK);
    return ir->status == GRUN_OK ? expand(written, spread) : (labels){ 0 };
}

grun_value *grun_ir_einsum(grun_ir *ir, grun_string equation, grun_value *const *operands,
                           int count)
{
    term *terms = grun_ir_alloc(ir, (size_t)count, sizeof *terms);
    label_set *later = grun_ir_alloc(ir, (size_t)count, sizeof *later);
    if (!terms || !later)
        return &ir->dummy;
    for (int k = 0; k < count; k++) {
        if (k && !skip(&equation, ","))
            return grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "the equation has no term %d", k);
        terms[k] = read_operand(ir, &equation, operands[k], k);
    }
    labels result = read_result(ir, equation, terms, count);
    later[count - 1] = set_of(result);
    for (int k = count - 1; k > 0; k--)
        later[k - 1] = later[k] | set_of(terms[k].labels);

    term total = summed(ir, take_diagonals(ir, terms[0]), later[0]);
    for (int k = 1; k < count && ir->status == GRUN_OK; k++) {
        term next = summed(ir, take_diagonals(ir, terms[k]), later[k] | set_of(total.labels));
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
