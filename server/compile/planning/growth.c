/* A cache is a feed that a Concat extends, for attention to read and for the client to keep. */
#include "server/compile/planning/growth.h"

#include "kernels/array/array.h"
#include "kernels/nn/attention/attention.h"

/* How a value is used. */
typedef struct note {
    int measured, attended;
    size_t result;            /* 1 + its place among the results, or 0 */
    const grun_value *longer; /* of which it is the first part */
    bool grows;
} note;

/* Only a plan knows of room. */
static void note_inputs(const grun_ir_node *node, bool is_planned, note *notes)
{
    for (int i = 0; i < node->inputs; i++) {
        note *own = &notes[node->in[i]->id];
        own->measured += node->op->traits & GRUN_OP_SHAPE_ONLY && !grun_op_reads_value(node->op, i);
        own->attended +=
            is_planned && node->op == &grun_op_attention && (i == GRUN_KEYS || i == GRUN_VALUES);
    }
    if (is_planned && node->op == &grun_op_concat)
        notes[node->in[1]->id].longer = node->out;
}

static void note_uses(const grun_program *program, note *notes)
{
    for (const grun_stage *stage = program->stages; stage < program->stages + program->stage_count;
         stage++)
        for (int i = 0; i < stage->op_count; i++)
            note_inputs(stage->ops[i].node, stage->planned, notes);
    for (size_t i = 0; i < program->ir->results.count; i++)
        if (program->ir->results.items[i])
            notes[program->ir->results.items[i]->id].result = i + 1;
}

static bool is_cache(const note *notes, const grun_value *feed)
{
    const grun_value *longer = notes[feed->id].longer;
    if (!longer || feed->uses != notes[feed->id].measured + 1)
        return false;
    const note *own = &notes[longer->id];
    return own->attended && own->result && longer->uses == own->measured + own->attended + 1;
}

grun_status grun_program_find_growths(grun_program *program, grun_arena *arena, grun_error *err)
{
    const grun_ir *ir = program->ir;
    if (ir->is_body)
        return GRUN_OK;
    GRUN_AUTO_FREE note *notes = grun_alloc_zeroed((size_t)ir->values, sizeof *notes);
    program->growths = GRUN_ARENA_NEW(arena, grun_growth, ir->feeds.count);
    if (!notes || !program->growths)
        return grun_no_memory(err, "compiling");
    note_uses(program, notes);
    for (size_t i = 0; i < ir->feeds.count; i++) {
        if (!is_cache(notes, ir->feeds.items[i]))
            continue;
        note *longer = &notes[notes[ir->feeds.items[i]->id].longer->id];
        longer->grows = true;
        program->growths[program->growth_count++] = (grun_growth){ i, longer->result - 1 };
    }
    for (grun_stage *stage = program->stages; stage < program->stages + program->stage_count;
         stage++)
        for (int i = 0; i < stage->local_count; i++)
            stage->locals[i].grows = notes[stage->locals[i].value->id].grows;
    return GRUN_OK;
}
