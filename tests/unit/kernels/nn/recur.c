/* Recurrent cells against their definitions. */
#include "kernels/nn/recurrent/recur.h"

#include <math.h>
#include <string.h>

#include "tests/unit/kernels/nn/reference.h"

#define RELU(...) \
    (&(const grun_recur_attrs){ { .candidate = GRUN_CURVE_RELU, __VA_ARGS__ }, .ways = 1 })
#define SIMPLE RELU(.kind = GRUN_CELL_SIMPLE)
#define COUNTER "f32[3,1,1] 1 2 3; f32[1,1] 2; f32[1] 10; f32[1,1] 1"
#define REFUSED(fragment) GRUN_INVALID(fragment), .outputs = 2

static const grun_case recur_cases[] = {
    { "simple", SIMPLE, COUNTER, "f32[3,1,1] 13 38 89; f32[1,1] 89" },
    { "masked", SIMPLE, COUNTER "; bool[3,1] 1 0 1", "f32[3,1,1] 13 13 39; f32[1,1] 39" },
    { "no steps", SIMPLE, "f32[0,1,1]; f32[1,1]; f32[1]; f32[1,1] 7", "f32[0,1,1]; f32[1,1] 7" },
    { "no rows", SIMPLE, "f32[2,0,1]; f32[1,1]; f32[1]; f32[0,1]", "f32[2,0,1]; f32[0,1]" },
    { "NaN stays", SIMPLE, "f32[2,1,1] nan 1; f32[1,1] 0; f32[1]; f32[1,1]",
      "f32[2,1,1] nan nan; f32[1,1] nan" },
    { "rows differ", SIMPLE, "f32[1,2,1]; f32[1,1]; f32[1]; f32[1,1]", REFUSED("first state") },
    { "short mask", SIMPLE, COUNTER "; bool[2,1] 1 1", REFUSED("the mask has shape") },
    { "too many sums", SIMPLE, "f32[1,1,2]; f32[1,2]; f32[2]; f32[1,1]", REFUSED("2 sums") },
    { "doubles", SIMPLE, "f64[1,1,1]; f32[1,1]; f32[1]; f32[1,1]", REFUSED("float32") },
    { "rank", SIMPLE, "f32[1,1]; f32[1,1]; f32[1]; f32[1,1]", REFUSED("rank 3") },
    { "gates in one place", RELU(.kind = GRUN_CELL_GRU, .gate = GRUN_CURVE_TANH), COUNTER,
      REFUSED("form of cell") },
    { "too many inputs", SIMPLE, COUNTER "; bool[3,1]; bool[3,1]", REFUSED("takes 4 inputs") },
};
GRUN_TEST_OP(recur, recur_cases)

#define MOST_UNITS 260

static double curve(grun_curve which, double x)
{
    if (which == GRUN_CURVE_SIGMOID)
        return 1 / (1 + exp(-x));
    if (which == GRUN_CURVE_TANH)
        return tanh(x);
    return which == GRUN_CURVE_RELU ? fmax(x, 0) : fmin(fmax(x / 5 + 0.5, 0), 1);
}

/* One row of one way. */
typedef struct cell {
    const grun_cell_form *form;
    const float *kernel, *bias;
    int64_t units, sums;
    double state[MOST_UNITS], memory[MOST_UNITS];
} cell;

static int64_t column_of(const cell *c, char gate, int64_t unit)
{
    const char *gates = grun_cell_gates(c->form->kind);
    return c->form->places[strchr(gates, gate) - gates] * c->units + unit;
}

static double recall(const cell *c, const double *state, char gate, int64_t unit)
{
    int64_t column = column_of(c, gate, unit);
    double sum = c->bias[column];
    for (int64_t k = 0; k < c->units; k++)
        sum += state[k] * c->kernel[k * c->sums + column];
    return sum;
}

static double gate_of(const cell *c, const float *fed, char gate, int64_t unit)
{
    return curve(gate == 'h' || gate == 'c' ? c->form->candidate : c->form->gate,
                 fed[column_of(c, gate, unit)] + recall(c, c->state, gate, unit));
}

static void advance(cell *c, const float *fed)
{
    double next[MOST_UNITS] = { 0 }, reset[MOST_UNITS] = { 0 };
    for (int64_t u = 0; u < c->units && c->form->kind == GRUN_CELL_GRU; u++)
        reset[u] = gate_of(c, fed, 'r', u) * (c->form->resets_after ? 1 : c->state[u]);
    for (int64_t u = 0; u < c->units; u++) {
        if (c->form->kind == GRUN_CELL_SIMPLE) {
            next[u] = gate_of(c, fed, 'h', u);
        } else if (c->form->kind == GRUN_CELL_GRU) {
            double z = gate_of(c, fed, 'z', u);
            double past = c->form->resets_after ? reset[u] * recall(c, c->state, 'h', u)
                                                : recall(c, reset, 'h', u);
            next[u] = z * c->state[u] +
                      (1 - z) * curve(c->form->candidate, fed[column_of(c, 'h', u)] + past);
        } else {
            c->memory[u] = gate_of(c, fed, 'f', u) * c->memory[u] +
                           gate_of(c, fed, 'i', u) * gate_of(c, fed, 'c', u);
            next[u] = gate_of(c, fed, 'o', u) * curve(c->form->output, c->memory[u]);
        }
    }
    memcpy(c->state, next, sizeof next);
}

static void follow_row(const grun_cell_form *form, bool reverse, const grun_tensor *in,
                       const bool *mask, int64_t row, grun_tensor *want)
{
    int64_t steps = in->shape.dims[0], rows = in->shape.dims[1], units = in[1].shape.dims[0];
    int last = grun_cell_states(form->kind);
    cell c = { form, in[1].data, in[2].data, units, in->shape.dims[2] };
    for (int64_t u = 0; u < units; u++) {
        c.state[u] = element(&in[3], row * units + u);
        c.memory[u] = element(&in[2 + last], row * units + u);
    }
    for (int64_t i = 0; i < steps; i++) {
        int64_t at = (reverse ? steps - 1 - i : i) * rows + row;
        bool live = !mask || mask[at];
        if (live)
            advance(&c, (const float *)in->data + at * c.sums);
        for (int64_t u = 0; u < units && (live || !form->zeroes_masked); u++)
            ((float *)want->data)[at * units + u] = (float)c.state[u];
    }
    for (int64_t u = 0; u < units; u++) {
        ((float *)want[last].data)[row * units + u] = (float)c.memory[u];
        ((float *)want[1].data)[row * units + u] = (float)c.state[u];
    }
}

static grun_recur_attrs random_attrs(grun_cell_kind kind)
{
    grun_recur_attrs attrs = {
        { kind, .gate = grun_random_bool() ? GRUN_CURVE_SIGMOID : GRUN_CURVE_HARD_SIGMOID,
          .candidate = (grun_curve)grun_random_int(GRUN_CURVE_SIGMOID, GRUN_CURVES - 1),
          .output = (grun_curve)grun_random_int(GRUN_CURVE_SIGMOID, GRUN_CURVES - 1),
          .resets_after = grun_random_bool(), .zeroes_masked = grun_random_bool() },
        1 + grun_random_bool(),
        { grun_random_bool(), grun_random_bool() },
    };
    for (int32_t i = 0; grun_cell_gates(kind)[i]; i++) {
        int64_t other = grun_random_int(0, i);
        attrs.form.places[i] = attrs.form.places[other];
        attrs.form.places[other] = i;
    }
    return attrs;
}

static void check_recur(grun_cell_kind kind, int64_t steps, int64_t rows, int64_t units)
{
    grun_recur_attrs attrs = random_attrs(kind);
    int64_t sums = (int64_t)strlen(grun_cell_gates(kind)) * units;
    grun_tensor in[11], want[6];
    grun_tensor mask = grun_random_tensor(GRUN_BOOL, GRUN_SHAPE(steps, rows));
    bool masked = grun_random_bool();
    grun_trial trial = { &grun_op_recur, &attrs, in, .constants = (uint32_t)grun_random() };
    for (int way = 0; way < attrs.ways; way++) {
        grun_tensor *own = in + trial.inputs, *results = want + trial.outputs;
        double bound = 1 / sqrt((double)units);
        in[trial.inputs++] = grun_random_tensor(GRUN_F32, GRUN_SHAPE(steps, rows, sums));
        in[trial.inputs++] =
            grun_random_tensor_in(GRUN_F32, GRUN_SHAPE(units, sums), -bound, bound);
        in[trial.inputs++] = grun_random_tensor(GRUN_F32, GRUN_SHAPE(sums));
        want[trial.outputs++] = grun_test_tensor(GRUN_F32, GRUN_SHAPE(steps, rows, units));
        for (int i = 0; i < grun_cell_states(kind); i++) {
            in[trial.inputs++] = grun_random_tensor(GRUN_F32, GRUN_SHAPE(rows, units));
            want[trial.outputs++] = grun_test_tensor(GRUN_F32, GRUN_SHAPE(rows, units));
        }
        for (int64_t row = 0; row < rows; row++)
            follow_row(&attrs.form, attrs.reverse[way], own, masked ? mask.data : NULL, row,
                       results);
    }
    in[trial.inputs] = mask;
    trial.inputs += masked;
    grun_check_trial(&trial, want, (grun_tolerance){ .relative = 1e-5, .absolute = 1e-5 });
}

GRUN_TEST(cells_follow_their_definitions)
{
    for (grun_cell_kind kind = 0; kind <= GRUN_CELL_LSTM; kind++) {
        for (int i = 0; i < 12; i++)
            check_recur(kind, grun_random_int(1, 4), grun_random_int(1, 14),
                        grun_random_int(1, 80));
        check_recur(kind, 2, 151, 9);
        check_recur(kind, 3, 1, MOST_UNITS);
        check_recur(kind, 2, 4, MOST_UNITS - 40);
    }
}
