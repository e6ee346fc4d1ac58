/* Asking the daemon for the values and shapes of outputs. */
#include <string.h>

#include "client/builder/trace.h"
#include "client/result.h"
#include "client/session.h"

/* A constant of this size stays on the daemon after its first use, if it may have another. */
#define LARGE_BYTES 4096

/* What a run is for. Besides, it keeps whatever it computes that has references. */
typedef struct goal {
    grun_output *const *targets;
    size_t target_count;
    bool read;        /* the targets come here, and do not stay on the daemon */
    bool whole_queue; /* the other queued ops run too */
} goal;

typedef struct wish {
    grun_output *output;
    grun_alias alias;
    bool keep;
} wish;

typedef struct run {
    grun_trace trace;
    GRUN_VEC(wish) wishes;
    GRUN_VEC(grun_feed) feeds;
    GRUN_VEC(grun_fetch) fetches;
} run;

static void run_clear(run *self)
{
    grun_trace_clear(&self->trace);
    grun_free(self->wishes.items);
    grun_free(self->feeds.items);
    grun_free(self->fetches.items);
}

static grun_status wish_for(run *self, grun_output *output, bool keep, grun_error *err)
{
    if (output->ready || output->visit.trace == self->trace.number)
        return GRUN_OK;
    GRUN_TRY(grun_trace_add(&self->trace, output->record, err));
    output->visit.trace = self->trace.number;
    wish wanted = { output, grun_trace_alias(output), keep && output->record->output_count };
    return GRUN_PUSH(&self->wishes, wanted, err);
}

static grun_status wish_for_referenced(run *self, grun_record *record, grun_error *err)
{
    /* Whoever is making an op has yet to take the siblings of its first output. */
    bool all =
        record->outputs->refs && (!record->queued || !pthread_equal(record->maker, pthread_self()));
    for (size_t i = 0; i < grun_record_slots(record); i++)
        if (all || record->outputs[i].refs)
            GRUN_TRY(wish_for(self, &record->outputs[i], true, err));
    return GRUN_OK;
}

static grun_status feed_leaf(run *self, const grun_trace_leaf *leaf, grun_error *err)
{
    grun_output *output = leaf->output;
    grun_feed feed = { leaf->alias.text, .handle = output->handle };
    if (!output->handle) {
        feed.array = grun_array_of(&output->value);
        if (output->refs && output->value.buffer->size_bytes >= LARGE_BYTES)
            GRUN_TRY(GRUN_PUSH(&self->wishes, ((wish){ output, leaf->alias, true }), err));
    }
    return GRUN_PUSH(&self->feeds, feed, err);
}

static grun_status prepare(run *self, goal aim, grun_error *err)
{
    grun_trace *trace = &self->trace;
    for (size_t i = 0; i < aim.target_count; i++) {
        GRUN_TRY(grun_output_failure(aim.targets[i], err));
        if (aim.targets[i]->record->pending)
            GRUN_TRY(wish_for(self, aim.targets[i], !aim.read, err));
    }
    if (aim.target_count && !self->wishes.count)
        return GRUN_OK;
    for (grun_record *op = trace->builder->queue.oldest; aim.whole_queue && op; op = op->newer)
        GRUN_TRY(wish_for_referenced(self, op, err));
    GRUN_TRY(grun_trace_finish(trace, err));
    for (size_t i = 0; i < trace->ops.count && !aim.whole_queue; i++)
        GRUN_TRY(wish_for_referenced(self, trace->ops.items[i], err));

    for (size_t i = 0; i < trace->leaves.count; i++)
        if (trace->leaves.items[i].fed)
            GRUN_TRY(feed_leaf(self, &trace->leaves.items[i], err));
    for (size_t i = 0; i < self->wishes.count; i++) {
        grun_fetch fetch = { self->wishes.items[i].alias.text, self->wishes.items[i].keep };
        GRUN_TRY(GRUN_PUSH(&self->fetches, fetch, err));
    }
    return GRUN_OK;
}

/* Without the lock. */
static grun_status send_run(const run *self, const grun_call_options *options, grun_result **out,
                            grun_error *err)
{
    grun_builder *builder = self->trace.builder;
    grun_session *session;
    GRUN_TRY(grun_builder_borrow_session(builder, options, &session, err));
    grun_fetch list = { .kind = GRUN_KIND_LIST, self->fetches.items, self->fetches.count };
    grun_status status =
        grun_session_run_graph(session, grun_trace_graph(&self->trace), self->feeds.items,
                               self->feeds.count, &list, options, out, err);
    grun_builder_return_session(builder);
    return status;
}

/* Another thread's run may have got there first. */
static grun_status store(grun_output *output, const grun_result *answer, grun_error *err)
{
    if (answer->kind == GRUN_KIND_HANDLE && !output->handle)
        output->handle = grun_handle_ref(answer->handle);
    if (answer->kind == GRUN_KIND_ARRAY && !output->value.buffer) {
        grun_tensor view;
        GRUN_TRY(grun_array_to_tensor(&answer->array, &view, err));
        GRUN_TRY(grun_tensor_copy(&output->value, &view, err));
    }
    grun_output_set_ready(output);
    return GRUN_OK;
}

static bool is_interruption(grun_status status)
{
    return status == GRUN_CANCELLED || status == GRUN_DEADLINE_EXCEEDED ||
           status == GRUN_UNAVAILABLE;
}

/* Runs once, and lets go of the lock meanwhile. An op that is to blame for a failure keeps it. */
static grun_status attempt(grun_builder *builder, goal aim, const grun_call_options *options,
                           grun_error *err)
{
    GRUN_SCOPED(run) self = { grun_trace_begin(builder, false) };
    GRUN_TRY(prepare(&self, aim, err));
    if (!self.fetches.count)
        return GRUN_OK;

    GRUN_AUTO(grun_result) answers = NULL;
    grun_builder_unlock(builder);
    grun_status status = send_run(&self, grun_builder_options(builder, options), &answers, err);
    grun_builder_lock(builder);
    if (status != GRUN_OK) {
        grun_culprit culprit = grun_trace_explain(&self.trace, err);
        if (!is_interruption(status) && status != GRUN_RESOURCE_EXHAUSTED)
            grun_queue_fail(builder, culprit.op, culprit.leaf, err);
        return status;
    }
    if (answers->count != self.wishes.count)
        return grun_fail(err, GRUN_INTERNAL, "the daemon's answer does not match the fetches");
    for (size_t i = 0; i < self.wishes.count; i++)
        GRUN_TRY(store(self.wishes.items[i].output, &answers->items[i], err));
    return GRUN_OK;
}

/* Computes the targets along with the whole queue, or alone if that fails. */
static grun_status compute(grun_builder *builder, grun_output *const *targets, size_t count,
                           bool read, const grun_call_options *options, grun_error *err)
{
    grun_error first;
    grun_status status = attempt(builder, (goal){ targets, count, read, true }, options, &first);
    if (is_interruption(status))
        *err = first;
    else if (status != GRUN_OK)
        status = attempt(builder, (goal){ targets, count, read, false }, options, err);
    return status;
}

grun_status grun_record_run(grun_record *record, const grun_call_options *options, grun_error *err)
{
    grun_builder *builder = record->builder;
    size_t links = record->input_count + record->after_count;
    if (links && builder->queue.count)
        GRUN_TRY(compute(builder, record->inputs, links, false, options, err));
    return attempt(builder, (goal){ &record->outputs, 1 }, options, err);
}

grun_status grun_builder_flush(grun_builder *builder, const grun_call_options *options,
                               grun_error *err)
{
    GRUN_LOCK(builder);
    return attempt(builder, (goal){ .whole_queue = true }, options, err);
}

static grun_status require_tensor(const grun_output *output, grun_error *err)
{
    GRUN_TRY(grun_output_usable(output, err));
    if (output->record->output_count)
        return GRUN_OK;
    grun_error_set(err, GRUN_INVALID_ARGUMENT, "has no outputs");
    return grun_record_blame(output->record, err);
}

/* Gives the output's handle, if it has one, and a view of its value, if that is here. Both last as
 * long as the caller's reference. */
static grun_status evaluate(grun_output *output, bool read, const grun_call_options *options,
                            grun_handle **handle, grun_tensor *view, grun_error *err)
{
    grun_builder *builder = output->record->builder;
    GRUN_LOCK(builder);
    GRUN_TRY(require_tensor(output, err));
    if (builder->mode == GRUN_MODE_GRAPH)
        return grun_fail(err, GRUN_FAILED_PRECONDITION,
                         "\"%.400s\" is in a graph, and has no value until it is run: use a "
                         "session's run",
                         grun_record_name(output->record).text);
    if (!output->ready)
        GRUN_TRY(compute(builder, &output, 1, read, options, err));
    *handle = output->handle;
    *view = output->value;
    return GRUN_OK;
}

grun_status grun_output_read(grun_output *output, const grun_call_options *options,
                             grun_result **out, grun_error *err)
{
    grun_handle *handle;
    grun_tensor view;
    GRUN_TRY(evaluate(output, true, options, &handle, &view, err));
    options = grun_builder_options(output->record->builder, options);
    if (!view.buffer)
        return grun_handle_read(handle, options, out, err);

    /* A copy, since bindings hand out a result's elements as an array that can be written. */
    GRUN_SCOPED(grun_tensor) copy = { 0 };
    GRUN_TRY(grun_tensor_copy(&copy, &view, err));
    return grun_result_of_tensor(&copy, out, err);
}

grun_status grun_output_keep(grun_output *output, const grun_call_options *options,
                             grun_handle **out, grun_error *err)
{
    grun_handle *handle;
    grun_tensor view;
    GRUN_TRY(evaluate(output, false, options, &handle, &view, err));
    if (handle) {
        *out = grun_handle_ref(handle);
        return GRUN_OK;
    }
    grun_builder *builder = output->record->builder;
    grun_array array = grun_array_of(&view);
    return grun_handle_put(builder->client, &array, grun_builder_options(builder, options), out,
                           err);
}

/* Of an output that is ready or shaped. */
static grun_spec known_spec(const grun_output *output, const char *name)
{
    grun_array array = output->handle ? grun_handle_describe(output->handle)->array
                                      : grun_array_of(&output->value);
    grun_spec spec = { name, output->dtype, array.rank };
    memcpy(spec.dims, array.dims, sizeof spec.dims);
    return spec;
}

/* Asks about the query's one output, in `graph` if that is not empty. Lets go of the lock. */
static grun_status ask(grun_builder *builder, grun_string graph, const grun_query *query,
                       const grun_call_options *options, grun_shape *out, grun_error *err)
{
    grun_session *session;
    grun_model_info *info = NULL;
    grun_builder_unlock(builder);
    grun_status status = grun_builder_borrow_session(builder, options, &session, err);
    if (status == GRUN_OK) {
        status = grun_session_describe_graph(session, graph, query, options, &info, err);
        grun_builder_return_session(builder);
    }
    grun_builder_lock(builder);
    if (status == GRUN_OK && info->output_count == 1) {
        out->rank = info->outputs->rank;
        memcpy(out->dims, info->outputs->dims, sizeof out->dims);
    }
    grun_model_info_free(info);
    return status;
}

static grun_status ask_about_pending(grun_output *output, const grun_call_options *options,
                                     grun_shape *out, grun_error *err)
{
    GRUN_SCOPED(grun_trace) trace = grun_trace_begin(output->record->builder, true);
    GRUN_TRY(grun_trace_add(&trace, output->record, err));
    GRUN_TRY(grun_trace_finish(&trace, err));
    GRUN_SCOPED_VEC GRUN_VEC(grun_spec) inputs = { 0 };
    for (size_t i = 0; i < trace.leaves.count; i++) {
        const grun_trace_leaf *leaf = &trace.leaves.items[i];
        if (leaf->fed)
            GRUN_TRY(GRUN_PUSH(&inputs, known_spec(leaf->output, leaf->alias.text), err));
    }
    grun_alias alias = grun_trace_alias(output);
    grun_query query = { inputs.items, inputs.count, (const char *[]){ alias.text }, 1 };
    grun_status status = ask(trace.builder, grun_trace_graph(&trace), &query, options, out, err);
    if (status != GRUN_OK)
        grun_trace_explain(&trace, err);
    return status;
}

grun_status grun_output_describe(grun_output *output, const grun_call_options *options,
                                 grun_spec *out, grun_error *err)
{
    grun_builder *builder = output->record->builder;
    GRUN_LOCK(builder);
    GRUN_TRY(require_tensor(output, err));
    const char *name = grun_output_spelling(output);
    if (!name)
        return grun_no_memory(err, "a name");
    if (output->ready || output->shaped) {
        *out = known_spec(output, name);
        return GRUN_OK;
    }

    options = grun_builder_options(builder, options);
    grun_shape shape = grun_shape_unknown(GRUN_UNKNOWN_RANK);
    grun_query query = { .outputs = &name, .output_count = 1 };
    GRUN_TRY(builder->mode == GRUN_MODE_GRAPH
                 ? ask(builder, (grun_string){ 0 }, &query, options, &shape, err)
                 : ask_about_pending(output, options, &shape, err));
    if (!output->ready && grun_shape_known(&shape)) {
        output->value.shape = shape;
        output->shaped = true;
    }
    *out = (grun_spec){ name, output->dtype, shape.rank };
    memcpy(out->dims, shape.dims, sizeof out->dims);
    return GRUN_OK;
}
