/* Comparisons, tests of floats, logic and selection. */
#include <math.h>

#include "kernels/math/elementwise.h"
#include "server/compile/compose/arithmetic.h"
#include "server/dialects/tensorflow/guards.h"

/* Whether two shapes broadcast whatever their unknown parts turn out to be. */
static bool sure_to_broadcast(const grun_shape *a, const grun_shape *b)
{
    if (a->rank < 0 || b->rank < 0)
        return grun_shape_count(a) == 1 || grun_shape_count(b) == 1;
    for (int back = 1; back <= GRUN_MIN(a->rank, b->rank); back++) {
        int64_t x = a->dims[a->rank - back], y = b->dims[b->rank - back];
        if (x != 1 && y != 1 && (x != y || x == GRUN_UNKNOWN_DIM))
            return false;
    }
    return true;
}

/* Equal or NotEqual, but operands that do not broadcast are simply unequal, which a scalar says. */
typedef struct lenient_attrs {
    const grun_op *comparison;
} lenient_attrs;

static grun_status infer_lenient(grun_infer *op, grun_error *err)
{
    const grun_shape *a = &op->in[0].shape, *b = &op->in[1].shape;
    op->out[0].dtype = GRUN_BOOL;
    if (sure_to_broadcast(a, b))
        return grun_shape_broadcast(a, b, &op->out[0].shape, err);
    if (!grun_shape_known(a) || !grun_shape_known(b))
        op->out[0].shape = grun_shape_unknown(GRUN_UNKNOWN_RANK);
    return GRUN_OK;
}

static grun_status write_unequal(const grun_args *args, __attribute__((unused)) grun_error *err)
{
    const lenient_attrs *attrs = args->params;
    *(uint8_t *)args->out[0] = attrs->comparison == &grun_op_not_equal;
    return GRUN_OK;
}

static grun_status prepare_lenient(grun_prepare *op, grun_error *err)
{
    const lenient_attrs *attrs = op->attrs;
    if (sure_to_broadcast(&op->in[0].shape, &op->in[1].shape)) {
        op->op = attrs->comparison;
        return attrs->comparison->prepare(op, err);
    }
    op->kernel = write_unequal;
    op->params = attrs;
    return GRUN_OK;
}

static const grun_op grun_op_lenient_comparison = {
    .name = "LenientComparison",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .traits = GRUN_OP_WIDENS,
    .infer = infer_lenient,
    .prepare = prepare_lenient,
};

static grun_value *equality(grun_tf_call *op)
{
    grun_value *x = op->in[0], *y = op->in[1];
    /* The lenient op relies on the core op to refuse operands of two types. */
    if (grun_tf_bool(op, "incompatible_shape_error", true) || x->fact.dtype != y->fact.dtype ||
        sure_to_broadcast(&x->fact.shape, &y->fact.shape))
        return grun_tf_direct(op);
    return GRUN_EMIT_WITH(op->ir, lenient_comparison, &(lenient_attrs){ op->row->core }, x, y);
}

static grun_value *swapped(grun_tf_call *op)
{
    return GRUN_EMIT_OP(op->ir, op->row->core, NULL, 0, op->in[1], op->in[0]);
}

static grun_value *approximately_equal(grun_tf_call *op)
{
    grun_value *x = op->in[0], *y = grun_tf_matching(op, op->in[1], "the second operand", x, 0);
    grun_value *distance = GRUN_EMIT(op->ir, abs, GRUN_EMIT(op->ir, sub, x, y));
    double tolerance = grun_tf_float(op, "tolerance", 1e-5F);
    return GRUN_EMIT(op->ir, less_equal, distance, grun_ir_like(op->ir, x, tolerance));
}

static grun_value *is_nan(grun_tf_call *op)
{
    return GRUN_EMIT(op->ir, not_equal, op->in[0], op->in[0]);
}

/* The core op of |x| and infinity. */
static grun_value *against_infinity(grun_tf_call *op)
{
    grun_value *size = GRUN_EMIT(op->ir, abs, op->in[0]);
    return GRUN_EMIT_OP(op->ir, op->row->core, NULL, 0, size, grun_ir_like(op->ir, size, INFINITY));
}

static grun_value *select_rows(grun_tf_call *op)
{
    grun_value *yes = op->in[1], *no = grun_tf_matching(op, op->in[2], "the alternative", yes, 0);
    grun_value *condition =
        grun_tf_matching(op, op->in[0], "the condition", yes, GRUN_TF_OR_SCALAR | GRUN_TF_OR_ROWS);
    return GRUN_EMIT(op->ir, select, condition, yes, no);
}

const grun_tf_op grun_tf_logic_ops[] = {
    { "Equal", "T T -> bool", equality, &grun_op_equal },
    { "NotEqual", "T T -> bool", equality, &grun_op_not_equal },
    { "Less", "T T -> bool", grun_tf_direct, &grun_op_less },
    { "LessEqual", "T T -> bool", grun_tf_direct, &grun_op_less_equal },
    { "Greater", "T T -> bool", swapped, &grun_op_less },
    { "GreaterEqual", "T T -> bool", swapped, &grun_op_less_equal },
    { "ApproximateEqual", "T T -> bool", approximately_equal },
    { "IsNan", "T -> bool", is_nan },
    { "IsInf", "T -> bool", against_infinity, &grun_op_equal },
    { "IsFinite", "T -> bool", against_infinity, &grun_op_less },
    { "LogicalAnd", "bool bool -> bool", grun_tf_direct, &grun_op_bit_and },
    { "LogicalOr", "bool bool -> bool", grun_tf_direct, &grun_op_bit_or },
    { "LogicalNot", "bool -> bool", grun_tf_direct, &grun_op_invert },
    { "Select", "bool T T -> T", select_rows },
    { "SelectV2", "bool T T -> T", grun_tf_direct, &grun_op_select },
    { 0 },
};
