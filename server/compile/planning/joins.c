/* Has the parts of a Concat written where they belong in its result, so that it need not copy them.
 *
 * A part that is contiguous there can come from any step, and have other readers before the join.
 * One whose rows lie apart must come from a convolution, and be read by the join alone. */
#include "kernels/array/array.h"
#include "kernels/nn/conv/conv.h"
#include "server/compile/deduce.h"
#include "server/compile/planning/sketch.h"

/* The result takes its memory once the first part is written, which a small part is not worth. */
#define MOST_TIMES_LARGER 16

static bool is_op(const grun_draft *d, const grun_op *op)
{
    return !d->pieces && d->node->op == op;
}

/* Whether the step that writes a part can leave gaps between its rows of that size. */
static bool can_spread(const grun_sketch *sketch, const grun_storage *part, size_t row_bytes)
{
    const grun_draft *writer = &sketch->drafts[part->first_step];
    const grun_shape *shape = &sketch->facts[part->owner].shape;
    return part->reads == 1 && is_op(writer, &grun_op_conv) &&
           grun_conv_can_spread(writer->attrs, &sketch->facts[writer->locals[0]],
                                &sketch->facts[writer->locals[1]]) &&
           (size_t)shape->dims[shape->rank - 1] * sizeof(float) == row_bytes;
}

static void lodge_parts(const grun_sketch *sketch, int step, int axis)
{
    const grun_draft *d = &sketch->drafts[step];
    const grun_storage *result = &sketch->memory[d->locals[d->inputs]];
    const grun_fact *joined = &sketch->facts[result->owner];
    size_t rows = (size_t)grun_shape_span(&joined->shape, 0, axis);
    size_t least_bytes = grun_facts_bytes(&sketch->facts[result->host], 1) / MOST_TIMES_LARGER;
    size_t offset_bytes = result->offset_bytes;
    for (int i = 1; i < d->inputs; i++) {
        grun_storage *part = grun_sketch_memory(sketch, d->locals[i]);
        size_t size_bytes = grun_facts_bytes(&sketch->facts[d->locals[i]], 1);
        if (part->base == GRUN_BASE_ARENA && part->last_step == step && size_bytes >= least_bytes &&
            (rows == 1 || can_spread(sketch, part, size_bytes / rows))) {
            part->host = result->host;
            part->offset_bytes = offset_bytes;
            part->stride_bytes = rows == 1 ? 0 : grun_facts_bytes(joined, 1) / rows;
        }
        offset_bytes += size_bytes / rows;
    }
}

/* From the end, since a join may be a part of a later one. */
grun_status grun_sketch_join(const grun_sketch *sketch, grun_error *err)
{
    for (int step = sketch->draft_count - 1; step >= 0; step--) {
        const grun_draft *d = &sketch->drafts[step];
        if (!is_op(d, &grun_op_concat) || sketch->facts[d->locals[d->inputs]].room_axis)
            continue;
        int axis, rank = sketch->facts[d->locals[d->inputs]].shape.rank;
        GRUN_TRY(grun_fact_axis(&sketch->facts[d->locals[0]], rank, &axis, err));
        lodge_parts(sketch, step, axis);
    }
    return GRUN_OK;
}
