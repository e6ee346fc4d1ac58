/* Recurrent layers: a loop that runs any cell along a sequence, and the usual cells.
 *
 * Sequences are [time, batch, ...] and states [batch, ...]. Errors are sticky, as in ir.h. */
#pragma once

#include "kernels/nn/recurrent/recur.h"
#include "server/compile/ir.h"

typedef struct grun_recurrence {
    grun_value *sequence;
    grun_value *const *initial; /* state 0 is also each step's output, and keeps its shape */
    int states;
    bool reverse; /* from the last step to the first. Each output stays in the place of its input */
    /* Optional, bool [time, batch, ...]. Where it is false, the states carry over. */
    grun_value *mask;
    bool zeroes_masked; /* the output there is zeros, rather than the state carried over */
    bool only_last;     /* the outputs are not wanted */
} grun_recurrence;

typedef struct grun_cell {
    /* Adds one step to `body`, and replaces each of `state` with the next. It may use no value but
     * those that it is given, and may be called more than once. */
    void (*step)(const void *context, grun_ir *body, grun_value *x, grun_value *const *weights,
                 grun_value **state);
    const void *context;
    grun_value *const *weights; /* all else that a step reads. Any may be NULL */
    int weight_count;
} grun_cell;

/* Stores the last states, and yields the outputs as [time, batch, ...], or NULL for `only_last`. */
grun_value *grun_ir_recur(grun_ir *ir, const grun_recurrence *run, const grun_cell *cell,
                          grun_value **last);

/* The usual cells. */

typedef struct grun_cell_function {
    grun_value *(*apply)(grun_ir *ir, grun_value *x, const void *context); /* NULL for none */
    const void *context;
    grun_curve curve; /* which it is, if grun_op_recur has it */
} grun_cell_function;

typedef struct grun_gating {
    /* The gates as they lie along the last axis of the weights. For a GRU, an order of "zrh":
     * update, reset, candidate. For an LSTM, of "ifco": input, forget, candidate, output. */
    const char *order;
    grun_cell_function gate, candidate; /* a simple cell has only the second */
    grun_cell_function output;          /* of an LSTM's memory */
    grun_cell_function fed_back;        /* of an LSTM's output, before the recurrent product */
    double clip;                        /* if positive, bounds what enters the first two */
    bool resets_after;                  /* a GRU's reset gate applies after the recurrent product */
    bool couples_gates;                 /* an LSTM's forget gate is 1 minus its input gate */
} grun_gating;

typedef struct grun_dense_cell {
    grun_cell_kind kind;
    grun_gating gating;
    grun_value *kernel;                /* [features, gates * units] */
    grun_value *recurrent_kernel;      /* [units, gates * units] */
    grun_value *bias, *recurrent_bias; /* optional, [gates * units] */
    grun_value *peepholes[3]; /* optional, [units]: of the input, forget and output gates */
} grun_dense_cell;

/* A cell on its way along [time, batch, features], and the results of grun_ir_recur() for it. */
typedef struct grun_dense_way {
    grun_recurrence run;
    grun_dense_cell cell;
    grun_value *outputs, *last[2];
} grun_dense_way;

/* Fills in the results of up to GRUN_MOST_WAYS, which have the same shapes and mask. The product of
 * the features is taken for all steps at once, and the usual cells need no loop for the rest. */
void grun_ir_recur_dense(grun_ir *ir, grun_dense_way *ways, int count);

/* The end of a step of any LSTM, such as a convolutional one: replaces the two states, given the
 * sums [..., 4 * units] that enter the gates. `peepholes` may be NULL. */
void grun_ir_lstm_gates(grun_ir *ir, const grun_gating *gating, grun_value *sums,
                        grun_value *const *peepholes, grun_value **state);
