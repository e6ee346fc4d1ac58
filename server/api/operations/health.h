/* gRPC's standard health service. */
#pragma once

#include "server/api/grpc/service.h"

/* The services that can be asked about by name. */
typedef struct grun_health {
    const grun_service *services;
    size_t service_count;
} grun_health;

/* `health` is read only by calls, so it may be filled in later, with a list that has the result. */
grun_service grun_health_service(grun_health *health);
