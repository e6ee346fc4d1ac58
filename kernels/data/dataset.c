/* Making datasets, and stepping through them whatever their kind. */
#include "kernels/data/dataset.h"

#include <string.h>

/* A function that a pipeline calls may read another pipeline, and all of them share one stack. */
#define MOST_NESTED_STEPS (2 * GRUN_MAX_DATASET_STAGES)

static const grun_dataset_type *const types[] = {
    [GRUN_DATASET_SINGLE] = &grun_single_dataset,
    [GRUN_DATASET_SLICES] = &grun_slices_dataset,
    [GRUN_DATASET_RANGE] = &grun_range_dataset,
    [GRUN_DATASET_REPEAT] = &grun_repeat_dataset,
    [GRUN_DATASET_TAKE] = &grun_take_dataset,
    [GRUN_DATASET_SKIP] = &grun_skip_dataset,
    [GRUN_DATASET_SHARD] = &grun_shard_dataset,
    [GRUN_DATASET_ZIP] = &grun_zip_dataset,
    [GRUN_DATASET_CONCATENATE] = &grun_concatenate_dataset,
    [GRUN_DATASET_MAP] = &grun_map_dataset,
    [GRUN_DATASET_FILTER] = &grun_filter_dataset,
    [GRUN_DATASET_TAKE_WHILE] = &grun_take_while_dataset,
    [GRUN_DATASET_FLAT_MAP] = &grun_flat_map_dataset,
    [GRUN_DATASET_SCAN] = &grun_scan_dataset,
    [GRUN_DATASET_BATCH] = &grun_batch_dataset,
    [GRUN_DATASET_UNBATCH] = &grun_unbatch_dataset,
    [GRUN_DATASET_SHUFFLE] = &grun_shuffle_dataset,
    [GRUN_DATASET_CACHE] = &grun_cache_dataset,
};

void grun_elements_clear(grun_elements *elements)
{
    grun_tensors_clear(elements->items, elements->count);
    grun_free(elements->items);
    *elements = (grun_elements){ 0 };
}

grun_status grun_elements_extend(grun_elements *elements, size_t count, grun_tensor **out,
                                 grun_error *err)
{
    GRUN_TRY(GRUN_RESERVE(elements, GRUN_MAX(count, 1), err));
    *out = memset(elements->items + elements->count, 0, count * sizeof **out);
    elements->count += count;
    return GRUN_OK;
}

grun_status grun_elements_add(grun_elements *elements, const grun_tensor *tensors, size_t count,
                              grun_error *err)
{
    grun_tensor *added;
    GRUN_TRY(grun_elements_extend(elements, count, &added, err));
    for (size_t i = 0; i < count; i++)
        if (tensors[i].buffer)
            added[i] = grun_tensor_ref(&tensors[i]);
        else
            GRUN_TRY(grun_tensor_copy(&added[i], &tensors[i], err));
    return GRUN_OK;
}

grun_status grun_expect_components(const grun_tensor *tensors, size_t count, grun_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (grun_dtype_is_object(tensors[i].dtype))
            return grun_fail(err, GRUN_UNIMPLEMENTED, "a dataset of %ss is not supported",
                             grun_dtype_text(tensors[i].dtype));
    return GRUN_OK;
}

static void dataset_clear(void *object)
{
    grun_dataset *set = object;
    grun_free((char *)set->is.function);
    grun_elements_clear(&set->in);
    if (set->cached)
        grun_elements_clear(set->cached);
    grun_free(set->cached);
}

const grun_class grun_dataset_class = { "a dataset", GRUN_VARIANT, sizeof(grun_dataset),
                                        dataset_clear };

/* An iterator could come to hold itself through a dataset that held it. */
static grun_status count_stages(grun_dataset *set, grun_error *err)
{
    set->stages = 1;
    for (size_t i = 0; i < set->in.count; i++) {
        const grun_class *held = grun_object_class(&set->in.items[i]);
        if (held == &grun_iterator_class)
            return grun_fail(err, GRUN_UNIMPLEMENTED,
                             "a dataset that captures an iterator is not supported");
        if (held == &grun_dataset_class)
            set->stages += grun_dataset_source(set, (int)i)->stages;
        if (set->stages > GRUN_MAX_DATASET_STAGES)
            return grun_invalid(err, "the pipeline has over %d stages", GRUN_MAX_DATASET_STAGES);
    }
    return GRUN_OK;
}

static grun_status read_inputs(grun_dataset *set, grun_error *err)
{
    const grun_tensor *in = set->in.items;
    if (set->in.count < (size_t)set->sources + set->type->numbers)
        return grun_invalid(err, "has too few inputs");
    for (int i = 0; i < set->sources; i++)
        GRUN_TRY(grun_object_expect(&in[i], &grun_dataset_class, err));
    for (int i = 0; i < set->type->numbers; i++) {
        const grun_tensor *number = &in[set->sources + i];
        if (number->shape.rank || number->dtype > GRUN_U64)
            return grun_invalid(err, "input %d is %s %s, but must be a scalar integer",
                                set->sources + i, grun_dtype_text(number->dtype),
                                grun_shape_text(&number->shape).text);
        set->numbers[i] = grun_element_int(number->dtype, number->data, 0);
    }
    if (set->sources) {
        set->width = grun_dataset_source(set, 0)->width;
        set->size = grun_dataset_source(set, 0)->size;
    }
    return count_stages(set, err);
}

static grun_status make(const grun_dynamic_args *args, grun_error *err)
{
    const grun_dataset_attrs *attrs = args->attrs;
    GRUN_TRY(grun_object_new(&grun_dataset_class, args->out, err));
    grun_dataset *set = args->out->data;
    set->type = types[attrs->kind];
    set->sources = set->type->sources == GRUN_ANY_COUNT ? args->inputs : set->type->sources;
    set->is = *attrs;
    if (attrs->function) {
        size_t size_bytes = strlen(attrs->function) + 1;
        char *name = grun_alloc(size_bytes, 1);
        set->is.function = name;
        if (!name)
            return grun_no_memory(err, "a dataset");
        memcpy(name, attrs->function, size_bytes);
    }
    GRUN_TRY(grun_elements_add(&set->in, args->in, (size_t)args->inputs, err));
    GRUN_TRY(read_inputs(set, err));
    return set->type->init(set, err);
}

GRUN_DATA_OP(dataset, "Dataset", 1, GRUN_ANY_COUNT, 1, GRUN_OP_BRIEF, grun_infer_variant, make);

static grun_status infer_size(grun_infer *op, grun_error *err)
{
    (void)err;
    op->out->dtype = GRUN_I64;
    return GRUN_OK;
}

static grun_status tell_size(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(grun_object_expect(args->in, &grun_dataset_class, err));
    grun_dataset *set = args->in->data;
    return grun_tensor_copy(args->out, &(grun_tensor){ GRUN_I64, .data = &set->size }, err);
}

GRUN_DATA_OP(dataset_size, "DatasetSize", 1, 1, 1, GRUN_OP_BRIEF, infer_size, tell_size);

grun_status grun_cursor_new(const grun_tensor *dataset, grun_cursor **out, grun_error *err)
{
    GRUN_TRY(grun_object_expect(dataset, &grun_dataset_class, err));
    grun_dataset *set = dataset->data;
    grun_cursor *cursor =
        grun_alloc_zeroed(1, sizeof *cursor + (size_t)set->sources * sizeof(grun_cursor *));
    if (!cursor)
        return grun_no_memory(err, "an iterator");
    cursor->set = set;
    *out = cursor;
    return GRUN_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): a cursor lies no deeper than the step that opened it */
void grun_cursor_free(grun_cursor *cursor)
{
    if (!cursor)
        return;
    for (int i = 0; i < cursor->set->sources; i++)
        grun_cursor_free(cursor->sources[i]);
    grun_cursor_free(cursor->inner);
    grun_elements_clear(&cursor->held);
    grun_free(cursor);
}

grun_status grun_cursor_next(grun_cursor *cursor, const grun_dynamic_args *run, grun_tensor *out,
                             grun_error *err)
{
    static _Thread_local int nested;
    GRUN_TRY(grun_stop_check(run->stop, err));
    if (cursor->ended)
        return grun_no_more(err);
    if (nested >= MOST_NESTED_STEPS)
        return grun_invalid(err, "pipelines are nested over %d stages deep", MOST_NESTED_STEPS);
    nested++;
    grun_status status = cursor->set->type->next(cursor, run, out, err);
    nested--;
    if (status != GRUN_OK)
        grun_tensors_clear(out, cursor->set->width);
    cursor->ended = status == GRUN_OUT_OF_RANGE;
    return status;
}

grun_status grun_cursor_read(grun_cursor *cursor, int source, const grun_dynamic_args *run,
                             grun_tensor *out, grun_error *err)
{
    if (!cursor->sources[source])
        GRUN_TRY(grun_cursor_new(&cursor->set->in.items[source], &cursor->sources[source], err));
    return grun_cursor_next(cursor->sources[source], run, out, err);
}

grun_status grun_cursor_hold(grun_cursor *cursor, const grun_dynamic_args *run, grun_error *err)
{
    size_t width = grun_dataset_source(cursor->set, 0)->width;
    grun_tensor *element;
    GRUN_TRY(grun_elements_extend(&cursor->held, width, &element, err));
    grun_status status = grun_cursor_read(cursor, 0, run, element, err);
    if (status != GRUN_OK)
        cursor->held.count -= width;
    return status;
}
