/* Specialising a stage: infer every shape, compute what steers, and sketch the rest. */
#include "server/compile/planning/plan.h"

#include "kernels/array/array.h"
#include "kernels/array/room.h"
#include "server/compile/deduce.h"
#include "server/compile/planning/growth.h"

typedef struct planner {
    const grun_stage *stage;
    grun_plan *plan;
    grun_arena scratch;
    grun_sketch sketch; /* whose locals are the stage's */
    GRUN_VEC(grun_fact) in;
} planner;

static void planner_clear(planner *p)
{
    grun_arena_clear(&p->scratch);
    grun_free(p->in.items);
}

grun_status grun_plan_key(const grun_occasion *occasion, grun_bytes *key, grun_error *err)
{
    const grun_stage *stage = occasion->stage;
    key->count = 0;
    for (int i = 0; i < stage->export_count; i++) {
        bool may_have_room = grun_may_have_room(occasion, stage->exports[i]);
        if (stage->locals[stage->exports[i]].growth)
            GRUN_TRY(grun_bytes_add(key, &may_have_room, sizeof may_have_room, err));
    }
    for (int i = 0; i < stage->import_count; i++) {
        const grun_local *import = &stage->locals[stage->imports[i]];
        const grun_tensor *tensor = &occasion->slots[import->slot];
        const grun_shape *shape = &tensor->shape;
        const int form[] = { shape->rank, grun_room_axis(tensor) };
        GRUN_TRY(grun_bytes_add(key, form, sizeof form, err));
        GRUN_TRY(grun_bytes_add(key, shape->dims, (size_t)shape->rank * sizeof *shape->dims, err));
        if (!import->steers)
            continue;
        if (tensor->dtype == GRUN_STRING)
            GRUN_TRY(grun_bytes_add(key, &tensor->buffer->serial, sizeof(uint64_t), err));
        GRUN_TRY(grun_bytes_add(key, tensor->data, grun_tensor_bytes(tensor), err));
    }
    return GRUN_OK;
}

static grun_status describe_inputs(planner *p, const grun_tensor *slots, grun_error *err)
{
    const grun_stage *stage = p->stage;
    for (int i = 0; i < stage->local_count; i++)
        grun_sketch_add_local(&p->sketch, &stage->locals[i].value->fact, GRUN_BASE_ZERO);
    for (int i = 0; i < stage->import_count; i++) {
        int local = stage->imports[i];
        const grun_tensor *tensor = &slots[stage->locals[local].slot];
        if (stage->locals[local].steers) {
            GRUN_TRY(grun_arena_hold(p->sketch.arena, tensor->buffer, err));
            p->sketch.facts[local] = grun_fact_of_tensor(tensor);
        } else {
            p->sketch.facts[local] = grun_fact_of(tensor->dtype, tensor->shape);
            p->sketch.facts[local].room_axis = grun_room_axis(tensor);
            p->sketch.memory[local].base = GRUN_BASE_IMPORTS + (size_t)i;
        }
    }
    return GRUN_OK;
}

/* Gives a fact a buffer that the plan holds, with a copy of its data, if it has any. */
static grun_status make_constant(planner *p, grun_fact *fact, grun_error *err)
{
    GRUN_SCOPED(grun_tensor) copy = { 0 };
    grun_tensor view = grun_fact_view(fact);
    GRUN_TRY(grun_tensor_copy(&copy, &view, err));
    *fact = grun_fact_of_tensor(&copy);
    return grun_arena_hold(p->sketch.arena, copy.buffer, err);
}

/* Computes the outputs now if they are empty, needed for planning, or all but free. */
static grun_status compute_early(planner *p, const grun_stage_op *op, grun_infer *call, bool *done,
                                 grun_error *err)
{
    size_t out_bytes = grun_facts_bytes(call->out, call->outputs);
    if (!out_bytes || call->op->traits & GRUN_OP_SHAPE_ONLY) {
        for (int i = 0; i < call->outputs; i++)
            GRUN_TRY(make_constant(p, &call->out[i], err));
        *done = true;
        return GRUN_OK;
    }
    bool steers = false;
    for (int i = 0; i < call->outputs; i++)
        steers |= p->stage->locals[op->first_out + i].steers;
    bool small = out_bytes <= GRUN_SMALL_RESULT_BYTES &&
                 grun_facts_bytes(call->in, call->inputs) <= GRUN_SMALL_RESULT_BYTES;
    if (!grun_can_compute(call) || !(steers || small))
        return GRUN_OK;
    grun_status status = grun_compute(call, op->node->attrs_bytes, p->sketch.stop, err);
    *done = status == GRUN_OK;
    return steers ? status : GRUN_OK; /* otherwise it can fail in its turn */
}

static grun_status add_draft(grun_sketch *sketch, const grun_stage_op *op, grun_error *err)
{
    const grun_ir_node *node = op->node;
    int *locals = GRUN_ARENA_NEW(sketch->scratch, int, (size_t)node->inputs + node->outputs);
    if (!locals)
        return grun_no_memory(err, "planning");
    for (int i = 0; i < node->inputs; i++)
        locals[i] = op->in[i];
    for (int i = 0; i < node->outputs; i++) {
        locals[node->inputs + i] = op->first_out + i;
        sketch->memory[op->first_out + i].base = GRUN_BASE_ARENA;
    }
    sketch->drafts[sketch->draft_count++] =
        (grun_draft){ node, node->attrs, node->inputs, node->outputs, locals };
    return GRUN_OK;
}

static bool is_view(const grun_infer *call)
{
    return call->op->traits & GRUN_OP_VIEW ||
           (call->op == &grun_op_expand && grun_shape_equal(&call->in->shape, &call->out->shape));
}

static grun_status specialise(planner *p, const grun_stage_op *op, grun_error *err)
{
    const grun_ir_node *node = op->node;
    GRUN_TRY(GRUN_RESERVE(&p->in, (size_t)node->inputs, err));
    for (int i = 0; i < node->inputs; i++)
        p->in.items[i] = p->sketch.facts[op->in[i]];
    grun_infer call = { node->op,       node->attrs, node->inputs,
                        node->outputs,  p->in.items, &p->sketch.facts[op->first_out],
                        p->sketch.arena };
    GRUN_TRY(grun_op_infer(&call, err));
    for (int i = 0; i < node->outputs; i++)
        if (!grun_shape_known(&call.out[i].shape))
            return grun_fail(err, GRUN_INTERNAL, "%s gave no shape for known inputs",
                             node->op->name);

    bool done = false;
    GRUN_TRY(compute_early(p, op, &call, &done, err));
    if (done)
        return GRUN_OK;
    if (is_view(&call)) {
        p->sketch.memory[op->first_out].owner = p->sketch.memory[op->in[0]].owner;
        /* A view of a known value is known, whether or not its other inputs are. */
        call.out->data = call.in->data;
        call.out->buffer = call.in->buffer;
        return GRUN_OK;
    }
    return add_draft(&p->sketch, op, err);
}

/* One that has room grows out of the first part of the Concat that makes it. */
static grun_fresh fresh_of(const planner *p, int local)
{
    grun_fresh fresh = { p->sketch.facts[local] };
    for (int i = 0; fresh.fact.room_axis && i < p->stage->op_count; i++)
        if (p->stage->ops[i].first_out == local && p->stage->ops[i].node->outputs)
            fresh.past = p->sketch.memory[p->stage->ops[i].in[1]].base;
    return fresh;
}

/* What leaves the stage outlives the arena, so its memory becomes a tensor of its own. */
static grun_status plan_exports(planner *p, grun_error *err)
{
    const grun_stage *stage = p->stage;
    grun_export *exports =
        GRUN_ARENA_NEW(p->sketch.arena, grun_export, (size_t)stage->export_count);
    grun_fresh *fresh = GRUN_ARENA_NEW(p->sketch.arena, grun_fresh, (size_t)stage->export_count);
    if (!exports || !fresh)
        return grun_no_memory(err, "planning");
    for (int i = 0; i < stage->export_count; i++) {
        int local = stage->exports[i];
        grun_storage *memory = grun_sketch_memory(&p->sketch, local);
        if (memory->base == GRUN_BASE_ARENA) {
            memory->base = GRUN_BASE_IMPORTS + (size_t)stage->import_count + p->plan->fresh_count;
            fresh[p->plan->fresh_count++] = fresh_of(p, memory->owner);
        }
        exports[i] = (grun_export){ grun_fact_view(&p->sketch.facts[local]), memory->base };
    }
    p->plan->exports = exports;
    p->plan->fresh = fresh;
    return GRUN_OK;
}

grun_status grun_plan_new(const grun_occasion *occasion, const grun_stop *stop, grun_arena *arena,
                          const grun_plan **out, grun_error *err)
{
    const grun_stage *stage = occasion->stage;
    GRUN_SCOPED(planner) p = { stage, GRUN_ARENA_NEW(arena, grun_plan, 1) };
    if (!p.plan)
        return grun_no_memory(err, "planning");
    p.sketch = (grun_sketch){ arena, &p.scratch, stop };
    GRUN_TRY(
        grun_sketch_reserve(&p.sketch, (size_t)stage->local_count, (size_t)stage->op_count, err));
    GRUN_TRY(describe_inputs(&p, occasion->slots, err));
    for (const grun_stage_op *op = stage->ops; op < stage->ops + stage->op_count; op++) {
        GRUN_TRY(grun_stop_check(stop, err));
        if (specialise(&p, op, err) != GRUN_OK)
            return grun_node_blame(op->node->origin, err);
    }
    GRUN_TRY(grun_sketch_leave_room(&p.sketch, occasion, err));
    GRUN_TRY(plan_exports(&p, err));
    GRUN_TRY(grun_sketch_divide(&p.sketch, 0, err));
    GRUN_TRY(grun_sketch_finish(&p.sketch, p.plan, err));
    *out = p.plan;
    return GRUN_OK;
}
