/* Scaled dot-product attention in its stages, and rotary position embedding.
 *
 * Operands are floats, as [batch, heads, sequence, size] unless noted, and the caller has checked
 * their ranks. There may be a whole number of query heads to each head of the keys and values,
 * which are not copied for them. Errors are sticky, as in ir.h. */
#pragma once

#include "server/compile/ir.h"

/* [a, b, parts * size] -> [a, b, parts, size] */
grun_value *grun_ir_unpack(grun_ir *ir, grun_value *x, int64_t parts);

/* From [batch, sequence, heads * size], and back. */
grun_value *grun_ir_split_heads(grun_ir *ir, grun_value *x, int64_t heads);
grun_value *grun_ir_join_heads(grun_ir *ir, grun_value *x);

/* A float64 scalar: `scale`, or if that is 0, one over the root of the last dimension of `query`.
 */
grun_value *grun_ir_attention_scale(grun_ir *ir, grun_value *query, double scale);

/* -> [batch, heads, queries, keys], in float32 for half floats. The scale is as above. */
grun_value *grun_ir_attention_scores(grun_ir *ir, grun_value *query, grun_value *key, double scale);

/* Weights [batch, heads, queries, keys] give [batch, heads, queries, size], of their own type. */
grun_value *grun_ir_attend(grun_ir *ir, grun_value *weights, grun_value *value);

/* Keys or values after those of earlier steps, which may be NULL. */
grun_value *grun_ir_after_past(grun_ir *ir, grun_value *past, grun_value *x);

/* Bool [..., queries, keys]: whether a key of `scores` lies at most `before` places before a query
 * and `after` places after it. A negative bound is none, and with neither the result is NULL. The
 * first query is at place `offset`, an int64 that broadcasts against [..., 1, 1]. */
grun_value *grun_ir_attention_window(grun_ir *ir, grun_value *scores, grun_value *offset,
                                     int64_t before, int64_t after);

/* Turns pairs of elements along the last axis of `x`, of rank 4: neighbours if `interleaved`, and
 * otherwise one from each half. `cos` and `sin` have rank 4 too, and an element for each pair. */
grun_value *grun_ir_rotate_pairs(grun_ir *ir, grun_value *x, grun_value *cos, grun_value *sin,
                                 bool interleaved);
