/* Working out values ahead of the run: whole ones from constants, and parts of small ones. */
#pragma once

#include "kernels/op.h"

/* Results up to this size are computed whenever their inputs are known. */
#define GRUN_SMALL_RESULT_BYTES ((size_t)1024)

/* Whether an op has no kernel, since a pass is to spell it out: see compose/quantise.h. */
static inline bool grun_is_stand_in(const grun_op *op)
{
    return op->elementwise && !op->prepare;
}

/* Whether an input says where elements go, so that it must be known in full. */
static inline bool grun_input_steers(const grun_op *op, int input)
{
    return input < 32 && (op->value_inputs | op->index_inputs) & GRUN_INPUT(input);
}

/* Whether the op has no effect, and every input is known. */
bool grun_can_compute(const grun_infer *call);

/* The bytes of some facts together, or SIZE_MAX if a shape is unknown. */
size_t grun_facts_bytes(const grun_fact *facts, int count);

/* After grun_op_infer() on a call that can be computed: gives each output its data and buffer,
 * which `call->arena` holds. A large result is shared with every other plan that derives it alike.
 */
GRUN_MUST_CHECK grun_status grun_compute(grun_infer *call, size_t attrs_bytes,
                                         const grun_stop *stop, grun_error *err);

/* After grun_op_infer() on any other call: fills in the elements of a small integer output that do
 * not depend on unknown ones, so that a dimension survives Shape, slicing and arithmetic. */
void grun_compute_in_part(grun_infer *call);
