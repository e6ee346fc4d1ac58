/* The steps of a Run that is a pipeline. */
#include "server/runtime/execution/pipeline.h"

#include "server/api/native/methods.h"

grun_status grun_native_pipeline(grun_call *call, const Graphrun__RunRequest *request,
                                 const grun_run *run, grun_tensor *results, grun_error *err)
{
    if (*request->session || *request->partial_run || request->temporary_graph.len ||
        request->profile)
        return grun_invalid(err, "a pipeline takes no session, partial run, temporary graph or "
                                 "profile");
    GRUN_TRY(grun_pipeline_check_size(request->n_pipeline, err));
    grun_arena *arena = &call->outgoing.arena;
    grun_pipeline_step *steps = GRUN_ARENA_NEW(arena, grun_pipeline_step, request->n_pipeline);
    for (size_t i = 0; i < request->n_pipeline; i++) {
        const Graphrun__PipelineStep *step = request->pipeline[i];
        if (*step->model)
            GRUN_TRY(
                grun_principal_need(call->principal, GRUN_MAY_CALL, "call a served model", err));
        grun_link *links = GRUN_ARENA_NEW(arena, grun_link, step->n_links);
        if (!steps || !links)
            return grun_no_memory(err, "the pipeline");
        for (size_t k = 0; k < step->n_links; k++)
            links[k] = (grun_link){ step->links[k]->name, step->links[k]->source };
        steps[i] = (grun_pipeline_step){ step->name,      step->model, step->version, step->session,
                                         step->signature, links,       step->n_links };
    }
    grun_pipeline pipeline = { steps, request->n_pipeline };
    return grun_pipeline_run(call->context, call->principal, &pipeline, run, results, err);
}
