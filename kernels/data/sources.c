/* Datasets that are made of tensors or numbers. */
#include "kernels/data/dataset.h"

grun_status grun_count_slices(const grun_tensor *tensors, size_t count, int64_t *out,
                              grun_error *err)
{
    for (size_t i = 0; i < count; i++) {
        const grun_shape *shape = &tensors[i].shape;
        if (!shape->rank)
            return grun_invalid(err, "component %zu is a scalar, which cannot be sliced", i);
        if (shape->dims[0] != tensors->shape.dims[0])
            return grun_invalid(err, "components %s and %s differ in their first dimension",
                                grun_shape_text(&tensors->shape).text, grun_shape_text(shape).text);
    }
    *out = tensors->shape.dims[0];
    return GRUN_OK;
}

void grun_take_slices(grun_tensor *out, const grun_tensor *tensors, size_t count, int64_t position)
{
    for (size_t i = 0; i < count; i++) {
        out[i] = grun_tensor_ref(&tensors[i]);
        grun_shape *shape = &out[i].shape;
        shape->rank--;
        for (int axis = 0; axis < shape->rank; axis++)
            shape->dims[axis] = shape->dims[axis + 1];
        shape->dims[shape->rank] = 0;
        out[i].data = (char *)out[i].data + (size_t)position * grun_tensor_bytes(&out[i]);
    }
}

static grun_status init_single(grun_dataset *set, grun_error *err)
{
    set->width = set->in.count;
    set->size = 1;
    return grun_expect_components(set->in.items, set->width, err);
}

static grun_status next_single(grun_cursor *cursor, const grun_dynamic_args *run, grun_tensor *out,
                               grun_error *err)
{
    (void)run;
    if (cursor->position++)
        return grun_no_more(err);
    for (size_t i = 0; i < cursor->set->width; i++)
        out[i] = grun_tensor_ref(&cursor->set->in.items[i]);
    return GRUN_OK;
}

const grun_dataset_type grun_single_dataset = { 0, 0, init_single, next_single };

static grun_status init_slices(grun_dataset *set, grun_error *err)
{
    GRUN_TRY(init_single(set, err));
    return grun_count_slices(set->in.items, set->width, &set->size, err);
}

static grun_status next_slice(grun_cursor *cursor, const grun_dynamic_args *run, grun_tensor *out,
                              grun_error *err)
{
    (void)run;
    const grun_dataset *set = cursor->set;
    if (cursor->position == set->size)
        return grun_no_more(err);
    grun_take_slices(out, set->in.items, set->width, cursor->position++);
    return GRUN_OK;
}

const grun_dataset_type grun_slices_dataset = { 0, 0, init_slices, next_slice };

static grun_status init_range(grun_dataset *set, grun_error *err)
{
    __int128 start = set->numbers[0], limit = set->numbers[1], step = set->numbers[2];
    grun_dtype dtype = (grun_dtype)set->is.dtype;
    if (!step)
        return grun_invalid(err, "the step is 0");
    if (dtype != GRUN_I32 && dtype != GRUN_I64 && !grun_dtype_is_float(dtype))
        return grun_fail(err, GRUN_UNIMPLEMENTED, "a range of %s is not supported",
                         grun_dtype_text(dtype));
    __int128 count = (limit - start + step + (step > 0 ? -1 : 1)) / step;
    /* Enumerating counts up to the largest integer. */
    bool endless = count > INT64_MAX || (count > 0 && limit == INT64_MAX && start < INT32_MAX);
    set->size = endless ? GRUN_ENDLESS : (int64_t)GRUN_MAX(count, 0);
    set->width = 1;
    return GRUN_OK;
}

static grun_status next_in_range(grun_cursor *cursor, const grun_dynamic_args *run,
                                 grun_tensor *out, grun_error *err)
{
    (void)run;
    const int64_t *numbers = cursor->set->numbers;
    __int128 value = numbers[0] + (__int128)cursor->position * numbers[2];
    if (numbers[2] > 0 ? value >= numbers[1] : value <= numbers[1])
        return grun_no_more(err);
    GRUN_TRY(grun_tensor_init(out, (grun_dtype)cursor->set->is.dtype, &(grun_shape){ 0 }, err));
    if (out->dtype == GRUN_I64)
        *(int64_t *)out->data = (int64_t)value;
    else if (out->dtype == GRUN_I32)
        *(int32_t *)out->data = (int32_t)value;
    else
        grun_element_set(out->dtype, out->data, 0, (double)value);
    cursor->position++;
    return GRUN_OK;
}

const grun_dataset_type grun_range_dataset = { 0, 3, init_range, next_in_range };
