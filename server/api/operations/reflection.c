/* A stream of questions, each answered by itself. One that fails gets its error as a reply. */
#include "server/api/operations/reflection.h"

#include "proto/reflection/reflection.pb-c.h"
#include "server/api/operations/descriptors.h"

#define ASKS(what) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##what
#define GIVES(what) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##what

typedef Grpc__Reflection__V1__ServerReflectionRequest question;
typedef Grpc__Reflection__V1__ServerReflectionResponse answer;

static grun_status send_services(grun_call *call, answer reply, grun_error *err)
{
    const grun_health *listed = call->context;
    grun_arena *arena = &call->outgoing.arena;
    Grpc__Reflection__V1__ListServiceResponse list =
        GRPC__REFLECTION__V1__LIST_SERVICE_RESPONSE__INIT;
    list.n_service = listed->service_count;
    list.service = grun_messages_new(arena, &grpc__reflection__v1__service_response__descriptor,
                                     list.n_service);
    if (!list.service)
        return grun_no_memory(err, "a list of services");
    for (size_t i = 0; i < list.n_service; i++)
        list.service[i]->name = (char *)listed->services[i].name;
    reply.message_response_case = GIVES(LIST_SERVICES_RESPONSE);
    reply.list_services_response = &list;
    return grun_call_send(call, &reply.base, err);
}

/* Sends the file first, and then all that it imports, directly or not. */
static grun_status send_file(grun_call *call, answer reply, const grun_descriptors *all,
                             size_t index, grun_error *err)
{
    Grpc__Reflection__V1__FileDescriptorResponse files =
        GRPC__REFLECTION__V1__FILE_DESCRIPTOR_RESPONSE__INIT;
    files.file_descriptor_proto =
        GRUN_ARENA_NEW(&call->outgoing.arena, ProtobufCBinaryData, all->count);
    bool *needed = GRUN_ARENA_NEW(&call->outgoing.arena, bool, all->count);
    if (!files.file_descriptor_proto || !needed)
        return grun_no_memory(err, "a list of files");
    needed[index] = true;
    /* A file's imports come before it in the set. */
    for (size_t i = index + 1; i--;) {
        if (!needed[i])
            continue;
        files.file_descriptor_proto[files.n_file_descriptor_proto++] = all->encoded[i];
        for (size_t j = 0, import; j < all->files[i]->n_imports; j++) {
            GRUN_TRY(grun_descriptors_find_file(all, all->files[i]->imports[j], &import, err));
            needed[import] = true;
        }
    }
    reply.message_response_case = GIVES(FILE_DESCRIPTOR_RESPONSE);
    reply.file_descriptor_response = &files;
    return grun_call_send(call, &reply.base, err);
}

static grun_status send_no_extensions(grun_call *call, answer reply, char *type, grun_error *err)
{
    Grpc__Reflection__V1__ExtensionNumberResponse none =
        GRPC__REFLECTION__V1__EXTENSION_NUMBER_RESPONSE__INIT;
    none.base_type_name = type;
    reply.message_response_case = GIVES(ALL_EXTENSION_NUMBERS_RESPONSE);
    reply.all_extension_numbers_response = &none;
    return grun_call_send(call, &reply.base, err);
}

static grun_status send_answer(grun_call *call, const question *asked, answer reply,
                               grun_error *err)
{
    grun_call_slow(call);
    grun_descriptors all;
    GRUN_TRY(grun_descriptors_read(&call->outgoing.arena, &all, err));
    size_t index;
    switch (asked->message_request_case) {
    case ASKS(LIST_SERVICES):
        return send_services(call, reply, err);
    case ASKS(FILE_BY_FILENAME):
        GRUN_TRY(grun_descriptors_find_file(&all, asked->file_by_filename, &index, err));
        return send_file(call, reply, &all, index, err);
    case ASKS(FILE_CONTAINING_SYMBOL):
        GRUN_TRY(grun_descriptors_find_symbol(&all, asked->file_containing_symbol, &index, err));
        return send_file(call, reply, &all, index, err);
    case ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE):
        GRUN_TRY(
            grun_descriptors_find_symbol(&all, asked->all_extension_numbers_of_type, &index, err));
        return send_no_extensions(call, reply, asked->all_extension_numbers_of_type, err);
    case ASKS(FILE_CONTAINING_EXTENSION):
        return grun_fail(err, GRUN_NOT_FOUND, "graphrund's messages have no extensions");
    default:
        return grun_invalid(err, "the request has no message_request");
    }
}

static grun_status reflect(grun_call *call, const void *message, grun_error *err)
{
    const question *asked = message;
    if (!asked)
        return GRUN_OK;
    call->next = GRUN_NEXT_RECEIVE;
    answer reply = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
    reply.valid_host = asked->host;
    reply.original_request = (question *)asked;
    grun_error failure;
    if (send_answer(call, asked, reply, &failure) == GRUN_OK)
        return GRUN_OK;

    Grpc__Reflection__V1__ErrorResponse error = GRPC__REFLECTION__V1__ERROR_RESPONSE__INIT;
    error.error_code = (int32_t)failure.status;
    error.error_message = failure.message;
    reply.message_response_case = GIVES(ERROR_RESPONSE);
    reply.error_response = &error;
    return grun_call_send(call, &reply.base, err);
}

static const grun_method methods[] = {
    { "ServerReflectionInfo", &grpc__reflection__v1__server_reflection_request__descriptor, reflect,
      GRUN_FOR_PRINCIPALS, .manner = GRUN_MAY_IDLE },
};

/* A table of its own, since metrics tell methods apart by address. */
static const grun_method alpha_methods[] = {
    { "ServerReflectionInfo", &grpc__reflection__v1__server_reflection_request__descriptor, reflect,
      GRUN_FOR_PRINCIPALS, .manner = GRUN_MAY_IDLE },
};

grun_service grun_reflection_service(grun_health *listed)
{
    return (grun_service){ "grpc.reflection.v1.ServerReflection", methods, GRUN_COUNT(methods),
                           listed };
}

grun_service grun_reflection_alpha_service(grun_health *listed)
{
    return (grun_service){ "grpc.reflection.v1alpha.ServerReflection", alpha_methods,
                           GRUN_COUNT(alpha_methods), listed };
}
