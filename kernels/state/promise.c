/* Making promises, and checking them. */
#include "kernels/state/promise.h"

#include <string.h>

grun_promise grun_promise_of(grun_dtype dtype, const grun_shape *shape)
{
    grun_promise promise = { dtype, grun_dtype_is_object(dtype) ? 0 : shape->rank };
    for (int i = 0; i < promise.rank; i++)
        promise.dims[i] = shape->dims[i];
    return promise;
}

grun_fact grun_promise_fact(const grun_promise *promise)
{
    grun_fact fact = { (grun_dtype)promise->dtype, { (int)promise->rank } };
    memcpy(fact.shape.dims, promise->dims, sizeof promise->dims);
    return fact;
}

grun_status grun_promise_check(const grun_promise *promise, const grun_tensor *result,
                               grun_error *err)
{
    grun_fact wanted = grun_promise_fact(promise);
    if (result->dtype == wanted.dtype && grun_shape_compatible(&result->shape, &wanted.shape))
        return GRUN_OK;
    return grun_invalid(err, "the value is %s%s, but is read as %s%s",
                        grun_dtype_text(result->dtype), grun_shape_text(&result->shape).text,
                        grun_dtype_text(wanted.dtype), grun_shape_text(&wanted.shape).text);
}

grun_status grun_infer_promised(grun_infer *op, grun_error *err)
{
    (void)err;
    op->out[0] = grun_promise_fact(op->attrs);
    for (int i = 1; i < op->outputs; i++)
        op->out[i] = grun_fact_of(GRUN_I64, grun_shape_unknown(1));
    return GRUN_OK;
}
