/* The program says which feeds are only extended. Only a plan can tell who reads the results, since
 * the steps that would repeat shared heads prove to be views once the shapes are known. */
#include "server/compile/planning/growth.h"

#include "kernels/array/array.h"
#include "kernels/nn/attention/attention.h"
#include "server/compile/deduce.h"

/* A smaller cache is as soon copied. */
#define LEAST_BYTES (16 << 10)

/* ---- Programs */

/* How a value is used. */
typedef struct note {
    int measures;
    const grun_value *longer; /* of which it is the first part */
    size_t results, result;   /* how often it is one, and where last */
    bool is_imported, is_grown;
} note;

static void note_uses(const grun_stage *stage, note *notes)
{
    for (int i = 0; i < stage->import_count; i++)
        notes[stage->locals[stage->imports[i]].value->id].is_imported = true;
    for (const grun_stage_op *op = stage->ops; op < stage->ops + stage->op_count; op++) {
        const grun_ir_node *node = op->node;
        for (int i = 0; i < node->inputs && node->op->traits & GRUN_OP_SHAPE_ONLY; i++)
            notes[node->in[i]->id].measures += !grun_op_reads_value(node->op, i);
        if (stage->planned && node->op == &grun_op_concat)
            notes[node->in[1]->id].longer = node->out;
    }
}

/* The note of the result that a feed grows into, or NULL. */
static note *growth_of(note *notes, const grun_value *feed)
{
    const note *own = &notes[feed->id];
    if (!own->longer || feed->uses != own->measures + 1 || feed->fact.dtype != GRUN_F32)
        return NULL;
    note *longer = &notes[own->longer->id];
    return longer->results == 1 && !longer->is_imported ? longer : NULL;
}

grun_status grun_program_find_growths(grun_program *program, grun_arena *arena, grun_error *err)
{
    const grun_ir *ir = program->ir;
    if (ir->is_body)
        return GRUN_OK;
    GRUN_AUTO_FREE note *notes = grun_alloc_zeroed((size_t)ir->values, sizeof *notes);
    bool *grows = GRUN_ARENA_NEW(arena, bool, ir->feeds.count);
    if (!notes || !grows)
        return grun_no_memory(err, "compiling");
    program->grows = grows;
    const grun_stage *end = program->stages + program->stage_count;
    for (const grun_stage *stage = program->stages; stage < end; stage++)
        note_uses(stage, notes);
    for (size_t i = 0; i < ir->results.count; i++) {
        if (ir->results.items[i]) {
            notes[ir->results.items[i]->id].results++;
            notes[ir->results.items[i]->id].result = i;
        }
    }
    for (size_t i = 0; i < ir->feeds.count; i++) {
        note *longer = growth_of(notes, ir->feeds.items[i]);
        if (longer)
            grows[i] = longer->is_grown = true;
    }
    for (const grun_stage *stage = program->stages; stage < end; stage++)
        for (grun_local *local = stage->locals; local < stage->locals + stage->local_count; local++)
            if (notes[local->value->id].is_grown)
                local->growth = 1 + notes[local->value->id].result;
    return GRUN_OK;
}

/* ---- Plans */

/* By the local that owns some memory. */
typedef struct verdict {
    int room_axis; /* as in grun_fact */
    bool is_attended;
} verdict;

/* The same axis in a view of a value, or 0 if the view cuts it up or merges it. */
static int axis_in_view(const grun_sketch *sketch, int local, int room_axis)
{
    const grun_shape *view = &sketch->facts[local].shape;
    const grun_shape *whole = &sketch->facts[sketch->memory[local].owner].shape;
    for (int i = 0; room_axis && i < view->rank; i++)
        if (view->dims[i] == whole->dims[room_axis - 1] &&
            grun_shape_span(view, 0, i) == grun_shape_span(whole, 0, room_axis - 1))
            return i + 1;
    return 0;
}

static void judge_reads(const grun_sketch *sketch, const grun_draft *d, verdict *verdicts)
{
    for (int i = 0; i < d->inputs; i++) {
        verdict *read = &verdicts[sketch->memory[d->locals[i]].owner];
        read->is_attended = d->node->op == &grun_op_attention &&
                            (i == GRUN_KEYS || i == GRUN_VALUES) &&
                            axis_in_view(sketch, d->locals[i], read->room_axis);
        if (!read->is_attended)
            read->room_axis = 0;
    }
}

grun_status grun_sketch_leave_room(const grun_sketch *sketch, const grun_occasion *occasion,
                                   grun_error *err)
{
    const grun_stage *stage = occasion->stage;
    verdict *verdicts = GRUN_ARENA_NEW(sketch->scratch, verdict, (size_t)sketch->local_count);
    if (!verdicts)
        return grun_no_memory(err, "planning");
    for (const grun_draft *d = sketch->drafts; d < sketch->drafts + sketch->draft_count; d++) {
        judge_reads(sketch, d, verdicts);
        int out = d->locals[d->inputs], axis;
        if (!grun_may_have_room(occasion, out) ||
            grun_facts_bytes(&sketch->facts[out], 1) < LEAST_BYTES)
            continue;
        GRUN_TRY(grun_fact_axis(&sketch->facts[d->locals[0]], sketch->facts[out].shape.rank, &axis,
                                err));
        verdicts[out].room_axis = axis + 1;
    }
    /* A view that leaves the stage would be taken for dense. */
    for (const int *local = stage->exports; local < stage->exports + stage->export_count; local++)
        if (sketch->memory[*local].owner != *local)
            verdicts[sketch->memory[*local].owner].is_attended = false;
    for (int local = 0; local < sketch->local_count; local++) {
        const verdict *own = &verdicts[sketch->memory[local].owner];
        if (own->is_attended)
            sketch->facts[local].room_axis = axis_in_view(sketch, local, own->room_axis);
    }
    return GRUN_OK;
}
