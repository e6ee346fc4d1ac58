/* tf.data, in memory. Elements are computed in order and on demand, so the ops and the attributes
 * that only tune threads or buffers have nothing to do. */
#include <string.h>

#include "kernels/data/data.h"
#include "server/compile/state.h"
#include "server/dialects/tensorflow/lower.h"

static grun_value *add_dataset(grun_tf_call *op, grun_dataset_attrs attrs, grun_value *const *in,
                               int inputs)
{
    return grun_ir_add_one(op->ir,
                           &(grun_ir_call){ &grun_op_dataset, &attrs, sizeof attrs, in, inputs });
}

#define DATASET(op, of_kind, ...)                                                               \
    add_dataset(op, (grun_dataset_attrs){ .kind = (of_kind) }, (grun_value *[]){ __VA_ARGS__ }, \
                (int)GRUN_COUNT(((grun_value *[]){ __VA_ARGS__ })))

static grun_value *flag(grun_tf_call *op, bool value)
{
    return grun_ir_scalar(op->ir, GRUN_BOOL, value);
}

/* The variant is the kind. */
static grun_value *dataset(grun_tf_call *op)
{
    return add_dataset(op, (grun_dataset_attrs){ .kind = op->row->variant }, op->in, op->inputs);
}

static grun_value *unchanged(grun_tf_call *op)
{
    return op->in[0];
}

static grun_value *range(grun_tf_call *op)
{
    size_t count;
    const grun_dtype *dtypes = grun_tf_dtypes(op, "output_types", &count);
    if (count != 1)
        return grun_tf_invalid(op, "attribute \"output_types\" must list one type");
    grun_dataset_attrs attrs = { .kind = GRUN_DATASET_RANGE, .dtype = *dtypes };
    return add_dataset(op, attrs, op->in, op->inputs);
}

static grun_value *shard(grun_tf_call *op)
{
    if (grun_tf_bool(op, "require_non_empty", false))
        return grun_ir_fail(op->ir, GRUN_UNIMPLEMENTED,
                            "attribute \"require_non_empty\" is not supported");
    return dataset(op);
}

static grun_value *cache(grun_tf_call *op)
{
    return DATASET(op, GRUN_DATASET_CACHE, op->in[0], op->in[1]);
}

static int32_t count_types(grun_tf_call *op, const char *name)
{
    size_t count;
    grun_tf_dtypes(op, name, &count);
    return (int32_t)GRUN_MIN(count, GRUN_ANY_COUNT);
}

static grun_value *applying(grun_tf_call *op, grun_dataset_kind kind, int inputs)
{
    grun_dataset_attrs attrs = {
        .function = grun_tf_function_name(op, "f"),
        .kind = kind,
        .width = count_types(op, "output_types"),
        .states = kind == GRUN_DATASET_SCAN ? count_types(op, "Tstate") : 0,
        .keeps_size =
            kind != GRUN_DATASET_FLAT_MAP && grun_tf_bool(op, "preserve_cardinality", false),
    };
    return add_dataset(op, attrs, op->in, inputs);
}

/* The variant is how many inputs follow those that the function captures. */
static grun_value *map(grun_tf_call *op)
{
    return applying(op, GRUN_DATASET_MAP, op->inputs - op->row->variant);
}

static grun_value *flat_map(grun_tf_call *op)
{
    return applying(op, GRUN_DATASET_FLAT_MAP, op->inputs);
}

static grun_value *scan(grun_tf_call *op)
{
    return applying(op, GRUN_DATASET_SCAN, op->inputs);
}

static grun_value *tested(grun_tf_call *op)
{
    grun_dataset_attrs attrs = { grun_tf_function_name(op, "predicate"), op->row->variant };
    return add_dataset(op, attrs, op->in, op->inputs);
}

static grun_value *batch(grun_tf_call *op)
{
    return DATASET(op, GRUN_DATASET_BATCH, op->in[0], op->in[1], op->in[op->inputs - 1]);
}

static grun_value *map_and_batch(grun_tf_call *op)
{
    return DATASET(op, GRUN_DATASET_BATCH, map(op), op->in[op->inputs - 3], op->in[op->inputs - 1]);
}

static grun_value *padded_batch(grun_tf_call *op)
{
    grun_value **in = grun_ir_alloc(op->ir, (size_t)op->inputs, sizeof(grun_value *));
    if (!in)
        return &op->ir->dummy;
    in[0] = op->in[0];
    in[1] = op->in[1];
    in[2] = op->in[op->inputs - 1];
    memcpy(in + 3, op->in + 2, (size_t)(op->inputs - 3) * sizeof(grun_value *));
    return add_dataset(op, (grun_dataset_attrs){ .kind = GRUN_DATASET_BATCH }, in, op->inputs);
}

/* A generator, if there is one, is the last input. The seeds apply if it is a dummy. */
static grun_value *shuffle(grun_tf_call *op)
{
    grun_value *last = op->in[op->inputs - 1], *zero = grun_ir_int(op->ir, 0);
    bool seeded = op->inputs > 3;
    grun_value *own =
        GRUN_EMIT(op->ir, new_seeds, seeded ? op->in[2] : zero, seeded ? op->in[3] : zero,
                  flag(op, grun_tf_bool(op, "reshuffle_each_iteration", true)));
    return DATASET(op, GRUN_DATASET_SHUFFLE, op->in[0], op->in[1],
                   last->fact.dtype == GRUN_RESOURCE ? last : own, own);
}

static grun_value *shuffle_and_repeat(grun_tf_call *op)
{
    return DATASET(op, GRUN_DATASET_REPEAT, shuffle(op), op->in[4]);
}

/* An object ends with its last reference, so any variant will do as its deleter. */
static grun_value *anonymous(grun_tf_call *op)
{
    if (op->outputs > 1)
        op->out[1] = DATASET(op, GRUN_DATASET_SINGLE, flag(op, false));
    return grun_tf_direct(op);
}

static grun_value *nothing(__attribute__((unused)) grun_tf_call *op)
{
    return NULL;
}

static grun_value *iterator(grun_tf_call *op)
{
    return grun_tf_resource(op, &grun_iterator_class, false);
}

static grun_value *make_iterator(grun_tf_call *op)
{
    grun_ir_add(op->ir, &(grun_ir_call){ &grun_op_start_iterator, .in = op->in, 2 }, op->out);
    return NULL;
}

static grun_value *one_shot(grun_tf_call *op)
{
    grun_start_once_attrs attrs = { grun_tf_function_name(op, "dataset_factory") };
    return GRUN_EMIT_WITH(op->ir, start_once, &attrs, iterator(op));
}

/* Applies the row's core op, which takes grun_element_attrs. */
static grun_value *element(grun_tf_call *op)
{
    size_t count, shape_count;
    const grun_dtype *dtypes = grun_tf_dtypes(op, "output_types", &count);
    const grun_shape *shapes = grun_tf_shapes(op, "output_shapes", &shape_count);
    if (!count || shape_count != count)
        return grun_tf_invalid(op, "declares %zu types and %zu shapes", count, shape_count);
    size_t size_bytes = sizeof(grun_element_attrs) + count * sizeof(grun_fact);
    grun_element_attrs *attrs = grun_ir_alloc(op->ir, 1, size_bytes);
    if (!attrs)
        return &op->ir->dummy;
    attrs->count = (int64_t)count;
    if (op->row->core == &grun_op_reduce_dataset)
        attrs->function = grun_tf_function_name(op, "f");
    for (size_t i = 0; i < count; i++)
        attrs->components[i] = grun_fact_of(dtypes[i], shapes[i]);
    grun_ir_add(
        op->ir,
        &(grun_ir_call){ op->row->core, attrs, size_bytes, op->in, op->inputs, op->outputs },
        op->out);
    return op->out[0];
}

static grun_value *by_name(grun_tf_call *op)
{
    grun_string none = { "" };
    grun_value *names =
        grun_ir_resource(op->ir, op->ir->stores.own, &grun_iterator_names_class, none, none);
    return GRUN_EMIT_OP(op->ir, op->row->core, NULL, 0, names, op->in[0]);
}

#define WITH_DELETER "-> handle:resource deleter:variant"

const grun_tf_op grun_tf_data_ops[] = {
    { "RangeDataset", "int64 int64 int64 -> variant", range, .stateful = true },
    { "TensorDataset", "*Toutput_types -> variant", dataset, NULL, GRUN_DATASET_SINGLE, true },
    { "TensorSliceDataset", "*Toutput_types -> variant", dataset, NULL, GRUN_DATASET_SLICES, true },

    { "CacheDataset", "variant string -> variant", cache },
    { "CacheDatasetV2", "variant string resource -> variant", cache, .stateful = true },
    { "ConcatenateDataset", "variant variant -> variant", dataset, NULL, GRUN_DATASET_CONCATENATE },
    { "RepeatDataset", "variant int64 -> variant", dataset, NULL, GRUN_DATASET_REPEAT },
    { "ShardDataset", "variant int64 int64 -> variant", shard, NULL, GRUN_DATASET_SHARD },
    { "SkipDataset", "variant int64 -> variant", dataset, NULL, GRUN_DATASET_SKIP },
    { "TakeDataset", "variant int64 -> variant", dataset, NULL, GRUN_DATASET_TAKE },
    { "ZipDataset", "N*variant -> variant", dataset, NULL, GRUN_DATASET_ZIP },

    { "FilterDataset", "variant *Targuments -> variant", tested, NULL, GRUN_DATASET_FILTER },
    { "FlatMapDataset", "variant *Targuments -> variant", flat_map },
    { "MapDataset", "variant *Targuments -> variant", map },
    { "ParallelMapDataset", "variant *Targuments int32 -> variant", map, NULL, 1 },
    { "ParallelMapDatasetV2", "variant *Targuments int64 -> variant", map, NULL, 1 },
    { "ScanDataset", "variant *Tstate *Targuments -> variant", scan },
    { "TakeWhileDataset", "variant *Targuments -> variant", tested, NULL, GRUN_DATASET_TAKE_WHILE },

    { "BatchDatasetV2", "variant int64 bool -> variant", batch },
    { "MapAndBatchDataset", "variant *Targuments int64 int64 bool -> variant", map_and_batch, NULL,
      3 },
    { "PaddedBatchDatasetV2", "variant int64 N*int64 *Toutput_types bool -> variant",
      padded_batch },
    { "ParallelBatchDataset", "variant int64 int64 bool -> variant", batch },
    { "UnbatchDataset", "variant -> variant", dataset, NULL, GRUN_DATASET_UNBATCH },

    { "ShuffleAndRepeatDataset", "variant int64 int64 int64 int64 -> variant", shuffle_and_repeat },
    { "ShuffleAndRepeatDatasetV2", "variant int64 int64 int64 int64 resource -> variant",
      shuffle_and_repeat, .stateful = true },
    { "ShuffleDataset", "variant int64 int64 int64 -> variant", shuffle },
    { "ShuffleDatasetV2", "variant int64 resource -> variant", shuffle, .stateful = true },
    { "ShuffleDatasetV3", "variant int64 int64 int64 resource -> variant", shuffle,
      .stateful = true },

    { "FinalizeDataset", "variant -> variant", unchanged },
    { "MaxIntraOpParallelismDataset", "variant int64 -> variant", unchanged },
    { "ModelDataset", "variant -> variant", unchanged },
    { "OptimizeDataset", "variant string -> variant", unchanged },
    { "OptimizeDatasetV2", "variant string string string -> variant", unchanged },
    { "OptionsDataset", "variant -> variant", unchanged },
    { "PrefetchDataset", "variant int64 -> variant", unchanged },
    { "PrivateThreadPoolDataset", "variant int64 -> variant", unchanged },
    { "RewriteDataset", "variant string -> variant", unchanged },

    { "DatasetCardinality", "variant -> int64", grun_tf_direct, &grun_op_dataset_size },
    { "DatasetToSingleElement", "variant -> *output_types", element, &grun_op_only_element,
      .stateful = true },
    { "ReduceDataset", "variant *Tstate *Targuments -> *output_types", element,
      &grun_op_reduce_dataset, .stateful = true },

    { "AnonymousSeedGenerator", "int64 int64 bool " WITH_DELETER, anonymous, &grun_op_new_seeds,
      .stateful = true },
    { "DummyMemoryCache", "-> resource", anonymous, &grun_op_new_seeds, .stateful = true },
    { "DummySeedGenerator", "-> resource", anonymous, &grun_op_new_seeds, .stateful = true },

    { "AnonymousIterator", "-> resource", anonymous, &grun_op_new_iterator, .stateful = true },
    { "AnonymousIteratorV2", WITH_DELETER, anonymous, &grun_op_new_iterator, .stateful = true },
    { "AnonymousIteratorV3", "-> resource", anonymous, &grun_op_new_iterator, .stateful = true },
    { "DeleteIterator", "resource variant ->", nothing, .stateful = true },
    { "Iterator", "-> resource", iterator, .stateful = true },
    { "IteratorFromStringHandle", "string -> resource", by_name, &grun_op_find_iterator,
      .stateful = true },
    { "IteratorFromStringHandleV2", "string -> resource", by_name, &grun_op_find_iterator,
      .stateful = true },
    { "IteratorGetNext", "resource -> *output_types", element, &grun_op_next_element,
      .stateful = true },
    { "IteratorGetNextAsOptional", "resource -> variant", element, &grun_op_next_optional,
      .stateful = true },
    { "IteratorGetNextSync", "resource -> *output_types", element, &grun_op_next_element,
      .stateful = true },
    { "IteratorToStringHandle", "resource -> string", by_name, &grun_op_name_iterator,
      .stateful = true },
    { "IteratorV2", "-> resource", iterator, .stateful = true },
    { "MakeIterator", "variant resource ->", make_iterator, .stateful = true },
    { "OneShotIterator", "-> resource", one_shot, .stateful = true },
    { 0 },
};
