/* Checks for TensorFlow ops that are stricter than the core ops they lower to.
 *
 * A shape is checked now if it is known. Otherwise the check is a view, which fails when the run is
 * planned and costs nothing when it executes. `what` is a literal that names the operand. */
#pragma once

#include "server/dialects/tensorflow/lower.h"

/* The shapes that are allowed besides the model's own. */
enum {
    GRUN_TF_OR_SCALAR = 1,
    GRUN_TF_OR_ROWS = 2, /* a vector as long as the model's first dimension */
};

/* `x`, which must have the shape of `model`, in a shape that broadcasts along it. */
grun_value *grun_tf_matching(grun_tf_call *op, grun_value *x, const char *what, grun_value *model,
                             unsigned allowed);

/* Fails the run unless every element of the condition holds. */
void grun_tf_require(grun_ir *ir, grun_value *condition, const char *message);
