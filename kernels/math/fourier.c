/* The discrete Fourier transform. A length that is a power of two takes one radix-2 transform. Any
 * other becomes a convolution with a chirp (Bluestein's method), which takes two. */
#include <complex.h>
#include <math.h>

#include "kernels/math/linear.h"
#include "kernels/pool.h"
#include "kernels/varying.h"

#define LONGEST ((int64_t)1 << 24)
#define POINTS_PER_PIECE 4096

typedef double complex point;

static bool gives_reals(const grun_fourier_attrs *attrs)
{
    return attrs->inverse && attrs->one_sided;
}

/* `size` is that of the input along the axis. Either it or the length may be unknown. */
static grun_status read_length(const grun_fourier_attrs *attrs, const grun_fact *given,
                               int64_t size, int64_t *out, grun_error *err)
{
    grun_ints number = { 1, size < 0, { gives_reals(attrs) ? 2 * (size - 1) : size } };
    if (given)
        GRUN_TRY(grun_read_number(given, "the length", &number, err));
    *out = grun_ints_has(&number, 0) ? number.items[0] : GRUN_UNKNOWN_DIM;
    if (grun_ints_has(&number, 0) && (*out < 1 || *out > LONGEST))
        return grun_invalid(err, "the length must be from 1 to %" PRId64 ", but is %" PRId64,
                            LONGEST, *out);
    return GRUN_OK;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_fourier_attrs *attrs = op->attrs;
    grun_shape shape = op->in->shape;
    int axis, last = shape.rank - 1;
    if (!grun_dtype_is_float(op->in->dtype))
        return grun_invalid(err, "the signal must hold floats, but is %s",
                            grun_dtype_text(op->in->dtype));
    GRUN_TRY(grun_expect_least_rank(op->in, "the signal", 2, err));
    GRUN_TRY(grun_fact_axis(&op->in[1], shape.rank, &axis, err));
    op->out[0] = grun_fact_of(op->in->dtype, grun_shape_unknown(shape.rank));
    if (axis < 0)
        return GRUN_OK;
    if (axis == last)
        return grun_invalid(err, "the last axis holds the parts of a number, and has no transform");
    int64_t parts = shape.dims[last], length;
    if (parts == 0 || parts > 2)
        return grun_invalid(err, "the last dimension must be 1 or 2, but the signal has shape %s",
                            grun_shape_text(&shape).text);
    if (attrs->one_sided && parts == (attrs->inverse ? 1 : 2))
        return grun_invalid(err, "a one-sided spectrum is complex, and its signal is real");
    GRUN_TRY(
        read_length(attrs, op->inputs > 2 ? &op->in[2] : NULL, shape.dims[axis], &length, err));
    shape.dims[axis] = length > 0 && attrs->one_sided && !attrs->inverse ? length / 2 + 1 : length;
    shape.dims[last] = gives_reals(attrs) ? 1 : 2;
    op->out[0].shape = shape;
    return GRUN_OK;
}

/* The lines of a tensor that is seen as [outer, size, inner, parts]. */
typedef struct lines {
    size_t size, parts;
} lines;

typedef struct params {
    grun_fourier_attrs attrs;
    grun_dtype dtype;
    lines from, to;
    size_t outer, inner, length;
    size_t padded; /* the length of the radix-2 transforms */
    point *roots;  /* e^(-2 pi i k / padded), for half a turn */
    point *chirp,
        *sweep; /* unless `padded` is the length: the chirp, and its conjugate's spectrum */
} params;

/* The built-in product spends most of its time looking for infinities. */
static inline point times(point a, point b)
{
    return creal(a) * creal(b) - cimag(a) * cimag(b) +
           (creal(a) * cimag(b) + cimag(a) * creal(b)) * I;
}

static void radix2(const params *p, point *x)
{
    size_t n = p->padded;
    for (size_t i = 1, mirror = 0; i < n; i++) {
        mirror ^= n - (n >> (__builtin_ctzll(i) + 1));
        if (i < mirror) {
            point displaced = x[i];
            x[i] = x[mirror];
            x[mirror] = displaced;
        }
    }
    for (size_t half = 1, step = n / 2; half < n; half *= 2, step /= 2)
        for (point *low = x; low < x + n; low += 2 * half)
            for (size_t k = 0; k < half; k++) {
                point turned = times(low[half + k], p->roots[k * step]);
                low[half + k] = low[k] - turned;
                low[k] += turned;
            }
}

/* An inverse transform is the conjugate of the transform of the conjugate, here and below. */
static void bluestein(const params *p, point *x)
{
    for (size_t k = 0; k < p->length; k++)
        x[k] = times(x[k], p->chirp[k]);
    radix2(p, x);
    for (size_t k = 0; k < p->padded; k++)
        x[k] = conj(times(x[k], p->sweep[k]));
    radix2(p, x);
    for (size_t k = 0; k < p->length; k++)
        x[k] = times(conj(x[k]), p->chirp[k]);
}

static size_t place_of(const params *p, lines tensor, size_t line, size_t k)
{
    return ((line / p->inner * tensor.size + k) * p->inner + line % p->inner) * tensor.parts;
}

static void load(const params *p, const void *from, size_t line, point *x)
{
    bool mirrored = gives_reals(&p->attrs);
    size_t count = GRUN_MIN(p->from.size, mirrored ? p->length / 2 + 1 : p->length);
    memset(x, 0, p->padded * sizeof *x);
    for (size_t k = 0; k < count; k++) {
        size_t at = place_of(p, p->from, line, k);
        double imaginary = p->from.parts > 1 ? grun_element_get(p->dtype, from, at + 1) : 0;
        x[k] =
            grun_element_get(p->dtype, from, at) + (p->attrs.inverse ? -imaginary : imaginary) * I;
        if (mirrored && k > 0 && 2 * k < p->length)
            x[p->length - k] = conj(x[k]);
    }
}

static void store(const params *p, void *to, size_t line, const point *x)
{
    for (size_t k = 0; k < p->to.size; k++) {
        size_t at = place_of(p, p->to, line, k);
        point y = p->attrs.inverse ? conj(x[k]) / (double)p->length : x[k];
        grun_element_set(p->dtype, to, at, creal(y));
        if (p->to.parts > 1)
            grun_element_set(p->dtype, to, at + 1, cimag(y));
    }
}

static void transform_lines(void *context, size_t begin, size_t end, int thread)
{
    const grun_args *args = context;
    const params *p = args->params;
    point *x = (point *)args->scratch + (size_t)thread * p->padded;
    for (size_t line = begin; line < end; line++) {
        load(p, args->in[0], line, x);
        (p->chirp ? bluestein : radix2)(p, x);
        store(p, args->out[0], line, x);
    }
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    grun_parallel_for(args->stop, p->outer * p->inner, GRUN_CEIL_DIV(POINTS_PER_PIECE, p->padded),
                      transform_lines, (void *)args);
    return GRUN_OK;
}

/* e^(-2 pi i part / whole) */
static point root_of_one(size_t part, size_t whole)
{
    return cexp(-2 * M_PI * (double)part / (double)whole * I);
}

static grun_status make_tables(params *p, grun_arena *arena, grun_error *err)
{
    size_t n = p->length;
    bool is_direct = (n & (n - 1)) == 0;
    for (p->padded = 1; p->padded < (is_direct ? n : 2 * n - 1);)
        p->padded *= 2;
    size_t half = p->padded / 2;
    p->roots = grun_arena_alloc(arena, half + (is_direct ? 1 : n + p->padded), sizeof(point));
    if (!p->roots)
        return grun_no_memory(err, "the tables of a Fourier transform");
    for (size_t k = 0; k < half; k++)
        p->roots[k] = root_of_one(k, p->padded);
    if (is_direct)
        return GRUN_OK;
    p->chirp = p->roots + half;
    p->sweep = p->chirp + n;
    for (size_t k = 0; k < n; k++) {
        p->chirp[k] = root_of_one(k * k % (2 * n), 2 * n);
        p->sweep[k] = p->sweep[k ? p->padded - k : 0] = conj(p->chirp[k]) / (double)p->padded;
    }
    radix2(p, p->sweep);
    return GRUN_OK;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const grun_shape *from = &op->in->shape, *to = &op->out->shape;
    int axis, last = from->rank - 1;
    int64_t length;
    GRUN_TRY(grun_fact_axis(&op->in[1], from->rank, &axis, err));
    GRUN_TRY(
        read_length(op->attrs, op->inputs > 2 ? &op->in[2] : NULL, from->dims[axis], &length, err));
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    *p = (params){
        .attrs = *(const grun_fourier_attrs *)op->attrs,
        .dtype = op->in->dtype,
        .from = { (size_t)from->dims[axis], (size_t)from->dims[last] },
        .to = { (size_t)to->dims[axis], (size_t)to->dims[last] },
        .outer = (size_t)grun_shape_span(from, 0, axis),
        .inner = (size_t)grun_shape_span(from, axis + 1, last),
        .length = (size_t)length,
    };
    GRUN_TRY(make_tables(p, op->arena, err));
    op->scratch_bytes = (size_t)grun_pool_threads() * p->padded * sizeof(point);
    op->flops = 100 * (int64_t)(p->outer * p->inner * p->padded);
    op->kernel = kernel;
    return GRUN_OK;
}

const grun_op grun_op_fourier = { GRUN_OPERANDS("Fourier", 2, 3, 1), .traits = GRUN_OP_WIDENS,
                                  .value_inputs = GRUN_INPUT(1) | GRUN_INPUT(2), .infer = infer,
                                  .prepare = prepare };
