/* Between TensorFlow's messages and a run of the runtime. */
#include "server/api/master/step.h"

#include <stdio.h>
#include <string.h>

#include "common/rpc/tensorflow.h"
#include "server/runtime/execution/partial.h"

/* Encoding this many strings is slow work. */
#define MANY_STRINGS 4096

/* Spells the node in `name` with a prefix and a suffix. NULL if memory is refused. */
static const char *respell(grun_arena *arena, const char *prefix, const char *name,
                           const char *suffix)
{
    size_t length = strcspn(name, ":");
    char *text = GRUN_ARENA_NEW(arena, char, strlen(prefix) + length + strlen(suffix) + 1);
    if (text)
        stpcpy(mempcpy(stpcpy(text, prefix), name, length), suffix);
    return text;
}

grun_status grun_goals_read(grun_name_list fetches, grun_name_list targets, grun_arena *arena,
                            grun_goals *out, grun_error *err)
{
    size_t count = fetches.count + targets.count;
    const char **names = GRUN_ARENA_NEW(arena, const char *, count);
    if (!names)
        return grun_no_memory(err, "fetches");
    for (size_t i = 0; i < count; i++) {
        bool is_target = i >= fetches.count;
        const char *name = is_target ? targets.items[i - fetches.count] : fetches.items[i];
        if (is_target)
            names[i] = respell(arena, *name == '^' ? "" : "^", name, "");
        else if (*name == '^')
            return grun_invalid(err, "fetch \"%s\" is not a tensor", name);
        else
            names[i] = respell(arena, "", name, strchr(name, ':') ? strchr(name, ':') : ":0");
        if (!names[i])
            return grun_no_memory(err, "fetches");
    }
    *out = (grun_goals){ names, count, fetches.count };
    return GRUN_OK;
}

void grun_master_step_clear(grun_master_step *step)
{
    for (size_t i = 0; i < step->feeds.count; i++)
        grun_tensor_clear(&step->feeds.items[i].value);
    grun_free(step->feeds.items);
    grun_tensors_clear(step->results, step->result_count);
    grun_trace_clear(&step->trace);
    grun_step_handles_clear(&step->handles);
    grun_master_session_clear(&step->session);
}

grun_status grun_step_begin(grun_master_step *step, grun_call *call, const char *session,
                            int64_t request_id, grun_error *err)
{
    step->call = call;
    GRUN_TRY(grun_master_admit(call, request_id, err));
    GRUN_TRY(grun_master_find(call, session, &step->session, err));
    step->handles = (grun_step_handles){ grun_master_runtime(call), call->principal,
                                         step->session.state->session.text, grun_caller_of(call) };
    return GRUN_OK;
}

static grun_status read_feed(grun_master_step *step, const Tensorflow__TensorProto *message,
                             grun_tensor *out, grun_error *err)
{
    if (!message)
        return grun_invalid(err, "has no tensor");
    if (message->dtype != GRUN_TF_RESOURCE) {
        if (!message->tensor_content.len)
            grun_call_slow(step->call);
        return grun_tf_tensor_read(message, out, err);
    }
    /* Python sends a TensorHandle as a resource, whatever the type of the tensor that it feeds. */
    const Tensorflow__ResourceHandleProto *resource;
    GRUN_TRY(grun_tf_resource_read(message, &step->call->outgoing.arena, &resource, err));
    if (strcmp(resource->container, "TensorHandle") != 0)
        return grun_invalid(err, "the resource \"%s\" is not a tensor handle", resource->name);
    grun_keeper keeper = grun_step_handles_keeper(&step->handles);
    return keeper.read(keeper.context, (grun_string){ resource->name, strlen(resource->name) }, out,
                       err);
}

grun_status grun_step_feed(grun_master_step *step, const char *name,
                           const Tensorflow__TensorProto *message, grun_error *err)
{
    GRUN_TRY(GRUN_RESERVE(&step->feeds, 1, err));
    grun_feed feed = { name };
    if (read_feed(step, message, &feed.value, err) != GRUN_OK)
        return grun_error_prefix(err, "feed \"%s\"", name);
    step->feeds.items[step->feeds.count++] = feed;
    return GRUN_OK;
}

static grun_status execute(grun_master_step *step, const grun_run *run, grun_error *err)
{
    if (!step->partial_run)
        return grun_session_run(step->session.runs, run, step->results, err);
    grun_partial_name partial = { grun_master_runtime(step->call), step->call->principal,
                                  step->session.runs, step->partial_run };
    return grun_partial_step(&partial, run, step->results, err);
}

grun_status grun_step_run(grun_master_step *step, const grun_goals *goals,
                          const Tensorflow__RunOptions *options, grun_error *err)
{
    grun_arena *arena = &step->call->outgoing.arena;
    step->results = GRUN_ARENA_NEW(arena, grun_tensor, goals->count);
    if (!step->results)
        return grun_no_memory(err, "the results");
    step->result_count = goals->count;

    grun_stop stop = grun_tf_run_stop(options, step->session.state->timeout_ms, &step->call->stop);
    grun_keeper keeper = grun_step_handles_keeper(&step->handles);
    grun_run run = {
        .feeds = step->feeds.items,
        .feed_count = step->feeds.count,
        .fetches = goals->names,
        .fetch_count = goals->count,
        .trace = options && options->trace_level ? &step->trace : NULL,
        .stop = &stop,
        .keeper = &keeper,
        .on_slow = grun_call_slow,
        .context = step->call,
    };
    GRUN_TRY(execute(step, &run, err));
    if (!run.trace)
        return GRUN_OK;
    grun_call_slow(step->call);
    return grun_tf_run_metadata(run.trace, arena, &step->metadata, err);
}

grun_status grun_step_result(grun_master_step *step, size_t fetch, Tensorflow__TensorProto **out,
                             grun_error *err)
{
    const grun_tensor *result = &step->results[fetch];
    if (result->dtype == GRUN_STRING && grun_tensor_count(result) >= MANY_STRINGS)
        grun_call_slow(step->call);
    return grun_tf_tensor_write(result, &step->call->outgoing, out, err);
}

/* Adds the tag by which Python finds the op that an error blames, and shows where it was made. */
static void tag_node(grun_error *err)
{
    char name[512], tag[sizeof name + 16];
    int end = 0;
    if (sscanf(err->message, "node \"%511[^\"]\" (%n", name, &end) != 1 || !end)
        return;
    size_t length = (size_t)snprintf(tag, sizeof tag, " [[{{node %s}}]]", name);
    /* Makes room, at the start of a character. */
    size_t cut = GRUN_MIN(strlen(err->message), sizeof err->message - 1 - length);
    while ((err->message[cut] & 0xc0) == 0x80)
        cut--;
    memcpy(err->message + cut, tag, length + 1);
}

grun_status grun_step_fail(grun_master_step *step, grun_error *err)
{
    grun_step_handles_undo(&step->handles);
    tag_node(err);
    return err->status;
}
