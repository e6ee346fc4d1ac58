/* Non-maximum suppression. Candidates wait in a heap, and each is compared with the chosen boxes
 * only when it comes to the top, so most are never looked at. */
#include <math.h>

#include "kernels/array/operands.h"
#include "kernels/image/image.h"
#include "kernels/pool.h"

enum {
    BOXES,
    SCORES,
    LIMIT,
    MOST_OVERLAP,
    LEAST_SCORE,
    SIGMA,
    INPUTS
};

#define STOP_STEPS 256
#define PIECE_SCORES ((size_t)2048)

typedef struct box {
    float top, left, bottom, right, area;
} box;

static box box_of(const float *corners)
{
    box b = { GRUN_MIN(corners[0], corners[2]), GRUN_MIN(corners[1], corners[3]),
              GRUN_MAX(corners[0], corners[2]), GRUN_MAX(corners[1], corners[3]) };
    b.area = (b.bottom - b.top) * (b.right - b.left);
    return b;
}

static float overlap_of(const box *a, const box *b)
{
    float height = GRUN_MIN(a->bottom, b->bottom) - GRUN_MAX(a->top, b->top);
    float width = GRUN_MIN(a->right, b->right) - GRUN_MAX(a->left, b->left);
    if (height <= 0 || width <= 0)
        return 0;
    return height * width / (a->area + b->area - height * width);
}

typedef struct candidate {
    size_t index;
    size_t compared; /* with this many of the chosen boxes, for which its score has paid */
    float score;
} candidate;

static bool precedes(const candidate *a, const candidate *b)
{
    return a->score > b->score || (a->score == b->score && a->index < b->index);
}

static void sink(candidate *heap, size_t count, size_t at)
{
    candidate sinking = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &sinking))
            break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

typedef struct params {
    size_t count, classes, box_classes, limit, jobs, grain, scratch_bytes;
} params;

typedef struct thresholds {
    float most_overlap, least_score, sigma;
} thresholds;

static thresholds thresholds_of(const grun_args *args)
{
    return (thresholds){ *(const float *)args->in[MOST_OVERLAP],
                         *(const float *)args->in[LEAST_SCORE], *(const float *)args->in[SIGMA] };
}

/* The latest of the chosen boxes are the likeliest to overlap it. */
static float score_among(const candidate *c, const box *own, const box *chosen, size_t count,
                         thresholds t)
{
    float score = c->score;
    for (size_t i = count; i-- > c->compared && score > t.least_score;) {
        float overlap = overlap_of(own, &chosen[i]);
        if (t.sigma > 0 && overlap > 0)
            score *= expf(-0.5F / t.sigma * overlap * overlap);
        else if (overlap > t.most_overlap)
            return -INFINITY;
    }
    return score;
}

/* A job is one class of one image. */
static void choose(const grun_args *args, size_t job, candidate *heap)
{
    const params *plan = args->params;
    thresholds t = thresholds_of(args);
    size_t first = job / plan->classes * plan->count, kind = job % plan->classes;
    const float *scores = (const float *)args->in[SCORES] + first * plan->classes + kind;
    const float *corners =
        (const float *)args->in[BOXES] + 4 * (first * plan->box_classes + kind % plan->box_classes);
    size_t waiting = 0, taken = 0;
    for (size_t i = 0; i < plan->count; i++)
        if (scores[i * plan->classes] > t.least_score)
            heap[waiting++] = (candidate){ i, .score = scores[i * plan->classes] };
    for (size_t i = waiting / 2; i--;)
        sink(heap, waiting, i);

    box *chosen = (box *)(heap + plan->count);
    int64_t *out_indices = (int64_t *)args->out[0] + job * plan->limit;
    float *out_scores = (float *)args->out[1] + job * plan->limit;
    for (size_t step = 1; waiting && taken < plan->limit; step++) {
        if (step % STOP_STEPS == 0 && grun_stop_reason(args->stop))
            return;
        box own = box_of(corners + 4 * heap->index * plan->box_classes);
        float score = score_among(heap, &own, chosen, taken, t);
        if (score == heap->score) {
            out_indices[taken] = (int64_t)heap->index;
            out_scores[taken] = score;
            chosen[taken++] = own;
        }
        bool waits = score != heap->score && score > t.least_score;
        *heap = waits ? (candidate){ heap->index, taken, score } : heap[--waiting];
        sink(heap, waiting, 0);
    }
    for (; taken < plan->limit; taken++) {
        out_indices[taken] = -1;
        out_scores[taken] = -INFINITY;
    }
}

static void choose_some(void *context, size_t begin, size_t end, int thread)
{
    const grun_args *args = context;
    const params *plan = args->params;
    for (size_t job = begin; job < end; job++)
        choose(args, job, (void *)((char *)args->scratch + (size_t)thread * plan->scratch_bytes));
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    const params *plan = args->params;
    thresholds t = thresholds_of(args);
    if (!(t.most_overlap >= 0 && t.most_overlap <= 1))
        return grun_invalid(err, "the overlap threshold is %g, not in [0, 1]", t.most_overlap);
    if (!(t.sigma >= 0))
        return grun_invalid(err, "sigma is %g, but must not be negative", t.sigma);
    grun_parallel_for(args->stop, plan->jobs, plan->grain, choose_some, (void *)args);
    return GRUN_OK;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    static const char *const names[] = { "the boxes",           "the scores",
                                         "the limit",           "the overlap threshold",
                                         "the score threshold", "sigma" };
    const grun_fact *boxes = &op->in[BOXES], *scores = &op->in[SCORES];
    for (int i = MOST_OVERLAP; i < INPUTS; i++)
        GRUN_TRY(grun_fact_expect_scalar(&op->in[i], names[i], GRUN_F32, err));
    GRUN_TRY(grun_fact_expect_dtype(boxes, names[BOXES], GRUN_F32, err));
    GRUN_TRY(grun_fact_expect_dtype(scores, names[SCORES], GRUN_F32, err));
    GRUN_TRY(grun_fact_expect_rank(scores, names[SCORES], 3, err));
    grun_shape s = scores->shape.rank < 0 ? grun_shape_unknown(3) : scores->shape;
    bool shared = boxes->shape.rank == 4 && boxes->shape.dims[2] == 1;
    GRUN_TRY(grun_expect_shape(boxes, names[BOXES],
                               &GRUN_SHAPE(s.dims[0], s.dims[1], shared ? 1 : s.dims[2], 4), err));
    grun_ints limit;
    GRUN_TRY(grun_read_number(&op->in[LIMIT], names[LIMIT], &limit, err));
    if (!limit.unknown && limit.items[0] < 0)
        return grun_invalid(err, "the limit is negative (%" PRId64 ")", limit.items[0]);
    int64_t most = limit.unknown ? GRUN_UNKNOWN_DIM : GRUN_MIN(limit.items[0], s.dims[1]);
    op->out[0] = grun_fact_of(GRUN_I64, GRUN_SHAPE(s.dims[0], s.dims[2], most));
    op->out[1] = grun_fact_of(GRUN_F32, op->out[0].shape);
    return GRUN_OK;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const int64_t *boxes = op->in[BOXES].shape.dims, *out = op->out->shape.dims;
    params *plan = GRUN_PARAMS(op, params);
    if (!plan)
        return grun_no_memory(err, "a plan");
    *plan = (params){
        .count = (size_t)boxes[1],
        .classes = (size_t)out[1],
        .box_classes = (size_t)boxes[2],
        .limit = (size_t)out[2],
        .jobs = (size_t)(out[0] * out[1]),
        .grain = GRUN_CEIL_DIV(PIECE_SCORES, (size_t)boxes[1]),
    };
    plan->scratch_bytes =
        GRUN_ROUND_UP(plan->count * sizeof(candidate) + plan->limit * sizeof(box), GRUN_ALIGNMENT);
    op->scratch_bytes = plan->scratch_bytes * (plan->jobs > plan->grain ? grun_pool_threads() : 1);
    op->flops = (int64_t)fmin((double)(plan->jobs * plan->count) * (double)plan->limit, 0x1p60);
    op->kernel = kernel;
    return GRUN_OK;
}

const grun_op grun_op_suppress_boxes = {
    .name = "SuppressBoxes",
    .min_inputs = INPUTS,
    .max_inputs = INPUTS,
    .outputs = 2,
    .value_inputs = GRUN_INPUT(LIMIT),
    .infer = infer,
    .prepare = prepare,
};
