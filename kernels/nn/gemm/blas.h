/* OpenBLAS, loaded when a plan first needs it, so that an idle daemon does not pay for it. */
#pragma once

#include <cblas.h>

#include "common/status.h"

/* Each call runs on the caller's thread alone, and any number may run at once. */
typedef struct grun_blas {
    typeof(cblas_dgemm) *dgemm;
} grun_blas;

/* The result lasts as long as the process. Thread-safe. */
GRUN_MUST_CHECK grun_status grun_blas_load(const grun_blas **out, grun_error *err);
