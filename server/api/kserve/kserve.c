/* The methods of inference.GRPCInferenceService. A call's context is the runtime. */
#include "server/api/kserve/kserve.h"

#include "server/api/kserve/infer.h"
#include "server/api/kserve/models.h"
#include "server/runtime/replica.h"
#include "server/runtime/tally.h"

static grun_status send_verdict(grun_call *call, bool yes, grun_error *err)
{
    Inference__Verdict reply = INFERENCE__VERDICT__INIT;
    reply.yes = yes;
    return grun_call_send(call, &reply.base, err);
}

static grun_status server_live(grun_call *call, const void *message, grun_error *err)
{
    (void)message;
    return send_verdict(call, true, err);
}

/* One model that cannot be loaded must not take the others out of service. */
static grun_status server_ready(grun_call *call, const void *message, grun_error *err)
{
    (void)message;
    return send_verdict(call, !grun_replica_is_leaving(), err);
}

static grun_status model_ready(grun_call *call, const void *message, grun_error *err)
{
    const Inference__ModelRequest *request = message;
    GRUN_SCOPED(grun_served) model = { 0 };
    grun_status found =
        grun_kserve_find(call->context, request->name, request->version, &model, err);
    return send_verdict(call, found == GRUN_OK, err);
}

static grun_status server_metadata(grun_call *call, const void *message, grun_error *err)
{
    (void)message;
    char *extensions[] = { "classification", "model_configuration", "parameters", "handles" };
    Inference__ServerMetadata reply = INFERENCE__SERVER_METADATA__INIT;
    reply.name = "graphrun";
    reply.version = GRUN_VERSION;
    reply.extensions = extensions;
    reply.n_extensions = GRUN_COUNT(extensions);
    return grun_call_send(call, &reply.base, err);
}

static grun_status model_metadata(grun_call *call, const void *request, grun_error *err)
{
    Inference__ModelMetadata reply = INFERENCE__MODEL_METADATA__INIT;
    GRUN_TRY(grun_kserve_metadata(call->context, request, &call->outgoing.arena, &reply, err));
    return grun_call_send(call, &reply.base, err);
}

static grun_status model_config(grun_call *call, const void *request, grun_error *err)
{
    Inference__Config config = INFERENCE__CONFIG__INIT;
    GRUN_TRY(grun_kserve_config(call->context, request, &call->outgoing.arena, &config, err));
    Inference__ConfigResponse reply = INFERENCE__CONFIG_RESPONSE__INIT;
    reply.config = &config;
    return grun_call_send(call, &reply.base, err);
}

static grun_status repository_index(grun_call *call, const void *request, grun_error *err)
{
    Inference__IndexResponse reply = INFERENCE__INDEX_RESPONSE__INIT;
    GRUN_TRY(grun_kserve_index(call->context, request, &call->outgoing.arena, &reply, err));
    return grun_call_send(call, &reply.base, err);
}

static grun_status refuse_control(grun_call *call, const void *request, grun_error *err)
{
    (void)call;
    (void)request;
    return grun_fail(err, GRUN_UNIMPLEMENTED,
                     "RepositoryModelLoad and RepositoryModelUnload are not supported: the daemon "
                     "follows the disk, so add or remove the model's folder");
}

/* ---- Shared memory. No region can be registered, but clients list and clear them as they start.
 */

static grun_status unregister_regions(grun_call *call, const void *request, grun_error *err)
{
    (void)request;
    Inference__Empty reply = INFERENCE__EMPTY__INIT;
    return grun_call_send(call, &reply.base, err);
}

static grun_status list_regions(grun_call *call, const void *message, grun_error *err)
{
    const Inference__RegionRequest *request = message;
    if (*request->name)
        return grun_fail(err, GRUN_NOT_FOUND, "there is no shared memory region \"%.100s\"",
                         request->name);
    Inference__Empty reply = INFERENCE__EMPTY__INIT;
    return grun_call_send(call, &reply.base, err);
}

/* ---- Inference */

static grun_status infer(grun_call *call, const Inference__InferRequest *request,
                         grun_status (*send)(void *, Inference__InferResponse *, grun_error *),
                         grun_error *err)
{
    grun_kserve_transport transport = {
        .runtime = call->context,
        .principal = call->principal,
        .caller = grun_caller_of(call),
        .outgoing = &call->outgoing,
        .send = send,
    };
    return grun_kserve_infer(&transport, request, err);
}

static grun_status send_alone(void *call, Inference__InferResponse *reply, grun_error *err)
{
    return grun_call_send(call, &reply->base, err);
}

static grun_status model_infer(grun_call *call, const void *request, grun_error *err)
{
    return infer(call, request, send_alone, err);
}

/* Triton's clients look for a mark on the last reply to each request, and here each has one. */
static grun_status send_final(grun_call *call, Inference__InferResponse reply, char *failure,
                              grun_error *err)
{
    Inference__Value yes = INFERENCE__VALUE__INIT;
    yes.kind_case = INFERENCE__VALUE__KIND_BOOL_PARAM;
    yes.bool_param = true;
    Inference__Parameter mark = INFERENCE__PARAMETER__INIT;
    mark.key = "triton_final_response";
    mark.value = &yes;
    reply.parameters = (Inference__Parameter *[]){ &mark };
    reply.n_parameters = 1;

    Inference__StreamResponse wrapped = INFERENCE__STREAM_RESPONSE__INIT;
    wrapped.error_message = failure;
    wrapped.infer_response = &reply;
    return grun_call_send(call, &wrapped.base, err);
}

static grun_status send_in_stream(void *call, Inference__InferResponse *reply, grun_error *err)
{
    return send_final(call, *reply, "", err);
}

/* A request that fails gets its error as a reply, and the stream goes on. */
static grun_status model_stream_infer(grun_call *call, const void *message, grun_error *err)
{
    const Inference__InferRequest *request = message;
    if (!request)
        return GRUN_OK;
    call->next = GRUN_NEXT_RECEIVE;
    grun_error failure;
    if (infer(call, request, send_in_stream, &failure) == GRUN_OK)
        return GRUN_OK;
    GRUN_TRY(grun_stop_check(&call->stop, err));
    grun_tallied.in_band = failure.status;
    Inference__InferResponse reply = INFERENCE__INFER_RESPONSE__INIT;
    reply.id = request->id;
    return send_final(call, reply, failure.message, err);
}

static const grun_method methods[] = {
    { "ModelInfer", &inference__infer_request__descriptor, model_infer, GRUN_FOR_CALLERS },
    { "ModelStreamInfer", &inference__infer_request__descriptor, model_stream_infer,
      GRUN_FOR_CALLERS, .manner = GRUN_MAY_IDLE },
    { "ServerLive", &inference__empty__descriptor, server_live, GRUN_FOR_ALL,
      .manner = GRUN_VITAL },
    { "ServerReady", &inference__empty__descriptor, server_ready, GRUN_FOR_ALL,
      .manner = GRUN_VITAL },
    { "ServerMetadata", &inference__empty__descriptor, server_metadata, GRUN_FOR_PRINCIPALS },
    { "ModelReady", &inference__model_request__descriptor, model_ready, GRUN_FOR_CALLERS,
      .manner = GRUN_VITAL },
    { "ModelMetadata", &inference__model_request__descriptor, model_metadata, GRUN_FOR_CALLERS },
    { "ModelConfig", &inference__model_request__descriptor, model_config, GRUN_FOR_CALLERS },
    { "RepositoryIndex", &inference__index_request__descriptor, repository_index,
      GRUN_FOR_CALLERS },
    { "RepositoryModelLoad", &inference__empty__descriptor, refuse_control, GRUN_FOR_ADMINS },
    { "RepositoryModelUnload", &inference__empty__descriptor, refuse_control, GRUN_FOR_ADMINS },
    { "SystemSharedMemoryStatus", &inference__region_request__descriptor, list_regions,
      GRUN_FOR_CALLERS },
    { "CudaSharedMemoryStatus", &inference__region_request__descriptor, list_regions,
      GRUN_FOR_CALLERS },
    { "SystemSharedMemoryUnregister", &inference__region_request__descriptor, unregister_regions,
      GRUN_FOR_CALLERS },
    { "CudaSharedMemoryUnregister", &inference__region_request__descriptor, unregister_regions,
      GRUN_FOR_CALLERS },
};

grun_service grun_kserve_service(grun_runtime *runtime)
{
    return (grun_service){ "inference.GRPCInferenceService", methods, GRUN_COUNT(methods),
                           runtime };
}
