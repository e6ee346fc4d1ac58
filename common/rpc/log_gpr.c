/* Diverting the log of a gRPC that keeps its own. */
#include <grpc/support/log.h>

#include "common/rpc/log.h"

static grun_grpc_logger *chosen;

static void forward(gpr_log_func_args *line)
{
    if (chosen)
        chosen(line->severity == GPR_LOG_SEVERITY_ERROR, line->message);
}

void grun_grpc_log_to(grun_grpc_logger *logger)
{
    chosen = logger;
    gpr_set_log_function(forward);
}

void grun_grpc_log_nothing(void)
{
    grun_grpc_log_to(NULL);
}
