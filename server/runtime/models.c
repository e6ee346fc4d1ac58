/* Turning a model's files into a session. */
#include "server/runtime/models.h"

#include <errno.h>
#include <string.h>

#include "server/compile/lowering/dialect.h"
#include "server/graph/signatures.h"

#define WARM_UP_MS 10000
#define MOST_WARM_UP_ELEMENTS (1 << 24) /* in one input */

grun_status grun_model_load(grun_runtime *runtime, const grun_files *files, const char *path,
                            const grun_session_options *options, const grun_stop *stop,
                            grun_missing_files *missing, grun_session **out, grun_error *err)
{
    GRUN_SCOPED(grun_model_draft) draft = { 0 };
    GRUN_TRY(grun_model_read(files, path, stop, missing, &draft, err));
    GRUN_AUTO(grun_session) session = NULL;
    GRUN_TRY(grun_session_new(runtime, &draft.graph, options, &session, err));
    for (const grun_setup *setup = draft.setups; setup < draft.setups + draft.setup_count;
         setup++) {
        grun_run run = { setup->feeds, setup->feed_count, &setup->target, 1,
                         .stop = stop, .files = files };
        GRUN_SCOPED(grun_tensor) nothing = { 0 };
        if (grun_session_run(session, &run, &nothing, err) != GRUN_OK)
            return grun_error_prefix(err, "%s", setup->purpose);
    }
    *out = GRUN_MOVE(session);
    return GRUN_OK;
}

grun_status grun_model_files(const char *path, grun_model_home *home, grun_files **out,
                             grun_error *err)
{
    if (!grun_model_home_find(path, home))
        return grun_fail(err, errno == ENOENT ? GRUN_NOT_FOUND : GRUN_FAILED_PRECONDITION, "%m");
    GRUN_AUTO(grun_files) files = NULL;
    GRUN_TRY(grun_files_on_disk(home->folder, GRUN_READ_ONLY, &files, err));
    GRUN_TRY(grun_files_allow_blobs(files, home->blobs, err));
    *out = GRUN_MOVE(files);
    return GRUN_OK;
}

static grun_status ports_of(const grun_tensor_spec *tensors, size_t count, grun_arena *arena,
                            grun_ports *out, grun_error *err)
{
    *out = (grun_ports){ GRUN_ARENA_NEW(arena, grun_port, count), count };
    if (!out->items)
        return grun_no_memory(err, "a signature");
    for (size_t i = 0; i < count; i++)
        out->items[i] =
            (grun_port){ tensors[i].name, tensors[i].name, tensors[i].dtype, tensors[i].shape };
    return GRUN_OK;
}

/* Serving protocols need a signature. A bare graph gets the inputs and outputs that a survey finds.
 */
static grun_status ensure_signature(grun_session *session, const grun_stop *stop, grun_error *err)
{
    const grun_graph *graph = grun_session_lock_graph(session);
    GRUN_SCOPED(grun_graph_draft) draft = { grun_graph_dialect(graph) };
    bool has_some = grun_graph_signatures(graph);
    grun_session_unlock_graph(session);
    grun_survey survey;
    if (has_some ||
        grun_session_survey(session, &(grun_temporary){ 0 }, &(grun_question){ .stop = stop },
                            &draft.arena, &survey, err) != GRUN_OK)
        return grun_stop_check(stop, err);

    grun_signatures *all = grun_signatures_single(&draft.arena);
    if (!all)
        return grun_no_memory(err, "a signature");
    all->is_inferred = true;
    grun_model_signature *only = all->items;
    GRUN_TRY(
        ports_of(survey.inputs, survey.input_count, &draft.arena, &only->sides[GRUN_FED], err));
    GRUN_TRY(ports_of(survey.outputs, survey.output_count, &draft.arena, &only->sides[GRUN_FETCHED],
                      err));
    GRUN_TRY(grun_signatures_index(all, &draft.arena, err));
    draft.signatures = all;
    return grun_session_extend(session, &draft, GRUN_ANY_VERSION, &(int64_t){ 0 }, err);
}

grun_status grun_model_load_from_disk(grun_runtime *runtime, const char *path,
                                      const grun_stop *stop, grun_session **out, grun_error *err)
{
    grun_model_home home;
    GRUN_AUTO(grun_files) files = NULL;
    GRUN_TRY(grun_model_files(path, &home, &files, err));
    GRUN_AUTO(grun_session) session = NULL;
    GRUN_TRY(grun_model_load(runtime, files, home.name, &(grun_session_options){ 0 }, stop, NULL,
                             &session, err));
    GRUN_TRY(ensure_signature(session, stop, err));
    *out = GRUN_MOVE(session);
    return GRUN_OK;
}

/* Each unknown dimension is 1. The arena holds the elements. */
static grun_status feed_zeros(const grun_port *port, grun_arena *arena, grun_feed *out,
                              grun_error *err)
{
    grun_shape shape = port->shape;
    if (port->dtype == GRUN_NO_DTYPE || shape.rank == GRUN_UNKNOWN_RANK)
        return grun_invalid(err, "an input's type or rank is unknown");
    double count = 1;
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = shape.dims[i] == GRUN_UNKNOWN_DIM ? 1 : shape.dims[i];
        count *= (double)shape.dims[i];
    }
    if (count > MOST_WARM_UP_ELEMENTS || grun_dtype_is_object(port->dtype))
        return grun_invalid(err, "an input is too large, or not data");
    GRUN_SCOPED(grun_tensor) zeros = { 0 };
    GRUN_TRY(grun_tensor_init(&zeros, port->dtype, &shape, err));
    memset(zeros.data, 0, grun_tensor_bytes(&zeros));
    for (size_t i = 0; port->dtype == GRUN_STRING && i < grun_tensor_count(&zeros); i++)
        ((grun_string *)zeros.data)[i].data = "";
    *out = (grun_feed){ port->alias, zeros };
    return grun_arena_hold(arena, zeros.buffer, err);
}

static grun_status rehearse(grun_session *session, const grun_model_signature *signature,
                            const grun_stop *stop, grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    const grun_ports *in = &signature->sides[GRUN_FED], *out = &signature->sides[GRUN_FETCHED];
    grun_feed *feeds = GRUN_ARENA_NEW(&arena, grun_feed, in->count);
    const char **fetches = GRUN_ARENA_NEW(&arena, const char *, out->count);
    grun_tensor *results = GRUN_ARENA_NEW(&arena, grun_tensor, out->count);
    if (!feeds || !fetches || !results)
        return grun_no_memory(err, "warming up");
    for (size_t i = 0; i < in->count; i++)
        GRUN_TRY(feed_zeros(&in->items[i], &arena, &feeds[i], err));
    for (size_t i = 0; i < out->count; i++)
        fetches[i] = out->items[i].alias;
    grun_run run = { feeds, in->count, fetches, out->count, .stop = stop, .is_rehearsal = true };
    GRUN_TRY(grun_session_run(session, &run, results, err));
    grun_tensors_clear(results, out->count);
    return GRUN_OK;
}

void grun_model_warm(grun_session *session, const grun_stop *stop)
{
    const grun_signatures *signatures = grun_session_signatures(session);
    grun_stop limit = { .deadline_ms = grun_now_ms() + WARM_UP_MS, .parent = stop };
    grun_error ignored;
    if (signatures && signatures->chosen)
        GRUN_IGNORE(rehearse(session, signatures->chosen, &limit, &ignored));
}
