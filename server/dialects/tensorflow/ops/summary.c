/* Summaries for TensorBoard. Each is an encoded protobuf, so the kernels are here too. */
#include <float.h>
#include <math.h>
#include <pthread.h>

#include "common/rpc/tensorflow.h"
#include "proto/tensorflow/summary.pb-c.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

/* The limits of buckets grow by a tenth from 1e-12 to 1e20, on each side of 0, and end at the
 * largest double. */
#define SIDE 775
#define BUCKETS (2 * SIDE + 1)
#define VALUES_PER_CHECK 65536
#define SHOWN_TAG_BYTES 200

typedef Tensorflow__Summary__Value entry;

static double limits[BUCKETS];

static void set_limits(void)
{
    double limit = 1e-12;
    for (int i = 1; i <= SIDE; i++) {
        limits[SIDE + i] = i < SIDE ? limit : DBL_MAX;
        limits[SIDE - i] = -limits[SIDE + i];
        limit *= 1.1;
    }
}

static size_t bucket_of(double value)
{
    size_t below = 0;
    for (size_t left = BUCKETS; left > 1; left -= left / 2)
        below += limits[below + left / 2 - 1] <= value ? left / 2 : 0;
    return below;
}

static ProtobufCBinaryData bytes_of(const grun_tensor *strings, size_t i)
{
    grun_string text = ((const grun_string *)strings->data)[i];
    return (ProtobufCBinaryData){ text.size, (uint8_t *)text.data };
}

static grun_status give_text(grun_tensor *out, const void *data, size_t size_bytes, grun_error *err)
{
    grun_tensor view = { GRUN_STRING, .data = &(grun_string){ data, size_bytes } };
    return grun_tensor_copy(out, &view, err);
}

static grun_status give_summary(grun_tensor *out, entry **entries, size_t count, grun_error *err)
{
    Tensorflow__Summary summary = TENSORFLOW__SUMMARY__INIT;
    summary.value = entries;
    summary.n_value = count;
    size_t size_bytes = protobuf_c_message_get_packed_size(&summary.base);
    if (size_bytes > GRUN_MAX_MESSAGE_BYTES)
        return grun_invalid(err, "the summary is over 2 GiB");
    GRUN_AUTO_FREE uint8_t *packed = grun_alloc(size_bytes + 1, 1);
    if (!packed)
        return grun_no_memory(err, "a summary");
    return give_text(out, packed, protobuf_c_message_pack(&summary.base, packed), err);
}

/* (tags, float32 values) */
static grun_status summarise_scalars(const grun_dynamic_args *args, grun_error *err)
{
    const grun_tensor *tags = args->in, *values = &args->in[1];
    if (!grun_shape_equal(&tags->shape, &values->shape))
        return grun_invalid(err, "the tags are %s, but the values are %s",
                            grun_shape_text(&tags->shape).text,
                            grun_shape_text(&values->shape).text);
    GRUN_SCOPED(grun_arena) arena = { 0 };
    size_t count = grun_tensor_count(tags);
    entry **entries = GRUN_ARENA_NEW(&arena, entry *, count);
    entry *each = GRUN_ARENA_NEW(&arena, entry, count);
    if (!entries || !each)
        return grun_no_memory(err, "a summary");
    for (size_t i = 0; i < count; i++) {
        tensorflow__summary__value__init(entries[i] = &each[i]);
        each[i].tag = bytes_of(tags, i);
        each[i].value_case = TENSORFLOW__SUMMARY__VALUE__VALUE_SIMPLE_VALUE;
        each[i].simple_value = ((const float *)values->data)[i];
    }
    return give_summary(args->out, entries, count, err);
}

/* A run of empty buckets becomes one. */
static void merge_empty_buckets(Tensorflow__HistogramProto *histogram)
{
    size_t kept = 0;
    for (size_t i = 0; i < BUCKETS; i++) {
        if (histogram->bucket[i] == 0 && i + 1 < BUCKETS && histogram->bucket[i + 1] == 0)
            continue;
        histogram->bucket[kept] = histogram->bucket[i];
        histogram->bucket_limit[kept++] = limits[i];
    }
    histogram->n_bucket = histogram->n_bucket_limit = kept;
}

/* (tag, float64 values) */
static grun_status summarise_histogram(const grun_dynamic_args *args, grun_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_limits);

    double counts[BUCKETS] = { 0 }, kept_limits[BUCKETS];
    Tensorflow__HistogramProto histogram = TENSORFLOW__HISTOGRAM_PROTO__INIT;
    histogram.min = DBL_MAX;
    histogram.max = -DBL_MAX;
    histogram.bucket = counts;
    histogram.bucket_limit = kept_limits;
    entry only = TENSORFLOW__SUMMARY__VALUE__INIT;
    only.tag = bytes_of(args->in, 0);
    only.value_case = TENSORFLOW__SUMMARY__VALUE__VALUE_HISTO;
    only.histo = &histogram;

    size_t count = grun_tensor_count(&args->in[1]);
    for (size_t i = 0; i < count; i++) {
        double value = ((const double *)args->in[1].data)[i];
        if (i % VALUES_PER_CHECK == 0)
            GRUN_TRY(grun_stop_check(args->stop, err));
        if (!isfinite(value))
            return grun_invalid(err, "%s in the histogram \"%.*s\"",
                                isnan(value) ? "NaN" : "infinity",
                                (int)GRUN_MIN(only.tag.len, SHOWN_TAG_BYTES), only.tag.data);
        counts[bucket_of(value)]++;
        histogram.min = GRUN_MIN(histogram.min, value);
        histogram.max = GRUN_MAX(histogram.max, value);
        histogram.sum += value;
        histogram.sum_squares += value * value;
    }
    histogram.num = (double)count;
    merge_empty_buckets(&histogram);
    return give_summary(args->out, &(entry *){ &only }, 1, err);
}

/* (tag, tensor, metadata) */
static grun_status summarise_tensor(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_SCOPED(grun_outgoing) outgoing = { 0 };
    entry only = TENSORFLOW__SUMMARY__VALUE__INIT;
    only.tag = bytes_of(args->in, 0);
    only.metadata = bytes_of(&args->in[2], 0);
    only.value_case = TENSORFLOW__SUMMARY__VALUE__VALUE_TENSOR;
    GRUN_TRY(grun_tf_tensor_write(&args->in[1], &outgoing, &only.tensor, err));
    return give_summary(args->out, &(entry *){ &only }, 1, err);
}

static grun_status note_tags(ProtobufCBinaryData encoded, grun_map *seen, grun_arena *arena,
                             grun_error *err)
{
    Tensorflow__Summary *summary;
    if (grun_decode_bytes(&tensorflow__summary__descriptor, encoded.data, encoded.len, arena,
                          &summary, err) != GRUN_OK)
        return grun_error_prefix(err, "an input is not a summary");
    for (size_t i = 0; i < summary->n_value; i++) {
        ProtobufCBinaryData tag = summary->value[i]->tag;
        if (!tag.len)
            continue;
        if (grun_map_get(seen, tag.data, tag.len))
            return grun_invalid(err, "the tag \"%.*s\" occurs twice",
                                (int)GRUN_MIN(tag.len, SHOWN_TAG_BYTES), tag.data);
        GRUN_TRY(grun_map_put(seen, tag.data, tag.len, summary, err));
    }
    return GRUN_OK;
}

/* (summaries...). Joining encoded messages merges them, with the fields that are unknown here. */
static grun_status merge(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    GRUN_SCOPED(grun_map) seen = { 0 };
    GRUN_SCOPED(grun_bytes) all = { 0 };
    for (int input = 0; input < args->inputs; input++) {
        for (size_t i = 0; i < grun_tensor_count(&args->in[input]); i++) {
            ProtobufCBinaryData encoded = bytes_of(&args->in[input], i);
            GRUN_TRY(grun_stop_check(args->stop, err));
            GRUN_TRY(note_tags(encoded, &seen, &arena, err));
            GRUN_TRY(grun_bytes_add(&all, encoded.data, encoded.len, err));
        }
    }
    return give_text(args->out, all.items, all.count, err);
}

static grun_status infer_summary(grun_infer *op, __attribute__((unused)) grun_error *err)
{
    op->out->dtype = GRUN_STRING;
    return GRUN_OK;
}

#define SUMMARY_OP(id, title, run_op)     \
    static const grun_op grun_op_##id = { \
        .name = (title),                  \
        .min_inputs = 1,                  \
        .max_inputs = GRUN_ANY_COUNT,     \
        .outputs = 1,                     \
        .traits = GRUN_OP_BRIEF,          \
        .infer = infer_summary,           \
        .run = (run_op),                  \
    }
SUMMARY_OP(scalar_summary, "ScalarSummary", summarise_scalars);
SUMMARY_OP(histogram_summary, "HistogramSummary", summarise_histogram);
SUMMARY_OP(tensor_summary, "TensorSummary", summarise_tensor);
SUMMARY_OP(merge_summaries, "MergeSummaries", merge);

static grun_status infer_time(grun_infer *op, __attribute__((unused)) grun_error *err)
{
    op->out->dtype = GRUN_F64;
    return GRUN_OK;
}

static grun_status tell_time(const grun_dynamic_args *args, grun_error *err)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
    return grun_tensor_copy(args->out, &(grun_tensor){ GRUN_F64, .data = &seconds }, err);
}

static const grun_op grun_op_time = {
    .name = "Time",
    .outputs = 1,
    .traits = GRUN_OP_EFFECT | GRUN_OP_BRIEF,
    .infer = infer_time,
    .run = tell_time,
};

static grun_value *scalars(grun_tf_call *op)
{
    return GRUN_EMIT(op->ir, scalar_summary, op->in[0], grun_ir_cast(op->ir, op->in[1], GRUN_F32));
}

static grun_value *histogram(grun_tf_call *op)
{
    return GRUN_EMIT(op->ir, histogram_summary, grun_ir_ranked(op->ir, op->in[0], "the tag", 0),
                     grun_ir_cast(op->ir, op->in[1], GRUN_F64));
}

static grun_value *tensor(grun_tf_call *op)
{
    return GRUN_EMIT(op->ir, tensor_summary, grun_ir_ranked(op->ir, op->in[0], "the tag", 0),
                     op->in[1], grun_ir_ranked(op->ir, op->in[2], "the metadata", 0));
}

const grun_tf_op grun_tf_summary_ops[] = {
    { "HistogramSummary", "string T -> string", histogram },
    { "MergeSummary", "N*string -> string", grun_tf_direct, &grun_op_merge_summaries },
    { "ScalarSummary", "string T -> string", scalars },
    { "TensorSummaryV2", "string T string -> string", tensor },
    { "Timestamp", "-> float64", grun_tf_direct, &grun_op_time, .stateful = true },
    { 0 },
};
