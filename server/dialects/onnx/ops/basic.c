/* Ops that compute nothing. */
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/lower.h"

grun_value *grun_onnx_direct(grun_onnx_call *op)
{
    grun_ir_call call = { op->row->core, .in = op->in, .inputs = op->inputs,
                          .outputs = op->outputs };
    grun_ir_add(op->ir, &call, op->out);
    return op->out[0];
}

static grun_value *identity(grun_onnx_call *op)
{
    return op->in[0];
}

static grun_value *vector(grun_onnx_call *op, grun_dtype dtype, const void *items,
                          const size_t *count)
{
    return grun_ir_constant(op->ir,
                            &(grun_tensor){ dtype, GRUN_SHAPE((int64_t)*count), (void *)items });
}

static grun_value *constant(grun_onnx_call *op)
{
    size_t count;
    if (grun_onnx_has(op, "value_int"))
        return grun_ir_int(op->ir, grun_onnx_int(op, "value_int", 0));
    if (grun_onnx_has(op, "value_float"))
        return grun_ir_scalar(op->ir, GRUN_F32, grun_onnx_float(op, "value_float", 0));
    if (grun_onnx_has(op, "value_ints"))
        return vector(op, GRUN_I64, grun_onnx_ints(op, "value_ints", &count), &count);
    if (grun_onnx_has(op, "value_floats"))
        return vector(op, GRUN_F32, grun_onnx_floats(op, "value_floats", &count), &count);
    if (grun_onnx_has(op, "value_strings"))
        return vector(op, GRUN_STRING, grun_onnx_strings(op, "value_strings", &count), &count);
    if (grun_onnx_has(op, "value_string"))
        return grun_ir_text(op->ir, grun_onnx_string(op, "value_string"));
    bool sparse = grun_onnx_has(op, "sparse_value");
    return grun_onnx_tensor(op, sparse ? "sparse_value" : grun_onnx_required(op, "value"));
}

const grun_onnx_op grun_onnx_basic_ops[] = {
    { "Constant", 0, 0,
      "value sparse_value value_int value_ints value_float value_floats value_string value_strings",
      constant },
    { "Identity", 1, 1, "", identity },
    { 0 },
};
