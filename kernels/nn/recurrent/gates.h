/* The vector code of recurrent cells: from the sums that enter the gates to the next states. */
#pragma once

#include "kernels/nn/recurrent/recur.h"
#include "kernels/simd/isa.h"

/* Some units of one row. A gate's sum has two parts, each in the order of grun_cell_gates(). */
typedef struct grun_gate_row {
    const float *fed[GRUN_MOST_GATES], *fed_back[GRUN_MOST_GATES];
    const float *state;
    float *memory; /* an LSTM's, which is replaced */
    float *out;
    size_t units;
} grun_gate_row;

typedef void (*grun_gate_loop)(const grun_cell_form *form, const grun_gate_row *row);

typedef struct grun_gate_loops {
    grun_gate_loop advance[GRUN_CELL_LSTM + 1]; /* by kind: gives the next state */
    grun_gate_loop reset;                       /* gives a GRU's state times its reset gate */
} grun_gate_loops;
GRUN_SIMD_DECLARE(grun_gate_loops, grun_gate_code)
