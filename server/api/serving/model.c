/* Choosing a signature, checking a request's names against it, and running. */
#include "server/api/serving/model.h"

#include <string.h>

#include "server/compile/lowering/dialect.h"

static const char *const side_words[GRUN_SIDES] = { "input", "output" };

static void unref_session(void *session)
{
    grun_session_unref(session);
}

grun_serving_model grun_serving_model_of(const char *name, int64_t version, grun_session *session,
                                         grun_arena *arena)
{
    static const grun_signatures none;
    const grun_signatures *all = grun_session_signatures(session);
    return (grun_serving_model){ name, version, session, all ? all : &none, arena };
}

grun_status grun_serving_find(grun_runtime *runtime, const grun_model_spec *spec, grun_arena *arena,
                              grun_serving_model *out, grun_error *err)
{
    grun_served served;
    if (grun_served_find(runtime, spec, &served, err) != GRUN_OK) {
        if (spec->label && *spec->label)
            err->status = GRUN_INVALID_ARGUMENT;
        return err->status;
    }
    GRUN_TRY(grun_arena_defer(arena, unref_session, served.session, err));
    *out = grun_serving_model_of(spec->name, served.version, served.session, arena);
    return GRUN_OK;
}

grun_status grun_serving_signature(const grun_serving_model *model, const char *name,
                                   const grun_model_signature **out, grun_error *err)
{
    const grun_signatures *all = model->signatures;
    const grun_model_signature *found = *name ? NULL : all->chosen;
    for (size_t i = 0; !found && i < all->count; i++)
        if (strcmp(all->items[i].name, name) == 0)
            found = &all->items[i];
    if (found) {
        *out = found;
        return GRUN_OK;
    }
    grun_error_set(err, GRUN_FAILED_PRECONDITION, "model \"%.100s\" has no signature \"%.100s\"",
                   model->name, *name ? name : "serving_default");
    for (size_t i = 0; i < all->count; i++)
        grun_error_append(err, "%s \"%.100s\"", i ? "," : "; it has", all->items[i].name);
    return GRUN_FAILED_PRECONDITION;
}

const grun_port *grun_serving_port(const grun_model_signature *signature, grun_side side,
                                   const char *alias)
{
    const grun_ports *ports = &signature->sides[side];
    for (size_t i = 0; i < ports->count; i++)
        if (strcmp(ports->items[i].alias, alias) == 0)
            return &ports->items[i];
    return NULL;
}

static grun_status refuse_alias(const grun_model_signature *signature, grun_side side,
                                const char *alias, grun_error *err)
{
    const grun_ports *ports = &signature->sides[side];
    grun_error_set(err, GRUN_INVALID_ARGUMENT, "signature \"%.100s\" has no %s \"%.100s\"",
                   signature->name, side_words[side], alias);
    for (size_t i = 0; i < ports->count; i++)
        grun_error_append(err, "%s \"%.100s\"", i ? "," : "; it has", ports->items[i].alias);
    return GRUN_INVALID_ARGUMENT;
}

grun_status grun_serving_spell(const grun_serving_model *model,
                               const grun_model_signature *signature, grun_side side,
                               const char *alias, const char **out, grun_error *err)
{
    if (!grun_serving_port(signature, side, alias))
        return refuse_alias(signature, side, alias, err);
    *out = signature == model->signatures->chosen
               ? alias
               : grun_arena_format(model->arena, "%s/%s", signature->name, alias);
    return *out ? GRUN_OK : grun_no_memory(err, "a name");
}

static void clear_outputs(void *object)
{
    grun_serving_outputs *outputs = object;
    grun_tensors_clear(outputs->values, outputs->count);
}

/* TensorFlow Serving holds no feed to the shape that its graph declares. If this run needs the same
 * leniency, says why. */
static bool contradicts_shapes(const grun_serving_model *model, const grun_run *run,
                               grun_error *why)
{
    const grun_graph *graph = grun_session_lock_graph(model->session);
    bool found = false, is_tensorflow = strcmp(grun_graph_dialect(graph)->name, "tensorflow") == 0;
    for (size_t i = 0; is_tensorflow && !found && i < run->feed_count; i++) {
        grun_feed outline = { run->feeds[i].name, { .shape = run->feeds[i].value.shape } };
        grun_edge edge;
        if (grun_graph_look_up(graph, outline.name, GRUN_FED, &edge, why) != GRUN_OK ||
            edge.output == GRUN_CONTROL)
            break;
        edge.output = GRUN_MAX(edge.output, 0);
        found = grun_feed_expect(graph, &outline, edge, why) != GRUN_OK;
        if (found)
            grun_error_prefix(why, "input \"%.100s\"", outline.name);
    }
    grun_session_unlock_graph(model->session);
    return found;
}

grun_status grun_serving_run(const grun_serving_model *model, const grun_run *run,
                             grun_serving_outputs *out, grun_error *err)
{
    grun_serving_outputs *outputs = GRUN_ARENA_NEW(model->arena, grun_serving_outputs, 1);
    grun_tensor *values = GRUN_ARENA_NEW(model->arena, grun_tensor, run->fetch_count);
    if (!outputs || !values)
        return grun_no_memory(err, "the results");
    *outputs = (grun_serving_outputs){ run->fetches, values, run->fetch_count };
    GRUN_TRY(grun_arena_defer(model->arena, clear_outputs, outputs, err));
    grun_run lenient = *run;
    grun_error why;
    lenient.ignores_declared_shapes = contradicts_shapes(model, run, &why);
    grun_status status = grun_session_run(model->session, &lenient, values, err);
    if (status == GRUN_INVALID_ARGUMENT && lenient.ignores_declared_shapes)
        grun_error_prefix(err, "%s", why.message);
    GRUN_TRY(status);
    *out = *outputs;
    return GRUN_OK;
}

static bool is_fed(const grun_run *run, const char *alias)
{
    for (size_t i = 0; i < run->feed_count; i++)
        if (strcmp(run->feeds[i].name, alias) == 0)
            return true;
    return false;
}

/* Replaces the run's feeds with ones that the session knows by name. */
static grun_status spell_feeds(const grun_serving_model *model,
                               const grun_model_signature *signature, grun_run *run,
                               grun_error *err)
{
    const grun_ports *inputs = &signature->sides[GRUN_FED];
    size_t count = run->feed_count;
    grun_feed *feeds = GRUN_ARENA_NEW(model->arena, grun_feed, count + inputs->count);
    if (!feeds)
        return grun_no_memory(err, "the inputs");
    for (size_t i = 0; i < count; i++) {
        feeds[i] = run->feeds[i];
        GRUN_TRY(
            grun_serving_spell(model, signature, GRUN_FED, feeds[i].name, &feeds[i].name, err));
    }
    for (size_t i = 0; i < inputs->count; i++) {
        const grun_port *input = &inputs->items[i];
        if (is_fed(run, input->alias))
            continue;
        if (!input->fallback)
            return grun_invalid(err, "input \"%.100s\" of signature \"%.100s\" is missing",
                                input->alias, signature->name);
        feeds[count].value = *input->fallback;
        GRUN_TRY(grun_serving_spell(model, signature, GRUN_FED, input->alias, &feeds[count++].name,
                                    err));
    }
    run->feed_count = count;
    run->feeds = feeds;
    return GRUN_OK;
}

static grun_status spell_fetch(const grun_serving_model *model,
                               const grun_model_signature *signature, const char *name,
                               const char **out, grun_error *err)
{
    if (grun_serving_port(signature, GRUN_FETCHED, name))
        return grun_serving_spell(model, signature, GRUN_FETCHED, name, out, err);
    grun_edge edge;
    grun_status found =
        grun_graph_resolve(grun_session_lock_graph(model->session), name, &edge, err);
    grun_session_unlock_graph(model->session);
    if (found != GRUN_OK || edge.output == GRUN_CONTROL)
        return refuse_alias(signature, GRUN_FETCHED, name, err);
    /* With its number, since the bare name of an op that has no output would run it. */
    edge.output = GRUN_MAX(edge.output, 0);
    *out = grun_edge_spelling(model->arena, edge);
    return *out ? GRUN_OK : grun_no_memory(err, "a name");
}

static grun_status spell_fetches(const grun_serving_model *model,
                                 const grun_model_signature *signature, grun_run *run,
                                 grun_error *err)
{
    const char **fetches = GRUN_ARENA_NEW(model->arena, const char *, run->fetch_count);
    if (!fetches)
        return grun_no_memory(err, "the outputs");
    GRUN_SCOPED(grun_map) seen = { 0 };
    for (size_t i = 0; i < run->fetch_count; i++) {
        const char *name = run->fetches[i];
        if (grun_map_get(&seen, name, strlen(name)))
            return grun_invalid(err, "output \"%.100s\" is asked for twice", name);
        if (i + 1 < run->fetch_count)
            GRUN_TRY(grun_map_put(&seen, name, strlen(name), fetches, err));
        GRUN_TRY(spell_fetch(model, signature, name, &fetches[i], err));
    }
    run->fetches = fetches;
    return GRUN_OK;
}

static grun_status fetch_all(const grun_ports *outputs, grun_arena *arena, grun_run *run,
                             grun_error *err)
{
    const char **aliases = GRUN_ARENA_NEW(arena, const char *, outputs->count);
    if (!aliases)
        return grun_no_memory(err, "the outputs");
    for (size_t i = 0; i < outputs->count; i++)
        aliases[i] = outputs->items[i].alias;
    run->fetches = aliases;
    run->fetch_count = outputs->count;
    return GRUN_OK;
}

grun_status grun_serving_predict(const grun_serving_model *model,
                                 const grun_model_signature *signature, const grun_run *run,
                                 grun_serving_outputs *out, grun_error *err)
{
    grun_run spelt = *run;
    if (!spelt.fetch_count)
        GRUN_TRY(fetch_all(&signature->sides[GRUN_FETCHED], model->arena, &spelt, err));
    const char *const *names = spelt.fetches;
    GRUN_TRY(spell_feeds(model, signature, &spelt, err));
    GRUN_TRY(spell_fetches(model, signature, &spelt, err));
    GRUN_TRY(grun_serving_run(model, &spelt, out, err));
    out->names = names;
    return GRUN_OK;
}
