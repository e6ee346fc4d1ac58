/* KServe's v2 inference protocol over gRPC, as Triton's clients use it. */
#pragma once

#include "server/api/grpc/service.h"

grun_service grun_kserve_service(grun_runtime *runtime);
