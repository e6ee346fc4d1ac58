/* An item of work is a stretch of the queries of one head. It packs the keys and the values, and
 * then takes a block of queries at a time through scores, weights and results. A few queries, as in
 * a decoder's step, read the keys and values where they lie.
 *
 * A block skips the last keys if its mask hides them, and they could not change a bit of it. */
#include "kernels/nn/attention/attention.h"

#include <math.h>
#include <string.h>

#include "kernels/array/room.h"
#include "kernels/nn/gemm/gemm.h"
#include "kernels/pool.h"

#define MAX_INPUTS (GRUN_FIRST_MASK + GRUN_MAX_MASKS)
#define RESULT MAX_INPUTS /* among the layouts */

#define FEW_QUERIES 4
#define BLOCK_ROWS 24 /* whole tiles, of either height */
#define MOST_ITEM_BLOCKS 32
#define ITEMS_PER_THREAD 4

/* Operands within these give scores that stay far from GRUN_HIDING_TERM. */
#define MOST_SQUARES 1e20F
#define MOST_SCALE 1e4F
#define LEAST_PEAK (-1e25F)

/* ---- Shapes */

static grun_status view_shape(const grun_matrix_view *view, const grun_shape *input,
                              grun_shape *out, grun_error *err)
{
    *out = grun_shape_unknown(view->rank);
    if (input->rank < 0)
        return GRUN_OK;
    grun_shape cut = *input;
    bool fits = view->rank >= 2 && view->axes[view->rank - 1] == input->rank - 1;
    if (fits && view->length) {
        int64_t size = cut.dims[view->cut_axis];
        fits = size < 0 || size - view->first >= view->length;
        cut.dims[view->cut_axis] = view->length;
    }
    if (!fits)
        return grun_invalid(err, "shape %s does not hold the heads", grun_shape_text(input).text);
    for (int i = 0; i < view->rank; i++)
        out->dims[i] = cut.dims[view->axes[i]];
    return GRUN_OK;
}

static int64_t *from_end(grun_shape *shape, int place)
{
    return &shape->dims[shape->rank - 1 - place];
}

/* Of the product of [..., M, K] and [..., K, N]. */
static grun_status product_shape(grun_shape a, grun_shape b, grun_shape *out, grun_error *err)
{
    int64_t terms = *from_end(&a, 0), others = *from_end(&b, 1);
    if (terms >= 0 && others >= 0 && terms != others)
        return grun_invalid(err, "the inner dimensions of %s and %s differ",
                            grun_shape_text(&a).text, grun_shape_text(&b).text);
    *from_end(&a, 0) = *from_end(&b, 1) = 1;
    return grun_shape_broadcast(&a, &b, out, err);
}

typedef struct shapes {
    grun_shape seen[GRUN_VALUES + 1]; /* with shared heads repeated */
    int64_t sharers[GRUN_VALUES + 1];
    grun_shape scores, result; /* before the result's permutation */
} shapes;

/* Gives how many heads of the queries share each head of an operand. */
static int64_t repeat_heads(grun_shape *operand, grun_shape queries)
{
    int64_t *few = from_end(operand, 2), many = *from_end(&queries, 2);
    if (*few < 0 || many < 0)
        *few = GRUN_UNKNOWN_DIM;
    if (*few < 1 || many < 1 || many % *few)
        return 1;
    int64_t sharers = many / *few;
    *few = many;
    return sharers;
}

static grun_status check_masks(const grun_attention_attrs *attrs, const grun_fact *in, int inputs,
                               grun_shape *scores, grun_error *err)
{
    for (int i = GRUN_FIRST_MASK; i < inputs; i++) {
        const grun_mask *mask = &attrs->masks[i - GRUN_FIRST_MASK];
        GRUN_TRY(grun_fact_expect_dtype(&in[i], "a mask",
                                        mask->kind == GRUN_MASK_ADDS ? GRUN_F32 : GRUN_BOOL, err));
        grun_shape both;
        GRUN_TRY(grun_shape_broadcast(scores, &in[i].shape, &both, err));
        if (mask->must_fit && !grun_shape_compatible(&both, scores))
            return grun_invalid(err, "shape %s is not the expected %s", grun_shape_text(&both).text,
                                grun_shape_text(scores).text);
        if (!mask->must_fit)
            *scores = both;
        if (scores->rank < 0)
            break;
    }
    return GRUN_OK;
}

static grun_status check_operands(const grun_attention_attrs *attrs, const grun_fact *in,
                                  int inputs, shapes *out, grun_error *err)
{
    for (int i = 0; i <= GRUN_VALUES; i++) {
        GRUN_TRY(grun_fact_expect_dtype(&in[i], "each operand", GRUN_F32, err));
        GRUN_TRY(view_shape(&attrs->views[i], &in[i].shape, &out->seen[i], err));
        out->sharers[i] =
            attrs->views[i].is_shared ? repeat_heads(&out->seen[i], out->seen[GRUN_QUERIES]) : 1;
    }
    GRUN_TRY(grun_fact_expect_scalar(&in[GRUN_SCORE_SCALE], "the scale", GRUN_F32, err));
    grun_shape keys = out->seen[GRUN_KEYS];
    *from_end(&keys, 0) = *from_end(&out->seen[GRUN_KEYS], 1);
    *from_end(&keys, 1) = *from_end(&out->seen[GRUN_KEYS], 0);
    GRUN_TRY(product_shape(out->seen[GRUN_QUERIES], keys, &out->scores, err));
    GRUN_TRY(check_masks(attrs, in, inputs, &out->scores, err));
    out->result = grun_shape_unknown(attrs->result.rank);
    if (out->scores.rank < 0)
        return GRUN_OK;
    GRUN_TRY(grun_shape_check(&out->scores, err));
    return product_shape(out->scores, out->seen[GRUN_VALUES], &out->result, err);
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_attention_attrs *attrs = op->attrs;
    shapes all;
    GRUN_TRY(check_operands(attrs, op->in, op->inputs, &all, err));
    if (all.result.rank != attrs->result.rank)
        return grun_invalid(err, "the result would have shape %s",
                            grun_shape_text(&all.result).text);
    op->out[0] = grun_fact_of(GRUN_F32, all.result);
    for (int i = 0; i < all.result.rank; i++)
        op->out[0].shape.dims[attrs->result.axes[i]] = all.result.dims[i];
    return GRUN_OK;
}

/* ---- The kernel */

/* In elements. The strides start with that between columns, and are 0 where it broadcasts. */
typedef struct layout {
    size_t start, strides[GRUN_MAX_RANK];
    size_t sharers; /* of each head */
} layout;

typedef struct params {
    const grun_attention_attrs *attrs;
    const grun_attending *code;
    layout layouts[RESULT + 1];
    grun_shape result;
    int masks;
    size_t queries, keys, depth, width;
    size_t heads, stretches, stretch_rows, grain;
    bool packs;
    grun_gemm scoring[2], mixing[2]; /* for a whole block, and for a shorter last one */
    /* A thread's scratch, in floats, starts with the scores. */
    size_t score_stride, keys_at, values_at, scratch_floats;
} params;

/* Where the matrix of each layout starts, for one head of one element of the batch. */
static void locate(const params *p, size_t head, size_t *starts)
{
    for (int i = 0; i <= RESULT; i++)
        starts[i] = p->layouts[i].start;
    for (int place = 2; place < p->result.rank; place++) {
        size_t size = (size_t)p->result.dims[p->result.rank - 1 - place];
        for (int i = 0; i <= RESULT; i++) {
            const layout *own = &p->layouts[i];
            size_t index =
                place == 2 && own->sharers > 1 ? head % size / own->sharers : head % size;
            starts[i] += index * own->strides[place];
        }
        head /= size;
    }
}

static size_t row_stride(const params *p, int operand)
{
    return p->layouts[operand].strides[1];
}

typedef struct head {
    size_t starts[RESULT + 1];
    const float *keys, *values; /* perhaps packed */
    float *scratch;
    bool skips;
} head;

static grun_mask_rows mask_from(const grun_args *args, const head *h, int which, size_t row)
{
    const params *p = args->params;
    int input = GRUN_FIRST_MASK + which;
    grun_mask_rows mask = { p->attrs->masks[which], .stride = row_stride(p, input),
                            .is_uniform = !p->layouts[input].strides[0] };
    size_t element_bytes = mask.mask.kind == GRUN_MASK_ADDS ? sizeof(float) : 1;
    mask.data = (char *)args->in[input] + (h->starts[input] + row * mask.stride) * element_bytes;
    return mask;
}

static const float *row_of(const grun_args *args, const head *h, int operand, size_t row)
{
    return (const float *)args->in[operand] + h->starts[operand] +
           row * row_stride(args->params, operand);
}

/* The keys that are left for a block, without the last panels of them that its one mask hides. */
static size_t seen_keys(const grun_args *args, const head *h, size_t row)
{
    const params *p = args->params;
    grun_mask_rows mask = mask_from(args, h, 0, row);
    size_t rows = mask.stride ? GRUN_MIN(BLOCK_ROWS, p->queries - row) : 1;
    size_t panel = p->scoring->b.width, seen = p->keys;
    while (seen > panel && !mask.is_uniform) {
        size_t fewer = (seen - 1) / panel * panel;
        if (!p->code->hides(&mask, rows, fewer, seen))
            break;
        seen = fewer;
    }
    return seen;
}

static bool is_tame(const grun_args *args, const head *h, int operand, size_t first, size_t end)
{
    const params *p = args->params;
    return p->code->sum_squares(row_of(args, h, operand, first), row_stride(p, operand),
                                end - first,
                                operand == GRUN_VALUES ? p->width : p->depth) < MOST_SQUARES;
}

/* A NaN or a vast number would show through a mask. */
static bool may_skip(const grun_args *args, const head *h, size_t first, size_t end)
{
    const params *p = args->params;
    return p->packs && p->masks == 1 && seen_keys(args, h, first) < p->keys &&
           fabsf(*(const float *)args->in[GRUN_SCORE_SCALE]) < MOST_SCALE &&
           is_tame(args, h, GRUN_QUERIES, first, end) && is_tame(args, h, GRUN_KEYS, 0, p->keys) &&
           is_tame(args, h, GRUN_VALUES, 0, p->keys);
}

static void weigh(const params *p, const grun_scores *scores, const float *peaks, float *gains)
{
    p->code->weigh(scores, peaks, gains);
    for (size_t i = 0; p->attrs->zeroes_nans && i < scores->rows; i++) {
        if (isnan(gains[i])) { /* and so would every weight of the row be */
            memset(scores->data + i * scores->stride, 0, scores->columns * sizeof(float));
            gains[i] = 0;
        }
    }
}

static void score_in_place(const params *p, const grun_scores *scores, const float *queries,
                           const float *keys)
{
    memset(scores->data, 0, scores->rows * scores->stride * sizeof(float));
    for (size_t i = 0; i < scores->rows; i++)
        p->mixing->b.code->add_dots(scores->data + i * scores->stride,
                                    queries + i * row_stride(p, GRUN_QUERIES), keys,
                                    row_stride(p, GRUN_KEYS), p->keys, p->depth);
}

/* Makes the masked scores of as many keys as they have columns, and finds each row's peak. */
static void score(const grun_args *args, const head *h, size_t row, const grun_scores *scores,
                  float *peaks)
{
    const params *p = args->params;
    const float *queries = row_of(args, h, GRUN_QUERIES, row);
    if (p->packs) {
        grun_gemm scoring = p->scoring[scores->rows < BLOCK_ROWS];
        scoring.panels = GRUN_CEIL_DIV(scores->columns, scoring.b.width);
        grun_gemm_run(&scoring,
                      &(grun_gemm_operands){ queries, h->keys, { scores->data, scores->stride } });
    } else {
        score_in_place(p, scores, queries, h->keys);
    }
    float scale = p->depth ? *(const float *)args->in[GRUN_SCORE_SCALE] : 1;
    if (!p->masks)
        p->code->mask(scores, scale, &(grun_mask_rows){ 0 }, peaks);
    for (int i = 0; i < p->masks; i++) {
        grun_mask_rows mask = mask_from(args, h, i, row);
        p->code->mask(scores, i ? 1 : scale, &mask, peaks);
    }
}

static void attend_block(const grun_args *args, const head *h, size_t row)
{
    const params *p = args->params;
    grun_scores scores = { h->scratch, p->score_stride, GRUN_MIN(BLOCK_ROWS, p->queries - row),
                           h->skips ? seen_keys(args, h, row) : p->keys };
    float peaks[BLOCK_ROWS], gains[BLOCK_ROWS];
    score(args, h, row, &scores, peaks);
    for (size_t i = 0; i < scores.rows && scores.columns < p->keys; i++) {
        if (!(peaks[i] > LEAST_PEAK)) { /* a query that sees no key weighs the hidden ones */
            scores.columns = p->keys;
            score(args, h, row, &scores, peaks);
        }
    }
    weigh(p, &scores, peaks, gains);

    size_t stride = row_stride(p, RESULT);
    grun_target out = { (float *)args->out[0] + h->starts[RESULT] + row * stride, stride };
    grun_gemm mixing = p->mixing[scores.rows < BLOCK_ROWS];
    mixing.depth = scores.columns;
    grun_gemm_run(&mixing,
                  &(grun_gemm_operands){ scores.data, h->values, out, h->scratch + p->values_at });
    p->code->amplify(out.out, stride, scores.rows, p->width, gains);
}

static const float *pack(const grun_panels *panels, float *to, const float *matrix)
{
    for (size_t column = 0; column < panels->columns; column += panels->width)
        grun_panels_pack_block(panels, to + column * panels->rows, matrix, column, 0, panels->rows);
    return to;
}

static void attend_items(void *context, size_t begin, size_t end, int thread)
{
    const grun_args *args = context;
    const params *p = args->params;
    head h = { .scratch = (float *)args->scratch + (size_t)thread * p->scratch_floats };
    for (size_t item = begin; item < end; item++) {
        locate(p, item / p->stretches, h.starts);
        h.keys = row_of(args, &h, GRUN_KEYS, 0);
        h.values = row_of(args, &h, GRUN_VALUES, 0);
        if (p->packs) {
            h.keys = pack(&p->scoring->b, h.scratch + p->keys_at, h.keys);
            h.values = pack(&p->mixing->b, h.scratch + p->values_at, h.values);
        }
        size_t first = item % p->stretches * p->stretch_rows;
        size_t last = GRUN_MIN(first + p->stretch_rows, p->queries);
        h.skips = may_skip(args, &h, first, last);
        for (size_t row = first; row < last && !grun_stop_reason(args->stop); row += BLOCK_ROWS)
            attend_block(args, &h, row);
    }
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    if (p->keys)
        grun_parallel_for(args->stop, p->heads * p->stretches, p->grain, attend_items,
                          (void *)args);
    else
        memset(args->out[0], 0, p->heads * p->queries * p->width * sizeof(float));
    return GRUN_OK;
}

/* ---- Planning */

/* With no view, the axes are the tensor's own. */
static layout layout_of(const grun_fact *fact, const grun_matrix_view *view)
{
    layout made = { 0 };
    grun_shape cut = fact->shape, storage = grun_room_shape(fact), *shape = &storage;
    if (view && view->length) {
        made.start =
            (size_t)(view->first * grun_shape_span(shape, view->cut_axis + 1, shape->rank));
        cut.dims[view->cut_axis] = view->length;
    }
    for (int rank = view ? view->rank : shape->rank, i = 0; i < rank; i++) {
        int axis = view ? view->axes[i] : i;
        if (cut.dims[axis] > 1)
            made.strides[rank - 1 - i] = (size_t)grun_shape_span(shape, axis + 1, shape->rank);
    }
    return made;
}

static void plan_product(grun_gemm both[2], const params *p, size_t a_stride, grun_panels b)
{
    grun_panels_init(&b);
    for (int is_short = 0; is_short < 2; is_short++) {
        both[is_short] = (grun_gemm){
            .batch = 1,
            .rows = is_short ? (p->queries - 1) % BLOCK_ROWS + 1 : BLOCK_ROWS,
            .b = b,
            .packed = p->packs,
            .a_stride = a_stride,
            .serial = true,
            .b_is_own = true,
        };
        grun_gemm_plan(&both[is_short]);
    }
}

static void plan_blocks(params *p)
{
    p->score_stride = grun_odd_lines(p->keys);
    p->keys_at = p->values_at = GRUN_MIN(p->queries, BLOCK_ROWS) * p->score_stride;
    p->packs = p->queries > FEW_QUERIES && p->depth > 1;
    if (p->packs) {
        plan_product(p->scoring, p, row_stride(p, GRUN_QUERIES),
                     (grun_panels){ 1, p->depth, p->keys, 0, 1, row_stride(p, GRUN_KEYS) });
        p->values_at += GRUN_ROUND_UP(grun_panels_floats(&p->scoring->b), GRUN_LINE_FLOATS);
    }
    plan_product(p->mixing, p, p->score_stride,
                 (grun_panels){ 1, p->keys, p->width, 0, row_stride(p, GRUN_VALUES), 1 });
    size_t value_floats =
        p->packs ? grun_panels_floats(&p->mixing->b)
                 : GRUN_MAX(p->mixing[0].scratch_bytes, p->mixing[1].scratch_bytes) / sizeof(float);
    p->scratch_floats = p->values_at + GRUN_ROUND_UP(value_floats, GRUN_LINE_FLOATS);
}

/* Each stretch packs again, so a head is parted only as far as the threads need. */
static void plan_items(params *p, size_t threads)
{
    size_t blocks = GRUN_CEIL_DIV(p->queries, BLOCK_ROWS);
    size_t parts = GRUN_CEIL_DIV(blocks, MOST_ITEM_BLOCKS);
    while (parts < blocks && p->heads * parts % threads &&
           p->heads * parts < ITEMS_PER_THREAD * threads)
        parts++;
    p->stretch_rows = GRUN_CEIL_DIV(blocks, parts) * BLOCK_ROWS;
    p->stretches = GRUN_CEIL_DIV(p->queries, p->stretch_rows);
    size_t rows = GRUN_MAX(GRUN_MIN(p->queries, p->stretch_rows), GRUN_TILE_ROWS);
    p->grain = grun_grain((size_t)grun_product_flops(rows * p->keys, p->depth + p->width) /
                          (2 * GRUN_LINE_FLOATS));
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const grun_attention_attrs *attrs = op->attrs;
    shapes all;
    GRUN_TRY(check_operands(attrs, op->in, op->inputs, &all, err));
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    *p = (params){
        .attrs = attrs,
        .code = grun_attending_code(),
        .result = all.result,
        .masks = op->inputs - GRUN_FIRST_MASK,
        .queries = (size_t)*from_end(&all.result, 1),
        .keys = (size_t)*from_end(&all.scores, 0),
        .depth = (size_t)*from_end(&all.seen[GRUN_KEYS], 0),
        .width = (size_t)*from_end(&all.result, 0),
        .heads = (size_t)grun_shape_span(&all.result, 0, all.result.rank - 2),
    };
    op->kernel = kernel;
    if (!p->keys)
        return GRUN_OK;
    for (int i = 0; i < op->inputs; i++)
        p->layouts[i] = layout_of(&op->in[i], i <= GRUN_VALUES ? &attrs->views[i] : NULL);
    for (int i = 0; i <= GRUN_VALUES; i++)
        p->layouts[i].sharers = (size_t)all.sharers[i];
    p->layouts[RESULT] = layout_of(op->out, &attrs->result);
    size_t threads = (size_t)grun_pool_threads();
    plan_blocks(p);
    plan_items(p, threads);
    op->scratch_bytes = threads * p->scratch_floats * sizeof(float);
    op->flops = grun_product_flops((size_t)grun_product_flops(p->heads * p->queries, p->keys) / 2,
                                   p->depth + p->width);
    return GRUN_OK;
}

const grun_op grun_op_attention = {
    .name = "Attention",
    .min_inputs = GRUN_FIRST_MASK,
    .max_inputs = MAX_INPUTS,
    .outputs = 1,
    .infer = infer,
    .prepare = prepare,
};
