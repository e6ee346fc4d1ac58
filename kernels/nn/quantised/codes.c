/* Packing small codes into words, and back. */
#include <inttypes.h>
#include <string.h>

#include "kernels/array/operands.h"
#include "kernels/nn/quantised/quantised.h"

#define GROUPS_PER_CHECK 4096

/* The bits that a group takes. */
static grun_status measure(const grun_codes_attrs *attrs, int *out, grun_error *err)
{
    int64_t range = 1;
    bool fits = attrs->radix >= 2 && attrs->radix <= 256 && attrs->group >= 1;
    for (int64_t i = 0; fits && i < attrs->group; i++)
        fits = !__builtin_mul_overflow(range, attrs->radix, &range);
    if (!fits)
        return grun_invalid(err, "cannot pack groups of %" PRId64 " codes of radix %" PRId64,
                            attrs->group, attrs->radix);
    *out = 64 - __builtin_clzll((uint64_t)range - 1);
    return GRUN_OK;
}

static grun_status count_words(const grun_codes_attrs *attrs, grun_dtype words, int64_t codes,
                               int64_t *out, grun_error *err)
{
    int bits;
    GRUN_TRY(measure(attrs, &bits, err));
    if (words != GRUN_U8 && words != GRUN_U32)
        return grun_invalid(err, "words must be uint8 or uint32, not %s", grun_dtype_text(words));
    int64_t word_bits = 8 * (int64_t)grun_dtype_bytes(words);
    *out = codes < 0 ? codes : GRUN_CEIL_DIV(GRUN_CEIL_DIV(codes, attrs->group) * bits, word_bits);
    return GRUN_OK;
}

/* Gives the output the input's shape, and points to the size of its axis if there is a rank. */
static grun_status shape_like(grun_infer *op, grun_dtype dtype, int64_t **size, grun_error *err)
{
    int axis;
    *op->out = grun_fact_of(dtype, op->in->shape);
    if (op->in->shape.rank < 0)
        return GRUN_OK;
    GRUN_TRY(grun_axis_resolve(((const grun_codes_attrs *)op->attrs)->axis, op->in->shape.rank,
                               &axis, err));
    *size = &op->out->shape.dims[axis];
    return GRUN_OK;
}

static grun_status infer_pack(grun_infer *op, grun_error *err)
{
    const grun_codes_attrs *attrs = op->attrs;
    int64_t *size = &(int64_t){ GRUN_UNKNOWN_DIM };
    GRUN_TRY(grun_fact_expect_dtype(op->in, "the codes", GRUN_U8, err));
    GRUN_TRY(shape_like(op, (grun_dtype)attrs->words, &size, err));
    return count_words(attrs, op->out->dtype, *size, size, err);
}

static grun_status infer_unpack(grun_infer *op, grun_error *err)
{
    int64_t *size = &(int64_t){ GRUN_UNKNOWN_DIM }, words;
    grun_ints count;
    GRUN_TRY(grun_read_number(&op->in[1], "the count", &count, err));
    int64_t codes = grun_ints_has(&count, 0) ? count.items[0] : GRUN_UNKNOWN_DIM;
    if (grun_ints_has(&count, 0) && (codes < 0 || codes > GRUN_MAX_ELEMENTS))
        return grun_invalid(err, "the count, %" PRId64 ", is out of range", codes);
    GRUN_TRY(shape_like(op, GRUN_U8, &size, err));
    GRUN_TRY(count_words(op->attrs, op->in->dtype, codes, &words, err));
    if (words >= 0 && *size >= 0 && words != *size)
        return grun_invalid(err, "%" PRId64 " codes take %" PRId64 " words, but there are %" PRId64,
                            codes, words, *size);
    *size = codes;
    return GRUN_OK;
}

/* Both sides are [outer, length, inner]. */
typedef struct params {
    size_t outer, inner, codes, words, word_bytes, group;
    uint64_t radix;
    int bits;
} params;

/* Where the byte is that holds a bit of a row. Words are little-endian. */
static size_t byte_of(const params *p, size_t row, size_t bit)
{
    size_t word = row / p->inner * p->words + bit / 8 / p->word_bytes;
    return (word * p->inner + row % p->inner) * p->word_bytes + bit / 8 % p->word_bytes;
}

static size_t code_of(const params *p, size_t row, size_t i)
{
    return (row / p->inner * p->codes + i) * p->inner + row % p->inner;
}

static grun_status pack(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    const uint8_t *codes = args->in[0];
    uint8_t *bytes = args->out[0];
    memset(bytes, 0, p->outer * p->words * p->inner * p->word_bytes);
    for (size_t row = 0, groups = 0; row < p->outer * p->inner; row++) {
        for (size_t first = 0, bit = 0; first < p->codes; first += p->group) {
            if (groups++ % GROUPS_PER_CHECK == 0)
                GRUN_TRY(grun_stop_check(args->stop, err));
            uint64_t number = 0;
            for (size_t i = GRUN_MIN(first + p->group, p->codes); i-- > first;)
                number = number * p->radix + codes[code_of(p, row, i)];
            for (int k = 0; k < p->bits; k++, bit++)
                bytes[byte_of(p, row, bit)] |= (number >> k & 1) << bit % 8;
        }
    }
    return GRUN_OK;
}

static grun_status unpack(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    const uint8_t *bytes = args->in[0];
    uint8_t *codes = args->out[0];
    for (size_t row = 0, groups = 0; row < p->outer * p->inner; row++) {
        for (size_t first = 0, bit = 0; first < p->codes; first += p->group) {
            if (groups++ % GROUPS_PER_CHECK == 0)
                GRUN_TRY(grun_stop_check(args->stop, err));
            uint64_t number = 0;
            for (int k = 0; k < p->bits; k++, bit++)
                number |= (uint64_t)(bytes[byte_of(p, row, bit)] >> bit % 8 & 1) << k;
            for (size_t i = first; i < GRUN_MIN(first + p->group, p->codes); i++) {
                codes[code_of(p, row, i)] = (uint8_t)(number % p->radix);
                number /= p->radix;
            }
        }
    }
    return GRUN_OK;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const grun_codes_attrs *attrs = op->attrs;
    bool packs = op->op == &grun_op_pack_codes;
    const grun_fact *codes = packs ? op->in : op->out, *words = packs ? op->out : op->in;
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    int axis;
    GRUN_TRY(grun_axis_resolve(attrs->axis, codes->shape.rank, &axis, err));
    *p = (params){
        .outer = (size_t)grun_shape_span(&codes->shape, 0, axis),
        .inner = (size_t)grun_shape_span(&codes->shape, axis + 1, codes->shape.rank),
        .codes = (size_t)codes->shape.dims[axis],
        .words = (size_t)words->shape.dims[axis],
        .word_bytes = grun_dtype_bytes(words->dtype),
        .group = (size_t)attrs->group,
        .radix = (uint64_t)attrs->radix,
    };
    op->kernel = packs ? pack : unpack;
    return measure(attrs, &p->bits, err);
}

const grun_op grun_op_pack_codes = {
    .name = "PackCodes",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_pack,
    .prepare = prepare,
};

const grun_op grun_op_unpack_codes = {
    .name = "UnpackCodes",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .value_inputs = GRUN_INPUT(1),
    .infer = infer_unpack,
    .prepare = prepare,
};
