/* Between UTF-8 and code points. */
#include <unistr.h>

#include "kernels/sparse/layout.h"
#include "kernels/text/map.h"

#define INCOMPLETE (-2) /* from u8_mbtoucr() */

static grun_status infer_decode(grun_infer *op, grun_error *err)
{
    int64_t count = grun_shape_count(&op->in->shape);
    op->out[0] = grun_fact_of(GRUN_I64, GRUN_SHAPE(count < 0 ? count : count + 1));
    op->out[1] = grun_some(GRUN_I32);
    op->out[2] = grun_some(GRUN_I64);
    return grun_fact_expect_dtype(op->in, "the input", GRUN_STRING, err);
}

/* One error covers as much as could have begun a character, as Unicode recommends. */
static int error_length(const uint8_t *bytes, size_t size)
{
    size_t length = 1;
    while (length < size && u8_mbtoucr(&(ucs4_t){ 0 }, bytes, length + 1) == INCOMPLETE)
        length++;
    return (int)length;
}

typedef GRUN_VEC(ucs4_t) code_points;

static grun_status decode_one(const grun_unicode_attrs *attrs, grun_string text,
                              code_points *points, grun_int_vec *offsets, grun_error *err)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    for (size_t at = 0; at < text.size;) {
        ucs4_t point;
        int length = u8_mbtoucr(&point, bytes + at, text.size - at);
        if (length < 0 && attrs->on_error == GRUN_REFUSE_BAD_TEXT)
            return grun_invalid(err, "byte %zu is not valid UTF-8", at);
        bool bad = length < 0 || (attrs->replaces_controls && point < ' ');
        if (!bad || attrs->on_error != GRUN_SKIP_BAD_TEXT) {
            GRUN_TRY(GRUN_PUSH(points, bad ? (ucs4_t)attrs->replacement : point, err));
            GRUN_TRY(GRUN_PUSH(offsets, (int64_t)at, err));
        }
        at += (size_t)(length < 0 ? error_length(bytes + at, text.size - at) : length);
    }
    return GRUN_OK;
}

static grun_status decode(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_SCOPED_VEC code_points points = { 0 };
    GRUN_SCOPED_VEC grun_int_vec offsets = { 0 };
    size_t count = grun_tensor_count(args->in);
    GRUN_TRY(grun_tensor_init(args->out, GRUN_I64, &GRUN_SHAPE((int64_t)count + 1), err));
    int64_t *splits = args->out->data;
    splits[0] = 0;
    for (size_t i = 0; i < count; i++) {
        GRUN_TRY(grun_stop_poll(args->stop, i, err));
        if (decode_one(args->attrs, grun_string_at(args->in->data, i), &points, &offsets, err))
            return grun_error_prefix(err, "string %zu", i);
        splits[i + 1] = (int64_t)points.count;
    }
    GRUN_TRY(grun_give_vector(&args->out[1], GRUN_I32, points.count, points.items, err));
    return grun_give_vector(&args->out[2], GRUN_I64, offsets.count, offsets.items, err);
}

const grun_op grun_op_decode_utf8 = { GRUN_OPERANDS("DecodeUtf8", 1, 1, 3), GRUN_OP_BRIEF,
                                      .infer = infer_decode, .run = decode };

static grun_status infer_encode(grun_infer *op, grun_error *err)
{
    GRUN_TRY(grun_expect(&op->in[0], "the code points", GRUN_I32, 1, err));
    int64_t splits = grun_fact_dim(&op->in[1], 0);
    op->out[0] = grun_fact_of(GRUN_STRING, GRUN_SHAPE(splits > 0 ? splits - 1 : GRUN_UNKNOWN_DIM));
    return grun_expect(&op->in[1], "the splits", GRUN_I64, 1, err);
}

static grun_status encode_one(const grun_unicode_attrs *attrs, int32_t point, grun_bytes *to,
                              grun_error *err)
{
    uint8_t bytes[4];
    int length = u8_uctomb(bytes, (ucs4_t)point, sizeof bytes);
    if (length < 0 && attrs->on_error == GRUN_REFUSE_BAD_TEXT)
        return grun_invalid(err, "%" PRId32 " is not the code point of a character", point);
    if (length < 0 && attrs->on_error == GRUN_REPLACE_BAD_TEXT)
        length = u8_uctomb(bytes, (ucs4_t)attrs->replacement, sizeof bytes);
    return grun_bytes_add(to, bytes, (size_t)GRUN_MAX(length, 0), err);
}

static grun_status encode(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_SCOPED(grun_arena) text = { 0 };
    GRUN_SCOPED(grun_bytes) draft = { 0 };
    const int32_t *points = args->in->data;
    grun_splits rows;
    GRUN_TRY(grun_splits_read(&args->in[1], args->in->shape.dims[0], &rows, err));
    GRUN_TRY(grun_tensor_init(args->out, GRUN_STRING, &GRUN_SHAPE(rows.count), err));
    for (int64_t row = 0; row < rows.count; row++) {
        GRUN_TRY(grun_stop_poll(args->stop, (size_t)row, err));
        for (int64_t i = rows.splits[row]; i < rows.splits[row + 1]; i++)
            GRUN_TRY(encode_one(args->attrs, points[i], &draft, err));
        GRUN_TRY(grun_bytes_settle(&draft, &text, (grun_string *)args->out->data + row, err));
    }
    return grun_tensor_own_strings(args->out, err);
}

const grun_op grun_op_encode_utf8 = { GRUN_OPERANDS("EncodeUtf8", 2, 2, 1), GRUN_OP_BRIEF,
                                      .infer = infer_encode, .run = encode };
