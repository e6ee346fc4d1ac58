/* Cutting ops into pieces that can run apart.
 *
 * A cut along axis 0 gives pieces of a few images. One along axis 1 gives bands of a few lines of
 * one image. Either way a piece of an operand is contiguous, so it runs on the ordinary kernel,
 * prepared for a smaller shape, and gives the same bits. */
#pragma once

#include "kernels/nn/conv/window.h"
#include "server/compile/planning/sketch.h"

#define GRUN_CUT_AXES 2

/* How an op is cut along an axis. */
typedef struct grun_cut {
    int64_t length; /* of its outputs along the axis, or 0 if it cannot be cut */
    /* The last step that writes an input which this op does not read by the same cut. The two
     * cannot be in one stretch. */
    int barrier;
    bool slides;                   /* input 0 is read through `window` */
    grun_axis window;              /* along the axis */
    double cut_bytes, whole_bytes; /* of the operands that are cut, and of the rest */
    double flops;
} grun_cut;

/* The sketch must be dated. */
grun_cut grun_cut_of(const grun_sketch *sketch, const grun_draft *draft, int axis);

/* The dimension of an operand that goes with one of the output's, up to the axis of a cut. It is
 * -1 if all of the operand serves each position along that. */
int grun_cut_dimension(const grun_sketch *sketch, const grun_draft *draft, int operand, int along);

/* Consecutive drafts, all cut along one axis into `count` pieces. */
typedef struct grun_stretch {
    const grun_sketch *sketch;
    const grun_cut *cuts; /* by step */
    int axis, first, end;
    int64_t count;
    bool apart; /* each thread takes whole pieces, and otherwise they share each kernel */
} grun_stretch;

static inline bool grun_stretch_writes(const grun_stretch *stretch, int local)
{
    return grun_sketch_memory(stretch->sketch, local)->first_step >= stretch->first;
}

/* Whether a value is written in the stretch, and dies there. */
static inline bool grun_stretch_hides(const grun_stretch *stretch, int local)
{
    const grun_storage *memory = grun_sketch_memory(stretch->sketch, local);
    return grun_stretch_writes(stretch, local) && memory->base == GRUN_BASE_ARENA &&
           memory->last_step < stretch->end;
}

/* Gives, from the first step on, the positions that each op computes in one piece. Those that a
 * later window overlaps are computed by both neighbours. False if there is no such piece. */
bool grun_stretch_spans(const grun_stretch *stretch, int64_t piece, grun_span *spans);

/* Plans the pieces, which must all exist, and gives the draft that stands for the stretch. */
GRUN_MUST_CHECK grun_status grun_stretch_plan(const grun_stretch *stretch, grun_draft *out,
                                              grun_error *err);

/* The positions of an input that a span of the outputs reads, padding included. */
static inline grun_span grun_cut_reach(const grun_cut *cut, int input, grun_span span)
{
    if (input || !cut->slides)
        return span;
    const grun_axis *window = &cut->window;
    return (grun_span){ grun_axis_input(window, span.begin, 0),
                        grun_axis_input(window, span.end - 1, window->taps - 1) + 1 };
}

/* The same without the padding. */
static inline grun_span grun_cut_reads(const grun_cut *cut, int input, grun_span span)
{
    span = grun_cut_reach(cut, input, span);
    if (input || !cut->slides)
        return span;
    return (grun_span){ GRUN_MAX(span.begin, 0), GRUN_MIN(span.end, cut->window.inputs) };
}

/* The attributes with which an op whose window slides computes just a span of its outputs. NULL if
 * memory is refused. */
const void *grun_cut_attrs(const grun_sketch *sketch, const grun_draft *draft, const grun_cut *cut,
                           grun_span span);
