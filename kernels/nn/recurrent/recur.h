/* A simple, GRU or LSTM cell, run along a whole sequence as one op. */
#pragma once

#include "kernels/op.h"

typedef enum grun_cell_kind {
    GRUN_CELL_SIMPLE,
    GRUN_CELL_GRU,
    GRUN_CELL_LSTM, /* has a second state: its memory */
} grun_cell_kind;

#define GRUN_MOST_GATES 4
#define GRUN_MOST_WAYS 2

/* A letter for each gate: z update, r reset, i input, f forget, o output; h or c, the candidate. */
static inline const char *grun_cell_gates(grun_cell_kind kind)
{
    return kind == GRUN_CELL_LSTM ? "ifoc" : kind == GRUN_CELL_GRU ? "zrh" : "h";
}

static inline int grun_cell_states(grun_cell_kind kind)
{
    return kind == GRUN_CELL_LSTM ? 2 : 1;
}

typedef enum grun_curve {
    GRUN_CURVE_OTHER, /* which the op refuses */
    GRUN_CURVE_SIGMOID,
    GRUN_CURVE_TANH,
    GRUN_CURVE_RELU,
    GRUN_CURVE_HARD_SIGMOID, /* x / 5 + 1 / 2, between 0 and 1 */
    GRUN_CURVES
} grun_curve;

typedef struct grun_cell_form {
    grun_cell_kind kind;
    int32_t places[GRUN_MOST_GATES]; /* among the sums, of each of grun_cell_gates() */
    grun_curve gate, candidate, output;
    int32_t resets_after;  /* a GRU's reset gate applies after the recurrent product and its bias */
    int32_t zeroes_masked; /* a masked step's output is zeros, rather than the state carried over */
} grun_cell_form;

/* The inputs of one way, all float32. */
enum {
    GRUN_RECUR_FED,    /* [time, batch, gates * units]: the input's part of the sums */
    GRUN_RECUR_KERNEL, /* [units, gates * units] */
    GRUN_RECUR_BIAS,   /* [gates * units]: of the recurrent product */
    GRUN_RECUR_STATES, /* each [batch, units] */
};

/* Runs one or two ways, which have the same shapes and nothing else to do with each other. After
 * the inputs of each may come a bool mask [time, batch]; where it is false, the states carry over.
 * The outputs of a way are every step's first state [time, batch, units], and the last states. */
typedef struct grun_recur_attrs {
    grun_cell_form form;
    int32_t ways;
    int32_t reverse[GRUN_MOST_WAYS]; /* each output stays in the place of its input */
} grun_recur_attrs;
extern const grun_op grun_op_recur;
