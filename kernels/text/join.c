/* Joining strings: across tensors, along axes, and into n-grams. */
#include "kernels/sparse/layout.h"
#include "kernels/text/map.h"

static grun_status infer_join(grun_infer *op, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_scalar(op->in, "the separator", GRUN_STRING, err));
    grun_shape shape = { 0 };
    for (const grun_fact *part = op->in + 1; part < op->in + op->inputs; part++) {
        GRUN_TRY(grun_fact_expect_dtype(part, "a part", GRUN_STRING, err));
        if (!shape.rank)
            shape = part->shape;
        else if (part->shape.rank && !grun_shape_merge(&shape, &part->shape))
            return grun_invalid(err, "the parts have shapes %s and %s, which do not match",
                                grun_shape_text(&shape).text, grun_shape_text(&part->shape).text);
    }
    op->out[0] = grun_fact_of(GRUN_STRING, shape);
    return GRUN_OK;
}

static grun_status join(grun_text_step *step, grun_error *err)
{
    for (int i = 1; i < step->inputs; i++) {
        if (i > 1)
            GRUN_TRY(grun_bytes_append(&step->draft, GRUN_STEP_IN(step, grun_string, 0), err));
        GRUN_TRY(grun_bytes_append(&step->draft, GRUN_STEP_IN(step, grun_string, i), err));
    }
    return grun_text_finish(step, err);
}
GRUN_TEXT_MAP(join_text, "JoinText", 2, GRUN_ANY_COUNT, infer_join, join);

static grun_status infer_along(grun_infer *op, grun_error *err)
{
    bool keep_dims = ((const grun_join_along_attrs *)op->attrs)->keep_dims;
    const grun_shape *from = &op->in->shape;
    grun_shape *to = &op->out->shape;
    grun_ints axes;
    GRUN_TRY(grun_text_infer(op, err));
    GRUN_TRY(grun_fact_ints(&op->in[1], "the axes", &axes, err));
    GRUN_TRY(grun_fact_expect_scalar(&op->in[2], "the separator", GRUN_STRING, err));
    *to = grun_shape_unknown(keep_dims ? from->rank : GRUN_UNKNOWN_RANK);
    if (from->rank < 0 || axes.unknown)
        return GRUN_OK;
    unsigned joined;
    GRUN_TRY(grun_axes_resolve(&axes, from->rank, &joined, err));
    to->rank = 0;
    for (int i = 0; i < from->rank; i++)
        if (keep_dims || !(joined >> i & 1))
            to->dims[to->rank++] = joined >> i & 1 ? 1 : from->dims[i];
    return GRUN_OK;
}

/* The input's dimensions in the order that they are read, fastest first. */
typedef struct walk {
    int rank;
    size_t dims[GRUN_MAX_RANK], strides[GRUN_MAX_RANK];
    size_t results, parts; /* in each result */
} walk;

static size_t offset_of(const walk *order, size_t position)
{
    size_t offset = 0;
    for (int i = 0; i < order->rank; position /= order->dims[i++])
        offset += position % order->dims[i] * order->strides[i];
    return offset;
}

static grun_status join_along(const grun_args *args, grun_error *err)
{
    const walk *order = args->params;
    GRUN_SCOPED(grun_bytes) draft = { 0 };
    for (size_t i = 0, position = 0; i < order->results; i++) {
        for (size_t part = 0; part < order->parts; part++, position++) {
            GRUN_TRY(grun_stop_poll(args->stop, position, err));
            if (part)
                GRUN_TRY(grun_bytes_append(&draft, grun_string_at(args->in[2], 0), err));
            GRUN_TRY(grun_bytes_append(
                &draft, grun_string_at(args->in[0], offset_of(order, position)), err));
        }
        GRUN_TRY(grun_bytes_settle(&draft, args->text, (grun_string *)args->out[0] + i, err));
    }
    return GRUN_OK;
}

static void walk_along(walk *order, const grun_shape *shape, int axis)
{
    order->dims[order->rank] = (size_t)shape->dims[axis];
    order->strides[order->rank++] = (size_t)grun_shape_span(shape, axis + 1, shape->rank);
}

static grun_status prepare_along(grun_prepare *op, grun_error *err)
{
    walk *order = GRUN_PARAMS(op, walk);
    if (!order)
        return grun_no_memory(err, "a plan");
    const grun_shape *shape = &op->in->shape;
    grun_ints axes;
    GRUN_TRY(grun_fact_ints(&op->in[1], "the axes", &axes, err));
    unsigned joined = 0;
    for (int i = 0; i < axes.count; i++) {
        int axis = (int)axes.items[i] + (axes.items[i] < 0 ? shape->rank : 0);
        joined |= 1U << axis;
        walk_along(order, shape, axis);
    }
    for (int axis = shape->rank; axis-- > 0;)
        if (!(joined >> axis & 1))
            walk_along(order, shape, axis);
    order->results = (size_t)grun_shape_count(&op->out->shape);
    order->parts = (size_t)grun_shape_count(shape) / order->results;
    op->kernel = join_along;
    return GRUN_OK;
}

const grun_op grun_op_join_along = { GRUN_OPERANDS("JoinAlong", 3, 3, 1),
                                     .value_inputs = GRUN_INPUT(1), .infer = infer_along,
                                     .prepare = prepare_along };

enum {
    WORDS,
    SPLITS,
    SEPARATOR,
    LEFT_PAD,
    RIGHT_PAD,
    WIDTHS
};

static grun_status infer_ngrams(grun_infer *op, grun_error *err)
{
    GRUN_TRY(grun_expect(&op->in[WORDS], "the words", GRUN_STRING, 1, err));
    GRUN_TRY(grun_expect(&op->in[SPLITS], "the splits", GRUN_I64, 1, err));
    for (int i = SEPARATOR; i <= RIGHT_PAD; i++)
        GRUN_TRY(grun_fact_expect_scalar(&op->in[i], "a separator or pad", GRUN_STRING, err));
    op->out[0] = grun_some(GRUN_STRING);
    op->out[1] = grun_fact_of(GRUN_I64, GRUN_SHAPE(grun_fact_dim(&op->in[SPLITS], 0)));
    return grun_expect(&op->in[WIDTHS], "the widths", GRUN_I64, 1, err);
}

typedef struct ngrams {
    const grun_dynamic_args *args;
    grun_arena text;
    grun_bytes draft;
    grun_string_vec made;
} ngrams;

static void ngrams_clear(ngrams *self)
{
    grun_arena_clear(&self->text);
    grun_bytes_clear(&self->draft);
    grun_free(self->made.items);
}

/* Adds those of one width, of words [begin, end). */
static grun_status add_ngrams(ngrams *self, int64_t begin, int64_t end, int64_t width,
                              grun_error *err)
{
    const grun_tensor *in = self->args->in;
    int64_t pads = ((const grun_ngrams_attrs *)self->args->attrs)->pads;
    pads = pads < 0 ? width - 1 : GRUN_MIN(pads, width - 1);
    for (int64_t first = begin - pads; first + width <= end + pads; first++) {
        for (int64_t at = first; at < first + width; at++) {
            GRUN_TRY(grun_stop_poll(self->args->stop, (size_t)at, err));
            grun_string word = at < begin  ? grun_string_at(in[LEFT_PAD].data, 0)
                               : at >= end ? grun_string_at(in[RIGHT_PAD].data, 0)
                                           : grun_string_at(in[WORDS].data, (size_t)at);
            if (at > first)
                GRUN_TRY(
                    grun_bytes_append(&self->draft, grun_string_at(in[SEPARATOR].data, 0), err));
            GRUN_TRY(grun_bytes_append(&self->draft, word, err));
        }
        GRUN_TRY(GRUN_RESERVE(&self->made, 1, err));
        GRUN_TRY(grun_bytes_settle(&self->draft, &self->text, &self->made.items[self->made.count++],
                                   err));
    }
    return grun_stop_check(self->args->stop, err);
}

static grun_status add_row(ngrams *self, int64_t begin, int64_t end, grun_error *err)
{
    const grun_ngrams_attrs *attrs = self->args->attrs;
    const grun_tensor *widths = &self->args->in[WIDTHS];
    size_t before = self->made.count;
    for (size_t i = 0; i < grun_tensor_count(widths); i++) {
        int64_t width = ((const int64_t *)widths->data)[i];
        if (width < 1 || width > INT32_MAX || attrs->pads > INT32_MAX)
            return grun_invalid(err, "the width %" PRId64 " or its padding is out of range", width);
        GRUN_TRY(add_ngrams(self, begin, end, width, err));
    }
    if (attrs->keep_short && self->made.count == before && begin < end)
        return add_ngrams(self, begin, end, end - begin + 2 * GRUN_MAX(attrs->pads, 0), err);
    return GRUN_OK;
}

static grun_status make_ngrams(const grun_dynamic_args *args, grun_error *err)
{
    grun_splits rows;
    GRUN_TRY(grun_splits_read(&args->in[SPLITS], args->in[WORDS].shape.dims[0], &rows, err));
    GRUN_TRY(grun_tensor_copy(&args->out[1], &args->in[SPLITS], err));
    GRUN_SCOPED(ngrams) self = { args };
    /* Without a single word TensorFlow gives no n-grams, not even of pads. */
    for (int64_t row = 0; row < rows.count && rows.splits[rows.count]; row++) {
        GRUN_TRY(add_row(&self, rows.splits[row], rows.splits[row + 1], err));
        ((int64_t *)args->out[1].data)[row + 1] = (int64_t)self.made.count;
    }
    return grun_give_vector(args->out, GRUN_STRING, self.made.count, self.made.items, err);
}

const grun_op grun_op_ngrams = { GRUN_OPERANDS("NGrams", 6, 6, 2), .infer = infer_ngrams,
                                 .run = make_ngrams };
