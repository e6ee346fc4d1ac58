/* Places a plan's operands, calls its kernels, and hands over its results. */
#include "server/runtime/execution/stage.h"

#include "common/fence.h"
#include "common/poison.h"
#include "kernels/array/room.h"
#include "kernels/pool.h"

/* The three tables follow the arena, in one block. */
typedef struct frame {
    grun_tensor *bases;
    void **operands;
    grun_tensor *fresh;
    size_t fresh_count;
    grun_arena text;
} frame;

static void frame_clear(frame *f)
{
    grun_tensors_clear(f->fresh, f->fresh_count);
    grun_arena_clear(&f->text);
}

static grun_status frame_init(frame *f, const grun_stage *stage, const grun_plan *plan,
                              const grun_tensor *slots, grun_buffer **block, grun_error *err)
{
    size_t base_count = GRUN_BASE_IMPORTS + (size_t)stage->import_count + plan->fresh_count;
    size_t size_bytes =
        plan->arena_bytes + base_count * sizeof(grun_tensor) + plan->place_count * sizeof(void *);
    if (!*block || (*block)->size_bytes < size_bytes) {
        grun_buffer_unref(*block);
        *block = grun_buffer_new(size_bytes);
    }
    if (!*block)
        return grun_no_memory(err, "the run's intermediate values");
    grun_fence_open((*block)->data, size_bytes);
    grun_fence_off((*block)->data, plan->arena_bytes);
    f->bases = (grun_tensor *)((char *)(*block)->data + plan->arena_bytes);
    f->operands = (void **)(f->bases + base_count);
    f->fresh = f->bases + GRUN_BASE_IMPORTS + stage->import_count;

    f->bases[GRUN_BASE_ZERO].data = NULL;
    f->bases[GRUN_BASE_ARENA].data = (*block)->data;
    for (int i = 0; i < stage->import_count; i++)
        f->bases[GRUN_BASE_IMPORTS + i] = slots[stage->locals[stage->imports[i]].slot];
    for (; f->fresh_count < plan->fresh_count; f->fresh_count++) {
        const grun_fresh *wanted = &plan->fresh[f->fresh_count];
        grun_tensor *made = &f->fresh[f->fresh_count];
        GRUN_TRY(wanted->fact.room_axis
                     ? grun_room_grow(made, &wanted->fact, &f->bases[wanted->past], err)
                     : grun_tensor_init(made, wanted->fact.dtype, &wanted->fact.shape, err));
    }
    for (size_t i = 0; i < plan->place_count; i++) {
        grun_place place = plan->places[i];
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): a constant lies at an offset from zero. */
        f->operands[i] = (void *)((uintptr_t)f->bases[place.base].data + place.offset);
    }
    return GRUN_OK;
}

/* One pass over the steps of a plan. */
typedef struct walk {
    const grun_plan *plan;
    char *arena;
    void *const *operands;
    const grun_stop *stop;
    grun_arena *text;
    /* A traced run has one of these. The pieces of a stretch add up the time of each node. */
    grun_trace *trace;
    _Atomic int64_t *spent_ns;
} walk;

/* Leaves open only those blocks of the arena that are in use during a step. */
static void move_fences(const walk *w, ptrdiff_t step)
{
    const grun_plan *plan = w->plan;
    for (size_t i = 0; i < plan->block_count; i++)
        if (plan->blocks[i].last_step == step - 1)
            grun_fence_off(w->arena + plan->blocks[i].offset, plan->blocks[i].size_bytes);
    for (size_t i = 0; i < plan->block_count; i++)
        if (plan->blocks[i].first_step == step)
            grun_fence_open(w->arena + plan->blocks[i].offset, plan->blocks[i].size_bytes);
}

/* Spoils the blocks that a step is the first to use. They start at `next`, and it gives their end.
 */
static size_t poison_blocks(const walk *w, ptrdiff_t step, size_t next)
{
    const grun_plan *plan = w->plan;
    for (; next < plan->block_count && plan->blocks[next].first_step == step; next++)
        grun_poison(w->arena + plan->blocks[next].offset, plan->blocks[next].size_bytes);
    return next;
}

static grun_status run_steps(walk w, grun_error *err);

typedef struct pieces_job {
    const grun_pieces *pieces;
    const grun_args *args;
    _Atomic int64_t *spent_ns;
    atomic_bool failed;
    grun_error *err; /* for the first failure */
} pieces_job;

static grun_status run_piece(const pieces_job *job, size_t item, char *arena, grun_error *err)
{
    const grun_pieces *pieces = job->pieces;
    const grun_piece *piece = &pieces->items[item % pieces->count];
    const grun_plan *plan = piece->plan;
    void **operands = (void **)(arena + plan->arena_bytes);
    for (size_t i = 0; i < plan->place_count; i++) {
        grun_place place = plan->places[i];
        uintptr_t base = place.base == GRUN_BASE_ARENA ? (uintptr_t)arena : 0;
        if (place.base >= GRUN_BASE_IMPORTS) {
            size_t k = place.base - GRUN_BASE_IMPORTS; /* the outputs follow the inputs */
            base = (uintptr_t)job->args->in[k] + item / pieces->count * pieces->image_bytes[k] +
                   piece->offsets_bytes[k];
        }
        operands[i] = (void *)(base + place.offset); // NOLINT(performance-no-int-to-ptr)
    }
    grun_fence_off(arena, plan->arena_bytes);
    grun_status status =
        run_steps((walk){ plan, arena, operands, job->args->stop, .spent_ns = job->spent_ns }, err);
    grun_fence_open(arena, plan->arena_bytes);
    return status;
}

static void run_some_pieces(void *context, size_t begin, size_t end, int thread)
{
    pieces_job *job = context;
    char *arena = (char *)job->args->scratch + (size_t)thread * job->pieces->thread_bytes;
    bool was_alone = grun_pool_keep_out(job->pieces->apart);
    grun_error err;
    for (size_t item = begin; item < end && !job->failed; item++)
        if (run_piece(job, item, arena, &err) != GRUN_OK && !atomic_exchange(&job->failed, true))
            *job->err = err;
    grun_pool_keep_out(was_alone);
}

static grun_status run_pieces(const grun_pieces *pieces, const grun_args *args,
                              _Atomic int64_t *spent_ns, grun_error *err)
{
    pieces_job job = { pieces, args, spent_ns, .err = err };
    size_t items = pieces->images * pieces->count;
    grun_parallel_for(args->stop, items, pieces->apart ? 1 : items, run_some_pieces, &job);
    return job.failed ? err->status : GRUN_OK;
}

/* The nodes are shown in turn, each with its share of the time that the stretch took. */
static grun_status trace_pieces(const grun_pieces *pieces, const grun_args *args, grun_trace *trace,
                                grun_error *err)
{
    GRUN_AUTO_FREE _Atomic int64_t *spent_ns =
        grun_alloc_zeroed(pieces->node_count, sizeof *spent_ns);
    if (!spent_ns)
        return grun_no_memory(err, "the run's trace");
    int64_t began_ns = grun_now_ns(), total_ns = 1;
    GRUN_TRY(run_pieces(pieces, args, spent_ns, err));
    for (size_t i = 0; i < pieces->node_count; i++)
        total_ns += spent_ns[i];
    double scale = (double)(grun_now_ns() - began_ns) / (double)total_ns;
    for (size_t i = 0; i < pieces->node_count; i++) {
        int64_t ended_ns = began_ns + (int64_t)((double)spent_ns[i] * scale);
        GRUN_TRY(grun_trace_add(trace, pieces->nodes[i], began_ns, ended_ns, err));
        began_ns = ended_ns;
    }
    return GRUN_OK;
}

static grun_status run_step(walk *w, const grun_step *step, const grun_args *args, grun_error *err)
{
    _Atomic int64_t *spent_ns = w->spent_ns;
    if (spent_ns)
        w->spent_ns += step->pieces ? step->pieces->node_count : 1;
    if (step->pieces)
        return w->trace ? trace_pieces(step->pieces, args, w->trace, err)
                        : run_pieces(step->pieces, args, spent_ns, err);
    int64_t began_ns = w->trace || spent_ns ? grun_now_ns() : 0;
    if (step->kernel(args, err) != GRUN_OK)
        return grun_node_blame(step->node->origin, err);
    if (spent_ns)
        *spent_ns += grun_now_ns() - began_ns;
    return w->trace ? grun_trace_add(w->trace, step->node, began_ns, grun_now_ns(), err) : GRUN_OK;
}

static grun_status run_steps(walk w, grun_error *err)
{
    const grun_plan *plan = w.plan;
    size_t block = 0;
    for (const grun_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (GRUN_FENCE_BYTES)
            move_fences(&w, step - plan->steps);
        if (GRUN_POISONS)
            block = poison_blocks(&w, step - plan->steps, block);
        void *const *out = w.operands + step->inputs;
        grun_args args = { step->params, w.operands, out, out[step->outputs], w.stop, w.text };
        GRUN_TRY(run_step(&w, step, &args, err));
        /* A kernel that was stopped leaves its outputs unfinished, and nothing may read them. */
        GRUN_TRY(grun_stop_check(w.stop, err));
        w.operands = out + step->outputs + 1;
    }
    return GRUN_OK;
}

static grun_status export_values(frame *f, const grun_stage *stage, const grun_plan *plan,
                                 grun_tensor *slots, grun_error *err)
{
    for (size_t i = 0; i < f->fresh_count; i++)
        GRUN_TRY(grun_tensor_own_strings(&f->fresh[i], err));
    for (int i = 0; i < stage->export_count; i++) {
        const grun_export *export = &plan->exports[i];
        grun_tensor tensor = export->tensor;
        if (export->base != GRUN_BASE_ZERO) {
            tensor.data = f->bases[export->base].data;
            tensor.buffer = f->bases[export->base].buffer;
        }
        slots[stage->locals[stage->exports[i]].slot] = grun_tensor_ref(&tensor);
    }
    return GRUN_OK;
}

grun_status grun_stage_run(const grun_stage *stage, const grun_plan *plan, const grun_run *run,
                           grun_tensor *slots, grun_buffer **memory, grun_error *err)
{
    GRUN_SCOPED(frame) f = { 0 };
    GRUN_TRY(frame_init(&f, stage, plan, slots, memory, err));
    char *arena = f.bases[GRUN_BASE_ARENA].data;
    GRUN_TRY(run_steps((walk){ plan, arena, f.operands, run->stop, &f.text, run->trace }, err));
    return export_values(&f, stage, plan, slots, err);
}
