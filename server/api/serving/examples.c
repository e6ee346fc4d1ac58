/* Feeds serialised examples to signatures, and splits their outputs by example. */
#include "server/api/serving/examples.h"

#include <string.h>

#include "common/rpc/encode.h"
#include "common/vec.h"

/* A signature's part in the run. */
typedef struct task {
    const grun_model_signature *signature;
    bool classifies;
    size_t first_fetch;
} task;

typedef struct inference {
    grun_serving_model model;
    grun_tensor examples;
    GRUN_VEC(task) tasks;
    GRUN_VEC(grun_feed) feeds;
    GRUN_VEC(const char *) fetches;
    grun_serving_outputs outputs;
} inference;

static void inference_clear(inference *job)
{
    grun_tensor_clear(&job->examples);
    grun_free(job->tasks.items);
    grun_free(job->feeds.items);
    grun_free(job->fetches.items);
}

/* Messages merge when they are concatenated, so the context goes in front of each example. */
static grun_status read_examples(const Tensorflow__Serving__Input *input, grun_arena *arena,
                                 grun_tensor *out, grun_error *err)
{
    const Tensorflow__Serving__Input__Examples *list = NULL;
    if (input)
        list = input->example_list ? input->example_list : input->example_list_with_context;
    if (!list || !list->n_examples)
        return grun_invalid(err, "input has no examples");
    GRUN_TRY(grun_tensor_init(out, GRUN_STRING, &GRUN_SHAPE((int64_t)list->n_examples), err));
    grun_string *items = out->data;
    for (size_t i = 0; i < list->n_examples; i++) {
        const ProtobufCBinaryData *context = &list->context, *example = &list->examples[i];
        char *joined = GRUN_ARENA_NEW(arena, char, context->len + example->len);
        if (!joined)
            return grun_no_memory(err, "the examples");
        if (context->len)
            memcpy(joined, context->data, context->len);
        if (example->len)
            memcpy(joined + context->len, example->data, example->len);
        items[i] = (grun_string){ joined, context->len + example->len };
    }
    return grun_tensor_own_strings(out, err);
}

/* ---- Planning the run */

static grun_status add_feed(inference *job, const grun_model_signature *signature, grun_error *err)
{
    if (signature->sides[GRUN_FED].count != 1)
        return grun_invalid(err, "it must have one input, but has %zu",
                            signature->sides[GRUN_FED].count);
    const grun_port *port = grun_serving_port(signature, GRUN_FED, "inputs");
    if (!port)
        return grun_fail(err, GRUN_FAILED_PRECONDITION, "its input must be called \"inputs\"");
    for (size_t i = 0; i < job->feeds.count; i++)
        if (strcmp(job->feeds.items[i].name, port->tensor) == 0)
            return GRUN_OK;
    grun_feed feed = { port->tensor, job->examples };
    return GRUN_PUSH(&job->feeds, feed, err);
}

/* Adds nothing if the signature has no such output. */
static grun_status add_fetch(inference *job, const task *t, const char *alias, grun_error *err)
{
    const grun_port *port = grun_serving_port(t->signature, GRUN_FETCHED, alias);
    return port ? GRUN_PUSH(&job->fetches, port->tensor, err) : GRUN_OK;
}

static grun_status add_ports(inference *job, const task *t, grun_error *err)
{
    GRUN_TRY(add_feed(job, t->signature, err));
    if (t->classifies)
        GRUN_TRY(add_fetch(job, t, "classes", err));
    GRUN_TRY(add_fetch(job, t, t->classifies ? "scores" : "outputs", err));
    if (job->fetches.count == t->first_fetch)
        return grun_fail(err, GRUN_FAILED_PRECONDITION, "it has no output called %s",
                         t->classifies ? "\"classes\" or \"scores\"" : "\"outputs\"");
    return GRUN_OK;
}

static grun_status add_task(inference *job, const Tensorflow__Serving__InferenceTask *asked,
                            grun_error *err)
{
    task t = { .classifies = strcmp(asked->method_name, GRUN_SERVING_CLASSIFY) == 0,
               .first_fetch = job->fetches.count };
    const char *name = asked->model_spec ? asked->model_spec->signature_name : "";
    /* Unlike Predict, these methods blame the argument. */
    if (grun_serving_signature(&job->model, name, &t.signature, err))
        return err->status = GRUN_INVALID_ARGUMENT;
    for (size_t i = 0; i < job->tasks.count; i++)
        if (job->tasks.items[i].signature == t.signature)
            return grun_invalid(err, "two tasks name signature \"%.100s\"", t.signature->name);
    if (!t.classifies && strcmp(asked->method_name, GRUN_SERVING_REGRESS) != 0)
        return grun_fail(err, GRUN_UNIMPLEMENTED, "method_name \"%.100s\" is neither %s nor %s",
                         asked->method_name, GRUN_SERVING_CLASSIFY, GRUN_SERVING_REGRESS);
    if (add_ports(job, &t, err) != GRUN_OK)
        return grun_error_prefix(err, "signature \"%.100s\"", t.signature->name);
    return GRUN_PUSH(&job->tasks, t, err);
}

/* ---- The results */

static grun_status expect_output(const char *alias, const grun_tensor *value, grun_dtype dtype,
                                 const grun_shape *shape, grun_error *err)
{
    if (value->dtype == dtype && grun_shape_compatible(&value->shape, shape))
        return GRUN_OK;
    return grun_invalid(err, "output \"%s\" is %s%s, but must be %s%s", alias,
                        grun_dtype_text(value->dtype), grun_shape_text(&value->shape).text,
                        grun_dtype_text(dtype), grun_shape_text(shape).text);
}

static grun_status write_classes(const inference *job, const task *t,
                                 Tensorflow__Serving__ClassificationResult **out, grun_error *err)
{
    const grun_tensor *first = &job->outputs.values[t->first_fetch];
    bool has_labels = grun_serving_port(t->signature, GRUN_FETCHED, "classes");
    bool has_scores = grun_serving_port(t->signature, GRUN_FETCHED, "scores");
    const grun_tensor *labels = first, *scores = has_labels ? first + 1 : first;
    grun_shape shape = GRUN_SHAPE(job->examples.shape.dims[0],
                                  first->shape.rank == 2 ? first->shape.dims[1] : GRUN_UNKNOWN_DIM);
    if (has_labels)
        GRUN_TRY(expect_output("classes", labels, GRUN_STRING, &shape, err));
    if (has_scores)
        GRUN_TRY(expect_output("scores", scores, GRUN_F32, &shape, err));

    grun_arena *arena = job->model.arena;
    size_t count = (size_t)shape.dims[0], width = (size_t)shape.dims[1];
    Tensorflow__Serving__Class **classes =
        grun_messages_new(arena, &tensorflow__serving__class__descriptor, count * width);
    Tensorflow__Serving__Classifications **rows =
        grun_messages_new(arena, &tensorflow__serving__classifications__descriptor, count);
    *out = grun_message_new(arena, &tensorflow__serving__classification_result__descriptor);
    if (!classes || !rows || !*out)
        return grun_no_memory(err, "a reply");
    for (size_t i = 0; has_labels && i < count * width; i++) {
        grun_string label = ((const grun_string *)labels->data)[i];
        classes[i]->label = (ProtobufCBinaryData){ label.size, (uint8_t *)label.data };
    }
    for (size_t i = 0; has_scores && i < count * width; i++)
        classes[i]->score = ((const float *)scores->data)[i];
    for (size_t i = 0; i < count; i++) {
        rows[i]->classes = classes + i * width;
        rows[i]->n_classes = width;
    }
    (*out)->classifications = rows;
    (*out)->n_classifications = count;
    return GRUN_OK;
}

static grun_status write_values(const inference *job, const task *t,
                                Tensorflow__Serving__RegressionResult **out, grun_error *err)
{
    const grun_tensor *values = &job->outputs.values[t->first_fetch];
    grun_shape shape = job->examples.shape;
    if (values->shape.rank == 2)
        shape.dims[shape.rank++] = 1;
    GRUN_TRY(expect_output("outputs", values, GRUN_F32, &shape, err));

    grun_arena *arena = job->model.arena;
    size_t count = grun_tensor_count(values);
    Tensorflow__Serving__Regression **rows =
        grun_messages_new(arena, &tensorflow__serving__regression__descriptor, count);
    *out = grun_message_new(arena, &tensorflow__serving__regression_result__descriptor);
    if (!rows || !*out)
        return grun_no_memory(err, "a reply");
    for (size_t i = 0; i < count; i++)
        rows[i]->value = ((const float *)values->data)[i];
    (*out)->regressions = rows;
    (*out)->n_regressions = count;
    return GRUN_OK;
}

static grun_status write_result(const inference *job, const task *t,
                                Tensorflow__Serving__InferenceResult *out, grun_error *err)
{
    if (t->classifies ? write_classes(job, t, &out->classification_result, err)
                      : write_values(job, t, &out->regression_result, err))
        return grun_error_prefix(err, "signature \"%.100s\"", t->signature->name);
    return grun_serving_spec_write(&job->model, t->signature, &out->model_spec, err);
}

static grun_status expect_tasks(const Tensorflow__Serving__MultiInferenceRequest *request,
                                grun_error *err)
{
    if (!request->n_tasks)
        return grun_invalid(err, "the request has no tasks");
    const Tensorflow__Serving__ModelSpec *first = request->tasks[0]->model_spec;
    for (size_t i = 1; i < request->n_tasks; i++) {
        const Tensorflow__Serving__ModelSpec *spec = request->tasks[i]->model_spec;
        if (strcmp(spec ? spec->name : "", first ? first->name : "") != 0)
            return grun_invalid(err, "all tasks must name the same model");
    }
    return GRUN_OK;
}

grun_status grun_serving_infer_on(const grun_serving_model *model,
                                  const Tensorflow__Serving__MultiInferenceRequest *request,
                                  const grun_run *base,
                                  Tensorflow__Serving__MultiInferenceResponse *out, grun_error *err)
{
    GRUN_TRY(expect_tasks(request, err));
    GRUN_SCOPED(inference) job = { *model };
    grun_arena *arena = model->arena;
    /* A context is copied for each example, so even a small request can be much work. */
    grun_run_is_slow(base);
    GRUN_TRY(read_examples(request->input, arena, &job.examples, err));
    for (size_t i = 0; i < request->n_tasks; i++)
        GRUN_TRY(add_task(&job, request->tasks[i], err));

    grun_run run = *base;
    run.feeds = job.feeds.items;
    run.feed_count = job.feeds.count;
    run.fetches = job.fetches.items;
    run.fetch_count = job.fetches.count;
    GRUN_TRY(grun_serving_run(&job.model, &run, &job.outputs, err));

    Tensorflow__Serving__InferenceResult **results = grun_messages_new(
        arena, &tensorflow__serving__inference_result__descriptor, job.tasks.count);
    if (!results)
        return grun_no_memory(err, "a reply");
    for (size_t i = 0; i < job.tasks.count; i++)
        GRUN_TRY(write_result(&job, &job.tasks.items[i], results[i], err));
    tensorflow__serving__multi_inference_response__init(out);
    out->results = results;
    out->n_results = job.tasks.count;
    return GRUN_OK;
}

grun_status grun_serving_infer(grun_runtime *runtime,
                               const Tensorflow__Serving__MultiInferenceRequest *request,
                               const grun_run *base, grun_arena *arena,
                               Tensorflow__Serving__MultiInferenceResponse *out, grun_error *err)
{
    grun_model_spec spec;
    grun_serving_model model;
    GRUN_TRY(expect_tasks(request, err));
    GRUN_TRY(grun_serving_spec_read(request->tasks[0]->model_spec, &spec, err));
    GRUN_TRY(grun_serving_find(runtime, &spec, arena, &model, err));
    return grun_serving_infer_on(&model, request, base, out, err);
}

grun_status grun_serving_infer_one(const grun_serving_model *model,
                                   const Tensorflow__Serving__ExamplesRequest *request,
                                   const char *method, const grun_run *base,
                                   const Tensorflow__Serving__InferenceResult **out,
                                   grun_error *err)
{
    Tensorflow__Serving__InferenceTask only = { .model_spec = request->model_spec,
                                                .method_name = (char *)method };
    Tensorflow__Serving__InferenceTask *tasks[] = { &only };
    Tensorflow__Serving__MultiInferenceRequest whole = { .tasks = tasks,
                                                         .n_tasks = 1,
                                                         .input = request->input };
    Tensorflow__Serving__MultiInferenceResponse reply;
    GRUN_TRY(grun_serving_infer_on(model, &whole, base, &reply, err));
    *out = reply.results[0];
    return GRUN_OK;
}
