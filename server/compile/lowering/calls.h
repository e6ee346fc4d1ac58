/* Lowering calls of functions, which are inlined. Errors are sticky, as in ir.h. */
#pragma once

#include "server/compile/control.h"
#include "server/compile/lowering/dialect.h"

/* Operands, and room for the results. */
typedef struct grun_call_site {
    struct grun_scope *caller;
    grun_ir *ir;
    grun_value *const *in;
    int inputs;
    grun_value **out;
    int outputs;
} grun_call_site;

/* Inlines a function under `ir->guard`. Returns false, with no results, if it fails whenever it
 * runs. */
bool grun_lower_call(const grun_call_site *site, const char *function);

/* The same for the one of several functions that `selector` chooses. */
bool grun_lower_choice(const grun_call_site *site, grun_selector kind, grun_value *selector,
                       const char *const *functions, int count);

/* Calls `body` on its own results for as long as `test` says so. It has as many as it has operands.
 */
void grun_lower_while(const grun_call_site *site, const char *test, const char *body);

/* The node whose call `*scope` is inlining, or NULL at the top. Moves on to that node's own scope.
 */
const grun_node *grun_scope_ascend(const struct grun_scope **scope);
