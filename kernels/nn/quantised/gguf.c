/* Decoding GGUF's blocks of weights. A format is a function that gives one element of a block. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/half.h"
#include "kernels/nn/quantised/quantised.h"

static float half(const uint8_t *at)
{
    return grun_f16_to_f32((uint16_t)(at[0] | at[1] << 8));
}

/* Field `i`, where each run of bytes gives all its lowest fields, then the next, and so on. */
static int field(const uint8_t *bytes, int i, int bits, int run)
{
    int fields = run * 8 / bits;
    return bytes[i / fields * run + i % run] >> (i % fields / run * bits) & ((1 << bits) - 1);
}

static float nonlinear(int code)
{
    static const int8_t levels[] = { -127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113 };
    return levels[code];
}

/* Twice a 4-bit float. */
static float doubled(int code)
{
    static const int8_t sizes[] = { 0, 1, 2, 3, 4, 6, 8, 12 };
    return (float)(code & 8 ? -sizes[code & 7] : sizes[code]);
}

static int five_bits(const uint8_t *at, int i)
{
    return field(at + 4, i, 4, 16) | field(at, i, 1, 1) << 4;
}

/* Q4_K and Q5_K have a 6-bit scale and a 6-bit offset for every 32 codes. */
static float in_eighths(const uint8_t *b, int i, int code)
{
    const uint8_t *s = b + 4 + i / 32 % 4;
    int scale = i < 128 ? s[0] & 63 : (s[8] & 15) | s[0] >> 6 << 4;
    int offset = i < 128 ? s[4] & 63 : s[8] >> 4 | s[4] >> 6 << 4;
    return half(b) * (float)scale * (float)code - half(b + 2) * (float)offset;
}

static float q4_0(const uint8_t *b, int i)
{
    return half(b) * (float)(field(b + 2, i, 4, 16) - 8);
}

static float q4_1(const uint8_t *b, int i)
{
    return half(b) * (float)field(b + 4, i, 4, 16) + half(b + 2);
}

static float q5_0(const uint8_t *b, int i)
{
    return half(b) * (float)(five_bits(b + 2, i) - 16);
}

static float q5_1(const uint8_t *b, int i)
{
    return half(b) * (float)five_bits(b + 4, i) + half(b + 2);
}

static float q8_0(const uint8_t *b, int i)
{
    return half(b) * (float)(int8_t)b[2 + i];
}

static float q8_1(const uint8_t *b, int i)
{
    return half(b) * (float)(int8_t)b[4 + i];
}

static float q2_k(const uint8_t *b, int i)
{
    return half(b + 80) * (float)(b[i / 16] & 15) * (float)field(b + 16, i, 2, 32) -
           half(b + 82) * (float)(b[i / 16] >> 4);
}

static float q3_k(const uint8_t *b, int i)
{
    int scale = field(b + 96, i / 16, 4, 8) | field(b + 104, i / 16, 2, 4) << 4;
    int code = field(b + 32, i, 2, 32) | field(b, i, 1, 32) << 2;
    return half(b + 108) * (float)(scale - 32) * (float)(code - 4);
}

static float q4_k(const uint8_t *b, int i)
{
    return in_eighths(b, i, field(b + 16, i, 4, 32));
}

static float q5_k(const uint8_t *b, int i)
{
    return in_eighths(b, i, field(b + 48, i, 4, 32) | field(b + 16, i, 1, 32) << 4);
}

static float q6_k(const uint8_t *b, int i)
{
    int code = field(b, i, 4, 64) | field(b + 128, i, 2, 32) << 4;
    return half(b + 208) * (float)(int8_t)b[192 + i / 16] * (float)(code - 32);
}

static float q8_k(const uint8_t *b, int i)
{
    float scale;
    memcpy(&scale, b, sizeof scale);
    return scale * (float)(int8_t)b[4 + i];
}

static float iq4_nl(const uint8_t *b, int i)
{
    return half(b) * nonlinear(field(b + 2, i, 4, 16));
}

static float iq4_xs(const uint8_t *b, int i)
{
    int scale = field(b + 4, i / 32, 4, 1) | field(b + 2, i / 32, 2, 1) << 4;
    return half(b) * (float)(scale - 32) * nonlinear(field(b + 8, i, 4, 16));
}

static float tq1_0(const uint8_t *b, int i)
{
    /* A byte is a fraction in base 3. The runs are of 32, 16 and 4 bytes. */
    static const uint8_t powers[] = { 1, 3, 9, 27, 81 };
    int start = i < 160 ? 0 : i < 240 ? 32 : 48, run = i < 160 ? 32 : i < 240 ? 16 : 4;
    int at = i - 5 * start;
    uint8_t fraction = (uint8_t)(b[start + at % run] * powers[at / run]);
    return half(b + 52) * (float)((fraction * 3 >> 8) - 1);
}

static float tq2_0(const uint8_t *b, int i)
{
    return half(b + 64) * (float)(field(b, i, 2, 32) - 1);
}

static float mxfp4(const uint8_t *b, int i)
{
    return ldexpf(1, b[0] - 128) * doubled(field(b + 1, i, 4, 16));
}

static float nvfp4(const uint8_t *b, int i)
{
    int byte = b[i / 16], exponent = byte >> 3 & 15;
    float scale = ldexpf((float)((byte & 7) + (exponent ? 8 : 0)), GRUN_MAX(exponent, 1) - 11);
    return (byte == 127 ? 0 : scale) * doubled(field(b + 4, i, 4, 8));
}

static float q1_0(const uint8_t *b, int i)
{
    return field(b + 2, i, 1, 1) ? half(b) : -half(b);
}

static float q2_0(const uint8_t *b, int i)
{
    return half(b) * (float)(field(b + 2, i, 2, 1) - 1);
}

/* With the elements and the bytes of a block. */
#define EACH_FORMAT(X)  \
    X(q4_0, 32, 18)     \
    X(q4_1, 32, 20)     \
    X(q5_0, 32, 22)     \
    X(q5_1, 32, 24)     \
    X(q8_0, 32, 34)     \
    X(q8_1, 32, 36)     \
    X(q2_k, 256, 84)    \
    X(q3_k, 256, 110)   \
    X(q4_k, 256, 144)   \
    X(q5_k, 256, 176)   \
    X(q6_k, 256, 210)   \
    X(q8_k, 256, 292)   \
    X(iq4_nl, 32, 18)   \
    X(iq4_xs, 256, 136) \
    X(tq1_0, 256, 54)   \
    X(tq2_0, 256, 66)   \
    X(mxfp4, 32, 17)    \
    X(nvfp4, 64, 36)    \
    X(q1_0, 128, 18)    \
    X(q2_0, 64, 18)

#define NAME(name, elements, bytes) "gguf:" #name " "
const char grun_gguf_formats[] = EACH_FORMAT(NAME);

typedef struct format {
    float (*element)(const uint8_t *block, int i);
    int elements, bytes;
} format;

#define ROW(name, elements, bytes) { name, elements, bytes },
static const format formats[] = { EACH_FORMAT(ROW) };

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_gguf_attrs *attrs = op->attrs;
    const format *f = &formats[attrs->format];
    grun_shape *shape = &op->out->shape;
    op->out->dtype = GRUN_F32;
    GRUN_TRY(grun_fact_expect_dtype(op->in, "the blocks", GRUN_U8, err));
    GRUN_TRY(grun_fact_expect_rank(op->in, "the blocks", 1, err));
    GRUN_TRY(grun_shape_from(attrs->dims, (size_t)attrs->rank, shape, err));
    if (!shape->rank || shape->dims[shape->rank - 1] % f->elements)
        return grun_invalid(err, "the last dimension of %s must be a multiple of %d",
                            grun_shape_text(shape).text, f->elements);
    int64_t wanted = grun_shape_count(shape) / f->elements * f->bytes;
    int64_t found = grun_shape_count(&op->in->shape);
    if (found >= 0 && found != wanted)
        return grun_invalid(err, "%s takes %" PRId64 " bytes, but there are %" PRId64,
                            grun_shape_text(shape).text, wanted, found);
    return GRUN_OK;
}

typedef struct params {
    format format;
    int64_t blocks;
} params;

static grun_status decode(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    const uint8_t *block = args->in[0];
    float *out = args->out[0];
    for (int64_t n = 0; n < p->blocks; n++, block += p->format.bytes) {
        GRUN_TRY(grun_stop_check(args->stop, err));
        for (int i = 0; i < p->format.elements; i++)
            *out++ = p->format.element(block, i);
    }
    return GRUN_OK;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    p->format = formats[((const grun_gguf_attrs *)op->attrs)->format];
    p->blocks = op->in->shape.dims[0] / p->format.bytes;
    op->kernel = decode;
    return GRUN_OK;
}

const grun_op grun_op_decode_gguf = {
    .name = "DecodeGguf",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer,
    .prepare = prepare,
};
