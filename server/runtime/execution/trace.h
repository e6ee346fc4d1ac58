/* The times of a run's steps. */
#pragma once

#include "server/compile/ir.h"

/* A trace leaves out any steps after this many. */
#define GRUN_MAX_TRACED_STEPS 1000000

typedef struct grun_traced_step {
    const char *node, *op, *kernel;
    int64_t start_ns, duration_ns; /* from `origin_ns` */
} grun_traced_step;

/* All zeros is an empty one. It owns its names. */
typedef struct grun_trace {
    int64_t origin_ns; /* when the run began, on grun_now_ns()'s clock */
    GRUN_VEC(grun_traced_step) steps;
    grun_arena names;
} grun_trace;

void grun_trace_clear(grun_trace *trace);

GRUN_MUST_CHECK grun_status grun_trace_add(grun_trace *trace, const grun_ir_node *node,
                                           int64_t began_ns, int64_t ended_ns, grun_error *err);
