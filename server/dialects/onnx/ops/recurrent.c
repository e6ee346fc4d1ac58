/* RNN, GRU and LSTM. Half floats are widened once, so that states keep their precision. */
#include <string.h>
#include <strings.h>

#include "server/compile/compose/activations.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/compile/compose/recurrent.h"
#include "server/dialects/onnx/node.h"
#include "server/dialects/onnx/operands.h"

enum {
    X,
    W,
    R,
    B,
    LENGTHS,
    INITIAL_H,
    INITIAL_C,
    PEEPHOLES,
    INPUTS,
    /* Those that a quantised LSTM adds: a scale and a zero point for each. */
    W_SCALE = INPUTS,
    R_SCALE = W_SCALE + 2,
    QUANTISED_INPUTS = R_SCALE + 2
};
enum {
    FORWARD,
    REVERSE,
    BIDIRECTIONAL
};

typedef enum formula {
    SIGMOID,
    TANH,
    RELU,
    SOFTSIGN,
    SOFTPLUS,
    LEAKY_RELU,
    THRESHOLDED_RELU,
    ELU,
    AFFINE,
    SCALED_TANH,
    HARD_SIGMOID,
    FORMULAS,
} formula;

typedef struct activation {
    formula formula;
    double alpha, beta;
} activation;

static const struct {
    const char *name;
    int parameters;
    double alpha, beta;
    grun_curve curve; /* with those parameters */
} formulas[FORMULAS] = {
    [SIGMOID] = { "Sigmoid", .curve = GRUN_CURVE_SIGMOID },
    [TANH] = { "Tanh", .curve = GRUN_CURVE_TANH },
    [RELU] = { "Relu", .curve = GRUN_CURVE_RELU },
    [SOFTSIGN] = { "Softsign" },
    [SOFTPLUS] = { "Softplus" },
    [LEAKY_RELU] = { "LeakyRelu", 1, 0.01 },
    [THRESHOLDED_RELU] = { "ThresholdedRelu", 1, 1 },
    [ELU] = { "Elu", 1, 1 },
    [AFFINE] = { "Affine", 2, 1, 0 },
    [SCALED_TANH] = { "ScaledTanh", 2, 1, 1 },
    [HARD_SIGMOID] = { "HardSigmoid", 2, 0.2, 0.5, GRUN_CURVE_HARD_SIGMOID },
};

#define MAX_ACTIVATIONS 3

static const struct {
    const char *gates;
    int activations;
    formula defaults[MAX_ACTIVATIONS];
} kinds[] = {
    [GRUN_CELL_SIMPLE] = { "h", 1, { TANH } },
    [GRUN_CELL_GRU] = { "zrh", 2, { SIGMOID, TANH } },
    [GRUN_CELL_LSTM] = { "iofc", 3, { SIGMOID, TANH, TANH } },
};

static grun_value *activate(grun_ir *ir, grun_value *x, const void *context)
{
    const activation *f = context;
    switch (f->formula) {
    case SIGMOID:
        return GRUN_EMIT(ir, sigmoid, x);
    case TANH:
        return GRUN_EMIT(ir, tanh, x);
    case RELU:
        return grun_ir_relu(ir, x);
    case SOFTSIGN:
        return grun_ir_softsign(ir, x);
    case SOFTPLUS:
        return grun_ir_softplus(ir, x);
    case LEAKY_RELU:
        return grun_ir_leaky_relu(ir, x, f->alpha);
    case THRESHOLDED_RELU:
        return grun_ir_thresholded_relu(ir, x, f->alpha);
    case ELU:
        return grun_ir_elu(ir, x, f->alpha);
    case AFFINE:
        return grun_ir_plus(ir, grun_ir_scaled(ir, x, f->alpha), f->beta);
    case SCALED_TANH:
        return grun_ir_scaled(ir, GRUN_EMIT(ir, tanh, grun_ir_scaled(ir, x, f->beta)), f->alpha);
    default:
        return grun_ir_hard_sigmoid(ir, x, f->alpha, f->beta);
    }
}

static grun_cell_function function_of(const activation *f)
{
    bool has_defaults = (float)f->alpha == (float)formulas[f->formula].alpha &&
                        (float)f->beta == (float)formulas[f->formula].beta;
    return (grun_cell_function){ activate, f,
                                 has_defaults ? formulas[f->formula].curve : GRUN_CURVE_OTHER };
}

static formula formula_named(grun_onnx_call *op, grun_string name)
{
    for (formula i = 0; i < FORMULAS; i++)
        if (strlen(formulas[i].name) == name.size &&
            !strncasecmp(formulas[i].name, name.data, name.size))
            return i;
    grun_onnx_unsupported(op, "there is no activation named \"%.*s\"", (int)GRUN_MIN(name.size, 64),
                          name.data);
    return TANH;
}

/* Those of each direction in turn. Only an activation that has a parameter uses one up. */
static void read_activations(grun_onnx_call *op, int directions, activation *out)
{
    size_t each = (size_t)kinds[op->row->variant].activations, wanted = each * (size_t)directions;
    size_t named, alphas, betas, next_alpha = 0, next_beta = 0;
    const grun_string *names = grun_onnx_strings(op, "activations", &named);
    const float *alpha = grun_onnx_floats(op, "activation_alpha", &alphas);
    const float *beta = grun_onnx_floats(op, "activation_beta", &betas);
    /* RNN's default names two, even for one direction, and exporters write it out. */
    if (named && named != wanted && !(each == 1 && named == 2))
        grun_onnx_invalid(op, "has %zu activations but needs %zu", named, wanted);
    for (size_t i = 0; i < wanted; i++) {
        formula f =
            i < named ? formula_named(op, names[i]) : kinds[op->row->variant].defaults[i % each];
        out[i] = (activation){ f, formulas[f].alpha, formulas[f].beta };
        if (formulas[f].parameters >= 1 && next_alpha < alphas)
            out[i].alpha = alpha[next_alpha++];
        if (formulas[f].parameters == 2 && next_beta < betas)
            out[i].beta = beta[next_beta++];
    }
}

/* Between [batch, a, b] and [a, batch, b], if the node puts the batch first. */
static grun_value *swap_layout(grun_onnx_call *op, grun_value *x)
{
    if (!x || !grun_onnx_int(op, "layout", 0))
        return x;
    return GRUN_EMIT(op->ir, transpose, x, GRUN_INTS(op->ir, 1, 0, 2));
}

/* Checks and widens the inputs, puts the batch second, and supplies the initial states. */
static void read_inputs(grun_onnx_call *op, int directions, grun_value **in)
{
    grun_ir *ir = op->ir;
    in[X] = swap_layout(op, grun_onnx_ranked_floats(op, X, "X", 3));
    grun_value *ways = GRUN_INTS(ir, directions), *batch = grun_ir_extent(ir, in[X], 1);
    grun_value *units = grun_onnx_has(op, "hidden_size")
                            ? GRUN_INTS(ir, grun_onnx_int(op, "hidden_size", 0))
                            : grun_ir_extent(ir, grun_onnx_ranked_floats(op, R, "R", 3), 2);
    grun_value *sums = grun_ir_scaled(ir, units, (double)strlen(kinds[op->row->variant].gates));
    in[W] = grun_onnx_shaped_floats(op, W, "W", GRUN_JOIN(ir, ways, sums, GRUN_INTS(ir, -1)));
    in[R] = grun_onnx_shaped_floats(op, R, "R", GRUN_JOIN(ir, ways, sums, units));
    in[B] = grun_onnx_shaped_floats(op, B, "B", GRUN_JOIN(ir, ways, grun_ir_scaled(ir, sums, 2)));
    in[PEEPHOLES] = grun_onnx_shaped_floats(op, PEEPHOLES, "P",
                                            GRUN_JOIN(ir, ways, grun_ir_scaled(ir, units, 3)));
    grun_value *state_shape = grun_onnx_int(op, "layout", 0) ? GRUN_JOIN(ir, batch, ways, units)
                                                             : GRUN_JOIN(ir, ways, batch, units);
    for (int i = INITIAL_H; i < INITIAL_H + grun_cell_states(op->row->variant); i++) {
        in[i] =
            grun_onnx_shaped_floats(op, i, i == INITIAL_H ? "initial_h" : "initial_c", state_shape);
        if (!in[i])
            in[i] = grun_ir_zeros(ir, in[X]->fact.dtype, state_shape);
        in[i] = swap_layout(op, in[i]);
    }
    for (int i = 0; i < INPUTS; i++)
        if (in[i])
            in[i] = grun_ir_widen(ir, in[i]);
    in[LENGTHS] = grun_onnx_shaped(op, LENGTHS, "sequence_lens", batch);
}

/* As int64. Looking each up among those that are possible refuses any other. */
static grun_value *checked_lengths(grun_ir *ir, grun_value *lengths, grun_value *x)
{
    grun_value *one = grun_ir_int(ir, 1), *steps = grun_ir_only(ir, grun_ir_extent(ir, x, 0));
    return grun_ir_gather(
        ir, GRUN_EMIT(ir, range, grun_ir_int(ir, 0), GRUN_EMIT(ir, add, steps, one), one), lengths,
        0);
}

static grun_value *dequantised(grun_ir *ir, grun_value *x, grun_value *scale, grun_value *zero)
{
    x = GRUN_EMIT(ir, sub, grun_ir_cast(ir, x, GRUN_F32), grun_ir_cast(ir, zero, GRUN_F32));
    return GRUN_EMIT(ir, mul, x, scale);
}

/* `x` after DynamicQuantizeLinear, as floats again. The context is the node's call. */
static grun_value *coarsened(grun_ir *ir, grun_value *x, const void *context)
{
    grun_value *in[GRUN_ONNX_SLOTS] = { x }, *out[GRUN_ONNX_SLOTS] = { 0 };
    grun_onnx_call call = *(const grun_onnx_call *)context;
    call.ir = ir;
    call.row = grun_onnx_op_find("DynamicQuantizeLinear");
    call.in = in;
    call.out = out;
    call.inputs = 1;
    grun_value *bytes = call.row->lower(&call);
    return dequantised(ir, bytes, out[1], out[2]);
}

static grun_dense_cell cell_of(grun_onnx_call *op, grun_value *const *in, grun_value *way,
                               const activation *activations)
{
    grun_ir *ir = op->ir;
    grun_cell_kind kind = op->row->variant;
    grun_dense_cell cell = {
        .kind = kind,
        .gating = { .order = kinds[kind].gates,
                    .gate = function_of(activations),
                    .candidate = function_of(activations + (kind != GRUN_CELL_SIMPLE)),
                    .output = function_of(activations + kinds[kind].activations - 1),
                    .clip = grun_onnx_float(op, "clip", 0),
                    .resets_after = grun_onnx_int(op, "linear_before_reset", 0),
                    .couples_gates = grun_onnx_int(op, "input_forget", 0) },
        .kernel = GRUN_EMIT(ir, transpose, grun_ir_gather(ir, in[W], way, 0), GRUN_INTS(ir, 1, 0)),
        .recurrent_kernel =
            GRUN_EMIT(ir, transpose, grun_ir_gather(ir, in[R], way, 0), GRUN_INTS(ir, 1, 0)),
    };
    if (op->in[W_SCALE])
        cell.gating.fed_back = (grun_cell_function){ coarsened, op };
    if (in[B]) {
        grun_value *both =
            GRUN_EMIT(ir, reshape, grun_ir_gather(ir, in[B], way, 0), GRUN_INTS(ir, 2, -1));
        cell.bias = grun_ir_gather(ir, both, grun_ir_int(ir, 0), 0);
        cell.recurrent_bias = grun_ir_gather(ir, both, grun_ir_int(ir, 1), 0);
    }
    if (in[PEEPHOLES]) {
        static const int rows[] = { 0, 2, 1 }; /* they are stored as input, output, forget */
        grun_value *all =
            GRUN_EMIT(ir, reshape, grun_ir_gather(ir, in[PEEPHOLES], way, 0), GRUN_INTS(ir, 3, -1));
        for (int i = 0; i < 3; i++)
            cell.peepholes[i] = grun_ir_gather(ir, all, grun_ir_int(ir, rows[i]), 0);
    }
    return cell;
}

/* Stores the outputs of each direction, and then its last states. */
static void run_directions(grun_onnx_call *op, grun_value *const *in, int direction,
                           const activation *activations, grun_value *(*out)[3])
{
    grun_ir *ir = op->ir;
    int count = direction == BIDIRECTIONAL ? 2 : 1, states = grun_cell_states(op->row->variant);
    grun_value *mask = NULL, *empty = NULL, *initial[2][2];
    if (in[LENGTHS]) {
        grun_value *lengths = checked_lengths(ir, in[LENGTHS], in[X]), *axis = grun_ir_int(ir, 1);
        mask = GRUN_EMIT(ir, less, GRUN_EMIT(ir, expand_dims, grun_ir_places(ir, in[X], 0), axis),
                         lengths);
        empty = GRUN_EMIT(ir, equal, GRUN_EMIT(ir, expand_dims, lengths, axis), grun_ir_int(ir, 0));
    }
    grun_dense_way ways[2];
    for (int i = 0; i < count; i++, activations += kinds[op->row->variant].activations) {
        for (int k = 0; k < states; k++)
            initial[i][k] = grun_ir_gather(ir, in[INITIAL_H + k], grun_ir_int(ir, i), 0);
        ways[i] = (grun_dense_way){
            { in[X], initial[i], states, .reverse = i || direction == REVERSE, .mask = mask,
              .zeroes_masked = true, .only_last = !grun_onnx_wants(op, 0) },
            cell_of(op, in, grun_ir_int(ir, i), activations),
        };
    }
    grun_ir_recur_dense(ir, ways, count);
    for (int i = 0; i < count; i++) {
        out[i][0] = ways[i].outputs;
        /* The standard leaves open the last state of an empty sequence. ONNX Runtime's is zeros. */
        for (int k = 0; k < states; k++) {
            grun_value *last = ways[i].last[k];
            out[i][1 + k] =
                empty ? GRUN_EMIT(ir, select, empty, grun_ir_zero(ir, last->fact.dtype), last)
                      : last;
        }
    }
}

static grun_value *recurrent(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    int direction = grun_onnx_choice(op, "direction", "forward reverse bidirectional");
    int directions = direction == BIDIRECTIONAL ? 2 : 1;
    activation activations[2 * MAX_ACTIVATIONS] = { 0 };
    read_activations(op, directions, activations);
    grun_value *in[INPUTS] = { 0 }, *results[2][3] = { 0 };
    read_inputs(op, directions, in);
    run_directions(op, in, direction, activations, results);

    for (int i = 0; i < 3; i++) {
        if (!results[0][i])
            continue;
        grun_value *axis = grun_ir_int(ir, i == 0 ? 1 : 0);
        grun_value *y = GRUN_EMIT(ir, expand_dims, results[0][i], axis);
        if (directions == 2)
            y = GRUN_EMIT(ir, concat, axis, y, GRUN_EMIT(ir, expand_dims, results[1][i], axis));
        if (i > 0)
            y = swap_layout(op, y);
        else if (grun_onnx_int(op, "layout", 0))
            y = GRUN_EMIT(ir, transpose, y, GRUN_INTS(ir, 2, 0, 1, 3));
        op->out[i] = grun_ir_cast_like(ir, y, op->in[X]);
    }
    return op->out[0];
}

/* Bytes [directions, inputs, sums] as an LSTM's weights. Their scale and zero point have an element
 * for each direction, or for each sum of each. */
static grun_value *float_weights(grun_onnx_call *op, int input, const char *what, int scale)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_ir_ranked(ir, op->in[input], what, 3), *by[2];
    if (x->fact.dtype != GRUN_I8 && x->fact.dtype != GRUN_U8)
        return grun_onnx_invalid(op, "%s must be int8 or uint8", what);
    for (int i = 0; i < 2; i++)
        by[i] = GRUN_EMIT(ir, reshape_keeping, op->in[scale + i], GRUN_INTS(ir, 0, 1, -1));
    return GRUN_EMIT(ir, transpose, dequantised(ir, x, by[0], by[1]), GRUN_INTS(ir, 0, 2, 1));
}

/* The products are taken in floats, of operands that are rounded as ONNX Runtime's bytes are. */
static grun_value *quantised_lstm(grun_onnx_call *op)
{
    for (int i = W_SCALE; i < QUANTISED_INPUTS; i++)
        if (!op->in[i])
            return grun_onnx_invalid(op, "lacks a scale or a zero point");
    grun_value *in[GRUN_ONNX_SLOTS];
    memcpy(in, op->in, sizeof in);
    in[X] = coarsened(op->ir, op->in[X], op);
    in[W] = float_weights(op, W, "W", W_SCALE);
    in[R] = float_weights(op, R, "R", R_SCALE);
    grun_onnx_call call = *op;
    call.in = in;
    return recurrent(&call);
}

#define SHARED "activation_alpha activation_beta activations clip direction hidden_size layout"

const grun_onnx_op grun_onnx_recurrent_ops[] = {
    { "GRU", 3, 6, SHARED " linear_before_reset", recurrent, .variant = GRUN_CELL_GRU },
    { "LSTM", 3, 8, SHARED " input_forget", recurrent, .variant = GRUN_CELL_LSTM },
    { "RNN", 3, 6, SHARED, recurrent, .variant = GRUN_CELL_SIMPLE },
    { "com.microsoft:DynamicQuantizeLSTM", 3, QUANTISED_INPUTS, SHARED " input_forget",
      quantised_lstm, .variant = GRUN_CELL_LSTM },
    { 0 },
};
