/* Pipelines. Each result of a step moves straight to the later feed or the fetch that awaits it,
 * and a step drops its feeds when it ends. So a tensor is never copied, and dies with its last
 * reader. */
#include "server/runtime/execution/pipeline.h"

#include <string.h>

#include "server/graph/signatures.h"
#include "server/runtime/served.h"

/* More steps than this are slow work together, however short each is. */
#define QUICK_STEPS 4

typedef struct step {
    const grun_pipeline_step *asked;
    grun_served model;
    const grun_signatures *signatures; /* NULL unless the step names one */
    GRUN_VEC(grun_feed) feeds;         /* the caller's, and then one for each link */
    GRUN_VEC(const char *) fetches;
    GRUN_VEC(grun_tensor *) destinations; /* one for each fetch */
} step;

typedef struct job {
    grun_arena arena;
    step *steps;
    size_t count;
    grun_tensor *results;
    size_t result_count;
} job;

static void drop_feeds(step *s)
{
    while (s->feeds.count)
        grun_tensor_clear(&s->feeds.items[--s->feeds.count].value);
}

static void job_clear(job *j)
{
    for (step *s = j->steps; s && s < j->steps + j->count; s++) {
        drop_feeds(s);
        grun_free(s->feeds.items);
        grun_free(s->fetches.items);
        grun_free(s->destinations.items);
        grun_served_clear(&s->model);
    }
    grun_tensors_clear(j->results, j->result_count);
    grun_arena_clear(&j->arena);
}

static grun_status blame(const step *s, grun_error *err)
{
    return grun_error_prefix(err, "step \"%.100s\"", s->asked->name);
}

/* ---- Finding the models */

static grun_status check_name(const job *j, const step *s, grun_error *err)
{
    if (!*s->asked->name || strchr(s->asked->name, '/'))
        return grun_invalid(err, "its name must not be empty or hold a \"/\"");
    for (const step *other = j->steps; other < s; other++)
        if (strcmp(other->asked->name, s->asked->name) == 0)
            return grun_invalid(err, "an earlier step has the same name");
    return GRUN_OK;
}

static grun_status pin(const job *j, step *s, grun_runtime *runtime, grun_principal principal,
                       grun_error *err)
{
    const grun_pipeline_step *asked = s->asked;
    if (*asked->session ? *asked->model || *asked->version : !*asked->model)
        return grun_invalid(err, "it needs either a model, with any version, or a session");
    if (*asked->session)
        return grun_session_find(runtime, principal, asked->session, &s->model.session, err);
    /* Steps that ask alike must agree, even if a reload comes between them. */
    for (const step *other = j->steps; other < s; other++) {
        if (strcmp(other->asked->model, asked->model) == 0 &&
            strcmp(other->asked->version, asked->version) == 0) {
            s->model = other->model;
            grun_session_ref(s->model.session);
            return GRUN_OK;
        }
    }
    grun_model_spec spec = grun_model_spec_of(asked->model, asked->version);
    return grun_served_find(runtime, &spec, &s->model, err);
}

static grun_status find_signature(step *s, grun_error *err)
{
    if (!*s->asked->signature)
        return GRUN_OK;
    s->signatures = grun_session_signatures(s->model.session);
    for (size_t i = 0; s->signatures && i < s->signatures->count; i++)
        if (strcmp(s->signatures->items[i].name, s->asked->signature) == 0)
            return GRUN_OK;
    return grun_fail(err, GRUN_NOT_FOUND, "its model has no signature \"%.100s\"",
                     s->asked->signature);
}

/* ---- Wiring */

/* Gives the step that "STEP/TENSOR" names, among those before `end`, and leaves TENSOR in `name`.
 */
static grun_status locate(const job *j, const step *end, const char **name, step **out,
                          grun_error *err)
{
    const char *slash = strchr(*name, '/');
    if (!slash)
        return grun_invalid(err, "\"%.200s\" is not of the form STEP/TENSOR", *name);
    size_t length = (size_t)(slash - *name);
    for (step *s = j->steps; s < end; s++) {
        if (strncmp(s->asked->name, *name, length) == 0 && !s->asked->name[length]) {
            *name = slash + 1;
            *out = s;
            return GRUN_OK;
        }
    }
    return grun_invalid(err, "\"%.200s\" names no %sstep", *name,
                        end < j->steps + j->count ? "earlier " : "");
}

/* Turns an alias of the step's signature into the name by which its session knows it. */
static grun_status spell(job *j, const step *s, const char **name, grun_error *err)
{
    if (!s->signatures)
        return GRUN_OK;
    const char *full = grun_arena_format(&j->arena, "%s/%s", s->asked->signature, *name);
    if (!full)
        return grun_no_memory(err, "a name");
    for (grun_side side = 0; side < GRUN_SIDES; side++)
        if (grun_map_get(&s->signatures->ports[side], full, strlen(full)))
            *name = full;
    return GRUN_OK;
}

/* The feed has no value yet. */
static grun_status add_feed(job *j, step *s, const char *name, grun_error *err)
{
    GRUN_TRY(spell(j, s, &name, err));
    return GRUN_PUSH(&s->feeds, (grun_feed){ name }, err);
}

static grun_status add_fetch(job *j, step *s, const char *name, grun_tensor *destination,
                             grun_error *err)
{
    GRUN_TRY(spell(j, s, &name, err));
    GRUN_TRY(GRUN_PUSH(&s->destinations, destination, err));
    return GRUN_PUSH(&s->fetches, name, err);
}

/* Checks the step's links and, if anything is wanted of it, asks earlier steps for their sources.
 */
static grun_status add_links(job *j, step *s, grun_error *err)
{
    /* At once, so that the feeds stay where their sources expect them. */
    GRUN_TRY(GRUN_RESERVE(&s->feeds, s->asked->link_count, err));
    for (size_t i = 0; i < s->asked->link_count; i++) {
        grun_link link = s->asked->links[i];
        step *source;
        GRUN_TRY(locate(j, s, &link.source, &source, err));
        if (!s->fetches.count)
            continue;
        GRUN_TRY(add_feed(j, s, link.name, err));
        GRUN_TRY(add_fetch(j, source, link.source, &s->feeds.items[s->feeds.count - 1].value, err));
    }
    return GRUN_OK;
}

static grun_status wire(job *j, const grun_run *run, grun_error *err)
{
    step *s, *end = j->steps + j->count;
    for (size_t i = 0; i < run->feed_count; i++) {
        const char *name = run->feeds[i].name;
        GRUN_TRY(locate(j, end, &name, &s, err));
        GRUN_TRY(add_feed(j, s, name, err));
        s->feeds.items[s->feeds.count - 1].value = grun_tensor_ref(&run->feeds[i].value);
    }
    for (size_t i = 0; i < run->fetch_count; i++) {
        const char *name = run->fetches[i];
        GRUN_TRY(locate(j, end, &name, &s, err));
        GRUN_TRY(add_fetch(j, s, name, &j->results[i], err));
    }
    for (size_t i = j->count; i--;)
        if (add_links(j, &j->steps[i], err) != GRUN_OK)
            return blame(&j->steps[i], err);
    return GRUN_OK;
}

/* ---- Running */

static grun_status run_step(job *j, step *s, grun_run run, grun_error *err)
{
    for (size_t i = 0; i < s->feeds.count; i++)
        if (s->feeds.items[i].value.dtype == GRUN_NO_DTYPE)
            return grun_invalid(err, "feed \"%.200s\" is linked to an op, which has no value",
                                s->feeds.items[i].name);
    grun_tensor *values = GRUN_ARENA_NEW(&j->arena, grun_tensor, s->fetches.count);
    if (!values)
        return grun_no_memory(err, "the results");
    run.feeds = s->feeds.items;
    run.feed_count = s->feeds.count;
    run.fetches = s->fetches.items;
    run.fetch_count = s->fetches.count;
    GRUN_TRY(grun_session_run(s->model.session, &run, values, err));
    for (size_t i = 0; i < s->fetches.count; i++)
        *s->destinations.items[i] = values[i];
    drop_feeds(s);
    return GRUN_OK;
}

grun_status grun_pipeline_check_size(size_t count, grun_error *err)
{
    if (!count || count > GRUN_MAX_PIPELINE_STEPS)
        return grun_invalid(err, "a pipeline has from 1 to %d steps, not %zu",
                            GRUN_MAX_PIPELINE_STEPS, count);
    return GRUN_OK;
}

grun_status grun_pipeline_run(grun_runtime *runtime, grun_principal principal,
                              const grun_pipeline *pipeline, const grun_run *run,
                              grun_tensor *results, grun_error *err)
{
    GRUN_TRY(grun_pipeline_check_size(pipeline->count, err));
    GRUN_SCOPED(job) j = { .count = pipeline->count };
    j.steps = GRUN_ARENA_NEW(&j.arena, step, j.count);
    j.results = GRUN_ARENA_NEW(&j.arena, grun_tensor, run->fetch_count);
    if (!j.steps || !j.results)
        return grun_no_memory(err, "the pipeline");
    j.result_count = run->fetch_count;

    for (size_t i = 0; i < j.count; i++) {
        step *s = &j.steps[i];
        s->asked = &pipeline->steps[i];
        if (check_name(&j, s, err) != GRUN_OK || pin(&j, s, runtime, principal, err) != GRUN_OK ||
            find_signature(s, err) != GRUN_OK)
            return blame(s, err);
    }
    GRUN_TRY(wire(&j, run, err));
    if (j.count > QUICK_STEPS)
        grun_run_is_slow(run);
    for (step *s = j.steps; s < j.steps + j.count; s++)
        if (s->fetches.count && run_step(&j, s, *run, err) != GRUN_OK)
            return blame(s, err);

    for (size_t i = 0; i < run->fetch_count; i++)
        results[i] = j.results[i];
    j.result_count = 0;
    return GRUN_OK;
}
