/* The simple, GRU and LSTM cells. */
#include <string.h>

#include "server/compile/compose/activations.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/compile/compose/recurrent.h"

/* What a step reads. A GRU's candidate has weights of its own. */
enum {
    KERNEL,
    CANDIDATE_KERNEL,
    CANDIDATE_BIAS,
    PEEPHOLES,
    WEIGHTS = PEEPHOLES + 3
};

static grun_value *complement(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT(ir, sub, grun_ir_like(ir, x, 1), x);
}

static grun_value *apply(grun_ir *ir, const grun_cell_function *function, double clip,
                         grun_value *x)
{
    if (clip > 0)
        x = grun_ir_clamp(ir, x, -clip, clip);
    return function->apply ? function->apply(ir, x, function->context) : x;
}

/* Splits `x` into gates that lie in the order `from`, and stores them in the order `to`. */
static void split_gates(grun_ir *ir, grun_value *x, const char *from, const char *to,
                        grun_value **gates)
{
    grun_value *parts[GRUN_MOST_GATES];
    grun_ir_split(ir, x, grun_ir_int(ir, -1), NULL, (int)strlen(from), parts);
    for (int i = 0; to[i]; i++)
        gates[i] = parts[strchr(from, to[i]) - from];
}

static void simple_step(const void *context, grun_ir *ir, grun_value *x, grun_value *const *weights,
                        grun_value **state)
{
    const grun_gating *gating = context;
    state[0] = apply(ir, &gating->candidate, gating->clip,
                     grun_ir_sum_of(ir, grun_ir_matmul(ir, state[0], weights[KERNEL]), x));
}

static void gru_step(const void *context, grun_ir *ir, grun_value *x, grun_value *const *weights,
                     grun_value **state)
{
    enum {
        UPDATE,
        RESET,
        CANDIDATE
    };
    const grun_gating *gating = context;
    grun_value *h = state[0], *fed[3], *fed_back[3];
    split_gates(ir, x, gating->order, "zrh", fed);
    grun_value *sums = grun_ir_matmul(ir, h, weights[KERNEL]);
    if (gating->resets_after)
        split_gates(ir, sums, gating->order, "zrh", fed_back);
    else
        grun_ir_split(ir, sums, grun_ir_int(ir, -1), NULL, 2, fed_back);
    grun_value *gates[2];
    for (int i = UPDATE; i <= RESET; i++)
        gates[i] = apply(ir, &gating->gate, gating->clip, grun_ir_sum_of(ir, fed[i], fed_back[i]));

    grun_value *recalled =
        gating->resets_after
            ? GRUN_EMIT(ir, mul, gates[RESET],
                        grun_ir_sum_of(ir, fed_back[CANDIDATE], weights[CANDIDATE_BIAS]))
            : grun_ir_matmul(ir, GRUN_EMIT(ir, mul, gates[RESET], h), weights[CANDIDATE_KERNEL]);
    grun_value *candidate =
        apply(ir, &gating->candidate, gating->clip, grun_ir_sum_of(ir, recalled, fed[CANDIDATE]));
    state[0] = grun_ir_sum_of(ir, GRUN_EMIT(ir, mul, gates[UPDATE], h),
                              GRUN_EMIT(ir, mul, complement(ir, gates[UPDATE]), candidate));
}

static grun_value *lstm_gate(grun_ir *ir, const grun_gating *gating, grun_value *sum,
                             grun_value *peephole, grun_value *memory)
{
    if (peephole)
        sum = grun_ir_sum_of(ir, sum, GRUN_EMIT(ir, mul, peephole, memory));
    return apply(ir, &gating->gate, gating->clip, sum);
}

void grun_ir_lstm_gates(grun_ir *ir, const grun_gating *gating, grun_value *sums,
                        grun_value *const *peepholes, grun_value **state)
{
    enum {
        INPUT,
        FORGET,
        OUTPUT,
        CANDIDATE
    };
    grun_value *const none[3] = { 0 }, *const *peep = peepholes ? peepholes : none;
    grun_value *memory = state[1], *sum[4];
    split_gates(ir, sums, gating->order, "ifoc", sum);
    grun_value *input = lstm_gate(ir, gating, sum[INPUT], peep[INPUT], memory);
    grun_value *forget = gating->couples_gates
                             ? complement(ir, input)
                             : lstm_gate(ir, gating, sum[FORGET], peep[FORGET], memory);
    grun_value *candidate = apply(ir, &gating->candidate, gating->clip, sum[CANDIDATE]);
    memory = grun_ir_sum_of(ir, GRUN_EMIT(ir, mul, forget, memory),
                            GRUN_EMIT(ir, mul, input, candidate));
    grun_value *output = lstm_gate(ir, gating, sum[OUTPUT], peep[OUTPUT], memory);
    state[0] = GRUN_EMIT(ir, mul, output, apply(ir, &gating->output, 0, memory));
    state[1] = memory;
}

static void lstm_step(const void *context, grun_ir *ir, grun_value *x, grun_value *const *weights,
                      grun_value **state)
{
    const grun_gating *gating = context;
    grun_value *h = apply(ir, &gating->fed_back, 0, state[0]);
    grun_value *sums = grun_ir_sum_of(ir, grun_ir_matmul(ir, h, weights[KERNEL]), x);
    grun_ir_lstm_gates(ir, gating, sums, weights + PEEPHOLES, state);
}

/* Sets apart the weights of a GRU's candidate that the reset gate comes between. Yields the part of
 * the recurrent bias that can be added ahead of the loop. */
static grun_value *separate_candidate(grun_ir *ir, const grun_dense_cell *cell,
                                      grun_value **weights)
{
    const char *order = cell->gating.order;
    grun_value *axis = grun_ir_int(ir, -1), *parts[3];
    if (!cell->gating.resets_after) {
        split_gates(ir, cell->recurrent_kernel, order, "zrh", parts);
        weights[KERNEL] = GRUN_EMIT(ir, concat, axis, parts[0], parts[1]);
        weights[CANDIDATE_KERNEL] = parts[2];
    } else if (cell->recurrent_bias) {
        grun_ir_split(ir, cell->recurrent_bias, grun_ir_int(ir, -1), NULL, 3, parts);
        grun_value **candidate = &parts[strchr(order, 'h') - order];
        weights[CANDIDATE_BIAS] = *candidate;
        *candidate = grun_ir_zeros(ir, parts[0]->fact.dtype, grun_ir_dims(ir, parts[0]));
        return GRUN_EMIT(ir, concat, axis, parts[0], parts[1], parts[2]);
    }
    return cell->recurrent_bias;
}

static void run_as_loop(grun_ir *ir, grun_dense_way *way)
{
    const grun_dense_cell *cell = &way->cell;
    grun_value *weights[WEIGHTS] = { [KERNEL] = cell->recurrent_kernel };
    memcpy(weights + PEEPHOLES, cell->peepholes, sizeof cell->peepholes);
    grun_cell looped = { simple_step, &cell->gating, weights, WEIGHTS };
    grun_value *bias = cell->recurrent_bias;
    if (cell->kind == GRUN_CELL_LSTM) {
        looped.step = lstm_step;
    } else if (cell->kind == GRUN_CELL_GRU) {
        looped.step = gru_step;
        bias = separate_candidate(ir, cell, weights);
    }
    bias = grun_ir_sum_of(ir, cell->bias, bias);
    grun_recurrence projected = way->run;
    projected.sequence =
        grun_ir_sum_of(ir, grun_ir_matmul(ir, way->run.sequence, cell->kernel), bias);
    way->outputs = grun_ir_recur(ir, &projected, &looped, way->last);
}

/* Describes a way's cell, and returns whether grun_op_recur can run it. */
static bool is_usual(const grun_dense_way *way, grun_cell_form *form)
{
    const grun_dense_cell *cell = &way->cell;
    const grun_gating *gating = &cell->gating;
    *form = (grun_cell_form){
        .kind = cell->kind,
        .candidate = gating->candidate.curve,
        .gate = cell->kind == GRUN_CELL_SIMPLE ? GRUN_CURVE_SIGMOID : gating->gate.curve,
        .output = cell->kind == GRUN_CELL_LSTM ? gating->output.curve : GRUN_CURVE_TANH,
        .resets_after = gating->resets_after,
        .zeroes_masked = way->run.zeroes_masked,
    };
    const char *gates = grun_cell_gates(cell->kind);
    for (int i = 0; gates[i] && cell->kind != GRUN_CELL_SIMPLE; i++)
        form->places[i] = (int32_t)(strchr(gating->order, gates[i]) - gating->order);
    return form->candidate && form->gate && form->output && !(gating->clip > 0) &&
           !gating->couples_gates && !gating->fed_back.apply && !cell->peepholes[0] &&
           way->run.sequence->fact.dtype == GRUN_F32;
}

static void run_as_op(grun_ir *ir, grun_dense_way *ways, grun_recur_attrs *attrs)
{
    grun_value *in[GRUN_MOST_WAYS * (GRUN_RECUR_STATES + 2) + 1], *out[GRUN_MOST_WAYS * 3];
    int inputs = 0, states = grun_cell_states(attrs->form.kind);
    for (int i = 0; i < attrs->ways; i++) {
        const grun_dense_cell *cell = &ways[i].cell;
        attrs->reverse[i] = ways[i].run.reverse;
        in[inputs++] =
            grun_ir_sum_of(ir, grun_ir_matmul(ir, ways[i].run.sequence, cell->kernel), cell->bias);
        in[inputs++] = cell->recurrent_kernel;
        in[inputs++] = cell->recurrent_bias
                           ?: grun_ir_zeros(ir, GRUN_F32,
                                            grun_ir_dims_between(ir, cell->recurrent_kernel, 1, 2));
        for (int k = 0; k < states; k++)
            in[inputs++] = ways[i].run.initial[k];
    }
    if (ways->run.mask)
        in[inputs++] = GRUN_EMIT(ir, broadcast, ways->run.mask,
                                 grun_ir_dims_between(ir, ways->run.sequence, 0, 2));
    grun_ir_add(ir,
                &(grun_ir_call){ &grun_op_recur, attrs, sizeof *attrs, in, inputs,
                                 attrs->ways * (1 + states) },
                out);
    for (int i = 0, next = 0; i < attrs->ways; i++, next += 1 + states) {
        ways[i].outputs = ways[i].run.only_last ? NULL : out[next];
        for (int k = 0; k < states; k++)
            ways[i].last[k] = out[next + 1 + k];
    }
}

void grun_ir_recur_dense(grun_ir *ir, grun_dense_way *ways, int count)
{
    grun_recur_attrs attrs = { .ways = count };
    grun_cell_form other;
    if (is_usual(ways, &attrs.form) && is_usual(&ways[count - 1], &other) &&
        !memcmp(&other, &attrs.form, sizeof other))
        run_as_op(ir, ways, &attrs);
    else
        for (int i = 0; i < count; i++)
            run_as_loop(ir, &ways[i]);
}
