/* Matrix products and determinants. */
#include <math.h>

#include "kernels/math/linear.h"
#include "kernels/nn/nn.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/compile/compose/einsum.h"
#include "server/dialects/onnx/operands.h"

/* A vector is a row on the left and a column on the right, and the result lacks that dimension. */
static grun_value *product(grun_ir *ir, grun_value *a, grun_value *b, grun_matmul_attrs attrs)
{
    bool is_row = a->fact.shape.rank == 1, is_column = b->fact.shape.rank == 1;
    attrs.transpose_a &= !is_row;
    a = is_row ? GRUN_EMIT(ir, expand_dims, a, GRUN_INTS(ir, 0)) : a;
    b = is_column ? GRUN_EMIT(ir, expand_dims, b, GRUN_INTS(ir, 1)) : b;
    grun_value *y = GRUN_EMIT_WITH(ir, matmul, &attrs, a, b);
    y = is_row ? GRUN_EMIT(ir, squeeze, y, GRUN_INTS(ir, -2)) : y;
    return is_column ? GRUN_EMIT(ir, squeeze, y, GRUN_INTS(ir, -1)) : y;
}

static grun_value *matmul(grun_onnx_call *op)
{
    return product(op->ir, op->in[0], op->in[1], (grun_matmul_attrs){ 0 });
}

/* Whether `part` may broadcast to `whole`, for all that is known. */
static bool fits_within(const grun_shape *part, const grun_shape *whole)
{
    grun_shape both;
    grun_error ignored;
    return grun_shape_broadcast(part, whole, &both, &ignored) == GRUN_OK &&
           grun_shape_compatible(&both, whole);
}

/* The compiler moves the factor and the sum into the product's epilogue. */
static grun_value *gemm(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    double alpha = grun_onnx_float(op, "alpha", 1), beta = grun_onnx_float(op, "beta", 1);
    grun_matmul_attrs attrs = { .transpose_a = grun_onnx_int(op, "transA", 0) != 0,
                                .transpose_b = grun_onnx_int(op, "transB", 0) != 0 };
    grun_value *a = grun_onnx_wide_input(op, 0);
    a = op->opset < 29 ? grun_ir_ranked(ir, a, "the first matrix", 2) : a;
    grun_value *b = grun_ir_ranked(ir, grun_onnx_wide_input(op, 1), "the second matrix", 2);
    grun_value *y = product(ir, a, b, attrs);
    if (grun_dtype_is_integer(y->fact.dtype) && (alpha != rint(alpha) || beta != rint(beta)))
        y = grun_ir_cast(ir, y, GRUN_F64);
    y = grun_ir_scaled(ir, y, alpha);
    if (op->in[2] && beta != 0) {
        grun_value *bias = grun_ir_cast_like(ir, grun_onnx_wide_input(op, 2), y);
        if (!fits_within(&bias->fact.shape, &y->fact.shape))
            return grun_onnx_invalid(op, "a bias of shape %s does not fit a product of shape %s",
                                     grun_shape_text(&bias->fact.shape).text,
                                     grun_shape_text(&y->fact.shape).text);
        y = GRUN_EMIT(ir, add, y, grun_ir_scaled(ir, bias, beta));
    }
    return grun_ir_cast_like(ir, y, op->in[0]);
}

/* (rows [M, K], weights [G, K, N], groups [M, S], biases [G, N]). Every row meets every group, and
 * the results are then picked: gathering the weights instead would copy a matrix for each pick. */
static grun_value *grouped_matmul(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *rows = grun_ir_ranked(ir, grun_onnx_wide_input(op, 0), "the input", 2);
    grun_value *weights = grun_ir_ranked(ir, grun_onnx_wide_input(op, 1), "the weights", 3);
    grun_value *groups = grun_ir_ranked(ir, op->in[2], "the group indices", 2);
    grun_matmul_attrs attrs = { .transpose_b = grun_onnx_int(op, "transB", 0) != 0 };
    grun_value *all =
        GRUN_EMIT(ir, transpose, product(ir, rows, weights, attrs), GRUN_INTS(ir, 1, 0, 2));
    if (op->in[3])
        all =
            GRUN_EMIT(ir, add, all, grun_ir_ranked(ir, grun_onnx_wide_input(op, 3), "the bias", 2));
    grun_value *y = GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ .batch_dims = 1 }, all, groups,
                                   grun_ir_int(ir, 1));
    return grun_ir_cast_like(ir, y, op->in[0]);
}

static grun_value *einsum(grun_onnx_call *op)
{
    grun_string equation = grun_onnx_string(op, grun_onnx_required(op, "equation"));
    return grun_ir_einsum(op->ir, equation, op->in, op->inputs);
}

const grun_onnx_op grun_onnx_matrix_ops[] = {
    { "MatMul", 2, 2, "", matmul },
    { "Gemm", 2, 3, "alpha beta transA transB", gemm },
    { "GroupedMatMul", 3, 4, "transB", grouped_matmul },
    { "Det", 1, 1, "", grun_onnx_direct, &grun_op_determinant },
    { "Einsum", 1, GRUN_ANY_COUNT, "equation", einsum },
    { 0 },
};
