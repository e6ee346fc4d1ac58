/* gRPC's standard reflection service, under both of its names. */
#pragma once

#include "server/api/operations/health.h"

/* `listed` is read only by calls, as for grun_health_service(). */
grun_service grun_reflection_service(grun_health *listed);
grun_service grun_reflection_alpha_service(grun_health *listed);
