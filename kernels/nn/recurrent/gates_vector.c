/* The gates of each kind of cell, in one pass. */
#include "kernels/nn/recurrent/gates.h"
#include "kernels/simd/vector_math.h"

enum {
    UPDATE,
    RESET,
    RECALLED
};
enum {
    INPUT,
    FORGET,
    OUTPUT,
    CANDIDATE
};

GRUN_INLINE grun_vf32 bend(grun_curve curve, grun_vf32 x)
{
    if (curve == GRUN_CURVE_SIGMOID)
        return grun_vsigmoid(x);
    if (curve == GRUN_CURVE_TANH)
        return grun_vtanh(x);
    if (curve == GRUN_CURVE_RELU)
        return grun_vat_least(x, grun_vsplat(0));
    return grun_vclamp(grun_vfma(x, grun_vsplat(0.2F), grun_vsplat(0.5F)), 0, 1);
}

GRUN_INLINE grun_vf32 gate(grun_curve curve, const grun_gate_row *row, int which, size_t i,
                           size_t lanes)
{
    return bend(curve, grun_vload_some(row->fed[which] + i, lanes) +
                           grun_vload_some(row->fed_back[which] + i, lanes));
}

static void simple(const grun_cell_form *form, const grun_gate_row *row)
{
    GRUN_EACH_VECTOR(i, lanes, row->units, {
        grun_vstore_some(row->out + i, gate(form->candidate, row, 0, i, lanes), lanes);
    });
}

static void reset(const grun_cell_form *form, const grun_gate_row *row)
{
    GRUN_EACH_VECTOR(i, lanes, row->units, {
        grun_vf32 state = grun_vload_some(row->state + i, lanes);
        grun_vstore_some(row->out + i, state * gate(form->gate, row, RESET, i, lanes), lanes);
    });
}

static void gru(const grun_cell_form *form, const grun_gate_row *row)
{
    GRUN_EACH_VECTOR(i, lanes, row->units, {
        grun_vf32 recalled = grun_vload_some(row->fed_back[RECALLED] + i, lanes);
        if (form->resets_after)
            recalled *= gate(form->gate, row, RESET, i, lanes);
        grun_vf32 update = gate(form->gate, row, UPDATE, i, lanes);
        grun_vf32 candidate =
            bend(form->candidate, recalled + grun_vload_some(row->fed[RECALLED] + i, lanes));
        grun_vf32 state = grun_vload_some(row->state + i, lanes);
        grun_vstore_some(row->out + i, grun_vfma(update, state, (1 - update) * candidate), lanes);
    });
}

/* In two loops, since the processor can overlap more of their shorter chains. */
static void lstm(const grun_cell_form *form, const grun_gate_row *row)
{
    GRUN_EACH_VECTOR(i, lanes, row->units, {
        grun_vf32 added = gate(form->gate, row, INPUT, i, lanes) *
                          gate(form->candidate, row, CANDIDATE, i, lanes);
        grun_vf32 memory = grun_vfma(gate(form->gate, row, FORGET, i, lanes),
                                     grun_vload_some(row->memory + i, lanes), added);
        grun_vstore_some(row->memory + i, memory, lanes);
    });
    GRUN_EACH_VECTOR(i, lanes, row->units, {
        grun_vf32 shown = bend(form->output, grun_vload_some(row->memory + i, lanes));
        grun_vstore_some(row->out + i, gate(form->gate, row, OUTPUT, i, lanes) * shown, lanes);
    });
}

const grun_gate_loops GRUN_SIMD(grun_gate_code) = {
    .advance = { [GRUN_CELL_SIMPLE] = simple, [GRUN_CELL_GRU] = gru, [GRUN_CELL_LSTM] = lstm },
    .reset = reset,
};
