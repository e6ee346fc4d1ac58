/* Ops that prepare features: those on strings and vocabularies, and the simple ones of ai.onnx.ml.
 */
#include <math.h>
#include <stdio.h>

#include "kernels/math/reduce.h"
#include "kernels/math/search.h"
#include "kernels/sparse/sparse.h"
#include "kernels/text/text.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/operands.h"

/* A list attribute as a vector. NULL if it is absent. */
static grun_value *list(grun_onnx_call *op, const char *name, grun_dtype dtype)
{
    size_t count;
    const void *items = dtype == GRUN_STRING ? (const void *)grun_onnx_strings(op, name, &count)
                        : dtype == GRUN_F32  ? (const void *)grun_onnx_floats(op, name, &count)
                                             : (const void *)grun_onnx_ints(op, name, &count);
    grun_tensor vector = { dtype, GRUN_SHAPE((int64_t)count), (void *)items };
    return grun_onnx_has(op, name) ? grun_ir_constant(op->ir, &vector) : NULL;
}

/* For each row of `items`, the first row of `keys` that equals it, or else the number of keys. */
static grun_value *place_among(grun_onnx_call *op, grun_value *keys, grun_value *items)
{
    grun_ir *ir = op->ir;
    grun_value *zero = grun_ir_int(ir, 0), *in[] = { GRUN_JOIN(ir, keys, items), zero }, *found[3];
    grun_ir_add(ir, &(grun_ir_call){ &grun_op_unique, .in = in, .inputs = 2, .outputs = 3 }, found);
    grun_value *count = grun_ir_sizes(ir, keys, GRUN_INTS(ir, 0));
    grun_value *kinds = GRUN_EMIT(ir, slice, found[1], count, GRUN_INTS(ir, -1));
    return GRUN_EMIT(ir, min, grun_ir_gather(ir, found[0], kinds, 0), count);
}

static grun_value *full_match(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_string pattern = grun_onnx_string(op, "pattern");
    grun_regex_attrs attrs = { 0 };
    if (!GRUN_IR_TRY(ir, grun_regex_compile(pattern, &ir->arena, &attrs.compiled, &ir->error)))
        return &ir->dummy;
    return GRUN_EMIT_WITH(ir, regex_match, &attrs, op->in[0], grun_ir_text(ir, pattern));
}

/* (x) -> the pieces along a new last axis, padded with empty strings, and how many there are */
static grun_value *split(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_split_text_attrs attrs = { .skip_empty = true,
                                    .most_splits = grun_onnx_int(op, "maxsplit", -1) };
    grun_value *in[] = { grun_ir_flat(ir, op->in[0]),
                         grun_ir_text(ir, grun_onnx_string(op, "delimiter")) };
    grun_value *sparse[3], *dims = grun_ir_dims(ir, op->in[0]);
    grun_ir_add(ir, &(grun_ir_call){ &grun_op_split_text, &attrs, sizeof attrs, in, 2, 3 }, sparse);
    grun_value *indices = sparse[0], *pieces = sparse[1], *shape = sparse[2];

    const grun_sparse_to_dense_attrs any_order = { 0 };
    grun_value *one = grun_ir_int(ir, 1);
    grun_value *marks =
        GRUN_EMIT_WITH(ir, sparse_to_dense, &any_order, indices, shape, one, grun_ir_int(ir, 0));
    op->out[1] = GRUN_EMIT(
        ir, reshape, GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ 0 }, marks, one), dims);
    grun_value *table = GRUN_EMIT_WITH(ir, sparse_to_dense, &any_order, indices, shape, pieces,
                                       grun_ir_zero(ir, GRUN_STRING));
    return GRUN_EMIT(ir, reshape, table,
                     GRUN_JOIN(ir, dims, grun_ir_gather(ir, shape, GRUN_INTS(ir, 1), 0)));
}

static const grun_unit_attrs in_utf8 = { .utf8 = true };

/* If no word is left, there is one empty one. */
static grun_value *without_stop_words(grun_onnx_call *op, grun_value *words, grun_value *stops)
{
    grun_ir *ir = op->ir;
    grun_value *compared = words;
    if (!grun_onnx_int(op, "is_case_sensitive", 0)) {
        compared = GRUN_EMIT_WITH(ir, lower_case, &in_utf8, words);
        stops = GRUN_EMIT_WITH(ir, lower_case, &in_utf8, stops);
    }
    grun_value *kept =
        GRUN_EMIT(ir, equal, place_among(op, stops, compared), grun_ir_dims(ir, stops));
    grun_value *any = GRUN_EMIT_WITH(ir, reduce_max, &(grun_reduce_attrs){ .keep_dims = true },
                                     kept, grun_ir_int(ir, 0));
    kept = GRUN_JOIN(ir, kept, GRUN_EMIT(ir, invert, any));
    words = GRUN_JOIN(ir, words, grun_ir_flat(ir, grun_ir_zero(ir, GRUN_STRING)));
    return grun_ir_gather(ir, words, grun_ir_flat(ir, GRUN_EMIT(ir, non_zero, kept)), 0);
}

/* Letters change case as Unicode has it, whatever the locale. */
static grun_value *normalise_words(grun_onnx_call *op)
{
    static const grun_op *const changes[] = { NULL, &grun_op_lower_case, &grun_op_upper_case };
    grun_ir *ir = op->ir;
    bool is_row = op->in[0]->fact.shape.rank == 2;
    grun_value *words = is_row ? GRUN_EMIT(ir, squeeze, op->in[0], GRUN_INTS(ir, 0)) : op->in[0];
    grun_value *stops = list(op, "stopwords", GRUN_STRING);
    words = grun_ir_ranked(ir, words, "the input", 1);
    words = stops ? without_stop_words(op, words, stops) : words;
    const grun_op *change = changes[grun_onnx_choice(op, "case_change_action", "NONE LOWER UPPER")];
    words = change ? GRUN_EMIT_OP(ir, change, &in_utf8, sizeof in_utf8, words) : words;
    return is_row ? GRUN_EMIT(ir, expand_dims, words, GRUN_INTS(ir, 0)) : words;
}

/* The n-grams of one length that TfIdfVectorizer counts. */
typedef struct grams {
    int64_t length;
    grun_value *keys;    /* [count, length] */
    grun_value *columns; /* [count]: of the result */
} grams;

/* Counts them in each row of `x`, with the words of each evenly spaced. */
static grun_value *count_grams(grun_onnx_call *op, grun_value *x, const grams *sought,
                               grun_value *result_shape)
{
    grun_ir *ir = op->ir;
    grun_value *width = grun_ir_sizes(ir, x, grun_ir_int(ir, 1));
    int64_t skips = sought->length > 1 ? grun_onnx_int(op, "max_skip_count", 0) : 0;
    grun_value *spacings = grun_ir_plus(ir, GRUN_EMIT(ir, min, grun_ir_int(ir, skips), width), 1);
    grun_value *strides = GRUN_EMIT(
        ir, reshape, grun_ir_plus(ir, grun_ir_count_to(ir, spacings), 1), GRUN_INTS(ir, -1, 1, 1));
    grun_value *starts = GRUN_EMIT(ir, expand_dims, grun_ir_count_to(ir, width), GRUN_INTS(ir, 1));
    grun_value *offsets =
        GRUN_EMIT(ir, mul, strides, grun_ir_count_to(ir, grun_ir_int(ir, sought->length)));
    grun_value *as_grams = GRUN_INTS(ir, -1, sought->length);
    grun_value *places = GRUN_EMIT(ir, reshape, GRUN_EMIT(ir, add, starts, offsets), as_grams);
    grun_value *fits = GRUN_EMIT(
        ir, less, grun_ir_gather(ir, places, grun_ir_int(ir, sought->length - 1), 1), width);
    places = grun_ir_gather(ir, places, grun_ir_flat(ir, GRUN_EMIT(ir, non_zero, fits)), 0);

    grun_value *items = GRUN_EMIT(ir, reshape, grun_ir_gather(ir, x, places, 1), as_grams);
    grun_value *columns =
        GRUN_JOIN(ir, sought->columns, grun_ir_gather(ir, result_shape, GRUN_INTS(ir, 1), 0));
    grun_value *bins = grun_ir_gather(ir, columns, place_among(op, sought->keys, items), 0);
    return GRUN_EMIT_WITH(ir, bincount, &(grun_bincount_attrs){ 0 }, bins, result_shape,
                          grun_ir_cast(ir, grun_ir_ints(ir, NULL, 0), GRUN_F32));
}

/* The pool lists the grams of length 1, then those of length 2, and so on. */
static grun_value *count_pool(grun_onnx_call *op, grun_value *x, grun_value *pool,
                              grun_value *columns, grun_value *shape)
{
    grun_ir *ir = op->ir;
    size_t lengths;
    const int64_t *starts = grun_onnx_ints(op, grun_onnx_required(op, "ngram_counts"), &lengths);
    int64_t shortest = grun_onnx_int(op, grun_onnx_required(op, "min_gram_length"), 0);
    int64_t longest = grun_onnx_int(op, grun_onnx_required(op, "max_gram_length"), 0);
    int64_t size = grun_shape_count(&pool->fact.shape), listed = 0;
    grun_value *total = GRUN_EMIT(ir, broadcast, grun_ir_scalar(ir, GRUN_F32, 0), shape);
    for (int64_t n = 1; n <= (int64_t)lengths; n++) {
        int64_t start = starts[n - 1], end = n < (int64_t)lengths ? starts[n] : size;
        if (start < 0 || end < start || end > size || (end - start) % n)
            return grun_onnx_invalid(op, "ngram_counts does not divide the pool into n-grams");
        int64_t count = (end - start) / n;
        if (count && n >= shortest && n <= longest) {
            grun_value *words =
                GRUN_EMIT(ir, slice, pool, GRUN_INTS(ir, start), GRUN_INTS(ir, end - start));
            grams sought = { n, GRUN_EMIT(ir, reshape, words, GRUN_INTS(ir, count, n)),
                             GRUN_EMIT(ir, slice, columns, GRUN_INTS(ir, listed),
                                       GRUN_INTS(ir, count)) };
            total = GRUN_EMIT(ir, add, total, count_grams(op, x, &sought, shape));
        }
        listed += count;
    }
    return total;
}

static grun_value *tf_idf(grun_onnx_call *op)
{
    enum {
        TF,
        IDF,
        TFIDF
    };
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *first = GRUN_INTS(ir, 0);
    bool is_text = x->fact.dtype == GRUN_STRING, is_vector = x->fact.shape.rank == 1;
    grun_dtype dtype = is_text ? GRUN_STRING : GRUN_I64;
    grun_value *pool =
        list(op, grun_onnx_required(op, is_text ? "pool_strings" : "pool_int64s"), dtype);
    grun_value *columns = list(op, grun_onnx_required(op, "ngram_indexes"), GRUN_I64);
    if (!pool || !columns)
        return &ir->dummy;
    x = is_vector ? GRUN_EMIT(ir, expand_dims, x, first) : grun_ir_ranked(ir, x, "the input", 2);
    grun_value *last =
        GRUN_EMIT_WITH(ir, reduce_max, &(grun_reduce_attrs){ .keep_dims = true }, columns, first);
    grun_value *shape = GRUN_JOIN(ir, grun_ir_sizes(ir, x, first), grun_ir_plus(ir, last, 1));
    grun_value *y = count_pool(op, grun_ir_cast(ir, x, dtype), pool, columns, shape);

    int mode = grun_onnx_choice(op, grun_onnx_required(op, "mode"), "TF IDF TFIDF");
    grun_value *weights = list(op, "weights", GRUN_F32);
    y = mode == IDF ? GRUN_EMIT(ir, sign, y) : y;
    y = mode != TF && weights ? GRUN_EMIT(ir, mul, y, weights) : y;
    return is_vector ? GRUN_EMIT(ir, squeeze, y, first) : y;
}

/* The keys or the values of a LabelEncoder, from whichever attribute has them. */
static grun_value *labels(grun_onnx_call *op, const char *side)
{
    static const struct {
        const char *suffix;
        grun_dtype dtype;
    } forms[] = { { "strings", GRUN_STRING }, { "int64s", GRUN_I64 }, { "floats", GRUN_F32 } };
    char name[32];
    for (size_t i = 0; i < GRUN_COUNT(forms); i++) {
        snprintf(name, sizeof name, "%s_%s", side, forms[i].suffix);
        if (grun_onnx_has(op, name))
            return list(op, name, forms[i].dtype);
    }
    snprintf(name, sizeof name, "%s_tensor", side);
    grun_value *tensor = grun_onnx_tensor(op, name);
    return tensor ? grun_ir_flat(op->ir, tensor) : grun_onnx_invalid(op, "has no %s", side);
}

static grun_value *default_label(grun_onnx_call *op, grun_dtype dtype)
{
    grun_ir *ir = op->ir;
    if (grun_onnx_has(op, "default_tensor"))
        return grun_onnx_tensor(op, "default_tensor");
    if (dtype == GRUN_STRING)
        return grun_ir_text(ir, grun_onnx_has(op, "default_string")
                                    ? grun_onnx_string(op, "default_string")
                                    : (grun_string){ "_Unused", sizeof "_Unused" - 1 });
    if (grun_dtype_is_float(dtype))
        return grun_ir_scalar(ir, dtype, grun_onnx_float(op, "default_float", -0.0));
    return grun_ir_cast(ir, grun_ir_int(ir, grun_onnx_int(op, "default_int64", -1)), dtype);
}

/* Floats as integers, so that one NaN matches another. */
static grun_value *as_key(grun_ir *ir, grun_value *x)
{
    if (!grun_dtype_is_float(x->fact.dtype))
        return x;
    x = grun_ir_plus(ir, grun_ir_cast(ir, x, GRUN_F64), 0); /* -0 becomes +0 */
    x = GRUN_EMIT(ir, select, GRUN_EMIT(ir, equal, x, x), x, grun_ir_like(ir, x, NAN));
    return GRUN_EMIT_WITH(ir, bitcast, &(grun_bitcast_attrs){ GRUN_I64 }, x);
}

/* Of keys that repeat, the last counts. */
static grun_value *encode_labels(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *axis = GRUN_INTS(ir, 0);
    grun_value *keys = GRUN_EMIT(ir, reverse, labels(op, "keys"), axis);
    grun_value *values = GRUN_EMIT(ir, reverse, labels(op, "values"), axis);
    if (ir->status != GRUN_OK || keys->fact.dtype != x->fact.dtype ||
        !grun_shape_equal(&keys->fact.shape, &values->fact.shape))
        return grun_onnx_invalid(op, "the keys must have the input's type, and a value each");
    values = GRUN_JOIN(ir, values, grun_ir_flat(ir, default_label(op, values->fact.dtype)));
    grun_value *places = place_among(op, as_key(ir, keys), as_key(ir, grun_ir_flat(ir, x)));
    return GRUN_EMIT(ir, reshape, grun_ir_gather(ir, values, places, 0), grun_ir_dims(ir, x));
}

static grun_value *binarise(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0];
    grun_value *real = grun_dtype_is_float(x->fact.dtype) ? x : grun_ir_cast(ir, x, GRUN_F64);
    grun_value *threshold = grun_ir_like(ir, real, grun_onnx_float(op, "threshold", 0));
    return grun_ir_cast_like(ir, GRUN_EMIT(ir, less, threshold, real), x);
}

static grun_value *scale(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_ir_cast(ir, op->in[0], GRUN_F32);
    grun_value *offsets = list(op, "offset", GRUN_F32), *factors = list(op, "scale", GRUN_F32);
    x = offsets ? GRUN_EMIT(ir, sub, x, offsets) : x;
    return factors ? GRUN_EMIT(ir, mul, x, factors) : x;
}

/* A vector gives a row. */
static grun_value *extract_features(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *y = grun_ir_gather(ir, op->in[0], grun_ir_flat(ir, op->in[1]), -1);
    return y->fact.shape.rank == 1 ? GRUN_EMIT(ir, expand_dims, y, GRUN_INTS(ir, 0)) : y;
}

const grun_onnx_op grun_onnx_features_ops[] = {
    { "StringConcat", 2, 2, "", grun_onnx_direct, &grun_op_join_strings },
    { "RegexFullMatch", 1, 1, "pattern", full_match },
    { "StringSplit", 1, 1, "delimiter maxsplit", split },
    { "StringNormalizer", 1, 1, "case_change_action is_case_sensitive locale stopwords",
      normalise_words },
    { "TfIdfVectorizer", 1, 1,
      "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
      "pool_strings weights",
      tf_idf },
    { "ai.onnx.ml:LabelEncoder", 1, 1,
      "default_float default_int64 default_string default_tensor keys_floats keys_int64s "
      "keys_strings keys_tensor values_floats values_int64s values_strings values_tensor",
      encode_labels },
    { "ai.onnx.ml:Binarizer", 1, 1, "threshold", binarise },
    { "ai.onnx.ml:Scaler", 1, 1, "offset scale", scale },
    { "ai.onnx.ml:ArrayFeatureExtractor", 2, 2, "", extract_features },
    { 0 },
};
