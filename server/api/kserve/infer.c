/* Reads a KServe request's inputs, outputs and parameters, runs it, and builds the reply. */
#include "server/api/kserve/infer.h"

#include <inttypes.h>
#include <string.h>

#include "server/api/kserve/classes.h"
#include "server/api/kserve/models.h"
#include "server/api/kserve/tensors.h"

/* Ranking this many is slow work. */
#define SLOW_SCORES 1024

typedef struct output {
    const char *name;
    bool keep;
    size_t class_count; /* 0 for the tensor itself */
    grun_id handle;     /* empty until it is made */
} output;

typedef struct inference {
    const grun_kserve_transport *transport;
    const Inference__InferRequest *request;
    grun_arena *arena;
    grun_served model;
    int64_t idle_ms;
    char *release; /* ids between commas, or NULL */

    /* The arrays have room for what the request's parameters may add. */
    grun_feed *feeds;
    size_t feed_count;
    output *outputs;
    grun_tensor *values;
    size_t output_count;
    grun_map by_name; /* the outputs; filled in only for `keep:NAME` */
    bool sent;        /* so the new handles are the client's */
} inference;

static void discard(const grun_kserve_transport *transport, const char *id)
{
    grun_handle_discard(transport->runtime, transport->principal, id, transport->caller);
}

static void inference_clear(inference *job)
{
    for (size_t i = 0; i < job->feed_count; i++)
        grun_tensor_clear(&job->feeds[i].value);
    for (size_t i = 0; i < job->output_count; i++) {
        grun_tensor_clear(&job->values[i]);
        if (!job->sent && *job->outputs[i].handle.text)
            discard(job->transport, job->outputs[i].handle.text);
    }
    grun_map_clear(&job->by_name);
    grun_served_clear(&job->model);
}

/* ---- Parameters */

static bool is(const Inference__Parameter *parameter, const char *key)
{
    return strcmp(parameter->key, key) == 0;
}

/* The rest of a key that starts with `prefix`, or NULL. */
static const char *after(const Inference__Parameter *parameter, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(parameter->key, prefix, length) == 0 ? parameter->key + length : NULL;
}

static grun_status refuse(const Inference__Parameter *parameter, grun_error *err)
{
    return grun_fail(err, GRUN_UNIMPLEMENTED, "parameter \"%s\" is not supported", parameter->key);
}

static grun_status expect(const Inference__Parameter *parameter, Inference__Value__KindCase kind,
                          grun_error *err)
{
    static const char *const kinds[] = {
        [INFERENCE__VALUE__KIND_BOOL_PARAM] = "a boolean",
        [INFERENCE__VALUE__KIND_INT64_PARAM] = "an int64",
        [INFERENCE__VALUE__KIND_STRING_PARAM] = "a string",
    };
    if (!parameter->value || parameter->value->kind_case != kind)
        return grun_invalid(err, "parameter \"%s\" must be %s", parameter->key, kinds[kind]);
    return GRUN_OK;
}

/* ---- Inputs */

static grun_status feed_handle(inference *job, const char *name, const Inference__Parameter *handle,
                               grun_error *err)
{
    GRUN_TRY(expect(handle, INFERENCE__VALUE__KIND_STRING_PARAM, err));
    grun_feed *feed = &job->feeds[job->feed_count++];
    feed->name = name;
    return grun_handle_read(job->transport->runtime, job->transport->principal,
                            handle->value->string_param, job->transport->caller, &feed->value, err);
}

/* An input that is a handle takes no raw slot, and its datatype and shape are the handle's. */
static grun_status read_input(inference *job, size_t index, size_t *raw_used, grun_error *err)
{
    const Inference__Tensor *input = job->request->inputs[index];
    const Inference__Parameter *handle = NULL;
    for (size_t i = 0; i < input->n_parameters; i++) {
        if (is(input->parameters[i], "handle"))
            handle = input->parameters[i];
        else if (!is(input->parameters[i], "binary_data_size"))
            return refuse(input->parameters[i], err);
    }
    if (handle && grun_kserve_typed_count(input))
        return grun_invalid(err, "it has both a handle and `contents`");
    if (handle)
        return feed_handle(job, input->name, handle, err);

    const ProtobufCBinaryData *raw = NULL;
    if (job->request->n_raw_input_contents) {
        if (*raw_used == job->request->n_raw_input_contents)
            return grun_invalid(err, "`raw_input_contents` has no entry left for it");
        raw = &job->request->raw_input_contents[(*raw_used)++];
    }
    grun_feed *feed = &job->feeds[job->feed_count++];
    feed->name = input->name;
    if (!job->transport->inputs)
        return grun_kserve_read(input, raw, &feed->value, err);
    feed->value = grun_tensor_ref(&job->transport->inputs[index]);
    return GRUN_OK;
}

static grun_status read_inputs(inference *job, grun_error *err)
{
    const Inference__InferRequest *request = job->request;
    job->feeds = GRUN_ARENA_NEW(job->arena, grun_feed, request->n_inputs + request->n_parameters);
    if (!job->feeds)
        return grun_no_memory(err, "the inputs");
    size_t raw_used = 0;
    for (size_t i = 0; i < request->n_inputs; i++)
        if (read_input(job, i, &raw_used, err) != GRUN_OK)
            return grun_error_prefix(err, "input \"%s\"", request->inputs[i]->name);
    if (raw_used != request->n_raw_input_contents)
        return grun_invalid(err, "`raw_input_contents` has %zu entries, but the inputs take %zu",
                            request->n_raw_input_contents, raw_used);
    return GRUN_OK;
}

/* ---- Outputs */

static output *add_output(inference *job, const char *name)
{
    job->outputs[job->output_count].name = name;
    return &job->outputs[job->output_count++];
}

static grun_status read_keep(const Inference__Parameter *parameter, output *out, grun_error *err)
{
    GRUN_TRY(expect(parameter, INFERENCE__VALUE__KIND_BOOL_PARAM, err));
    out->keep = parameter->value->bool_param;
    return GRUN_OK;
}

static grun_status read_class_count(const Inference__Parameter *parameter, output *out,
                                    grun_error *err)
{
    GRUN_TRY(expect(parameter, INFERENCE__VALUE__KIND_INT64_PARAM, err));
    if (parameter->value->int64_param < 1)
        return grun_invalid(err, "parameter \"classification\" must be positive");
    out->class_count = (size_t)parameter->value->int64_param;
    return GRUN_OK;
}

static grun_status read_output(inference *job, const Inference__RequestedOutput *asked,
                               grun_error *err)
{
    output *out = add_output(job, asked->name);
    for (size_t i = 0; i < asked->n_parameters; i++) {
        if (is(asked->parameters[i], "keep"))
            GRUN_TRY(read_keep(asked->parameters[i], out, err));
        else if (is(asked->parameters[i], "classification"))
            GRUN_TRY(read_class_count(asked->parameters[i], out, err));
        else if (!is(asked->parameters[i], "binary_data"))
            return refuse(asked->parameters[i], err);
    }
    return GRUN_OK;
}

/* A request that names no outputs gets all that the model declares. */
static grun_status read_outputs(inference *job, grun_error *err)
{
    const Inference__InferRequest *request = job->request;
    grun_ports declared = { 0 };
    if (!request->n_outputs && !job->transport->pipeline)
        declared = grun_kserve_ports(&job->model, GRUN_FETCHED);
    size_t most = declared.count + request->n_outputs + request->n_parameters;
    job->outputs = GRUN_ARENA_NEW(job->arena, output, most);
    job->values = GRUN_ARENA_NEW(job->arena, grun_tensor, most);
    if (!job->outputs || !job->values)
        return grun_no_memory(err, "the outputs");
    for (size_t i = 0; i < declared.count; i++)
        add_output(job, declared.items[i].alias);
    for (size_t i = 0; i < request->n_outputs; i++)
        if (read_output(job, request->outputs[i], err) != GRUN_OK)
            return grun_error_prefix(err, "output \"%s\"", request->outputs[i]->name);
    return GRUN_OK;
}

/* ---- The request's own parameters */

static grun_status index_output(inference *job, output *out, grun_error *err)
{
    return grun_map_put(&job->by_name, out->name, strlen(out->name), out, err);
}

/* Keeps the output of this name, which is added if it was not asked for. */
static grun_status keep_by_name(inference *job, const char *name, const Inference__Parameter *keep,
                                grun_error *err)
{
    if (!job->by_name.count)
        for (size_t i = 0; i < job->output_count; i++)
            GRUN_TRY(index_output(job, &job->outputs[i], err));
    output *out = grun_map_get(&job->by_name, name, strlen(name));
    if (!out) {
        out = add_output(job, name);
        GRUN_TRY(index_output(job, out, err));
    }
    return read_keep(keep, out, err);
}

/* As in Triton, a parameter that means nothing to the server is ignored. */
static grun_status read_parameter(inference *job, const Inference__Parameter *parameter,
                                  grun_error *err)
{
    const char *kept = after(parameter, "keep:"), *fed = after(parameter, "handle:");
    if (kept)
        return keep_by_name(job, kept, parameter, err);
    if (fed && feed_handle(job, fed, parameter, err) != GRUN_OK)
        return grun_error_prefix(err, "input \"%s\"", fed);
    if (is(parameter, "keep") || is(parameter, "handle"))
        return grun_invalid(err, "parameter \"%s\" belongs to a tensor; a request's is \"%s:NAME\"",
                            parameter->key, parameter->key);
    if (is(parameter, "sequence_id"))
        return refuse(parameter, err);

    if (is(parameter, "idle_ms")) {
        GRUN_TRY(expect(parameter, INFERENCE__VALUE__KIND_INT64_PARAM, err));
        job->idle_ms = parameter->value->int64_param;
        if (job->idle_ms < 1 || job->idle_ms > GRUN_YEAR_MS)
            return grun_invalid(err, "parameter \"idle_ms\" must be from 1 to %" PRId64,
                                GRUN_YEAR_MS);
    } else if (is(parameter, "release")) {
        GRUN_TRY(expect(parameter, INFERENCE__VALUE__KIND_STRING_PARAM, err));
        job->release = grun_arena_format(job->arena, "%s", parameter->value->string_param);
        if (!job->release)
            return grun_no_memory(err, "the parameters");
    }
    return GRUN_OK;
}

/* ---- Running and replying */

static grun_status execute(inference *job, grun_error *err)
{
    if (!job->output_count)
        return grun_invalid(err, "%s declares no outputs, so the request must name some",
                            job->transport->pipeline ? "a pipeline" : "the model");
    const char **names = GRUN_ARENA_NEW(job->arena, const char *, job->output_count);
    if (!names)
        return grun_no_memory(err, "the outputs");
    for (size_t i = 0; i < job->output_count; i++)
        names[i] = job->outputs[i].name;
    grun_run run = grun_run_for(job->transport->principal, job->transport->caller);
    run.feeds = job->feeds;
    run.feed_count = job->feed_count;
    run.fetches = names;
    run.fetch_count = job->output_count;
    if (job->transport->pipeline)
        return grun_pipeline_run(job->transport->runtime, job->transport->principal,
                                 job->transport->pipeline, &run, job->values, err);
    return grun_session_run(job->model.session, &run, job->values, err);
}

static grun_status keep(inference *job, output *out, const grun_tensor *value,
                        Inference__Tensor *message, grun_error *err)
{
    struct receipt {
        Inference__Parameter *list[2], handle, idle;
        Inference__Value id, idle_ms;
    } *r = GRUN_ARENA_NEW(job->arena, struct receipt, 1);
    if (!r)
        return grun_no_memory(err, "the reply");
    GRUN_TRY(grun_handle_keep(job->transport->runtime, job->transport->principal, value,
                              (grun_lifetime){ .idle_ms = job->idle_ms }, &out->handle, err));

    const ProtobufCMessage entry = PROTOBUF_C_MESSAGE_INIT(&inference__parameter__descriptor);
    const ProtobufCMessage held = PROTOBUF_C_MESSAGE_INIT(&inference__value__descriptor);
    *r = (struct receipt){
        .list = { &r->handle, &r->idle },
        .handle = { entry, "handle", &r->id },
        .idle = { entry, "idle_ms", &r->idle_ms },
        .id = { held, INFERENCE__VALUE__KIND_STRING_PARAM, .string_param = out->handle.text },
        .idle_ms = { held, INFERENCE__VALUE__KIND_INT64_PARAM, .int64_param = job->idle_ms },
    };
    message->parameters = r->list;
    message->n_parameters = GRUN_COUNT(r->list);
    return GRUN_OK;
}

/* Clients find raw contents by position, so a kept output has an empty slot. */
static grun_status write_output(inference *job, size_t i, Inference__InferResponse *reply,
                                grun_error *err)
{
    grun_tensor *value = &job->values[i];
    if (value->dtype == GRUN_NO_DTYPE)
        return grun_invalid(err, "it is an op, with no value");
    if (job->outputs[i].class_count) {
        if (grun_tensor_count(value) >= SLOW_SCORES)
            grun_caller_slow(job->transport->caller);
        GRUN_TRY(grun_kserve_classify(value, job->outputs[i].class_count,
                                      job->transport->caller.stop, err));
    }
    Inference__Tensor *message = reply->outputs[i];
    message->name = (char *)job->outputs[i].name;
    message->datatype = (char *)grun_kserve_type_of(value->dtype).name;
    message->shape = value->shape.dims;
    message->n_shape = (size_t)value->shape.rank;
    if (job->outputs[i].keep)
        return keep(job, &job->outputs[i], value, message, err);
    if (value->dtype == GRUN_STRING && grun_tensor_held_bytes(value) >= GRUN_SLOW_BYTES)
        grun_caller_slow(job->transport->caller);
    return grun_kserve_write(value, job->transport->outgoing, &reply->raw_output_contents[i], err);
}

static grun_status send_reply(inference *job, grun_error *err)
{
    Inference__InferResponse reply = INFERENCE__INFER_RESPONSE__INIT;
    reply.model_name = job->request->model_name;
    reply.model_version = grun_arena_format(job->arena, "%" PRId64, job->model.version);
    reply.id = job->request->id;
    reply.n_outputs = reply.n_raw_output_contents = job->output_count;
    reply.outputs =
        grun_messages_new(job->arena, &inference__tensor__descriptor, job->output_count);
    reply.raw_output_contents = GRUN_ARENA_NEW(job->arena, ProtobufCBinaryData, job->output_count);
    if (!reply.model_version || !reply.outputs || !reply.raw_output_contents)
        return grun_no_memory(err, "the reply");
    for (size_t i = 0; i < job->output_count; i++)
        if (write_output(job, i, &reply, err) != GRUN_OK)
            return grun_error_prefix(err, "output \"%s\"", job->outputs[i].name);

    /* A client that has given up would never learn of its handles. */
    GRUN_TRY(grun_stop_check(job->transport->caller.stop, err));
    GRUN_TRY(job->transport->send(job->transport->caller.context, &reply, err));
    job->sent = true;
    return GRUN_OK;
}

grun_status grun_kserve_infer(const grun_kserve_transport *transport,
                              const Inference__InferRequest *request, grun_error *err)
{
    GRUN_SCOPED(inference) job = { transport, request, &transport->outgoing->arena };
    job.idle_ms = GRUN_DEFAULT_IDLE_MS;
    if (!transport->pipeline)
        GRUN_TRY(grun_kserve_find(transport->runtime, request->model_name, request->model_version,
                                  &job.model, err));
    GRUN_TRY(read_inputs(&job, err));
    GRUN_TRY(read_outputs(&job, err));
    for (size_t i = 0; i < request->n_parameters; i++)
        GRUN_TRY(read_parameter(&job, request->parameters[i], err));

    bool only_releases =
        job.release && !job.feed_count && !request->n_outputs && !job.by_name.count;
    if (only_releases)
        job.output_count = 0;
    else
        GRUN_TRY(execute(&job, err));
    GRUN_TRY(send_reply(&job, err));
    for (char *id; (id = strsep(&job.release, ", "));)
        discard(transport, id);
    return GRUN_OK;
}
