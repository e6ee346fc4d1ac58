/* The convolution's three steps, transposed. A chunk of squares of the image and of the gradient is
 * transformed, and each point has a product that sums over the squares. Only the last sums are
 * transformed back, into taps. */
#include "kernels/nn/conv/winograd_gradient.h"

#include <assert.h>

#include "kernels/nn/gemm/gemm.h"

#define SIDE 2
#define POINTS 16

/* A chunk and the sums of a block stay in L2 together. */
#define BLOCK_CHANNELS 64
#define CHUNK_FLOATS (128 << 10)
#define MOST_CHUNK_SQUARES 96
/* With fewer, the transforms cost more than they save. */
#define MIN_INPUTS 8
#define MIN_SQUARES 32

static size_t block_stride(size_t channels, size_t blocks)
{
    return GRUN_ROUND_UP(GRUN_CEIL_DIV(channels, blocks), GRUN_LINE_FLOATS);
}

/* From one point to the next, of the image, the gradient and the sums. */
typedef struct steps {
    size_t in, out, sums;
} steps;

static steps steps_of(const grun_winograd_gradient *p)
{
    return (steps){ grun_odd_lines(p->chunk_squares * p->in_stride),
                    grun_odd_lines(p->chunk_squares * p->out_stride),
                    grun_odd_lines(p->in_stride * p->out_stride) };
}

bool grun_winograd_gradient_plan(const grun_conv *conv, grun_winograd_gradient *out)
{
    grun_winograd_gradient p = { *conv, grun_squares_of(&conv->geometry, SIDE) };
    if (conv->groups > 1 || conv->geometry.z.taps > 1 || !grun_squares_fit(&conv->geometry, 3, 3) ||
        conv->group_inputs < MIN_INPUTS || p.squares.count < MIN_SQUARES)
        return false;
    p.input_blocks = GRUN_CEIL_DIV(conv->group_inputs, BLOCK_CHANNELS);
    p.output_blocks = GRUN_CEIL_DIV(conv->outputs, BLOCK_CHANNELS);
    p.in_stride = block_stride(conv->group_inputs, p.input_blocks);
    p.out_stride = block_stride(conv->outputs, p.output_blocks);
    p.chunk_squares =
        GRUN_MIN(CHUNK_FLOATS / POINTS / (p.in_stride + p.out_stride), MOST_CHUNK_SQUARES);
    steps step = steps_of(&p);
    p.scratch_bytes = POINTS * (step.in + step.out + step.sums) * sizeof(float);
    *out = p;
    return true;
}

/* Lists the pixels of a square of the gradient, with zeros where it hangs over. */
static void square_outputs(const grun_conv *conv, const grun_pixel *corner, const float *gradient,
                           const float **pixels)
{
    const grun_geometry *g = &conv->geometry;
    size_t first = grun_geometry_index(g, corner);
    int64_t apart = g->x.dilation;
    for (int64_t y = 0; y < SIDE * apart; y += apart)
        for (int64_t x = 0; x < SIDE * apart; x += apart)
            *pixels++ = corner->y + y < g->y.outputs && corner->x + x < g->x.outputs
                            ? gradient + (first + y * g->x.outputs + x) * conv->outputs
                            : grun_padding_zeros;
}

bool grun_winograd_gradient_sum(const grun_winograd_gradient *p, const grun_gradient_operands *in,
                                size_t block, grun_portion share)
{
    const grun_winograd *code = grun_winograd_code();
    const grun_conv *conv = &p->conv;
    grun_portion inputs = grun_portion_in_units(conv->group_inputs, GRUN_LINE_FLOATS,
                                                p->input_blocks, block / p->output_blocks);
    grun_portion outputs = grun_portion_in_units(conv->outputs, GRUN_LINE_FLOATS, p->output_blocks,
                                                 block % p->output_blocks);
    steps step = steps_of(p);
    float *image = in->scratch, *gradient = image + POINTS * step.in;
    float *sums = gradient + POINTS * step.out;

    size_t chunks = GRUN_CEIL_DIV(share.count, p->chunk_squares);
    for (size_t i = 0; i < chunks && grun_stop_reason(in->stop) == GRUN_OK; i++) {
        grun_portion chunk = grun_portion_of(share.count, chunks, i);
        for (size_t k = 0; k < chunk.count; k++) {
            grun_pixel corner =
                grun_square_corner(&conv->geometry, &p->squares, share.first + chunk.first + k);
            const float *pixels[POINTS];
            grun_square_inputs(&conv->geometry, &p->squares, &corner, 0, in->image + inputs.first,
                               pixels);
            code->of_2->input(image + k * p->in_stride, step.in, pixels, inputs.count);
            square_outputs(conv, &corner, in->gradient + outputs.first, pixels);
            code->output_gradient(gradient + k * p->out_stride, step.out, pixels, outputs.count);
        }
        grun_gemm gemm = {
            .batch = POINTS,
            .rows = inputs.count,
            .b = { POINTS, chunk.count, GRUN_ROUND_UP(outputs.count, grun_gemm_code()->lanes),
                   .step = step.out, .row_stride = p->out_stride, .column_stride = 1 },
            .a_stride = p->in_stride,
            .a_step = step.in,
            .a_transposed = true,
            .column_step = step.sums,
            .serial = true,
        };
        grun_panels_init(&gemm.b);
        grun_gemm_plan(&gemm);
        assert(!gemm.scratch_bytes);
        grun_gemm_run(&gemm, &(grun_gemm_operands){
                                 image, gradient, { sums, p->out_stride, .adds = i > 0 } });
    }

    bool finite = true;
    for (size_t row = 0; row < inputs.count; row++)
        finite &=
            code->filter_gradient(in->filter + (inputs.first + row) * conv->outputs + outputs.first,
                                  conv->group_inputs * conv->outputs, sums + row * p->out_stride,
                                  step.sums, outputs.count);
    return finite;
}
