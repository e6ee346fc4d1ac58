/* The room follows from the length, so a plan for some shapes knows the strides too. */
#include "kernels/array/room.h"

#include "kernels/array/copy.h"
#include "kernels/pool.h"

/* At most an eighth is spare. */
#define SIGNIFICANT_BITS 4

static int64_t room_for(int64_t length)
{
    int bits = 64 - __builtin_clzll((uint64_t)length | 1);
    return GRUN_ROUND_UP(length, (int64_t)1 << GRUN_MAX(bits - SIGNIFICANT_BITS, 0));
}

grun_shape grun_room_shape(const grun_fact *fact)
{
    grun_shape shape = fact->shape;
    if (fact->room_axis)
        shape.dims[fact->room_axis - 1] = room_for(shape.dims[fact->room_axis - 1]);
    return shape;
}

static bool claim(const grun_tensor *past, int axis, int64_t length)
{
    int64_t before = past->shape.dims[axis];
    return grun_room_axis(past) == axis + 1 && room_for(before) == room_for(length) &&
           atomic_compare_exchange_strong(&past->buffer->room_taken, &before, length);
}

grun_status grun_room_grow(grun_tensor *out, const grun_fact *wanted, const grun_tensor *past,
                           grun_error *err)
{
    int axis = wanted->room_axis - 1;
    if (claim(past, axis, wanted->shape.dims[axis])) {
        *out = grun_tensor_ref(past);
    } else {
        grun_shape storage = grun_room_shape(wanted);
        GRUN_TRY(grun_tensor_init(out, wanted->dtype, &storage, err));
        out->buffer->room_axis = wanted->room_axis;
        out->buffer->room_taken = wanted->shape.dims[axis];
    }
    out->shape = wanted->shape;
    return GRUN_OK;
}

typedef struct job {
    char *to;
    const char *from;
    size_t row_bytes, stride_bytes;
} job;

static void copy_rows(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *work = context;
    for (size_t i = begin; i < end; i++)
        memcpy(work->to + i * work->row_bytes, work->from + i * work->stride_bytes,
               work->row_bytes);
}

grun_status grun_room_close(grun_tensor *tensor, grun_error *err)
{
    int axis = grun_room_axis(tensor) - 1;
    if (axis < 0)
        return GRUN_OK;
    grun_tensor dense;
    GRUN_TRY(grun_tensor_init(&dense, tensor->dtype, &tensor->shape, err));
    size_t rows = (size_t)grun_shape_span(&dense.shape, 0, axis);
    job work = { dense.data, tensor->data, grun_tensor_bytes(&dense) / rows,
                 tensor->buffer->size_bytes / rows };
    grun_parallel_for(NULL, rows, grun_copy_grain(work.row_bytes), copy_rows, &work);
    grun_tensor_clear(tensor);
    *tensor = dense;
    return GRUN_OK;
}
