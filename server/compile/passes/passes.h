/* The simplifying passes, one to a file, and the editing that they share.
 *
 * A pass keeps every result's value, except for the rounding that it states. Since a result counts
 * as a use, a fetched value is never fused away. Failures are recorded in the IR. */
#pragma once

#include "server/compile/match.h"

/* Runs them all, on the bodies of loops too. `stale` is an earlier IR of the same run, which knows
 * how often its variables have changed, or NULL. */
GRUN_MUST_CHECK grun_status grun_simplify(grun_ir *ir, const grun_ir *stale, grun_error *err);

/* Whether the IR is fit to run now. */
bool grun_assumptions_hold(const grun_ir *ir);

void grun_fold_variables(grun_ir *ir, const grun_ir *stale);
void grun_flip_filters(grun_ir *ir);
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
void grun_advance_averages(grun_ir *ir);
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
void grun_postpone_broadcasts(grun_ir *ir);
void grun_absorb_terms(grun_ir *ir);
void grun_fuse_maps(grun_ir *ir);

/* ---- Editing. The nodes that a rule or a replacer adds go just before the one that it is shown,
 * under the same origin and guard, and are not visited. */

/* Looks at one node, and may replace its outputs. */
typedef void (*grun_rule)(grun_ir *ir, grun_ir_node *node, void *context);

/* Applies a rule to each node in order, and removes whatever that leaves unused. */
void grun_ir_rewrite(grun_ir *ir, grun_rule rule, void *context);

/* In a rule: hands all uses of one of the node's outputs to `with`. NULL changes nothing. */
void grun_ir_replace(grun_ir *ir, grun_value *output, grun_value *with);

/* The usual rule: yields what is to take the place of a node's one output, or NULL. */
typedef grun_value *grun_replacer(grun_ir *ir, const grun_ir_node *node);
void grun_ir_replace_each(grun_ir *ir, grun_replacer *replacer);

/* Removes the nodes and lets go of the constants that nothing uses. */
void grun_ir_sweep(grun_ir *ir);

/* The call that would add `node` again. */
grun_ir_call grun_ir_call_of(const grun_ir_node *node);

/* Adds a node again on other inputs, and yields its one output. The second yields a list of all its
 * outputs, or NULL after a failure. */
grun_value *grun_ir_redo(grun_ir *ir, const grun_ir_node *node, grun_value *const *in);
grun_value **grun_ir_redo_all(grun_ir *ir, const grun_ir_node *node, grun_value *const *in);

/* A zeroed item for the id of each value so far. The caller frees them. NULL, with the failure
 * recorded, if there is no memory. */
void *grun_ir_notes(grun_ir *ir, size_t item_bytes);

/* ---- Uses that only measure. grun_spare_measured() can serve those without the value. */

/* Notes of how many of each value's uses are by an unguarded Shape. */
int *grun_count_measures(grun_ir *ir);

/* Whether a value has so many uses besides those. */
typedef struct grun_measures grun_measures;
bool grun_is_read(const grun_measures *measures, const grun_value *value, int times);

/* Like grun_ir_replace_each(), for a replacer that asks that. */
typedef grun_value *grun_measured_replacer(grun_ir *ir, const grun_measures *measures,
                                           const grun_ir_node *node);
void grun_ir_replace_measured(grun_ir *ir, grun_measured_replacer *replacer);
