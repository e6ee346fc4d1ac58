/* Where gRPC's own log goes. Choose once, before starting gRPC; it holds for the whole process.
 * Since 1.65 that log is Abseil's, so there are two implementations. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Called on any thread. Lines other than errors come only if GRPC_VERBOSITY asks for them. */
typedef void grun_grpc_logger(bool is_error, const char *message);

/* Only for a program of our own: Abseil ends a process that sets its log up twice. */
void grun_grpc_log_to(grun_grpc_logger *logger);

void grun_grpc_log_nothing(void);

#ifdef __cplusplus
}
#endif
