/* Sessions, and the ways to run them. */
#ifndef GRAPHRUN_SESSION_H
#define GRAPHRUN_SESSION_H

#include "results.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Sessions */

/* A graph on the daemon. */
typedef struct grun_session grun_session;

/* Sends a serialized TensorFlow GraphDef or ONNX model. No bytes make an empty session. */
GRUN_MUST_CHECK grun_status grun_session_load(grun_client *client, const void *graph,
                                              size_t size_bytes, const grun_call_options *options,
                                              grun_session **out, grun_error *err);

/* Uploads a model, with the files that belong to it: a GraphDef, SavedModel, ONNX model or TF.js
 * layers model. `path` is its main file, which may be a pipe; its folder; or a folder of numbered
 * versions, which stands for the latest. */
GRUN_MUST_CHECK grun_status grun_session_load_file(grun_client *client, const char *path,
                                                   const grun_call_options *options,
                                                   grun_session **out, grun_error *err);

/* A session on a model that the daemon serves, whose plans and variables it shares with all such
 * sessions. It cannot be extended, and closing it unloads nothing. */
GRUN_MUST_CHECK grun_status grun_session_open_model(grun_client *client, const char *name,
                                                    const grun_call_options *options,
                                                    grun_session **out, grun_error *err);

/* Adds all the nodes of a GraphDef, or none. Their inputs may be nodes that the session has. */
GRUN_MUST_CHECK grun_status grun_session_extend(grun_session *session, const void *graph,
                                                size_t size_bytes, const grun_call_options *options,
                                                grun_error *err);

/* Handles that its runs made stay valid. */
void grun_session_close(grun_session *session);

/* A value in place of any tensor of the graph. */
typedef struct grun_feed {
    const char *name;    /* "node:1", or "node" for its first output */
    grun_array array;    /* sent from where it lies, so it must not change during the run */
    grun_handle *handle; /* if not NULL, used instead of the array */
    bool consume;        /* releases the handle's tensor if the run succeeds */
} grun_feed;

/* What a run is to return: a leaf, which has a name, or a list, tuple or dict of fetches. They nest
 * up to 32 deep. */
typedef struct grun_fetch {
    /* "node:1" is a tensor and "^node" an op. "node" is its first output, or the op if it has none.
     */
    const char *name;
    bool keep;       /* asks for a handle in place of the array */
    const char *key; /* of an item of a dict */
    grun_kind kind;  /* if there is no name: GRUN_KIND_LIST, _TUPLE or _DICT */
    const struct grun_fetch *items;
    size_t count;
    /* If set, a leaf's numbers are received here, and the result's array points here. If they do
     * not fit, or are strings, the call fails after the graph has run. */
    void *into;
    size_t into_bytes;
} grun_fetch;

/* Each fills in `kind`, `items` and `count`: `{ .key = "taps", GRUN_LIST({ .name = "a" }) }`. */
#define GRUN_LIST(...) GRUN_ITEMS_(GRUN_KIND_LIST, __VA_ARGS__)
#define GRUN_TUPLE(...) GRUN_ITEMS_(GRUN_KIND_TUPLE, __VA_ARGS__)
#define GRUN_DICT(...) GRUN_ITEMS_(GRUN_KIND_DICT, __VA_ARGS__)
#define GRUN_ITEMS_(of_kind, ...)                                    \
    .kind = (of_kind), .items = (const grun_fetch[]){ __VA_ARGS__ }, \
    .count = sizeof((const grun_fetch[]){ __VA_ARGS__ }) / sizeof(grun_fetch)

/* Computes what `fetch` needs and no more, and answers in the same structure. Feeds and results may
 * be of any size. The session stays usable after a failure. */
GRUN_MUST_CHECK grun_status grun_session_run(grun_session *session, const grun_feed *feeds,
                                             size_t feed_count, const grun_fetch *fetch,
                                             const grun_call_options *options, grun_result **out,
                                             grun_error *err);

/* ---- Partial runs
 *
 * One run that is fed and fetched in steps, so that a later feed can depend on an earlier result.
 * No node runs twice. */

typedef struct grun_partial grun_partial;

/* Takes the names of all that the steps will feed and fetch. The daemon holds the values that later
 * steps need until all those names are used, a step fails while computing, the partial run or its
 * session is closed, or no step has come for the client's `idle_ms`. */
GRUN_MUST_CHECK grun_status grun_partial_open(grun_session *session, const char *const *feeds,
                                              size_t feed_count, const char *const *fetches,
                                              size_t fetch_count, const grun_call_options *options,
                                              grun_partial **out, grun_error *err);

/* One step, as grun_session_run(). An empty list as the fetch only feeds. A step is refused, and
 * changes nothing, if it uses a name that was not declared or that an earlier step used, or needs a
 * feed that is yet to come. */
GRUN_MUST_CHECK grun_status grun_partial_run(grun_partial *partial, const grun_feed *feeds,
                                             size_t feed_count, const grun_fetch *fetch,
                                             const grun_call_options *options, grun_result **out,
                                             grun_error *err);

void grun_partial_close(grun_partial *partial);

/* ---- Pipelines */

typedef struct grun_step_link {
    const char *name;   /* of a tensor to feed */
    const char *source; /* "STEP/NAME": any tensor of an earlier step */
} grun_step_link;

typedef struct grun_step_spec {
    const char *name;            /* with no "/" */
    const char *model, *version; /* a served model; a number, a label, or NULL for the latest */
    const char *signature;       /* or NULL for the default */
    grun_session *session;       /* in place of a model */
    const grun_step_link *links;
    size_t link_count;
} grun_step_spec;

/* As grun_session_run(), over up to 64 models in one request. Feeds and fetches are "STEP/NAME". */
GRUN_MUST_CHECK grun_status grun_client_run_pipeline(grun_client *client,
                                                     const grun_step_spec *steps, size_t step_count,
                                                     const grun_feed *feeds, size_t feed_count,
                                                     const grun_fetch *fetch,
                                                     const grun_call_options *options,
                                                     grun_result **out, grun_error *err);

/* ---- Runs in the background */

typedef struct grun_future grun_future;

/* Starts grun_session_run() on a thread of its own. The options are copied. The session, the feeds
 * and the fetches, with all that they point to, are borrowed until the run is done. Then `on_done`,
 * unless it is NULL, is called on that thread with the options' context; it must not finish the
 * future. */
GRUN_MUST_CHECK grun_status grun_session_start(grun_session *session, const grun_feed *feeds,
                                               size_t feed_count, const grun_fetch *fetch,
                                               const grun_call_options *options,
                                               void (*on_done)(void *context), grun_future **out,
                                               grun_error *err);

/* Whether the run is done, after waiting up to this long for it. */
bool grun_future_wait(grun_future *future, int64_t timeout_ms);

/* Does not wait. The run ends as GRUN_CANCELLED, unless it ends otherwise first. */
void grun_future_cancel(grun_future *future);

/* Waits for the run, gives its outcome, and frees the future. Call it once for every future. */
GRUN_MUST_CHECK grun_status grun_future_finish(grun_future *future, grun_result **out,
                                               grun_error *err);

/* ---- Sessions as models
 *
 * A GraphDef's inputs are its placeholders that have no default, in the order of the graph. Its
 * outputs are the first tensors of the nodes that nothing reads, constants and inputs apart. */

typedef struct grun_node_info {
    const char *name, *op;
    const char *const *inputs; /* "node:1", and then "^node" */
    size_t input_count;
    const grun_spec *outputs; /* none if the op is not supported */
    size_t output_count;
    bool supported;
    bool needed;       /* by the run in the query */
    const char *error; /* why any run that needs the node would fail, or NULL */
} grun_node_info;

typedef struct grun_model_info {
    const grun_spec *inputs, *outputs;
    const grun_node_info *nodes; /* each after those that it reads, but for loops */
    size_t input_count, output_count, node_count;
} grun_model_info;

void grun_model_info_free(grun_model_info *info);

typedef struct grun_query {
    /* What is known of the feeds. Those with no name are all the declared inputs, in order. An
     * unknown dtype or rank is the declared one, as is everything about an input that is left out.
     */
    const grun_spec *inputs;
    size_t input_count;
    const char *const *outputs; /* any tensors; NULL for the declared outputs */
    size_t output_count;
    bool nodes; /* asks for every node of the graph too */
} grun_query;

/* Works out dtypes and shapes on the daemon, and runs nothing. The answer has the declared inputs,
 * and the query's outputs. A NULL query is an empty one. If the query gives inputs or outputs,
 * shapes that clash on the way are an error, unless it asks for the nodes. */
GRUN_MUST_CHECK grun_status grun_session_describe(grun_session *session, const grun_query *query,
                                                  const grun_call_options *options,
                                                  grun_model_info **out, grun_error *err);

/* Runs a model, and gives a list of arrays. Inputs with no name are all the declared ones, in
 * order. `outputs` are any tensors, or NULL for the declared ones. An empty list of outputs, a
 * wrong number of inputs, and a missing input that the outputs need are each refused by name. */
GRUN_MUST_CHECK grun_status grun_session_execute(grun_session *session, const grun_feed *inputs,
                                                 size_t input_count, const char *const *outputs,
                                                 size_t output_count,
                                                 const grun_call_options *options,
                                                 grun_result **out, grun_error *err);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
