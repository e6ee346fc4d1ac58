/* Proving that a program treats the rows of its feeds apart, so that requests can share a run. */
#pragma once

#include "server/compile/lowering/lower.h"

/* Succeeds only if, given feeds like these but with `rows` for each first dimension, every result
 * is what that many runs of one row would give, joined along its first axis. Where that cannot be
 * shown, it is GRUN_FAILED_PRECONDITION, with the reason.
 *
 * The feeds are the IR's, with a rank of 1 or more; their elements are not read. `rows` is at least
 * 2. It may take about as much time and memory as the run. */
GRUN_MUST_CHECK grun_status grun_prove_rowwise(const grun_ir *ir, const grun_feed *feeds,
                                               int64_t rows, const grun_stop *stop,
                                               grun_error *err);
