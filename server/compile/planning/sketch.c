/* From a sketch to a plan: prepare the kernels, and give every operand a place. */
#include "server/compile/planning/sketch.h"

#include "common/paging.h"
#include "common/poison.h"
#include "kernels/nn/conv/conv.h"
#include "server/compile/deduce.h"

#define NO_BLOCK SIZE_MAX

grun_status grun_sketch_reserve(grun_sketch *sketch, size_t locals, size_t drafts, grun_error *err)
{
    sketch->facts = GRUN_ARENA_NEW(sketch->scratch, grun_fact, locals);
    sketch->memory = GRUN_ARENA_NEW(sketch->scratch, grun_storage, locals);
    sketch->drafts = GRUN_ARENA_NEW(sketch->scratch, grun_draft, drafts);
    if (!sketch->facts || !sketch->memory || !sketch->drafts)
        return grun_no_memory(err, "planning");
    return GRUN_OK;
}

void grun_sketch_date(const grun_sketch *sketch)
{
    for (int i = 0; i < sketch->local_count; i++) {
        sketch->memory[i].first_step = sketch->memory[i].last_step = GRUN_NO_STEP;
        sketch->memory[i].reads = 0;
    }
    for (int step = 0; step < sketch->draft_count; step++) {
        const grun_draft *d = &sketch->drafts[step];
        for (int i = 0; i < d->inputs + d->outputs; i++) {
            grun_storage *memory = grun_sketch_memory(sketch, d->locals[i]);
            memory->last_step = step;
            if (i >= d->inputs)
                memory->first_step = step;
            else
                memory->reads++;
        }
    }
}

/* What a step asks of the arena. */
typedef struct request {
    size_t scratch_bytes, scratch_block;
    uint32_t in_place;
} request;

typedef struct finisher {
    const grun_sketch *sketch;
    grun_plan *plan;
    grun_step *steps;
    request *requests; /* by step */
    grun_block *blocks;
    size_t block_count;
    GRUN_VEC(grun_fact) operands;
} finisher;

static void finisher_clear(finisher *f)
{
    grun_free(f->operands.items);
}

static grun_status prepare_kernel(finisher *f, int step, grun_error *err)
{
    const grun_draft *d = &f->sketch->drafts[step];
    size_t count = (size_t)d->inputs + d->outputs;
    GRUN_TRY(GRUN_RESERVE(&f->operands, count, err));
    for (size_t i = 0; i < count; i++)
        f->operands.items[i] = f->sketch->facts[d->locals[i]];
    grun_prepare call = {
        .op = d->node->op,
        .attrs = d->attrs,
        .inputs = d->inputs,
        .outputs = d->outputs,
        .in = f->operands.items,
        .out = f->operands.items + d->inputs,
        .arena = f->sketch->arena,
    };
    size_t stride_bytes = f->sketch->memory[d->locals[d->inputs]].stride_bytes;
    GRUN_TRY(stride_bytes ? grun_conv_prepare_spread(&call, stride_bytes / sizeof(float), err)
                          : call.op->prepare(&call, err));
    for (int i = 0; i < 32 && call.packed >> i; i++)
        if (call.packed & GRUN_INPUT(i))
            grun_buffer_page_out(call.in[i].buffer);
    f->steps[step].kernel = call.kernel;
    f->steps[step].params = call.params;
    f->requests[step] = (request){ call.scratch_bytes, NO_BLOCK, call.in_place };

    const double step_ns = 20, byte_ns = 0.1, flop_ns = 0.02;
    int skipped = call.selects;
    double bytes = (double)grun_facts_bytes(call.in + skipped, call.inputs - skipped) +
                   (double)grun_facts_bytes(call.out, call.outputs);
    f->plan->work += step_ns + bytes * byte_ns + (double)call.flops * flop_ns;
    return GRUN_OK;
}

static grun_status prepare_steps(finisher *f, grun_error *err)
{
    for (int step = 0; step < f->sketch->draft_count; step++) {
        const grun_draft *d = &f->sketch->drafts[step];
        GRUN_TRY(grun_stop_check(f->sketch->stop, err));
        f->steps[step] = (grun_step){
            .inputs = d->inputs, .outputs = d->outputs, .node = d->node, .pieces = d->pieces
        };
        f->plan->place_count += (size_t)d->inputs + d->outputs + 1;
        if (d->pieces) {
            f->requests[step] = (request){ d->pieces->scratch_bytes, NO_BLOCK };
            f->plan->work += d->pieces->work;
        } else if (prepare_kernel(f, step, err) != GRUN_OK) {
            return grun_node_blame(d->node->origin, err);
        }
    }
    return GRUN_OK;
}

static size_t add_block(finisher *f, size_t size_bytes, int step)
{
    f->blocks[f->block_count] = (grun_block){ size_bytes, step, step };
    return f->block_count++;
}

/* The block of an input that dies in this step and that the kernel may overwrite, or NO_BLOCK. */
static size_t reusable_block(const finisher *f, int step)
{
    const grun_draft *d = &f->sketch->drafts[step];
    uint32_t in_place = f->requests[step].in_place;
    for (int i = 0; i < GRUN_MIN(d->inputs, 32); i++) {
        const grun_storage *memory = grun_sketch_memory(f->sketch, d->locals[i]);
        bool usable = in_place & GRUN_INPUT(i) && memory->base == GRUN_BASE_ARENA &&
                      memory->last_step == step;
        for (int k = 0; usable && k < d->inputs; k++)
            usable = grun_sketch_memory(f->sketch, d->locals[k]) != memory ||
                     (k < 32 && in_place & GRUN_INPUT(k));
        if (usable)
            return memory->block;
    }
    return NO_BLOCK;
}

static void list_blocks(finisher *f)
{
    const grun_sketch *sketch = f->sketch;
    for (int i = 0; i < sketch->local_count; i++)
        sketch->memory[i].block = NO_BLOCK;
    for (int step = 0; step < sketch->draft_count; step++) {
        const grun_draft *d = &sketch->drafts[step];
        for (int i = 0; i < d->outputs; i++) {
            int local = d->locals[d->inputs + i], host = sketch->memory[local].host;
            grun_storage *memory = &sketch->memory[host];
            if (memory->base != GRUN_BASE_ARENA || memory->block != NO_BLOCK)
                continue;
            memory->block = i == 0 && host == local ? reusable_block(f, step) : NO_BLOCK;
            if (memory->block == NO_BLOCK)
                memory->block = add_block(f, grun_facts_bytes(&sketch->facts[host], 1), step);
            f->blocks[memory->block].last_step = memory->last_step;
        }
        f->requests[step].scratch_block = add_block(f, f->requests[step].scratch_bytes, step);
    }
}

static grun_place place_of(const finisher *f, int local)
{
    const grun_storage *memory = grun_sketch_memory(f->sketch, local);
    if (memory->base == GRUN_BASE_ZERO)
        return (grun_place){ GRUN_BASE_ZERO, (uintptr_t)f->sketch->facts[local].data };
    const grun_storage *host = &f->sketch->memory[memory->host];
    size_t start = host->base == GRUN_BASE_ARENA ? f->blocks[host->block].offset : 0;
    return (grun_place){ host->base, start + memory->offset_bytes };
}

static grun_status place_operands(finisher *f, grun_error *err)
{
    const grun_sketch *sketch = f->sketch;
    grun_plan *plan = f->plan;
    grun_place *place = GRUN_ARENA_NEW(sketch->arena, grun_place, plan->place_count);
    f->blocks = GRUN_ARENA_NEW(GRUN_POISONS ? sketch->arena : sketch->scratch, grun_block,
                               plan->step_count + (size_t)sketch->local_count);
    if (!place || !f->blocks)
        return grun_no_memory(err, "planning");
    list_blocks(f);
    GRUN_TRY(grun_place_blocks(f->blocks, f->block_count, &plan->arena_bytes, err));

    if (GRUN_POISONS) {
        plan->blocks = f->blocks;
        plan->block_count = f->block_count;
    }
    plan->places = place;
    for (int step = 0; step < sketch->draft_count; step++) {
        const grun_draft *d = &sketch->drafts[step];
        for (int i = 0; i < d->inputs + d->outputs; i++)
            *place++ = place_of(f, d->locals[i]);
        size_t scratch = f->requests[step].scratch_block;
        *place++ = (grun_place){ GRUN_BASE_ARENA, f->blocks[scratch].offset };
    }
    return GRUN_OK;
}

grun_status grun_sketch_finish(const grun_sketch *sketch, grun_plan *plan, grun_error *err)
{
    GRUN_SCOPED(finisher) f = { sketch, plan };
    plan->step_count = (size_t)sketch->draft_count;
    plan->steps = f.steps = GRUN_ARENA_NEW(sketch->arena, grun_step, plan->step_count);
    f.requests = GRUN_ARENA_NEW(sketch->scratch, request, plan->step_count);
    if (!f.steps || !f.requests)
        return grun_no_memory(err, "planning");
    grun_sketch_date(sketch);
    GRUN_TRY(grun_sketch_join(sketch, err));
    GRUN_TRY(prepare_steps(&f, err));
    return place_operands(&f, err);
}
