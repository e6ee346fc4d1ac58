/* The driver of all elementwise ops, alone or fused: it runs a list of loops over one tile after
 * another, so that what one loop passes to the next stays in the L1 cache.
 *
 * Loops find their operands in a table of slots: the inputs, then the output, then temporaries. */
#include <assert.h>

#include "kernels/math/loop.h"
#include "kernels/math/tiling.h"
#include "kernels/pool.h"

#define TEMPORARIES_BYTES ((size_t)16384) /* half of a small L1 cache */
#define LONGEST_TILE ((size_t)4096)
#define LONGEST_FUSED_TILE ((size_t)1024) /* so that memory is not idle for long between steps */
#define PIECE_BYTES ((size_t)128 << 10)   /* enough to be worth waking a thread for */

typedef struct step {
    grun_loop *loop;
    int32_t out, in[3];
    unsigned scalars;
} step;

typedef struct program {
    int inputs, temporaries;
    size_t count;
    step *steps;
    int32_t *copies; /* for each input, the slot that it is expanded into, or 0 */
    size_t result_bytes, slots_bytes, temporary_bytes, thread_bytes;
    size_t grain;
    const char *failure;
    grun_tiling tiling;
} program;

typedef struct job {
    const grun_args *args;
    atomic_bool failed;
    bool begun[GRUN_MAX_THREADS]; /* a thread's expanded copies last from one piece to the next */
} job;

/* An expanded input's own slot remembers what its copy was made from. */
static void bind_inputs(const program *plan, const grun_tile *tile, void *const *in, char **slots,
                        bool fresh)
{
    for (int i = 0, inputs = plan->inputs; i < inputs; i++) {
        const grun_tiled_input *input = &plan->tiling.inputs[i];
        char *start = tile->first ? grun_tile_start(&plan->tiling, tile, input, in[i]) : in[i];
        if (plan->copies[i] && (fresh || slots[i] != start))
            grun_tile_expanders()->expand(&plan->tiling, tile, input, start,
                                          slots[plan->copies[i]]);
        slots[i] = start;
    }
}

static void run_tiles(void *context, size_t begin, size_t end, int thread)
{
    job *work = context;
    const program *plan = work->args->params;
    char *scratch = (char *)work->args->scratch + (size_t)thread * plan->thread_bytes;
    char **slots = (char **)scratch;
    for (int i = 0; i < plan->temporaries; i++)
        slots[plan->inputs + 1 + i] = scratch + plan->slots_bytes + i * plan->temporary_bytes;

    grun_tile tile;
    grun_tile_seek(&plan->tiling, begin, &tile);
    bool fresh = !work->begun[thread];
    if (fresh) /* writing each time would pass the cache line between cores */
        work->begun[thread] = true;
    for (size_t number = begin;; fresh = false) {
        bind_inputs(plan, &tile, work->args->in, slots, fresh);
        slots[plan->inputs] = (char *)work->args->out[0] + tile.first * plan->result_bytes;
        for (const step *each = plan->steps, *last = each + plan->count; each < last; each++) {
            if (!each->loop(slots[each->out], slots[each->in[0]], slots[each->in[1]],
                            slots[each->in[2]], tile.count, each->scalars)) {
                work->failed = true;
                return;
            }
        }
        if (++number == end)
            return;
        grun_tile_next(&plan->tiling, &tile);
    }
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    const program *plan = args->params;
    job work = { args };
    grun_parallel_for(args->stop, plan->tiling.tiles, plan->grain, run_tiles, &work);
    return work.failed ? grun_invalid(err, "%s", plan->failure) : GRUN_OK;
}

static const grun_elementwise *build_of(const grun_op *op)
{
    return op->elementwise->builds[grun_isa_current()];
}

static grun_loop *vector_loop(const grun_op *op, grun_dtype dtype)
{
    return dtype == GRUN_F32 ? build_of(op)->vector : NULL;
}

static grun_loop *find_loop(const grun_op *op, grun_dtype from, grun_dtype to)
{
    if (op->elementwise->pick)
        return build_of(op)->pick(from, to);
    grun_loop *vector = vector_loop(op, from);
    return vector ? vector : build_of(op)->loops[from];
}

/* An input or an instruction's result, while the steps are worked out. */
typedef struct value {
    grun_dtype dtype;
    int32_t slot;
    int32_t last_reader; /* the number of an instruction's value */
    int32_t next_free;   /* once it is dead: the value that died before, or 0 */
} value;

typedef struct assembler {
    program *plan;
    value *values;
    int32_t last; /* the value that is the output */
    int32_t free; /* a dead value whose temporary is unused, or 0, which is an input */
    size_t widest_bytes;
} assembler;

static int32_t add_temporary(assembler *state, grun_dtype dtype)
{
    state->widest_bytes = GRUN_MAX(state->widest_bytes, grun_dtype_bytes(dtype));
    return state->plan->inputs + 1 + state->plan->temporaries++;
}

static int32_t reuse_temporary(assembler *state, grun_dtype dtype)
{
    if (!state->free)
        return add_temporary(state, dtype);
    const value *dead = &state->values[state->free];
    state->widest_bytes = GRUN_MAX(state->widest_bytes, grun_dtype_bytes(dtype));
    state->free = dead->next_free;
    return dead->slot;
}

static void release_if_dead(assembler *state, int32_t number, int32_t now)
{
    value *each = &state->values[number];
    if (number < state->plan->inputs || each->last_reader != now)
        return;
    each->last_reader = -1;
    each->next_free = state->free;
    state->free = number;
}

static void bind_operand(assembler *state, step *to, int k, int32_t number, bool takes_scalars)
{
    program *plan = state->plan;
    to->in[k] = state->values[number].slot;
    if (number >= plan->inputs || plan->tiling.inputs[number].spread == GRUN_SPREAD_DENSE)
        return;
    if (takes_scalars && plan->tiling.inputs[number].spread == GRUN_SPREAD_SCALAR) {
        to->scalars |= 1U << k;
        return;
    }
    if (!plan->copies[number])
        plan->copies[number] = add_temporary(state, state->values[number].dtype);
    to->in[k] = plan->copies[number];
}

/* The loop that does an instruction and the next in one pass, or NULL. */
static grun_loop *pair_loop(const assembler *state, const grun_map_instruction *first,
                            int32_t number)
{
    const grun_map_instruction *second = first + 1;
    if (state->values[number].last_reader != number + 1 || first->dtype != GRUN_F32 ||
        second->operands[0] != number || second->operands[1] == number)
        return NULL;
    if (first->op == &grun_op_mul && second->op == &grun_op_add)
        return grun_loop_pairs()->mul_add;
    return first->op == &grun_op_max && second->op == &grun_op_min ? grun_loop_pairs()->max_min
                                                                   : NULL;
}

/* Gives a step its result, which is that of value `number`, and frees what it last read. */
static void place_result(assembler *state, step *made, int32_t number, const int32_t *operands,
                         int arity)
{
    /* The result is placed before its operands are released, as it may be wider than they are. */
    value *result = &state->values[number];
    made->out = result->slot =
        number == state->last ? state->plan->inputs : reuse_temporary(state, result->dtype);
    for (int k = 0; k < arity; k++)
        release_if_dead(state, operands[k], number);
    release_if_dead(state, number, number);
}

static step assemble_pair(assembler *state, grun_loop *loop, const grun_map_instruction *first,
                          int32_t number)
{
    const int32_t operands[] = { first->operands[0], first->operands[1], first[1].operands[1] };
    step made = { loop };
    for (int k = 0; k < 3; k++) {
        bind_operand(state, &made, k, operands[k], true);
        value *read = &state->values[operands[k]];
        if (read->last_reader == number)
            read->last_reader++; /* the step counts as its second instruction */
    }
    place_result(state, &made, number + 1, operands, 3);
    return made;
}

static step assemble(assembler *state, const grun_map_instruction *instruction, int32_t number)
{
    const grun_op *op = instruction->op;
    int arity = op->max_inputs;
    grun_dtype from = state->values[instruction->operands[arity - 1]].dtype;
    step made = { find_loop(op, from, instruction->dtype) };
    assert(made.loop);
    if (op->elementwise->failure && grun_dtype_is_integer(from))
        state->plan->failure = op->elementwise->failure;
    for (int k = 0; k < arity; k++)
        bind_operand(state, &made, k, instruction->operands[k], arity > 1 && vector_loop(op, from));
    place_result(state, &made, number, instruction->operands, arity);
    return made;
}

static void size_tiles(grun_prepare *op, program *plan, size_t widest_bytes)
{
    plan->result_bytes = grun_dtype_bytes(op->out[0].dtype);
    size_t element_bytes = GRUN_MAX(plan->result_bytes, widest_bytes);
    for (int i = 0; i < plan->inputs; i++)
        element_bytes = GRUN_MAX(element_bytes, plan->tiling.inputs[i].element_bytes);
    size_t row_bytes = GRUN_MAX((size_t)plan->temporaries, 1) * element_bytes;
    size_t capacity = TEMPORARIES_BYTES / GRUN_MAX(row_bytes, 1);
    capacity = GRUN_MIN(capacity, plan->count > 1 ? LONGEST_FUSED_TILE : LONGEST_TILE);
    size_t tile = grun_tiling_fit(&plan->tiling, GRUN_MAX(capacity, GRUN_SHORTEST_TILE));
    plan->grain = GRUN_CEIL_DIV(PIECE_BYTES, GRUN_MAX(tile * plan->count * element_bytes, 1));

    size_t slots = (size_t)plan->inputs + 1 + (size_t)plan->temporaries;
    plan->slots_bytes = GRUN_ROUND_UP(slots * sizeof(char *), GRUN_ALIGNMENT);
    plan->temporary_bytes =
        GRUN_ROUND_UP(tile * widest_bytes + GRUN_EXPAND_SLACK_BYTES, GRUN_ALIGNMENT);
    plan->thread_bytes = plan->slots_bytes + (size_t)plan->temporaries * plan->temporary_bytes;
    int threads = plan->tiling.tiles > plan->grain ? grun_pool_threads() : 1;
    op->scratch_bytes = plan->thread_bytes * (size_t)threads;
}

static grun_status prepare(grun_prepare *op, const grun_map_instruction *instructions, int count,
                           grun_error *err)
{
    int inputs = op->inputs;
    program *plan = GRUN_PARAMS(op, program);
    step *steps = GRUN_ARENA_NEW(op->arena, step, (size_t)count);
    int32_t *copies = GRUN_ARENA_NEW(op->arena, int32_t, (size_t)inputs);
    GRUN_AUTO_FREE value *values = grun_alloc_zeroed((size_t)inputs + count, sizeof *values);
    if (!plan || !steps || !copies || !values)
        return grun_no_memory(err, "an elementwise program");
    *plan = (program){ .inputs = inputs, .steps = steps, .copies = copies };
    GRUN_TRY(grun_tiling_init(&plan->tiling, &op->out[0].shape, op->in, inputs, op->arena, err));

    for (int i = 0; i < inputs; i++)
        values[i] = (value){ op->in[i].dtype, .slot = i };
    for (int i = 0; i < count; i++) {
        values[inputs + i] = (value){ instructions[i].dtype, .last_reader = inputs + i };
        for (int k = 0; k < instructions[i].op->max_inputs; k++) {
            assert(instructions[i].operands[k] < inputs + i);
            values[instructions[i].operands[k]].last_reader = inputs + i;
        }
    }
    assembler state = { plan, values, inputs + count - 1 };
    for (int i = 0; i < count; i++) {
        grun_loop *both = pair_loop(&state, &instructions[i], inputs + i);
        steps[plan->count++] = both ? assemble_pair(&state, both, &instructions[i], inputs + i)
                                    : assemble(&state, &instructions[i], inputs + i);
        i += both != NULL;
    }
    size_tiles(op, plan, state.widest_bytes);

    /* Only the last step writes the output, and by then an element has been read for the last time.
     */
    for (int i = 0; i < GRUN_MIN(inputs, 32); i++) {
        const grun_tiled_input *input = &plan->tiling.inputs[i];
        if (!input->broadcast && input->element_bytes == plan->result_bytes)
            op->in_place |= GRUN_INPUT(i);
    }
    op->kernel = kernel;
    return GRUN_OK;
}

static grun_status infer_shape(grun_infer *op, grun_dtype dtype, grun_error *err)
{
    op->out[0] = grun_fact_of(dtype, op->in[0].shape);
    for (int i = 1; i < op->inputs; i++)
        GRUN_TRY(grun_shape_broadcast(&op->out[0].shape, &op->in[i].shape, &op->out[0].shape, err));
    return GRUN_OK;
}

grun_status grun_elementwise_infer(grun_infer *op, grun_error *err)
{
    const grun_elementwise *kind = op->op->elementwise;
    grun_dtype dtype = op->in[op->inputs - 1].dtype;
    if (kind->conditional)
        GRUN_TRY(grun_fact_expect_dtype(&op->in[0], "the condition", GRUN_BOOL, err));
    for (int i = kind->conditional; i < op->inputs; i++)
        if (op->in[i].dtype != dtype)
            return grun_invalid(err, "the operands differ in type: %s and %s",
                                grun_dtype_text(op->in[i].dtype), grun_dtype_text(dtype));
    bool widened = grun_dtype_is_half(dtype) && op->op->traits & GRUN_OP_WIDENS;
    if (!find_loop(op->op, widened ? GRUN_F32 : dtype, dtype))
        return grun_invalid(err, "%s is not defined for %s", op->op->name, grun_dtype_text(dtype));
    return infer_shape(op, kind->predicate ? GRUN_BOOL : dtype, err);
}

grun_status grun_elementwise_prepare(grun_prepare *op, grun_error *err)
{
    return prepare(op, &(grun_map_instruction){ op->op, op->out[0].dtype, { 0, 1, 2 } }, 1, err);
}

bool grun_elementwise_takes(const grun_op *op, grun_dtype dtype)
{
    return find_loop(op, dtype, dtype);
}

bool grun_elementwise_fusable(const grun_op *op, grun_dtype dtype)
{
    return !(op->elementwise->failure && grun_dtype_is_integer(dtype));
}

static grun_status infer_map(grun_infer *op, grun_error *err)
{
    const grun_map_attrs *attrs = op->attrs;
    assert(attrs->count > 0 && attrs->count < INT32_MAX - 2 * GRUN_ANY_COUNT);
    return infer_shape(op, attrs->instructions[attrs->count - 1].dtype, err);
}

static grun_status prepare_map(grun_prepare *op, grun_error *err)
{
    const grun_map_attrs *attrs = op->attrs;
    return prepare(op, attrs->instructions, (int)attrs->count, err);
}

const grun_op grun_op_map = {
    .name = "Map",
    .min_inputs = 1,
    .max_inputs = GRUN_ANY_COUNT,
    .outputs = 1,
    .infer = infer_map,
    .prepare = prepare_map,
};
