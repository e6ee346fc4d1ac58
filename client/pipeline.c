/* Pipelines: runs whose subject is a list of steps. */
#include "client/run.h"

static char *or_empty(const char *text)
{
    return (char *)(text ? text : "");
}

static grun_status write_links(const grun_step_spec *step, grun_arena *arena,
                               Graphrun__PipelineStep *out, grun_error *err)
{
    out->links =
        grun_messages_new(arena, &graphrun__pipeline_step__link__descriptor, step->link_count);
    if (!out->links)
        return grun_no_memory(err, "the pipeline");
    out->n_links = step->link_count;
    for (size_t i = 0; i < step->link_count; i++) {
        out->links[i]->name = or_empty(step->links[i].name);
        out->links[i]->source = or_empty(step->links[i].source);
    }
    return GRUN_OK;
}

grun_status grun_client_run_pipeline(grun_client *client, const grun_step_spec *steps,
                                     size_t step_count, const grun_feed *feeds, size_t feed_count,
                                     const grun_fetch *fetch, const grun_call_options *options,
                                     grun_result **out, grun_error *err)
{
    if (!step_count)
        return grun_invalid(err, "a pipeline needs a step");
    GRUN_SCOPED(grun_arena) arena = { 0 };
    grun_run_subject subject = { client, "", .step_count = step_count };
    subject.steps = grun_messages_new(&arena, &graphrun__pipeline_step__descriptor, step_count);
    if (!subject.steps)
        return grun_no_memory(err, "the pipeline");
    for (size_t i = 0; i < step_count; i++) {
        Graphrun__PipelineStep *step = subject.steps[i];
        step->name = or_empty(steps[i].name);
        step->model = or_empty(steps[i].model);
        step->version = or_empty(steps[i].version);
        step->signature = or_empty(steps[i].signature);
        GRUN_TRY(write_links(&steps[i], &arena, step, err));
        if (steps[i].session) {
            /* A builder's session may lack its latest nodes. */
            GRUN_SCOPED(grun_exchange) exchange = { 0 };
            GRUN_TRY(grun_session_begin(steps[i].session, options, &exchange, err));
            step->session = steps[i].session->id;
            subject.place = steps[i].session->place;
        }
    }
    return grun_subject_run(&subject, feeds, feed_count, fetch, options, out, err);
}
