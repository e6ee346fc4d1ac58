/* Einstein summation, as diagonals, sums, transpositions and batched matrix products. */
#pragma once

#include "server/compile/ir.h"

/* `equation` is NumPy's, such as "...ij,jk->...ik", and has a term for each of `count` operands.
 * Only the dimensions of an ellipsis broadcast. A label that the result repeats makes a diagonal.
 * Operands are multiplied from left to right. */
grun_value *grun_ir_einsum(grun_ir *ir, grun_string equation, grun_value *const *operands,
                           int count);
