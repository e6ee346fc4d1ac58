/* Recognises GELU, swish and hard swish in float32, however their arithmetic is arranged.
 *
 * Each is x times a gate, and a gate is a line in one function of a polynomial in x. So a candidate
 * is multiplied out into that form, and its coefficients are compared with those of each
 * activation. The single op rounds differently, and GELU gives 0 for -infinity. */
#include <math.h>

#include "kernels/math/elementwise.h"
#include "server/compile/passes/passes.h"

#define TERMS 4
#define MAX_VISITS 48
#define MAX_FACTOR_DEPTH 3
#define TOLERANCE 1e-6 /* relative: exporters write constants to seven digits or more */

typedef struct polynomial {
    double terms[TERMS]; /* by power */
} polynomial;

/* offset(x) + factor(x) * gate(argument(x)). A gate of grun_op_max is a clamp to [low, high]. */
typedef struct form {
    polynomial offset, factor;
    const grun_op *gate; /* NULL in a plain polynomial */
    polynomial argument;
    double low, high;
} form;

#define TANH_SLOPE (M_2_SQRTPI * M_SQRT1_2)

static const struct {
    const grun_op *op;
    form form;
} activations[] = {
    { &grun_op_swish, { { { 0 } }, { { 0, 1 } }, &grun_op_sigmoid, { { 0, 1 } } } },
    { &grun_op_hard_swish, { { { 0 } }, { { 0, 1.0 / 6 } }, &grun_op_max, { { 3, 1 } }, 0, 6 } },
    { &grun_op_hard_swish, { { { 0 } }, { { 0, 1 } }, &grun_op_max, { { 0.5, 1.0 / 6 } }, 0, 1 } },
    { &grun_op_gelu, { { { 0, 0.5 } }, { { 0, 0.5 } }, &grun_op_erf, { { 0, M_SQRT1_2 } } } },
    { &grun_op_gelu, { { { 0 } }, { { 0, 0.5 } }, &grun_op_erfc, { { 0, -M_SQRT1_2 } } } },
    { &grun_op_gelu_tanh,
      { { { 0, 0.5 } },
        { { 0, 0.5 } },
        &grun_op_tanh,
        { { 0, TANH_SLOPE, 0, TANH_SLOPE * 0.044715 } } } },
};

static bool is_constant(const form *f)
{
    return !f->gate && !f->offset.terms[1] && !f->offset.terms[2] && !f->offset.terms[3];
}

/* Fails if the degree grows too high. */
static bool multiply_by(polynomial *p, polynomial q)
{
    polynomial product = { 0 };
    for (int i = 0; i < TERMS; i++)
        for (int j = 0; j < TERMS; j++)
            if (i + j < TERMS)
                product.terms[i + j] += p->terms[i] * q.terms[j];
            else if (p->terms[i] && q.terms[j])
                return false;
    *p = product;
    return true;
}

static bool scale(form *f, polynomial by)
{
    return multiply_by(&f->offset, by) && multiply_by(&f->factor, by);
}

/* Puts a polynomial through a gate. */
static bool enclose(form *f, const grun_op *gate)
{
    if (f->gate)
        return false;
    *f = (form){ { { 0 } }, { { 1 } }, gate, f->offset, -INFINITY, INFINITY };
    return true;
}

static bool near(double a, double b)
{
    return fabs(a - b) <= TOLERANCE * fabs(b);
}

static bool same_polynomial(polynomial p, polynomial q)
{
    for (int i = 0; i < TERMS; i++)
        if (!near(p.terms[i], q.terms[i]))
            return false;
    return true;
}

static bool same_form(const form *a, const form *b)
{
    return a->gate == b->gate && same_polynomial(a->offset, b->offset) &&
           same_polynomial(a->factor, b->factor) && same_polynomial(a->argument, b->argument) &&
           (a->gate != &grun_op_max || (a->low == b->low && a->high == b->high));
}

static bool bound(form *f, const grun_op *op, double limit)
{
    bool is_clamp = f->gate == &grun_op_max && same_polynomial(f->offset, (polynomial){ 0 }) &&
                    same_polynomial(f->factor, (polynomial){ { 1 } });
    if (!is_clamp && !enclose(f, &grun_op_max))
        return false;
    double (*apply)(double, double) = op == &grun_op_max ? fmax : fmin;
    f->low = apply(f->low, limit);
    f->high = apply(f->high, limit);
    return true;
}

/* Makes `a` the result of a binary op. */
static bool combine(const grun_op *op, form *a, form b)
{
    double number = b.offset.terms[0];
    if (op == &grun_op_div)
        return is_constant(&b) && scale(a, (polynomial){ { 1 / number } });
    if (op == &grun_op_sub && !scale(&b, (polynomial){ { -1 } }))
        return false;
    if (b.gate || is_constant(a)) {
        form swapped = *a;
        *a = b;
        b = swapped;
    }
    if (b.gate)
        return false;
    if (op == &grun_op_mul)
        return scale(a, b.offset);
    if (op == &grun_op_min || op == &grun_op_max)
        return is_constant(&b) && bound(a, op, b.offset.terms[0]);
    for (int i = 0; i < TERMS; i++)
        a->offset.terms[i] += b.offset.terms[i];
    return op == &grun_op_add || op == &grun_op_sub;
}

/* Writes `value` as a form in `x`, if it is one. */
static bool expand(const grun_value *value, const grun_value *x, int *visits, form *out)
{
    *out = (form){ .offset.terms[1] = value == x };
    if (value == x)
        return true;
    if (grun_is_number(value, x, out->offset.terms))
        return isfinite(out->offset.terms[0]);
    const grun_ir_node *node = value->producer;
    if (!node || !node->op->elementwise || node->inputs > 2 || value->fact.dtype != GRUN_F32 ||
        ++*visits > MAX_VISITS || !expand(node->in[0], x, visits, out))
        return false;
    if (node->inputs == 1)
        return node->op == &grun_op_neg ? scale(out, (polynomial){ { -1 } })
                                        : enclose(out, node->op);
    form second;
    return expand(node->in[1], x, visits, &second) && combine(node->op, out, second);
}

static const grun_op *activation_of(const grun_value *y, const grun_value *x)
{
    form found;
    if (!expand(y, x, &(int){ 0 }, &found))
        return NULL;
    for (size_t i = 0; i < GRUN_COUNT(activations); i++)
        if (same_form(&found, &activations[i].form))
            return activations[i].op;
    return NULL;
}

/* Tries each factor of `product` as the x of `y`. */
static grun_value *try_factors(grun_ir *ir, const grun_value *y, const grun_value *product,
                               int depth)
{
    const grun_ir_node *node = product->producer;
    if (!depth || !node || (node->op != &grun_op_mul && node->op != &grun_op_div))
        return NULL;
    grun_value *fused = NULL;
    for (int i = 0; i < 2 && !fused; i++) {
        grun_value *x = node->in[i];
        const grun_op *op = x->uses > 1 && !grun_fact_known(&x->fact) ? activation_of(y, x) : NULL;
        fused = op ? GRUN_EMIT_OP(ir, op, NULL, 0, x) : try_factors(ir, y, x, depth - 1);
    }
    return fused;
}

static grun_value *recognise(grun_ir *ir, const grun_ir_node *node)
{
    if (node->op->elementwise && node->out->fact.dtype == GRUN_F32)
        return try_factors(ir, node->out, node->out, MAX_FACTOR_DEPTH);
    return NULL;
}

void grun_fuse_activations(grun_ir *ir)
{
    grun_ir_replace_each(ir, recognise);
}
