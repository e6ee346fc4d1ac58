/* Cutting the IR into stages, and finding what flows between them. */
#include "server/compile/planning/program.h"

#include "server/compile/control.h"
#include "server/compile/planning/growth.h"

#define MOST_PLANS 64
#define MOST_PROOFS 1024
#define FEED_STAGE (-1)

/* What is noted for each value. */
typedef struct note {
    bool settled;         /* it depends on shapes and constants alone */
    int made_in, last_in; /* stages; a result is last used after them all */
    int local, local_in;  /* its index in the stage being built, if `local_in` is that stage + 1 */
    /* Of a variant, walking backwards: a guard that covers all its later uses. */
    const grun_value *later;
    bool seen;
} note;

typedef struct cutter {
    grun_program *program;
    grun_arena *arena;
    note *notes;
    int *slots;
} cutter;

static bool is_constant(const grun_value *value)
{
    return !value->producer && value->fact.data;
}

static bool is_settled(const note *notes, const grun_value *value)
{
    return is_constant(value) || notes[value->id].settled;
}

/* Whether the node's shapes can be known before it runs. */
static bool can_plan(const note *notes, const grun_ir_node *node)
{
    for (int i = 0; i < node->inputs; i++)
        if (grun_op_reads_value(node->op, i) && !is_settled(notes, node->in[i]))
            return false;
    return !node->op->run;
}

/* Small integers that a loop leaves alone may steer its plans, as shapes that were computed outside
 * do. */
static bool is_steady(const grun_ir *ir, size_t feed)
{
    const grun_fact *fact = &ir->feeds.items[feed]->fact;
    int64_t count = grun_shape_count(&fact->shape);
    return ir->is_body && feed >= (size_t)ir->varying && grun_dtype_is_integer(fact->dtype) &&
           count >= 0 && count <= GRUN_MAX_RANK;
}

static bool continues_stage(const note *notes, const grun_ir_node *node)
{
    const grun_ir_node *before = node->previous;
    return before && before->guard == node->guard && can_plan(notes, before) &&
           can_plan(notes, node);
}

/* Notes each value's stages, and returns how many there are. */
static int number_stages(const grun_ir *ir, note *notes)
{
    for (size_t i = 0; i < ir->feeds.count; i++)
        notes[ir->feeds.items[i]->id] = (note){ is_steady(ir, i), FEED_STAGE, FEED_STAGE };
    int stages = 0;
    GRUN_EACH_NODE (node, ir) {
        bool settled = can_plan(notes, node);
        stages += !continues_stage(notes, node);
        if (node->guard)
            notes[node->guard->id].last_in = stages - 1;
        for (int i = 0; i < node->inputs; i++) {
            notes[node->in[i]->id].last_in = stages - 1;
            settled &= is_settled(notes, node->in[i]);
        }
        settled |= (node->op->traits & GRUN_OP_SHAPE_ONLY) != 0;
        for (int i = 0; i < node->outputs; i++)
            notes[node->out[i].id] = (note){ settled, stages - 1, stages - 1 };
    }
    for (size_t i = 0; i < ir->results.count; i++)
        if (ir->results.items[i])
            notes[ir->results.items[i]->id].last_in = stages;
    for (size_t i = (size_t)ir->varying; ir->is_body && i < ir->feeds.count; i++)
        notes[ir->feeds.items[i]->id].last_in = stages; /* the next iteration needs it */
    return stages;
}

static int local_of(cutter *c, int index, const grun_value *value)
{
    grun_stage *stage = &c->program->stages[index];
    note *noted = &c->notes[value->id];
    if (noted->local_in == index + 1)
        return noted->local;
    noted->local_in = index + 1;
    noted->local = stage->local_count++;

    int *slot = &c->slots[value->id];
    if (!is_constant(value) && noted->made_in != index) {
        stage->imports[stage->import_count++] = noted->local;
        if (noted->last_in == index)
            stage->finished[stage->finished_count++] = *slot;
    } else if (!is_constant(value) && noted->last_in != index) {
        stage->exports[stage->export_count++] = noted->local;
        *slot = c->program->slot_count++;
    }
    stage->locals[noted->local] = (grun_local){ .value = value, .slot = *slot };
    return noted->local;
}

/* Marks the value inputs, and all that they are computed from. */
static void mark_steering(grun_stage *stage)
{
    for (int k = stage->op_count; k--;) {
        const grun_stage_op *op = &stage->ops[k];
        bool computed_early = false;
        for (int i = 0; i < op->node->outputs; i++)
            computed_early |= stage->locals[op->first_out + i].steers;
        computed_early &= !(op->node->op->traits & GRUN_OP_SHAPE_ONLY);
        for (int i = 0; i < op->node->inputs; i++)
            stage->locals[op->in[i]].steers |=
                computed_early || grun_op_reads_value(op->node->op, i);
    }
}

static bool is_read_once(const grun_ir_node *node, int input)
{
    int readings = 0;
    for (int k = 0; k < node->inputs; k++)
        readings += node->in[k] == node->in[input];
    return readings == 1;
}

/* Whether no later stage can read the input if this one does. A list that one way of a branch
 * changes is spent there, though the other way passes it on. */
static bool is_last_use(note *notes, int index, const grun_ir_node *node, int input)
{
    note *noted = &notes[node->in[input]->id];
    bool last = noted->last_in == index;
    if (node->in[input]->fact.dtype != GRUN_VARIANT)
        return last;
    const grun_value *guard = grun_input_guard(node, input);
    bool exclusive = false;
    noted->later =
        last && !noted->seen ? guard : grun_guard_either(guard, noted->later, &exclusive);
    noted->seen = true;
    return last || (exclusive && guard == node->guard);
}

static void mark_spent(const grun_program *program, note *notes)
{
    for (int index = program->stage_count; index--;) {
        grun_stage *stage = &program->stages[index];
        for (int k = stage->op_count; k--;) {
            const grun_ir_node *node = stage->ops[k].node;
            for (int i = 0; i < node->inputs; i++)
                if (is_last_use(notes, index, node, i) && !stage->planned && i < 32 &&
                    !is_constant(node->in[i]) && is_read_once(node, i))
                    stage->spent |= GRUN_INPUT(i);
        }
    }
}

static void clear_cache(void *cache)
{
    grun_cache_clear(cache);
}

/* Builds the stage that starts at `*next`, and moves that past it. */
static grun_status build_stage(cutter *c, int index, const grun_ir_node **next, grun_error *err)
{
    grun_stage *stage = &c->program->stages[index];
    stage->planned = can_plan(c->notes, *next);
    size_t reads = 0, writes = 0;
    const grun_ir_node *end = *next;
    do {
        stage->op_count++;
        reads += (size_t)end->inputs;
        writes += (size_t)end->outputs;
        end = end->next;
    } while (end && continues_stage(c->notes, end));

    int *operands = GRUN_ARENA_NEW(c->arena, int, reads);
    stage->ops = GRUN_ARENA_NEW(c->arena, grun_stage_op, (size_t)stage->op_count);
    stage->locals = GRUN_ARENA_NEW(c->arena, grun_local, reads + writes);
    stage->imports = GRUN_ARENA_NEW(c->arena, int, reads);
    stage->finished = GRUN_ARENA_NEW(c->arena, int, reads + 1);
    stage->exports = GRUN_ARENA_NEW(c->arena, int, writes);
    if (!operands || !stage->ops || !stage->locals || !stage->imports || !stage->finished ||
        !stage->exports)
        return grun_no_memory(err, "compiling");

    for (grun_stage_op *op = stage->ops; *next != end; op++, *next = (*next)->next) {
        *op = (grun_stage_op){ .node = *next, .in = operands };
        for (int i = 0; i < op->node->inputs; i++)
            *operands++ = local_of(c, index, op->node->in[i]);
        op->first_out = stage->local_count;
        for (int i = 0; i < op->node->outputs; i++)
            local_of(c, index, &op->node->out[i]);
    }
    const grun_ir_node *node = stage->ops->node;
    stage->guard = node->guard ? c->slots[node->guard->id] : GRUN_NO_SLOT;
    if (node->guard && c->notes[node->guard->id].last_in == index)
        stage->finished[stage->finished_count++] = stage->guard;
    if (!stage->planned) {
        const grun_ir *body = grun_loop_body(node);
        return body ? grun_program_new(body, c->arena, &stage->body, err) : GRUN_OK;
    }
    mark_steering(stage);
    grun_cache_init(&stage->plans, MOST_PLANS);
    return grun_arena_defer(c->arena, clear_cache, &stage->plans, err);
}

grun_status grun_program_new(const grun_ir *ir, grun_arena *arena, const grun_program **out,
                             grun_error *err)
{
    GRUN_AUTO_FREE note *notes = grun_alloc_zeroed((size_t)ir->values, sizeof *notes);
    grun_program *program = GRUN_ARENA_NEW(arena, grun_program, 1);
    int *slots = GRUN_ARENA_NEW(arena, int, (size_t)ir->values);
    if (!notes || !program || !slots)
        return grun_no_memory(err, "compiling");
    *program = (grun_program){ .ir = ir, .slots = slots, .stage_count = number_stages(ir, notes) };
    program->stages = GRUN_ARENA_NEW(arena, grun_stage, (size_t)program->stage_count);
    program->proofs = GRUN_ARENA_NEW(arena, grun_cache, 1);
    program->is_cleared = GRUN_ARENA_NEW(arena, atomic_bool, 1);
    program->tailorings = GRUN_ARENA_NEW(arena, atomic_int, 1);
    if (!program->stages || !program->proofs || !program->is_cleared || !program->tailorings)
        return grun_no_memory(err, "compiling");
    grun_cache_init(program->proofs, MOST_PROOFS);
    GRUN_TRY(grun_arena_defer(arena, clear_cache, program->proofs, err));

    for (int i = 0; i < ir->values; i++)
        slots[i] = GRUN_NO_SLOT;
    for (size_t i = 0; i < ir->feeds.count; i++)
        slots[ir->feeds.items[i]->id] = program->slot_count++;
    cutter c = { program, arena, notes, slots };
    const grun_ir_node *next = ir->first;
    for (int i = 0; next; i++)
        GRUN_TRY(build_stage(&c, i, &next, err));
    mark_spent(program, notes);
    GRUN_TRY(grun_program_find_growths(program, arena, err));
    *out = program;
    return GRUN_OK;
}
