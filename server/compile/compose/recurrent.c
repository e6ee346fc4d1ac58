/* The loop that runs a cell along a sequence. It collects the outputs in a list. */
#include "server/compile/compose/recurrent.h"

#include "kernels/math/elementwise.h"
#include "kernels/state/list.h"
#include "server/compile/compose/compose.h"
#include "server/compile/control.h"

/* The loop's variables. The cell's states follow, and then those of its weights that are there.
 * The mask and the list of outputs have stand-ins if they are not wanted. */
enum {
    GOES_ON,
    TIME,
    END,
    SEQUENCE,
    MASK,
    OUTPUTS,
    STATES
};

typedef struct recurrence {
    const grun_recurrence *run;
    const grun_cell *cell;
    int variables;
} recurrence;

/* `x` for the members of the batch that are live, and `otherwise` for the rest. */
static grun_value *where_live(grun_ir *ir, grun_value *live, grun_value *x, grun_value *otherwise)
{
    if (x->fact.shape.rank < 1)
        return grun_ir_fail(ir, GRUN_UNIMPLEMENTED, "a masked state must have a known rank");
    for (int i = live->fact.shape.rank; i < x->fact.shape.rank; i++)
        live = GRUN_EMIT(ir, expand_dims, live, grun_ir_int(ir, -1));
    return GRUN_EMIT(ir, select, live, x, otherwise);
}

static void build_step(void *context, grun_ir *body, grun_value *const *now, grun_value **next)
{
    const recurrence *self = context;
    const grun_recurrence *run = self->run;
    const grun_cell *cell = self->cell;
    grun_value **weights =
        grun_ir_alloc(body, (size_t)cell->weight_count + 1, sizeof(grun_value *));
    if (!weights)
        return;
    for (int i = 0, place = STATES + run->states; i < cell->weight_count; i++)
        weights[i] = cell->weights[i] ? now[place++] : NULL;
    for (int i = 0; i < self->variables; i++)
        next[i] = now[i];

    grun_ir_test(body, now[GOES_ON]);
    cell->step(cell->context, body, grun_ir_gather(body, now[SEQUENCE], now[TIME], 0), weights,
               next + STATES);
    grun_value *output = next[STATES];
    if (run->mask) {
        grun_value *live = grun_ir_gather(body, now[MASK], now[TIME], 0);
        for (int i = STATES; i < STATES + run->states; i++)
            next[i] = where_live(body, live, next[i], now[i]);
        output = run->zeroes_masked
                     ? where_live(body, live, output, grun_ir_zero(body, output->fact.dtype))
                     : next[STATES];
    }
    /* All the arithmetic lies between the test and the list, so it is planned as one stretch. */
    next[TIME] = GRUN_EMIT(body, add, now[TIME], grun_ir_int(body, run->reverse ? -1 : 1));
    next[GOES_ON] = GRUN_EMIT(body, not_equal, next[TIME], now[END]);
    if (!run->only_last)
        next[OUTPUTS] = GRUN_EMIT_WITH(body, list_set, &(grun_list_set_attrs){ 0 }, now[OUTPUTS],
                                       now[TIME], output);
}

static grun_value *stack_outputs(grun_ir *ir, const grun_recurrence *run, grun_value *list)
{
    const grun_fact *each = &run->initial[0]->fact;
    const grun_shape *sequence = &run->sequence->fact.shape;
    grun_shape shape = grun_shape_unknown(GRUN_UNKNOWN_RANK);
    if (each->shape.rank >= 0 && each->shape.rank < GRUN_MAX_RANK) {
        shape = GRUN_SHAPE(sequence->rank > 0 ? sequence->dims[0] : GRUN_UNKNOWN_DIM);
        for (int i = 0; i < each->shape.rank; i++)
            shape.dims[shape.rank++] = each->shape.dims[i];
    }
    grun_promise promise = grun_promise_of(each->dtype, &shape);
    return GRUN_EMIT_WITH(ir, list_gather, &promise, list, grun_ir_int(ir, -1));
}

grun_value *grun_ir_recur(grun_ir *ir, const grun_recurrence *run, const grun_cell *cell,
                          grun_value **last)
{
    for (int i = 0; i < run->states; i++)
        last[i] = &ir->dummy;
    size_t most = STATES + (size_t)run->states + (size_t)cell->weight_count;
    grun_value **first = grun_ir_alloc(ir, most, sizeof(grun_value *));
    grun_value **final = grun_ir_alloc(ir, most, sizeof(grun_value *));
    if (!first || !final)
        return &ir->dummy;

    grun_value *zero = grun_ir_int(ir, 0), *minus_one = grun_ir_int(ir, -1);
    grun_value *steps = grun_ir_gather(ir, grun_ir_dims(ir, run->sequence), zero, 0);
    first[TIME] = run->reverse ? GRUN_EMIT(ir, add, steps, minus_one) : zero;
    first[END] = run->reverse ? minus_one : steps;
    /* An empty batch takes no memory however long it is, so its steps are not taken. */
    grun_value *work = grun_ir_product(ir, grun_ir_dims(ir, run->initial[0]));
    first[GOES_ON] = GRUN_EMIT(ir, not_equal, GRUN_EMIT(ir, min, steps, work), zero);
    first[SEQUENCE] = run->sequence;
    first[MASK] = run->mask ? run->mask : zero;
    first[OUTPUTS] = zero;
    if (!run->only_last)
        first[OUTPUTS] =
            GRUN_EMIT_WITH(ir, new_list, &(grun_new_list_attrs){ run->initial[0]->fact.dtype },
                           grun_ir_dims(ir, run->initial[0]), steps, minus_one);
    recurrence self = { run, cell, STATES };
    for (int i = 0; i < run->states; i++)
        first[self.variables++] = run->initial[i];
    for (int i = 0; i < cell->weight_count; i++)
        if (cell->weights[i])
            first[self.variables++] = cell->weights[i];

    grun_ir_loop(ir, &(grun_loop){ first, self.variables, build_step, &self }, final);
    for (int i = 0; i < run->states; i++)
        last[i] = final[STATES + i];
    return run->only_last ? NULL : stack_outputs(ir, run, final[OUTPUTS]);
}
