/* grpc.health.v1.Health. A server that answers is serving, unless it is about to stop. One that
 * stops takes no new calls, and tells its watches NOT_SERVING before it ends them. */
#include "server/api/operations/health.h"

#include <string.h>

#include "proto/health/health.pb-c.h"
#include "server/runtime/replica.h"

static bool is_known(const grun_health *health, const char *service)
{
    for (size_t i = 0; i < health->service_count; i++)
        if (strcmp(health->services[i].name, service) == 0)
            return true;
    return !*service;
}

static grun_status send_status(grun_call *call, bool known, grun_error *err)
{
    Grpc__Health__V1__HealthCheckResponse reply = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    reply.status = known ? GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING
                         : GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVICE_UNKNOWN;
    if (known && grun_replica_is_leaving())
        reply.status = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING;
    return grun_call_send(call, &reply.base, err);
}

static grun_status check(grun_call *call, const void *message, grun_error *err)
{
    const Grpc__Health__V1__HealthCheckRequest *request = message;
    if (!is_known(call->context, request->service))
        return grun_fail(err, GRUN_NOT_FOUND, "graphrund has no service \"%s\"", request->service);
    return send_status(call, true, err);
}

static grun_status watch(grun_call *call, const void *message, grun_error *err)
{
    const Grpc__Health__V1__HealthCheckRequest *request = message;
    static const Grpc__Health__V1__HealthCheckResponse stopping = {
        PROTOBUF_C_MESSAGE_INIT(&grpc__health__v1__health_check_response__descriptor),
        GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING,
    };
    bool known = is_known(call->context, request->service);
    call->next = GRUN_NEXT_LINGER;
    call->farewell = known ? &stopping.base : NULL;
    return send_status(call, known, err);
}

static const grun_method methods[] = {
    { "Check", &grpc__health__v1__health_check_request__descriptor, check, GRUN_FOR_ALL,
      .manner = GRUN_VITAL },
    { "Watch", &grpc__health__v1__health_check_request__descriptor, watch, GRUN_FOR_ALL },
};

grun_service grun_health_service(grun_health *health)
{
    return (grun_service){ "grpc.health.v1.Health", methods, GRUN_COUNT(methods), health };
}
