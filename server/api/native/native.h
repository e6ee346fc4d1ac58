/* The service of proto/graphrun.proto. */
#pragma once

#include "server/api/grpc/service.h"

/* `runtime` is borrowed. */
grun_service grun_native_service(grun_runtime *runtime);
