/* The simplifying passes, one to a file, and the editing that they share.
 *
 * A pass keeps every result's value, except for the rounding that it states. Since a result counts
 * as a use, a fetched value is never fused away. Failures are recorded in the IR. */
#pragma once

#include "server/compile/ir.h"

/* Runs them all, on the bodies of loops too. `stale` is the IR that this one replaces because an
 * assumption failed, or NULL. */
GRUN_MUST_CHECK grun_status grun_simplify(grun_ir *ir, const grun_ir *stale, grun_error *err);

/* Whether the IR is fit to run now. */
bool grun_assumptions_hold(const grun_ir *ir);

void grun_fold_variables(grun_ir *ir, const grun_ir *stale);
void grun_fold_constants(grun_ir *ir);
void grun_keep_bytes(grun_ir *ir);
void grun_drop_identities(grun_ir *ir);
void grun_unwrap_swaps(grun_ir *ir);
void grun_fuse_group_norms(grun_ir *ir);
void grun_cancel_transposes(grun_ir *ir);
void grun_absorb_swaps(grun_ir *ir);
void grun_share_subexpressions(grun_ir *ir);
void grun_fuse_norms(grun_ir *ir);
void grun_absorb_padding(grun_ir *ir);
void grun_fuse_softmax(grun_ir *ir);
void grun_fuse_rotary(grun_ir *ir);
void grun_fuse_attention(grun_ir *ir);
void grun_share_heads(grun_ir *ir);
void grun_spare_measured(grun_ir *ir);
void grun_fuse_activations(grun_ir *ir);
void grun_scale_sums(grun_ir *ir);
void grun_narrow_to_ends(grun_ir *ir);
void grun_join_transposes(grun_ir *ir);
void grun_fuse_epilogues(grun_ir *ir);
void grun_requantise(grun_ir *ir);
void grun_absorb_terms(grun_ir *ir);
void grun_fuse_maps(grun_ir *ir);

/* Looks at one node, and may replace its outputs. The nodes that it adds go just before that one,
 * under the same origin and guard, and are not visited. */
typedef void (*grun_rule)(grun_ir *ir, grun_ir_node *node, void *context);

/* Applies a rule to each node in order, and removes whatever that leaves unused. */
void grun_ir_rewrite(grun_ir *ir, grun_rule rule, void *context);

/* Removes the nodes and lets go of the constants that nothing uses. */
void grun_ir_sweep(grun_ir *ir);

/* In a rule: hands all uses of one of the node's outputs to `with`. NULL changes nothing. */
void grun_ir_replace(grun_ir *ir, grun_value *output, grun_value *with);

/* By the id of each value, how many of its uses are by an unguarded Shape. The caller frees it.
 * NULL, with the failure recorded, if there is no memory. */
int *grun_count_measures(grun_ir *ir);

/* Rewrites with a context for grun_is_read(). */
void grun_ir_rewrite_measured(grun_ir *ir, grun_rule rule);

/* Whether a value has so many uses besides those by Shape, which grun_spare_measured() can serve
 * without it. */
typedef struct grun_measures grun_measures;
bool grun_is_read(const grun_measures *measures, const grun_value *value, int times);

/* The call that would add `node` again. */
grun_ir_call grun_ir_call_of(const grun_ir_node *node);

/* The node that makes `value`, if it is of that op; otherwise NULL. */
static inline grun_ir_node *grun_made_by(const grun_value *value, const grun_op *op)
{
    return value->producer && value->producer->op == op ? value->producer : NULL;
}

/* Whether there is a node, and it is either kind of Reshape. */
bool grun_is_reshape(const grun_ir_node *node);

/* Whether `value` is one known number that broadcasts with `other` without changing its shape. */
bool grun_is_number(const grun_value *value, const grun_value *other, double *number);

/* Whether `value` is a short list of known integers. */
bool grun_is_ints(const grun_value *value, grun_ints *ints);
