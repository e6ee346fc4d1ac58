/* The start and the end of the sums of a product of bytes. The fastest tiles round theirs in
 * registers. The others leave them in L1, where one epilogue serves them all. */
#include "kernels/nn/quantised/byte_epilogue_vector.h"

#define WIDTH (WIDEST * GRUN_LANES)

/* With factors and addends below these, nothing that is rounded reaches 2^31. */
#define TAME_SCALE 0.5F
#define TAME_BIAS 0x1p29F

static int bound_within(float bound, int least)
{
    bound = bound > (float)least ? bound : (float)least;
    return (int)rintf(GRUN_MIN(bound, (float)(least + UINT8_MAX)));
}

static bool is_tame(const grun_blend *blend)
{
    float product = fabsf(blend->product) * (fabsf(blend->low) + fabsf(blend->high));
    return product + fabsf(blend->residual) * UINT8_MAX + fabsf(blend->bias) < TAME_BIAS;
}

static void plan_rounding(grun_byte_columns *c)
{
    const grun_byte_target *t = &c->target;
    grun_vi32 tame = ~(grun_vi32){ 0 };
    for (size_t v = 0, i = 0; i < c->count; v++, i += GRUN_LANES) {
        c->scale[v] = t->scale ? grun_vload_upto(t->scale + i, c->count - i) : grun_vsplat(1);
        c->bias[v] = t->bias ? grun_vload_upto(t->bias + i, c->count - i) : grun_vsplat(0);
        tame &= (grun_vabs(c->scale[v]) < TAME_SCALE) & (grun_vabs(c->bias[v]) < TAME_BIAS);
    }
    const grun_byte_attrs *attrs = t->attrs;
    bool clamps = attrs->epilogue.activation == GRUN_ACTIVATION_CLAMP;
    c->blend = attrs->blend;
    c->blend.low = clamps ? attrs->epilogue.low : -INFINITY;
    c->blend.high = clamps ? attrs->epilogue.high : INFINITY;
    c->tame = t->residual ? is_tame(&c->blend) : !grun_vany(~tame);

    const grun_blend *last = t->residual ? &attrs->blend : &c->blend;
    int least = (attrs->result == GRUN_I8 ? INT8_MIN : 0) - attrs->zero;
    int low = bound_within(last->low, least), high = bound_within(last->high, least);
    c->range = grun_vrange_of(GRUN_MIN(low, high), high, attrs->zero);
}

static void aim(grun_byte_columns *c, const grun_byte_target *whole, size_t column, size_t count)
{
    size_t element_bytes = grun_dtype_bytes(whole->attrs->result), skip = column * element_bytes;
    c->target = (grun_byte_target){
        .attrs = whole->attrs,
        .out = (char *)whole->out + skip,
        .stride = whole->stride,
        .scale = whole->scale ? whole->scale + column : NULL,
        .bias = whole->bias ? whole->bias + column : NULL,
        .residual = whole->residual ? (const char *)whole->residual + skip : NULL,
    };
    c->count = count;
    c->tame = false;
    if (element_bytes == 1)
        plan_rounding(c);
}

void GRUN_SIMD(grun_byte_plan)(grun_byte_columns *c, const grun_byte_block *block,
                               size_t zero_terms)
{
    aim(c, block->target, block->column, block->columns);
    c->tame &= GRUN_MASKS_BYTES || c->count % GRUN_LANES == 0;
    GRUN_EACH_VECTOR(i, lanes, block->columns, {
        grun_vu32 zeros = block->b_zeros ? grun_vload_words(block->b_zeros + i) : (grun_vu32){ 0 };
        grun_vu32 weights = grun_vload_words(block->b + i) - zeros * (uint32_t)zero_terms;
        grun_vu32 offsets = { 0 };
        if (block->offsets)
            memcpy(&offsets, block->offsets + i, lanes * sizeof *block->offsets);
        c->zeros[i / GRUN_LANES] = zeros;
        c->starts[i / GRUN_LANES] = offsets - weights * block->a_zero;
    });
}

static void finish_floats(const grun_byte_columns *c, const grun_vu32 *sums, size_t row,
                          size_t rows)
{
    const grun_byte_target *t = &c->target;
    const grun_epilogue *e = &t->attrs->epilogue;
    grun_vf32 floats[MAX_ROWS * WIDEST];
    for (size_t r = 0; r < rows; r++)
        for (size_t v = 0; v * GRUN_LANES < c->count; v++)
            floats[r * WIDEST + v] = grun_byte_floats(sums[r * WIDEST + v]);
    grun_target whole = { .out = t->out,
                          .stride = t->stride,
                          .scale = t->scale,
                          .bias = t->bias,
                          .residual = t->residual,
                          .activation = e->activation,
                          .low = e->low,
                          .high = e->high };
    grun_target target = grun_target_at(&whole, row, 0);
    GRUN_SIMD(grun_gemm_code).finish(&target, (float *)floats, WIDTH, rows, c->count);
}

static void finish_integers(const grun_byte_columns *c, const grun_vu32 *sums, size_t row,
                            size_t rows)
{
    for (size_t r = 0; r < rows; r++) {
        uint32_t *out = (uint32_t *)c->target.out + (row + r) * c->target.stride;
        GRUN_EACH_VECTOR(i, lanes, c->count,
                         memcpy(out + i, sums + r * WIDEST + i / GRUN_LANES, lanes * sizeof *out));
    }
}

void GRUN_SIMD(grun_byte_finish)(const grun_byte_columns *c, const grun_vu32 *sums, size_t row,
                                 size_t rows)
{
    size_t vectors = GRUN_CEIL_DIV(c->count, GRUN_LANES);
    if (c->target.attrs->result == GRUN_I32)
        finish_integers(c, sums, row, rows);
    else if (c->target.attrs->result == GRUN_F32)
        finish_floats(c, sums, row, rows);
    else
        GRUN_UNROLLED (v, WIDEST)
            for (size_t r = 0; vectors == v + 1 && r < rows; r++)
                grun_byte_round(c, sums + r * WIDEST, row + r, 1, v + 1, c->target.residual, false);
}

void GRUN_SIMD(grun_byte_finish_row)(const grun_byte_target *target, const uint32_t *sums,
                                     size_t columns)
{
    for (size_t i = 0; i < columns; i += WIDTH) {
        grun_byte_columns c = { 0 };
        grun_vu32 some[WIDEST] = { 0 };
        aim(&c, target, i, GRUN_MIN(WIDTH, columns - i));
        memcpy(some, sums + i, GRUN_ROUND_UP(c.count, GRUN_LANES) * sizeof *sums);
        GRUN_SIMD(grun_byte_finish)(&c, some, 0, 1);
    }
}
