/* Making results. */
#pragma once

#include "client/array.h"

GRUN_DEFINE_AUTO(grun_result, grun_result_free)

/* A root that is all zeros. */
GRUN_MUST_CHECK grun_status grun_result_new(grun_result **out, grun_error *err);

/* A result that is one array, with a reference to `tensor`. */
GRUN_MUST_CHECK grun_status grun_result_of_tensor(const grun_tensor *tensor, grun_result **out,
                                                  grun_error *err);

/* For all that the tree points to. */
grun_arena *grun_result_arena(grun_result *root);

/* Gives a view of `tensor` that lasts as long as the tree. */
GRUN_MUST_CHECK grun_status grun_result_hold(grun_result *root, const grun_tensor *tensor,
                                             grun_array *out, grun_error *err);

/* Has the tree take over the reference in `leaf->handle`, whether or not this fails. */
GRUN_MUST_CHECK grun_status grun_result_own_handle(grun_result *root, grun_result *leaf,
                                                   grun_error *err);

/* Drops those references now, and leaves the arrays. */
void grun_result_drop_handles(grun_result *result);

/* They lie in the tree's arena. */
void grun_result_set_steps(grun_result *root, const grun_step_info *steps, size_t count);
