/* Recurrent layers. Their inputs are a sequence and optionally the first states, and their outputs
 * are the result and optionally the last states. */
#include <string.h>

#include "kernels/state/variable.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/compile/control.h"
#include "server/compile/match.h"
#include "server/compile/state.h"
#include "server/dialects/layers/layer.h"
#include "server/dialects/rows.h"

/* Bidirectional has two results, and the states of two layers. */
#define MOST_STATES ((GRUN_LAYER_MOST_OUTPUTS - 2) / 2)

/* The first kinds are those of grun_cell_kind. */
#define LAYERS "SimpleRNN GRU LSTM ConvLSTM2D RNN"
#define CELLS "SimpleRNNCell GRUCell LSTMCell ConvLSTM2DCell StackedRNNCells"
enum {
    CONVOLUTIONAL = GRUN_CELL_LSTM + 1,
    COMPOUND
};

/* A recurrent layer or a cell, as a call with its own config. */
typedef struct part {
    grun_layer_call call;
    int kind;
    const char *scope; /* what the names of its weights start with */
} part;

static part part_within(const part *outer, const json_t *record, const char *classes)
{
    part inner = *outer;
    const char *name = grun_layers_text(record, "class_name");
    inner.call.config = json_object_get(record, "config");
    inner.kind = grun_word_index(classes, (grun_string){ name, strlen(name) });
    if (inner.kind < 0)
        grun_layer_unsupported(&inner.call, "holds a \"%.100s\", but can hold only one of: %s",
                               name, classes);
    inner.kind = GRUN_MAX(inner.kind, 0);
    return inner;
}

/* Takes a result of grun_arena_format(). */
static const char *formatted(grun_ir *ir, const char *text)
{
    if (!text && ir->status == GRUN_OK)
        ir->status = grun_no_memory(&ir->error, "a name");
    return text ? text : "";
}
#define FORMAT(ir, ...) formatted(ir, grun_arena_format(&(ir)->arena, __VA_ARGS__))

static grun_value *weight(part *cell, const char *name, grun_shape shape)
{
    return grun_layer_weight(&cell->call, FORMAT(cell->call.ir, "%s%s", cell->scope, name), shape);
}

static int count_states(const part *cell)
{
    return cell->kind >= GRUN_CELL_LSTM ? 2 : 1;
}

/* ---- States */

/* The variable in which a stateful layer keeps one of its states between runs. */
static grun_value *state_variable(const part *cell, int state)
{
    grun_ir *ir = cell->call.ir;
    const char *name = FORMAT(ir, "%s/%s%d", cell->call.name, cell->scope, state);
    return grun_ir_resource(ir, ir->stores.own, &grun_variable_class, (grun_string){ "" },
                            (grun_string){ name, strlen(name) });
}

/* What the variable holds, once it has been given `first` if it held nothing. */
static grun_value *recall(grun_ir *ir, grun_value *variable, grun_value *first)
{
    grun_value *ways[2], *always = ir->guard;
    grun_ir_branch(ir, GRUN_SELECT_BOOL, GRUN_EMIT(ir, has_value, variable), 2, ways);
    if (ir->status != GRUN_OK)
        return first;
    ir->guard = ways[0];
    grun_ir_assign(ir, variable, first, false, false);
    ir->guard = always;
    grun_promise attrs = grun_promise_of(GRUN_F32, &first->fact.shape);
    return GRUN_EMIT_WITH(ir, read_variable, &attrs, variable);
}

/* One cell on its way along a sequence. */
typedef struct pass {
    part cell;
    grun_recurrence run;
    grun_value **states; /* the first, or NULL in their places; then the last */
    grun_value *first[2];
    bool stateful;
} pass;

/* Fills in the first states, which have the shape of a step of `like` but for their last axis. */
static void start_states(pass *p, grun_value *like, int64_t units)
{
    grun_ir *ir = p->cell.call.ir;
    grun_value *shape = GRUN_JOIN(ir, grun_ir_dims_between(ir, like, 1, grun_rank_of(like) - 1),
                                  GRUN_INTS(ir, units));
    grun_value *zeros = GRUN_EMIT(ir, broadcast, grun_ir_scalar(ir, GRUN_F32, 0), shape);
    p->run.initial = p->first;
    p->run.states = count_states(&p->cell);
    for (int i = 0; i < p->run.states; i++) {
        grun_value *given = p->states[i];
        if (!given && p->stateful)
            given = recall(ir, state_variable(&p->cell, i), zeros);
        p->first[i] = given ? GRUN_EMIT(ir, ensure_shape, given, shape) : zeros;
    }
}

/* ---- Cells */

static grun_gating read_gating(part *cell)
{
    grun_cell_function activation = grun_layer_activation(&cell->call, "activation", "tanh");
    return (grun_gating){
        cell->kind == GRUN_CELL_GRU ? "zrh" : "ifco",
        grun_layer_activation(&cell->call, "recurrent_activation", "hard_sigmoid"),
        activation,
        activation,
        .resets_after =
            cell->kind == GRUN_CELL_GRU && grun_layer_bool(&cell->call, "reset_after", false),
    };
}

static grun_value *run_dense(pass *p)
{
    static const int64_t gates[] = { 1, 3, 4 };
    part *cell = &p->cell;
    grun_ir *ir = cell->call.ir;
    int64_t units = grun_layer_size(&cell->call, "units"), width = gates[cell->kind] * units;
    grun_dense_cell dense = { (grun_cell_kind)cell->kind, read_gating(cell) };
    dense.kernel = weight(cell, "kernel", GRUN_SHAPE(grun_layer_dim(p->run.sequence, -1), width));
    dense.recurrent_kernel = weight(cell, "recurrent_kernel", GRUN_SHAPE(units, width));
    bool has_bias = grun_layer_bool(&cell->call, "use_bias", true);
    if (has_bias && dense.gating.resets_after) {
        grun_value *both = weight(cell, "bias", GRUN_SHAPE(2, width));
        dense.bias = grun_ir_gather(ir, both, grun_ir_int(ir, 0), 0);
        dense.recurrent_bias = grun_ir_gather(ir, both, grun_ir_int(ir, 1), 0);
    } else if (has_bias) {
        dense.bias = weight(cell, "bias", GRUN_SHAPE(width));
    }
    start_states(p, p->run.sequence, units);
    grun_dense_way way = { p->run, dense };
    grun_ir_recur_dense(ir, &way, 1);
    for (int i = 0; i < p->run.states; i++)
        p->states[i] = way.last[i];
    return way.outputs;
}

static void conv_step(const void *gating, grun_ir *body, grun_value *x, grun_value *const *weights,
                      grun_value **state)
{
    const grun_conv_attrs same = { .window = { 2, GRUN_PADDING_SAME, { 1, 1 }, { 1, 1 } } };
    grun_value *recurrent = GRUN_EMIT_WITH(body, conv, &same, state[0], weights[0]);
    grun_ir_lstm_gates(body, gating, GRUN_EMIT(body, add, recurrent, x), NULL, state);
}

/* The input's part of the sums is taken for all steps at once. */
static grun_value *run_convolutional(pass *p)
{
    part *cell = &p->cell;
    grun_ir *ir = cell->call.ir;
    int channels = grun_layer_channels_first(&cell->call) ? -3 : -1;
    grun_value *x = grun_layer_move_axis(ir, p->run.sequence, channels, -1);
    for (int i = 0; i < 2; i++)
        if (p->states[i])
            p->states[i] = grun_layer_move_axis(ir, p->states[i], channels, -1);

    grun_shape space;
    grun_conv_attrs attrs = { .window = grun_layer_window(&cell->call, 2, &space) };
    int64_t filters = grun_layer_size(&cell->call, "filters"), width = 4 * filters;
    grun_value *kernel =
        weight(cell, "kernel", grun_layer_kernel_shape(space, grun_layer_dim(x, -1), width));
    grun_value *recurrent =
        weight(cell, "recurrent_kernel", grun_layer_kernel_shape(space, filters, width));
    grun_value *sums = GRUN_EMIT_WITH(ir, conv, &attrs, grun_layer_fold_time(ir, x), kernel);
    if (grun_layer_bool(&cell->call, "use_bias", true))
        sums = GRUN_EMIT(ir, add, sums, weight(cell, "bias", GRUN_SHAPE(width)));
    p->run.sequence = grun_layer_unfold_time(ir, sums, x);

    start_states(p, p->run.sequence, filters);
    grun_gating gating = read_gating(cell);
    grun_value *y =
        grun_ir_recur(ir, &p->run, &(grun_cell){ conv_step, &gating, &recurrent, 1 }, p->states);
    return y ? grun_layer_move_axis(ir, y, -1, channels) : NULL;
}

/* Yields the outputs, or NULL if only the last is wanted. */
static grun_value *run_cell(pass p)
{
    grun_layer_call *call = &p.cell.call;
    bool convolves = p.cell.kind == CONVOLUTIONAL;
    if (grun_rank_of(p.run.sequence) != (convolves ? 5 : 3))
        return grun_layer_invalid(call, "the input must have rank %d", convolves ? 5 : 3);
    for (int i = 0; i < count_states(&p.cell); i++)
        if (p.states[i] && grun_rank_of(p.states[i]) != (convolves ? 4 : 2))
            return grun_layer_invalid(call, "a state must have rank %d", convolves ? 4 : 2);
    grun_value *y = convolves ? run_convolutional(&p) : run_dense(&p);
    for (int i = 0; i < count_states(&p.cell) && call->ir->status == GRUN_OK; i++) {
        if (p.stateful)
            grun_ir_assign(call->ir, state_variable(&p.cell, i), p.states[i], false, false);
        if (convolves && grun_layer_channels_first(call))
            p.states[i] = grun_layer_move_axis(call->ir, p.states[i], -1, 1);
    }
    return y;
}

/* ---- Layers */

typedef struct stack {
    part layer, cells[MOST_STATES / 2];
    int count, state_count;
    grun_value *states[MOST_STATES]; /* those of the last cell come first */
} stack;

static void read_stack(stack *s, part layer)
{
    *s = (stack){ layer, { layer }, 1 };
    if (layer.kind == COMPOUND)
        s->cells[0] = part_within(&layer, json_object_get(layer.call.config, "cell"), CELLS);
    if (s->cells[0].kind == COMPOUND) {
        const json_t *cells = json_object_get(s->cells[0].call.config, "cells");
        s->count = (int)GRUN_MIN(json_array_size(cells), GRUN_COUNT(s->cells));
        if (!s->count || (size_t)s->count < json_array_size(cells))
            grun_layer_invalid(&layer.call, "a stack must have 1 to %zu cells",
                               GRUN_COUNT(s->cells));
        for (int i = 0; i < s->count; i++) {
            s->cells[i] = part_within(&layer, json_array_get(cells, (size_t)i), CELLS);
            s->cells[i].scope = FORMAT(layer.call.ir, "%sRNNCell_%d/", layer.scope, i);
            if (s->cells[i].kind == COMPOUND)
                grun_layer_unsupported(&layer.call, "a stack of cells cannot hold another");
        }
    }
    for (int i = 0; i < s->count; i++)
        s->state_count += count_states(&s->cells[i]);
}

/* Takes the first states of one of the layer's `ways` from its inputs, if it has them. */
static void take_states(stack *s, int way, int ways)
{
    grun_layer_call *layer = &s->layer.call;
    if (layer->inputs > 1 && layer->inputs - 1 != ways * s->state_count)
        grun_layer_invalid(layer, "is given %d states, but has %d", layer->inputs - 1,
                           ways * s->state_count);
    for (int i = 0; layer->inputs > 1 && layer->ir->status == GRUN_OK && i < s->state_count; i++)
        s->states[i] = layer->in[1 + way * s->state_count + i];
}

static grun_value *time_first(grun_ir *ir, grun_value *x, bool backwards)
{
    x = grun_layer_move_axis(ir, x, 1, 0);
    return backwards ? GRUN_EMIT(ir, reverse, x, GRUN_INTS(ir, 0)) : x;
}

/* A mask that outlived a change of shape counts if it can: its first steps, if it has too many. */
static grun_value *step_mask(const grun_layer_call *layer, grun_value *steps, bool backwards)
{
    grun_ir *ir = layer->ir;
    grun_value *mask = layer->masks[0];
    if (!mask || (grun_rank_of(mask) != 2 && grun_rank_of(mask) != grun_rank_of(steps) - 1))
        return NULL;
    grun_value *places =
        grun_ir_count_to(ir, grun_ir_only(ir, grun_ir_dims_between(ir, steps, 0, 1)));
    return grun_ir_gather(ir, time_first(ir, mask, backwards), places, 0);
}

/* Runs each cell over the whole sequence in turn. The outputs are in the order of their making. */
static grun_value *run_stack(stack *s, bool backwards)
{
    grun_layer_call *layer = &s->layer.call;
    grun_ir *ir = layer->ir;
    if (grun_rank_of(layer->in[0]) < 3)
        grun_layer_invalid(layer, "the input must have a batch, steps and features");
    bool whole = grun_layer_bool(layer, "return_sequences", false);
    grun_value *x = time_first(ir, layer->in[0], backwards);
    pass p = { .run.mask = step_mask(layer, x, backwards),
               .states = s->states + s->state_count,
               .stateful = grun_layer_bool(layer, "stateful", false) };
    for (int i = 0; i < s->count && ir->status == GRUN_OK; i++) {
        p.cell = s->cells[i];
        p.states -= count_states(&p.cell);
        p.run.sequence = x;
        p.run.only_last = !whole && i == s->count - 1;
        x = run_cell(p);
    }
    if (ir->status != GRUN_OK)
        return &ir->dummy;
    return whole ? grun_layer_move_axis(ir, x, 0, 1) : s->states[0];
}

static void give_states(grun_layer_call *layer, stack *s)
{
    for (int i = 0; i < s->state_count && grun_layer_bool(&s->layer.call, "return_state", false);
         i++)
        layer->out[layer->outputs++] = s->states[i];
}

static grun_value *recurrent(grun_layer_call *layer)
{
    stack s;
    read_stack(&s, (part){ *layer, layer->row->variant, "" });
    take_states(&s, 0, 1);
    grun_value *y = run_stack(&s, grun_layer_bool(layer, "go_backwards", false));
    give_states(layer, &s);
    return y;
}

static grun_value *merge_ways(grun_layer_call *layer, grun_value *forward, grun_value *backward)
{
    enum {
        CONCAT,
        SUM,
        MUL,
        AVE
    };
    grun_ir *ir = layer->ir;
    if (json_is_null(json_object_get(layer->config, "merge_mode")) ||
        json_is_null(json_object_get(layer->config, "mergeMode"))) {
        layer->out[layer->outputs++] = backward;
        return forward;
    }
    int mode = grun_layer_choice(layer, "merge_mode", "concat sum mul ave");
    if (mode == CONCAT)
        return GRUN_EMIT(ir, concat, grun_ir_int(ir, -1), forward, backward);
    if (mode == MUL)
        return GRUN_EMIT(ir, mul, forward, backward);
    return grun_ir_scaled(ir, GRUN_EMIT(ir, add, forward, backward), mode == AVE ? 0.5 : 1);
}

static grun_value *bidirectional(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    part inner = part_within(&(part){ *layer }, json_object_get(layer->config, "layer"), LAYERS);
    stack ways[2];
    grun_value *y[2];
    for (int i = 0; i < 2; i++) {
        inner.scope = FORMAT(ir, "%s_%s/", i ? "backward" : "forward",
                             grun_layers_text(inner.call.config, "name"));
        read_stack(&ways[i], inner);
        take_states(&ways[i], i, 2);
        y[i] = run_stack(&ways[i], grun_layer_bool(&inner.call, "go_backwards", false) != i);
    }
    if (grun_layer_bool(&inner.call, "return_sequences", false))
        y[1] = GRUN_EMIT(ir, reverse, y[1], GRUN_INTS(ir, 1));
    grun_value *merged = merge_ways(layer, y[0], y[1]);
    give_states(layer, &ways[0]);
    give_states(layer, &ways[1]);
    return merged;
}

#define TRAITS (GRUN_LAYER_TAKES_MANY | GRUN_LAYER_READS_MASK | GRUN_LAYER_KEEPS_MASK)

const grun_layer_class grun_layer_recurrent_classes[] = {
    { "SimpleRNN", recurrent, TRAITS, .variant = GRUN_CELL_SIMPLE },
    { "GRU", recurrent, TRAITS, .variant = GRUN_CELL_GRU },
    { "LSTM", recurrent, TRAITS, .variant = GRUN_CELL_LSTM },
    { "ConvLSTM2D", recurrent, TRAITS, .variant = CONVOLUTIONAL },
    { "RNN", recurrent, TRAITS, .variant = COMPOUND },
    { "Bidirectional", bidirectional, TRAITS },
    { 0 },
};
