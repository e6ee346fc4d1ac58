/* Keeping elements, and the operands that all their holders' ops have in common. */
#include "kernels/state/items.h"

#include <inttypes.h>
#include <string.h>

#include "kernels/state/variable.h"

void grun_items_clear(grun_items *items)
{
    grun_tensors_clear(items->slots.items, items->slots.count);
    grun_free(items->slots.items);
    memset(&items->slots, 0, sizeof items->slots);
}

static void clear(void *object)
{
    grun_items_clear(object);
}

const grun_class grun_list_class = { "a list", GRUN_VARIANT, sizeof(grun_items), clear };
const grun_class grun_optional_class = { "an optional", GRUN_VARIANT, sizeof(grun_items), clear };

grun_status grun_items_resize(grun_items *items, int64_t length, grun_error *err)
{
    int64_t most = items->limit < 0 ? INT32_MAX : GRUN_MIN(items->limit, INT32_MAX);
    if (length < 0 || length > most)
        return grun_invalid(err, "the length would be %" PRId64 ", but must be from 0 to %" PRId64,
                            length, most);
    size_t from = items->slots.count, to = (size_t)length;
    if (to > from) {
        GRUN_TRY(GRUN_RESERVE(&items->slots, to - from, err));
        memset(items->slots.items + from, 0, (to - from) * sizeof(grun_tensor));
    } else if (to < from) {
        grun_tensors_clear(items->slots.items + to, from - to);
    }
    items->slots.count = to;
    return GRUN_OK;
}

grun_status grun_items_expect(const grun_items *items, grun_dtype dtype, const grun_shape *shape,
                              grun_error *err)
{
    if (!items->dtype || (dtype == items->dtype && grun_shape_compatible(shape, &items->shape)))
        return GRUN_OK;
    return grun_invalid(err, "the elements are %s%s, which is incompatible with %s%s",
                        grun_dtype_text(items->dtype), grun_shape_text(&items->shape).text,
                        grun_dtype_text(dtype), grun_shape_text(shape).text);
}

static grun_status admit_object(grun_items *items, const grun_tensor *element, grun_error *err)
{
    const grun_class *type = grun_object_class(element);
    if (!type || type == &grun_variable_class)
        return GRUN_OK;
    if (type != &grun_list_class && type != &grun_optional_class)
        return grun_fail(err, GRUN_UNIMPLEMENTED, "%s cannot be an element", type->noun);
    int depth = ((const grun_items *)element->data)->depth + 1;
    if (depth >= GRUN_MAX_NESTING)
        return grun_invalid(err, "lists and optionals nest over %d deep", GRUN_MAX_NESTING);
    items->depth = GRUN_MAX(items->depth, depth);
    return GRUN_OK;
}

grun_status grun_items_put(grun_items *items, int64_t index, const grun_tensor *element,
                           grun_error *err)
{
    if (index < 0 || index >= INT32_MAX)
        return grun_invalid(err, "index %" PRId64 " is out of range", index);
    GRUN_TRY(grun_items_expect(items, element->dtype, &element->shape, err));
    GRUN_TRY(admit_object(items, element, err));
    if ((size_t)index >= items->slots.count)
        GRUN_TRY(grun_items_resize(items, index + 1, err));
    grun_tensor *slot = &items->slots.items[index];
    GRUN_SCOPED(grun_tensor) __attribute__((unused)) old = GRUN_MOVE(*slot);
    if (!element->buffer)
        return grun_tensor_copy(slot, element, err);
    *slot = grun_tensor_ref(element);
    return GRUN_OK;
}

grun_status grun_items_like(const grun_tensor *model, grun_tensor *out, grun_error *err)
{
    const grun_items *from = model->data;
    GRUN_TRY(grun_object_new(grun_object_class(model), out, err));
    *(grun_items *)out->data = (grun_items){ from->dtype, from->shape, from->limit, from->depth };
    return GRUN_OK;
}

grun_status grun_items_edit(const grun_dynamic_args *args, grun_error *err)
{
    bool owned = grun_args_own(args, 0);
    for (int i = 1; i < args->inputs; i++)
        owned &= args->in[i].buffer != args->in->buffer;
    if (owned) {
        args->out[0] = grun_tensor_ref(args->in);
        grun_buffer_renew(args->out->buffer);
        return GRUN_OK;
    }
    GRUN_TRY(grun_items_like(args->in, args->out, err));
    const grun_items *from = args->in->data;
    grun_items *to = args->out->data;
    GRUN_TRY(grun_items_resize(to, (int64_t)from->slots.count, err));
    for (size_t i = 0; i < to->slots.count; i++)
        to->slots.items[i] = grun_tensor_ref(&from->slots.items[i]);
    return GRUN_OK;
}

grun_status grun_items_length(const grun_items *items, grun_tensor *out, grun_error *err)
{
    int32_t length = (int32_t)items->slots.count;
    return grun_tensor_copy(out, &(grun_tensor){ GRUN_I32, .data = &length }, err);
}

#define SCALAR_RULE(name, type)                                    \
    grun_status grun_infer_##name(grun_infer *op, grun_error *err) \
    {                                                              \
        (void)err;                                                 \
        if (op->outputs)                                           \
            op->out[0].dtype = type;                               \
        return GRUN_OK;                                            \
    }
SCALAR_RULE(variant, GRUN_VARIANT)
SCALAR_RULE(resource, GRUN_RESOURCE)
SCALAR_RULE(length, GRUN_I32)
SCALAR_RULE(nothing, GRUN_NO_DTYPE)

grun_status grun_tensor_number(const grun_tensor *tensor, const char *what, int64_t *out,
                               grun_error *err)
{
    if (tensor->shape.rank || !grun_dtype_is_integer(tensor->dtype))
        return grun_invalid(err, "%s must be an integer scalar, not %s%s", what,
                            grun_dtype_text(tensor->dtype), grun_shape_text(&tensor->shape).text);
    *out = grun_element_int(tensor->dtype, tensor->data, 0);
    return GRUN_OK;
}

grun_status grun_tensor_expect_numbers(const grun_tensor *tensor, const char *what, grun_error *err)
{
    grun_fact fact = grun_fact_of_tensor(tensor);
    GRUN_TRY(grun_fact_expect_integers(&fact, what, err));
    return grun_fact_expect_rank(&fact, what, 1, err);
}

grun_status grun_holder_run(const grun_class *type, grun_holder_body body,
                            const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(grun_object_expect(args->in, type, err));
    grun_holder *holder = args->in->data;
    pthread_mutex_lock(&holder->lock);
    grun_status status = holder->closed && body != grun_holder_close
                             ? grun_invalid(err, "uses %s that has already been closed", type->noun)
                             : body(args, err);
    pthread_mutex_unlock(&holder->lock);
    return status;
}

grun_status grun_holder_close(const grun_dynamic_args *args, grun_error *err)
{
    (void)err;
    grun_holder *holder = args->in->data;
    holder->closed = true;
    grun_items_clear(&holder->items);
    return GRUN_OK;
}
