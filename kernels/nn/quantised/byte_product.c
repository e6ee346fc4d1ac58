/* Products of bytes. A matrix is an image whose rows are pixels, so all are convolutions. A becomes
 * unsigned and B signed, with their zeros moved alike, and then
 *
 *     sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a - za) */
#include <inttypes.h>
#include <math.h>

#include "kernels/derived.h"
#include "kernels/nn/quantised/byte_image.h"
#include "kernels/nn/quantised/byte_panels.h"
#include "kernels/nn/quantised/byte_tiles.h"
#include "kernels/pool.h"

/* While B fits in L2, short blocks of rows keep A in L1 across the panels. */
#define CACHED_BYTES (256 << 10)
#define SHORT_BLOCK_BYTES (16 << 10)
#define SHORT_BLOCK_ROWS 96
#define LONG_BLOCK_ROWS 240
#define LEAST_BLOCK_ROWS 18
#define ITEMS_PER_THREAD 8

enum {
    A,
    B,
    A_ZERO,
    B_ZEROS,
    OFFSETS
};

static int scale_input(const grun_byte_attrs *attrs)
{
    return OFFSETS + !!attrs->has_offsets;
}

static int residual_input(const grun_byte_attrs *attrs)
{
    return scale_input(attrs) + !!attrs->epilogue.has_scale + !!attrs->epilogue.has_bias;
}

/* ---- The shape rule */

static bool is_byte(grun_dtype dtype)
{
    return dtype == GRUN_U8 || dtype == GRUN_I8;
}

static grun_status matrix_shape(const grun_fact *in, grun_shape *out, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_rank(&in[B], "the second factor", 2, err));
    grun_shape b = in[B].shape.rank < 0 ? grun_shape_unknown(2) : in[B].shape;
    *out = in[A].shape;
    if (!out->rank)
        return grun_invalid(err, "the first factor is a scalar");
    if (out->rank > 0) {
        int64_t *last = &out->dims[out->rank - 1];
        if (*last >= 0 && b.dims[0] >= 0 && *last != b.dims[0])
            return grun_invalid(err, "inner dimensions %" PRId64 " and %" PRId64 " differ", *last,
                                b.dims[0]);
        *last = b.dims[1];
    }
    return GRUN_OK;
}

static grun_status product_shape(const grun_op *op, const grun_byte_attrs *attrs,
                                 const grun_fact *in, grun_shape *out, grun_error *err)
{
    if (op == &grun_op_byte_matmul)
        return matrix_shape(in, out, err);
    return grun_conv_shape(&(grun_conv_attrs){ .window = attrs->window }, &in[A].shape,
                           &in[B].shape, out, err);
}

static int64_t columns_of(const grun_shape *shape)
{
    return shape->rank < 0 ? GRUN_UNKNOWN_DIM : shape->rank ? shape->dims[shape->rank - 1] : 1;
}

static grun_status expect_columns(int64_t count, const char *what, const grun_shape *shape,
                                  grun_error *err)
{
    int64_t columns = columns_of(shape);
    if (count >= 0 && columns >= 0 && count != columns)
        return grun_invalid(err, "there are %" PRId64 " %s for %" PRId64 " columns", count, what,
                            columns);
    return GRUN_OK;
}

static grun_status check_attrs(const grun_byte_attrs *attrs, int inputs, grun_error *err)
{
    const grun_epilogue *e = &attrs->epilogue;
    int wanted = residual_input(attrs) + !!e->has_residual;
    if (inputs != wanted)
        return grun_invalid(err, "has %d inputs but takes %d", inputs, wanted);
    bool fits = attrs->result == GRUN_F32 ? (unsigned)e->activation < GRUN_ACTIVATIONS
                : attrs->result == GRUN_I32
                    ? !e->activation && inputs == scale_input(attrs)
                    : is_byte(attrs->result) && (unsigned)e->activation <= GRUN_ACTIVATION_CLAMP;
    if (!fits || isunordered(e->low, e->high) || attrs->zero < INT8_MIN || attrs->zero > UINT8_MAX)
        return grun_invalid(err, "its epilogue does not suit its result");
    return GRUN_OK;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_byte_attrs *attrs = op->attrs;
    GRUN_TRY(check_attrs(attrs, op->inputs, err));
    for (int i = A; i <= B; i++) {
        grun_dtype dtype = op->in[i].dtype;
        if (!is_byte(dtype))
            return grun_invalid(err, "the factors must be uint8 or int8, not %s",
                                grun_dtype_text(dtype));
        GRUN_TRY(grun_fact_expect_dtype(&op->in[A_ZERO + i], "the zero point", dtype, err));
    }
    GRUN_TRY(grun_fact_expect_rank(&op->in[A_ZERO], "the first zero point", 0, err));
    grun_shape shape;
    GRUN_TRY(product_shape(op->op, attrs, op->in, &shape, err));
    int64_t zeros = grun_shape_count(&op->in[B_ZEROS].shape);
    if (zeros != 1)
        GRUN_TRY(expect_columns(zeros, "zero points", &shape, err));
    for (int i = OFFSETS; i < residual_input(attrs); i++) {
        grun_dtype dtype = i < scale_input(attrs) ? GRUN_I32 : GRUN_F32;
        GRUN_TRY(grun_fact_expect_dtype(&op->in[i], "a scale or a bias", dtype, err));
        GRUN_TRY(
            expect_columns(grun_shape_count(&op->in[i].shape), "scales or biases", &shape, err));
    }
    op->out[0] = grun_fact_of(attrs->result, shape);
    if (!attrs->epilogue.has_residual)
        return GRUN_OK;
    const grun_fact *residual = &op->in[op->inputs - 1];
    GRUN_TRY(grun_fact_expect_dtype(residual, "the residual",
                                    is_byte(attrs->result) ? GRUN_U8 : GRUN_F32, err));
    GRUN_TRY(expect_columns(columns_of(&residual->shape), "residuals", &shape, err));
    return grun_shape_broadcast(&shape, &residual->shape, &op->out[0].shape, err);
}

/* ---- The kernel */

typedef struct params {
    const grun_byte_attrs *attrs;
    const grun_byte_tiles *code;
    grun_byte_image a;
    grun_byte_panels b;
    const uint32_t *packed; /* NULL unless B is a constant */
    const size_t *runs;
    size_t rows, row_blocks, panels, grain;
    bool rows_outermost;
    bool symmetric; /* B's zeros are known to be 0 */
    size_t zero_step;

    /* A residual that broadcasts is added in a second pass, over sums that are in the scratch. */
    size_t broadcast_rows;
    grun_pairing pairing;

    /* Places in the scratch, which starts with any copy of A. */
    size_t b_at, zeros_at, gathered_at, sums_at;
} params;

typedef struct job {
    const params *p;
    grun_byte_block whole;
} job;

/* How far apart in a pixel of A's view the sets are. */
static size_t set_bytes(const params *p)
{
    return p->b.set_groups * p->b.group_inputs * p->a.term_bytes;
}

/* An item is a block of rows times a panel. */
static void multiply_items(void *context, size_t begin, size_t end, int thread)
{
    const job *j = context;
    const params *p = j->p;
    size_t corners[LONG_BLOCK_ROWS], located = SIZE_MAX, summed = SIZE_MAX;
    uint32_t row_sums[LONG_BLOCK_ROWS];
    for (size_t item = begin; item < end; item++) {
        size_t i = p->rows_outermost ? item / p->panels : item % p->row_blocks;
        grun_byte_panel panel =
            grun_byte_panels_at(&p->b, p->rows_outermost ? item % p->panels : item / p->row_blocks);
        grun_portion rows = grun_portion_of(p->rows, p->row_blocks, i);
        grun_byte_block block = j->whole;
        block.row = rows.first;
        block.rows = rows.count;
        block.column = panel.column;
        block.columns = panel.columns;
        block.b += panel.start;
        if (block.b_zeros)
            block.b_zeros += panel.column;
        if (block.offsets)
            block.offsets += panel.column;
        if (p->b.depthwise) {
            block.gathered += (size_t)thread * grun_byte_gathered_words(p->b.runs, p->b.lanes);
            p->code->multiply_depthwise(&block);
            continue;
        }
        if (located != i)
            grun_byte_image_locate(&p->a, block.row, block.rows, corners);
        located = i;
        block.corners = corners;
        block.a += panel.set * set_bytes(p);
        if (block.b_zeros) {
            if (summed != i * p->b.sets + panel.set)
                p->code->sum_rows(&block, p->b.depth, row_sums);
            summed = i * p->b.sets + panel.set;
            block.row_sums = row_sums;
        }
        p->code->multiply(&block);
    }
}

static const uint32_t *widen_zeros(const params *p, const uint8_t *given, uint32_t *zeros)
{
    size_t columns = p->b.outputs;
    for (size_t i = 0; i < columns + p->b.lanes; i++)
        zeros[i] = i < columns ? (uint32_t)(int8_t)(given[i * p->zero_step] ^ p->b.flip) : 0;
    return zeros;
}

static grun_status multiply_into(const grun_args *args, const grun_byte_target *target,
                                 grun_error *err)
{
    const params *p = args->params;
    const grun_byte_panels *b = &p->b;
    char *scratch = args->scratch;
    uint8_t a_zero = *(const uint8_t *)args->in[A_ZERO] ^ p->a.flip;
    job j = { p,
              {
                  .a = grun_byte_image_view(&p->a, args->in[A], a_zero, args->scratch, args->stop),
                  .runs = p->runs,
                  .run_count = b->runs,
                  .quads = grun_byte_panels_quads(b),
                  .wide = b->wide,
                  .image = &p->a,
                  .gathered = b->depthwise ? (void *)(scratch + p->gathered_at) : NULL,
                  .b = p->packed ? p->packed : (void *)(scratch + p->b_at),
                  .a_zero = a_zero,
                  .offsets = p->attrs->has_offsets ? args->in[OFFSETS] : NULL,
                  .target = target,
              } };
    GRUN_TRY(grun_stop_check(args->stop, err));
    if (!p->packed)
        grun_byte_panels_pack(scratch + p->b_at, args->in[B], b);
    if (!p->symmetric)
        j.whole.b_zeros = widen_zeros(p, args->in[B_ZEROS], (void *)(scratch + p->zeros_at));
    grun_parallel_for(args->stop, p->row_blocks * p->panels, p->grain, multiply_items, &j);
    return grun_stop_check(args->stop, err);
}

static grun_byte_target target_of(const grun_args *args)
{
    const params *p = args->params;
    const grun_epilogue *e = &p->attrs->epilogue;
    int residual = residual_input(p->attrs);
    return (grun_byte_target){
        .attrs = p->attrs,
        .out = args->out[0],
        .stride = p->b.outputs,
        .scale = e->has_scale ? args->in[scale_input(p->attrs)] : NULL,
        .bias = e->has_bias ? args->in[residual - 1] : NULL,
        .residual = e->has_residual ? args->in[residual] : NULL,
    };
}

static void finish_rows(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    const uint32_t *sums = (void *)((char *)args->scratch + p->sums_at);
    size_t columns = p->b.outputs, element_bytes = grun_dtype_bytes(p->attrs->result);
    for (size_t row = begin; row < end; row++) {
        grun_pair at = grun_pairing_at(&p->pairing, row * columns);
        grun_byte_target target = target_of(args);
        target.out = (char *)target.out + row * columns * element_bytes;
        target.residual = (const char *)target.residual + at.b * element_bytes;
        p->code->finish(&target, sums + at.a, columns);
    }
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    grun_byte_target target = target_of(args);
    if (!p->broadcast_rows)
        return multiply_into(args, &target, err);
    static const grun_byte_attrs bare = { .result = GRUN_I32 };
    target = (grun_byte_target){ &bare, (char *)args->scratch + p->sums_at, p->b.outputs };
    GRUN_TRY(multiply_into(args, &target, err));
    grun_parallel_for(args->stop, p->broadcast_rows, grun_grain(p->b.outputs), finish_rows,
                      (void *)args);
    return GRUN_OK;
}

/* ---- Planning */

static grun_conv conv_of(const grun_prepare *op, const grun_shape *shape)
{
    const grun_byte_attrs *attrs = op->attrs;
    const grun_shape *b = &op->in[B].shape;
    if (op->op == &grun_op_byte_conv && grun_shape_count(b))
        return grun_conv_of(&(grun_conv_attrs){ .window = attrs->window }, &op->in[A].shape, b);
    const grun_axis unit = { .inputs = 1, .outputs = 1, .taps = 1, .stride = 1, .dilation = 1 };
    size_t columns = (size_t)columns_of(shape), rows = (size_t)grun_shape_count(shape) / columns;
    size_t depth = (size_t)grun_shape_count(b) / columns;
    return (grun_conv){ { unit, unit, unit, rows, depth }, 1, depth, columns, columns, rows, 1 };
}

static bool is_symmetric(const grun_fact *zeros)
{
    if (!grun_fact_known(zeros))
        return false;
    for (int64_t i = grun_shape_count(&zeros->shape); i--;)
        if (((const uint8_t *)zeros->data)[i] != (zeros->dtype == GRUN_U8 ? 0x80 : 0))
            return false;
    return true;
}

static grun_status plan_runs(grun_prepare *op, params *p, grun_error *err)
{
    const grun_byte_panels *b = &p->b;
    GRUN_TRY(grun_byte_image_arrange(&p->a, b->wide, b->depth % 4, err));
    size_t *runs = GRUN_ARENA_NEW(op->arena, size_t, b->runs);
    if (!runs)
        return grun_no_memory(err, "a plan");
    for (size_t i = 0; i < b->runs; i++)
        runs[i] = grun_byte_image_tap(&p->a, i * (b->taps / b->runs));
    p->runs = runs;
    return GRUN_OK;
}

static grun_status plan_operands(grun_prepare *op, params *p, const grun_conv *conv,
                                 grun_error *err)
{
    const grun_byte_panels *b = &p->b;
    p->symmetric = is_symmetric(&op->in[B_ZEROS]);
    p->zero_step = grun_shape_count(&op->in[B_ZEROS].shape) != 1;
    p->b = grun_byte_panels_of(conv, op->in[B].dtype, conv->geometry.x.dilation == 1, p->symmetric);
    p->a = grun_byte_image_of(&conv->geometry, op->in[A].dtype);
    if (!b->depthwise)
        GRUN_TRY(plan_runs(op, p, err));

    const void *packed = NULL;
    grun_packing packing = { grun_byte_panels_pack, b, sizeof *b, grun_byte_panels_bytes(b) };
    if (grun_fact_known(&op->in[B]))
        GRUN_TRY(grun_prepare_packed(op, B, &packing, &packed, err));
    p->packed = packed;
    return GRUN_OK;
}

/* Threads take consecutive items, and should divide the larger operand between them. */
static void plan_items(params *p)
{
    const grun_byte_panels *b = &p->b;
    size_t b_bytes = grun_byte_panels_bytes(b), threads = (size_t)grun_pool_threads();
    p->panels = grun_byte_panels_count(b);
    p->rows_outermost = p->rows * p->a.view.channels > b_bytes || b_bytes <= CACHED_BYTES;
    bool shallow = b->depthwise || LONG_BLOCK_ROWS * p->a.view.channels <= SHORT_BLOCK_BYTES;
    p->row_blocks = GRUN_CEIL_DIV(p->rows, b_bytes <= CACHED_BYTES && !shallow ? SHORT_BLOCK_ROWS
                                                                               : LONG_BLOCK_ROWS);
    for (; p->row_blocks < p->rows / LEAST_BLOCK_ROWS; p->row_blocks++) {
        size_t items = p->row_blocks * p->panels;
        if (items % threads == 0 || items >= ITEMS_PER_THREAD * threads)
            break;
    }
    /* The epilogue costs about as much as eight quads, and a few rows wait for B. */
    size_t rows = GRUN_MAX(p->rows / p->row_blocks, 8);
    size_t steps = b->runs * grun_byte_panels_quads(b) + 8;
    p->grain = grun_grain(rows * steps * (b->width / b->lanes));
}

static size_t reserve(grun_prepare *op, size_t size_bytes)
{
    size_t at = op->scratch_bytes;
    op->scratch_bytes += GRUN_ROUND_UP(size_bytes, GRUN_ALIGNMENT);
    return at;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    const grun_byte_attrs *attrs = op->attrs;
    grun_shape shape;
    GRUN_TRY(product_shape(op->op, attrs, op->in, &shape, err));
    grun_conv conv = conv_of(op, &shape);
    *p = (params){ attrs, grun_byte_code(), .rows = conv.pixels };
    GRUN_TRY(plan_operands(op, p, &conv, err));
    plan_items(p);

    const size_t word = sizeof(uint32_t), results = conv.pixels * conv.outputs;
    reserve(op, p->a.copy_bytes);
    p->b_at = reserve(op, p->packed ? 0 : grun_byte_panels_bytes(&p->b));
    p->zeros_at = reserve(op, p->symmetric ? 0 : (conv.outputs + p->b.lanes) * word);
    if (p->b.depthwise)
        p->gathered_at = reserve(op, (size_t)grun_pool_threads() *
                                         grun_byte_gathered_words(p->b.runs, p->b.lanes) * word);
    if (attrs->epilogue.has_residual) {
        const grun_shape *residual = &op->in[op->inputs - 1].shape, *out = &op->out->shape;
        size_t count = (size_t)grun_shape_count(out);
        if (count == results && count == (size_t)grun_shape_count(residual)) {
            op->in_place = GRUN_INPUT(op->inputs - 1);
        } else {
            p->broadcast_rows = count / conv.outputs;
            p->pairing = grun_pairing_of(&shape, residual, out);
            p->sums_at = reserve(op, (results + p->b.lanes) * word);
        }
    }
    op->flops = grun_product_flops(results, p->b.runs * grun_byte_panels_quads(&p->b));
    op->kernel = kernel;
    return GRUN_OK;
}

#define BYTE_PRODUCT(text)                                                             \
    {                                                                                  \
        .name = (text), .min_inputs = 4, .max_inputs = GRUN_BYTE_INPUTS, .outputs = 1, \
        .infer = infer, .prepare = prepare                                             \
    }
const grun_op grun_op_byte_matmul = BYTE_PRODUCT("ByteMatMul");
const grun_op grun_op_byte_conv = BYTE_PRODUCT("ByteConv");
