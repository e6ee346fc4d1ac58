/* Asking what made a value and what is known of it, as the passes do to find their patterns. */
#pragma once

#include "server/compile/ir.h"

/* GRUN_UNKNOWN_RANK if it is not known. */
static inline int grun_rank_of(const grun_value *value)
{
    return value->fact.shape.rank;
}

/* The node that makes `value`, if it is of that op; otherwise NULL. */
static inline grun_ir_node *grun_made_by(const grun_value *value, const grun_op *op)
{
    return value->producer && value->producer->op == op ? value->producer : NULL;
}

/* Whether there is a node, and it is either kind of Reshape. */
bool grun_is_reshape(const grun_ir_node *node);

/* The value of known rank that `value` is a transposition of, or NULL. Stores the order of the
 * axes, none of them negative. */
grun_value *grun_untransposed(const grun_value *value, grun_ints *order);

/* Whether `value` is one known number that broadcasts with `other` without changing its shape. The
 * second also asks for a certain number. */
bool grun_is_number(const grun_value *value, const grun_value *other, double *number);
bool grun_is_exactly(const grun_value *value, const grun_value *other, double wanted);

/* Whether `value` is a short list of known integers, or just one. */
bool grun_is_ints(const grun_value *value, grun_ints *ints);
bool grun_is_int(const grun_value *value, int64_t *number);

/* The axis of `x` that an op's operand names, from 0; or -1 if that is not known. */
int grun_axis_of(const grun_value *axis, const grun_value *x);

/* The largest magnitude in a float32 value; infinite if it is not a constant or not finite. */
float grun_magnitude(const grun_value *value);

/* Whether a float32 value is a constant that can be merged with another such, with no overflow. */
static inline bool grun_is_tame(const grun_value *value)
{
    return grun_magnitude(value) < 0x1p32F;
}
