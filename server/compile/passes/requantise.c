/* Moves into a product of bytes what makes floats of its sums, what makes bytes of those, and a
 * quantised sum with other bytes. Each Quantise still rounds, but the scales before it are merged,
 * so a result that was all but halfway between two steps may take the other. */
#include <math.h>

#include "kernels/math/elementwise.h"
#include "server/compile/compose/compose.h"
#include "server/compile/deduce.h"
#include "server/compile/passes/quantised.h"

#define MOST_TABULATED_OPS 32

/* A product taken apart, to be added again with more to do. */
typedef struct product {
    const grun_ir_node *node;
    grun_byte_attrs attrs;
    grun_value *offsets, *scale, *bias, *residual;
    int64_t columns;
} product;

/* Whether `value` is a product of that type with one use and no residual. */
static bool take_apart(const grun_value *value, grun_dtype dtype, product *out)
{
    const grun_ir_node *node = value->producer;
    const grun_shape *shape = &value->fact.shape;
    if (!node || (node->op != &grun_op_byte_conv && node->op != &grun_op_byte_matmul) ||
        value->fact.dtype != dtype || value->uses != 1 || shape->rank < 1)
        return false;
    *out = (product){ node, *(const grun_byte_attrs *)node->attrs,
                      .columns = shape->dims[shape->rank - 1] };
    grun_value **next = node->in + 4;
    out->offsets = out->attrs.has_offsets ? *next++ : NULL;
    out->scale = out->attrs.epilogue.has_scale ? *next++ : NULL;
    out->bias = out->attrs.epilogue.has_bias ? *next : NULL;
    return out->columns > 0 && !out->attrs.epilogue.has_residual;
}

static grun_value *put_together(grun_ir *ir, product *p)
{
    grun_value *const *own = p->node->in;
    grun_value *in[GRUN_BYTE_INPUTS] = { own[0], own[1], own[2], own[3] };
    grun_ir_call call = { p->node->op, &p->attrs, sizeof p->attrs, in, 4 };
    grun_value *extras[] = { p->offsets, p->scale, p->bias, p->residual };
    for (size_t i = 0; i < GRUN_COUNT(extras); i++)
        if (extras[i])
            in[call.inputs++] = extras[i];
    p->attrs.has_offsets = p->offsets != NULL;
    p->attrs.epilogue.has_scale = p->scale != NULL;
    p->attrs.epilogue.has_residual = p->residual != NULL;
    ir->origin = p->node->origin;
    return grun_ir_add_one(ir, &call);
}

/* ---- To floats */

/* An operand that has one number for all columns or for each, as a vector; or NULL. */
static grun_value *by_columns(grun_ir *ir, const product *p, grun_value *operand)
{
    const grun_shape *shape = &operand->fact.shape;
    int64_t count = grun_shape_count(shape);
    if (count < 1 || shape->rank > p->node->out->fact.shape.rank ||
        (count != 1 && (count != p->columns || shape->dims[shape->rank - 1] != count)))
        return NULL;
    operand = grun_ir_flat(ir, operand);
    return count == p->columns ? operand
                               : GRUN_EMIT(ir, broadcast, operand, GRUN_INTS(ir, p->columns));
}

static grun_value *convert(grun_ir *ir, const grun_ir_node *node)
{
    product p;
    if (node->op == &grun_op_cast && node->out->fact.dtype == GRUN_F32 &&
        take_apart(node->in[0], GRUN_I32, &p)) {
        p.attrs.result = GRUN_F32;
        return put_together(ir, &p);
    }
    if (node->op == &grun_op_add && take_apart(node->in[0], GRUN_I32, &p) && !p.offsets)
        return (p.offsets = by_columns(ir, &p, node->in[1])) ? put_together(ir, &p) : NULL;
    if (node->op == &grun_op_mul && take_apart(node->in[0], GRUN_F32, &p) && !p.scale)
        return (p.scale = by_columns(ir, &p, node->in[1])) ? put_together(ir, &p) : NULL;
    return NULL;
}

void grun_scale_sums(grun_ir *ir)
{
    grun_ir_replace_each(ir, convert);
}

/* ---- To bytes */

static grun_value *round_product(grun_ir *ir, const grun_coding *to)
{
    product p;
    grun_epilogue *epilogue = &p.attrs.epilogue;
    if (!take_apart(to->in[0], GRUN_F32, &p) || epilogue->activation > GRUN_ACTIVATION_CLAMP ||
        !p.scale)
        return NULL;
    p.scale = GRUN_EMIT(ir, div, p.scale, to->in[1]);
    p.bias = p.bias ? GRUN_EMIT(ir, div, p.bias, to->in[1]) : NULL;
    epilogue->low /= to->scale;
    epilogue->high /= to->scale;
    p.attrs.result = to->dtype;
    p.attrs.zero = to->zero;
    return put_together(ir, &p);
}

static float clamp(float x, float low, float high)
{
    return fminf(fmaxf(x, low), high);
}

/* Takes a Max and then a Min with a number off a value, where they have one use. */
static const grun_value *unclamped(const grun_value *value, float *low, float *high)
{
    const grun_op *ops[] = { &grun_op_min, &grun_op_max };
    float *bounds[] = { high, low };
    for (size_t i = 0; i < GRUN_COUNT(ops); i++) {
        const grun_ir_node *node = grun_made_by(value, ops[i]);
        double bound;
        if (node && value->uses == 1 && grun_is_number(node->in[1], node->in[0], &bound) &&
            !isnan(bound)) {
            *bounds[i] = (float)bound;
            value = node->in[0];
        }
    }
    return value;
}

/* Tries a sum with `term` as the product. */
static grun_value *blend_either(grun_ir *ir, const grun_value *term, const grun_value *other,
                                const grun_coding *to, grun_blend blend)
{
    grun_coding own, residual;
    product p;
    if (term->uses != 1 || !grun_is_coding(term, &grun_op_dequantise, &own) ||
        !grun_is_coding(other, &grun_op_dequantise, &residual) || residual.dtype != GRUN_U8 ||
        !take_apart(own.in[0], GRUN_U8, &p) || p.attrs.zero != own.zero ||
        !grun_shape_equal(&term->fact.shape, &other->fact.shape))
        return NULL;
    grun_epilogue *epilogue = &p.attrs.epilogue;
    float least = (float)-own.zero, most = least + UINT8_MAX;
    epilogue->low = epilogue->activation ? clamp(epilogue->low, least, most) : least;
    epilogue->high = epilogue->activation ? clamp(epilogue->high, least, most) : most;
    epilogue->activation = GRUN_ACTIVATION_CLAMP;
    blend.product = own.scale / to->scale;
    blend.residual = residual.scale / to->scale;
    blend.bias = blend.residual * (float)-residual.zero;
    p.attrs.blend = blend;
    p.attrs.result = to->dtype;
    p.attrs.zero = to->zero;
    p.residual = residual.in[0];
    return put_together(ir, &p);
}

static grun_value *blend_residual(grun_ir *ir, const grun_coding *to)
{
    grun_blend blend = { .low = -INFINITY, .high = INFINITY };
    const grun_value *sum = unclamped(to->in[0], &blend.low, &blend.high);
    const grun_ir_node *add = grun_made_by(sum, &grun_op_add);
    if (!add || sum->uses != 1)
        return NULL;
    blend.low /= to->scale;
    blend.high /= to->scale;
    grun_value *fused = blend_either(ir, add->in[0], add->in[1], to, blend);
    return fused ? fused : blend_either(ir, add->in[1], add->in[0], to, blend);
}

/* The codes that `value` was made of, if quantising it would give them back; or NULL. */
static grun_value *same_codes(const grun_value *value, const grun_coding *to)
{
    grun_coding from;
    return grun_is_coding(value, &grun_op_dequantise, &from) && grun_codings_agree(&from, to)
               ? from.in[0]
               : NULL;
}

/* A formula whose one variable is some codes. */
typedef struct formula {
    const grun_value *result;
    grun_value *codes;
    int ops_left;
} formula;

/* A constant that holds `value` for each code, or NULL if it depends on anything else. */
static grun_value *tabulate(grun_ir *ir, grun_value *value, formula *f)
{
    double number;
    if (grun_is_number(value, f->result, &number))
        return grun_ir_only(ir, value);
    const grun_ir_node *node = value->producer;
    grun_dtype dtype = value->fact.dtype;
    if (value != f->result && (dtype == GRUN_U8 || dtype == GRUN_I8)) {
        node = grun_made_by(value, &grun_op_byte_map);
        grun_value *codes = node ? node->in[0] : value;
        if (f->codes && f->codes != codes)
            return NULL;
        f->codes = codes;
        return node ? node->in[1]
                    : grun_ir_cast(ir, grun_ir_count_to(ir, grun_ir_int(ir, UINT8_MAX + 1)), dtype);
    }
    grun_value *in[3];
    if (!node || !node->op->elementwise || f->ops_left-- <= 0)
        return NULL;
    for (int i = 0; i < node->inputs; i++)
        if (!(in[i] = tabulate(ir, node->in[i], f)))
            return NULL;
    grun_ir_node copy = *node;
    copy.in = in;
    grun_value *table =
        grun_is_stand_in(node->op) ? grun_ir_spell_out(ir, &copy) : grun_ir_redo(ir, node, in);
    return grun_fact_known(&table->fact) ? table : NULL;
}

/* An activation between two quantisations is a table, which rounds exactly as its ops do. */
static grun_value *look_up(grun_ir *ir, grun_value *result)
{
    formula f = { result, .ops_left = MOST_TABULATED_OPS };
    grun_value *table = tabulate(ir, result, &f);
    if (!table || !f.codes || !grun_shape_equal(&f.codes->fact.shape, &result->fact.shape))
        return NULL;
    return GRUN_EMIT(ir, byte_map, f.codes, table);
}

/* Parts whose scales differ are each quantised again, and joined as bytes. */
static grun_value *join_bytes(grun_ir *ir, const grun_coding *to)
{
    const grun_ir_node *join = grun_made_by(to->in[0], &grun_op_concat);
    if (!join || join->out->uses != 1)
        return NULL;
    grun_value **in = grun_ir_alloc(ir, (size_t)join->inputs, sizeof(grun_value *));
    if (!in)
        return NULL;
    in[0] = join->in[0];
    for (int i = 1; i < join->inputs; i++) {
        in[i] = same_codes(join->in[i], to);
        if (in[i])
            continue;
        grun_value *codes = GRUN_EMIT(ir, quantise, join->in[i], to->in[1], to->in[2]);
        in[i] = look_up(ir, codes);
        in[i] = in[i] ? in[i] : codes;
    }
    return grun_ir_redo(ir, join, in);
}

static grun_value *requantise(grun_ir *ir, const grun_ir_node *node)
{
    grun_coding to;
    if (node->op != &grun_op_quantise || !grun_is_coding(node->out, node->op, &to))
        return NULL;
    grun_value *codes = same_codes(to.in[0], &to);
    codes = codes ? codes : round_product(ir, &to);
    codes = codes ? codes : look_up(ir, node->out);
    codes = codes ? codes : blend_residual(ir, &to);
    return codes ? codes : join_bytes(ir, &to);
}

static grun_value *spell_out(grun_ir *ir, const grun_ir_node *node)
{
    return grun_is_stand_in(node->op) ? grun_ir_spell_out(ir, node) : NULL;
}

void grun_requantise(grun_ir *ir)
{
    grun_ir_replace_each(ir, requantise);
    grun_ir_sweep(ir);
    grun_ir_replace_each(ir, spell_out);
}
