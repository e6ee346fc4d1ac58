/* Calling a function of the graph on each element. */
#include "kernels/data/dataset.h"

static grun_status call(const char *function, const grun_elements *arguments, grun_tensor *out,
                        int results, const grun_dynamic_args *run, grun_error *err)
{
    grun_dynamic_args args = {
        .inputs = (int)arguments->count,
        .outputs = results,
        .in = arguments->items,
        .out = out,
        .stop = run->stop,
        .host = run->host,
    };
    return run->host->call(run->host->context, function, &args, err);
}

/* Leaves the next element in `held`, followed by what the function captures. */
static grun_status hold_arguments(grun_cursor *cursor, const grun_dynamic_args *run,
                                  grun_error *err)
{
    const grun_elements *in = &cursor->set->in;
    grun_tensors_clear(cursor->held.items, cursor->held.count);
    cursor->held.count = 0;
    GRUN_TRY(grun_cursor_hold(cursor, run, err));
    return grun_elements_add(&cursor->held, in->items + 1, in->count - 1, err);
}

static grun_status init_map(grun_dataset *set, grun_error *err)
{
    if (set->is.width < 1)
        return grun_invalid(err, "the function must give at least one component");
    set->width = (size_t)set->is.width;
    if (!set->is.keeps_size)
        set->size = GRUN_UNKNOWN_SIZE;
    return GRUN_OK;
}

/* Calls the function of a map or a scan, for its state and its components. */
static grun_status apply(const grun_dataset *set, const grun_elements *arguments, grun_tensor *out,
                         const grun_dynamic_args *run, grun_error *err)
{
    int results = set->is.states + set->is.width;
    grun_status status = call(set->is.function, arguments, out, results, run, err);
    if (status == GRUN_OUT_OF_RANGE && set->is.keeps_size)
        status = err->status = GRUN_INVALID_ARGUMENT;
    GRUN_TRY(status);
    for (int i = 0; i < set->is.states; i++) /* a list cannot lead back to the iterator */
        if (grun_object_class(&out[i]) != &grun_list_class)
            GRUN_TRY(grun_expect_components(&out[i], 1, err));
    return grun_expect_components(out + set->is.states, set->width, err);
}

static grun_status next_mapped(grun_cursor *cursor, const grun_dynamic_args *run, grun_tensor *out,
                               grun_error *err)
{
    GRUN_TRY(hold_arguments(cursor, run, err));
    return apply(cursor->set, &cursor->held, out, run, err);
}

const grun_dataset_type grun_map_dataset = { 1, 0, init_map, next_mapped };

/* Turns (dataset, state..., captures...) into (state..., room for an element, captures...). */
static grun_status lay_out_arguments(grun_elements *out, const grun_tensor *in, size_t inputs,
                                     size_t states, grun_error *err)
{
    if (inputs <= states)
        return grun_invalid(err, "the initial state has too few components");
    GRUN_SCOPED(grun_elements) arguments = { 0 };
    grun_tensor *room;
    GRUN_TRY(grun_elements_add(&arguments, in + 1, states, err));
    GRUN_TRY(grun_elements_extend(&arguments, ((const grun_dataset *)in->data)->width, &room, err));
    GRUN_TRY(grun_elements_add(&arguments, in + 1 + states, inputs - 1 - states, err));
    *out = GRUN_MOVE(arguments);
    return GRUN_OK;
}

static grun_status next_scanned(grun_cursor *cursor, const grun_dynamic_args *run, grun_tensor *out,
                                grun_error *err)
{
    const grun_dataset *set = cursor->set;
    size_t states = (size_t)set->is.states, width = grun_dataset_source(set, 0)->width;
    if (!cursor->held.count)
        GRUN_TRY(lay_out_arguments(&cursor->held, set->in.items, set->in.count, states, err));
    grun_tensor *arguments = cursor->held.items, *results;
    GRUN_SCOPED(grun_elements) given = { 0 };
    GRUN_TRY(grun_elements_extend(&given, states + set->width, &results, err));
    grun_tensors_clear(arguments + states, width);
    GRUN_TRY(grun_cursor_read(cursor, 0, run, arguments + states, err));
    GRUN_TRY(apply(set, &cursor->held, results, run, err));
    grun_tensors_clear(arguments, states);
    for (size_t i = 0; i < given.count; i++)
        *(i < states ? &arguments[i] : &out[i - states]) = GRUN_MOVE(results[i]);
    return GRUN_OK;
}

const grun_dataset_type grun_scan_dataset = { 1, 0, init_map, next_scanned };

/* Holds the dataset that the function gives for the next element, and starts on it. */
static grun_status open_inner(grun_cursor *cursor, const grun_dynamic_args *run, grun_error *err)
{
    GRUN_SCOPED(grun_tensor) dataset = { 0 };
    GRUN_TRY(hold_arguments(cursor, run, err));
    GRUN_TRY(call(cursor->set->is.function, &cursor->held, &dataset, 1, run, err));
    GRUN_TRY(grun_object_expect(&dataset, &grun_dataset_class, err));
    size_t width = ((const grun_dataset *)dataset.data)->width;
    if (width != cursor->set->width)
        return grun_invalid(err, "the function gives a dataset of %zu components, not of %zu",
                            width, cursor->set->width);
    GRUN_TRY(grun_elements_add(&cursor->held, &dataset, 1, err));
    return grun_cursor_new(&dataset, &cursor->inner, err);
}

static grun_status next_flattened(grun_cursor *cursor, const grun_dynamic_args *run,
                                  grun_tensor *out, grun_error *err)
{
    for (;;) {
        if (!cursor->inner)
            GRUN_TRY(open_inner(cursor, run, err));
        grun_status status = grun_cursor_next(cursor->inner, run, out, err);
        if (status != GRUN_OUT_OF_RANGE)
            return status;
        grun_cursor_free(GRUN_MOVE(cursor->inner));
    }
}

const grun_dataset_type grun_flat_map_dataset = { 1, 0, init_map, next_flattened };

static grun_status init_tested(grun_dataset *set, grun_error *err)
{
    (void)err;
    set->size = GRUN_UNKNOWN_SIZE;
    return GRUN_OK;
}

/* Gives the next element if the predicate holds for it. */
static grun_status test_next(grun_cursor *cursor, const grun_dynamic_args *run, grun_tensor *out,
                             bool *holds, grun_error *err)
{
    GRUN_SCOPED(grun_tensor) answer = { 0 };
    GRUN_TRY(hold_arguments(cursor, run, err));
    GRUN_TRY(call(cursor->set->is.function, &cursor->held, &answer, 1, run, err));
    if (answer.dtype != GRUN_BOOL || grun_tensor_count(&answer) != 1)
        return grun_invalid(err, "the predicate gives %s %s, but must give one bool",
                            grun_dtype_text(answer.dtype), grun_shape_text(&answer.shape).text);
    *holds = *(const bool *)answer.data;
    for (size_t i = 0; *holds && i < cursor->set->width; i++)
        out[i] = GRUN_MOVE(cursor->held.items[i]);
    return GRUN_OK;
}

static grun_status next_filtered(grun_cursor *cursor, const grun_dynamic_args *run,
                                 grun_tensor *out, grun_error *err)
{
    for (bool holds = false; !holds;)
        GRUN_TRY(test_next(cursor, run, out, &holds, err));
    return GRUN_OK;
}

const grun_dataset_type grun_filter_dataset = { 1, 0, init_tested, next_filtered };

static grun_status next_while(grun_cursor *cursor, const grun_dynamic_args *run, grun_tensor *out,
                              grun_error *err)
{
    bool holds;
    GRUN_TRY(test_next(cursor, run, out, &holds, err));
    return holds ? GRUN_OK : grun_no_more(err);
}

const grun_dataset_type grun_take_while_dataset = { 1, 0, init_tested, next_while };

static grun_status reduce(const grun_dynamic_args *args, grun_error *err)
{
    const grun_element_attrs *attrs = args->attrs;
    size_t states = (size_t)args->outputs;
    GRUN_AUTO(grun_cursor) cursor = NULL;
    GRUN_SCOPED(grun_elements) arguments = { 0 };
    GRUN_TRY(grun_cursor_new(args->in, &cursor, err));
    GRUN_TRY(lay_out_arguments(&arguments, args->in, (size_t)args->inputs, states, err));

    grun_status status;
    while ((status = grun_cursor_next(cursor, args, arguments.items + states, err)) == GRUN_OK) {
        GRUN_TRY(call(attrs->function, &arguments, args->out, args->outputs, args, err));
        grun_tensors_clear(arguments.items, states + cursor->set->width);
        for (size_t i = 0; i < states; i++)
            arguments.items[i] = GRUN_MOVE(args->out[i]);
    }
    if (status != GRUN_OUT_OF_RANGE)
        return status;
    for (size_t i = 0; i < states; i++)
        args->out[i] = GRUN_MOVE(arguments.items[i]);
    return grun_expect_declared(args, err);
}

GRUN_DATA_OP(reduce_dataset, "ReduceDataset", 1, GRUN_ANY_COUNT, GRUN_ANY_COUNT, 0,
             grun_infer_element, reduce);
