/* The one setting of gRPC's locks, which are Abseil's, that its C interface does not reach. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* Debian builds Abseil with its debugging aid on, which records the order of all locks in one
 * graph. This turns that off for the process. Call it before starting gRPC. */
void grun_locks_skip_checks(void);

#ifdef __cplusplus
}
#endif
