/* graphrun profile: where the time of a run goes. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/feeds.h"
#include "client/cli/files.h"
#include "common/map.h"
#include "common/stop.h"

#define NS_PER_US 1000.0

/* The steps of one node, over all runs. */
typedef struct tally {
    const char *node, *op, *kernel;
    int64_t calls, total_ns;
} tally;

typedef struct profile {
    grun_arena arena;
    grun_map by_node;
    GRUN_VEC(tally *) tallies;
    int64_t steps_ns;
    int64_t clock_ns; /* the time of all calls, and so where the next starts in the trace */
    json_t *events;   /* NULL unless there is to be a trace */
} profile;

static void profile_clear(profile *self)
{
    json_decref(self->events);
    grun_free(self->tallies.items);
    grun_map_clear(&self->by_node);
    grun_arena_clear(&self->arena);
}

static const char *copy(profile *self, const char *text)
{
    return grun_arena_text(&self->arena, text, strlen(text));
}

static grun_status count_step(profile *self, const grun_step_info *step, grun_error *err)
{
    tally *sum = grun_map_get(&self->by_node, step->node, strlen(step->node));
    if (!sum) {
        tally first = { copy(self, step->node), copy(self, step->op), copy(self, step->kernel) };
        sum = grun_arena_copy(&self->arena, &first, sizeof first);
        if (!sum || !first.node || !first.op || !first.kernel)
            return grun_no_memory(err, "the profile");
        GRUN_TRY(GRUN_PUSH(&self->tallies, sum, err));
        GRUN_TRY(grun_map_put(&self->by_node, sum->node, strlen(sum->node), sum, err));
    }
    sum->calls++;
    sum->total_ns += step->duration_ns;
    self->steps_ns += step->duration_ns;
    return GRUN_OK;
}

/* A "complete" event of Chrome's trace format, whose times are in microseconds. */
static void trace_step(profile *self, const grun_step_info *step, int64_t run)
{
    json_array_append_new(
        self->events,
        json_pack("{s:o, s:o, s:s, s:f, s:f, s:i, s:i, s:{s:o, s:I}}", "name",
                  grun_json_text(step->node), "cat", grun_json_text(step->op), "ph", "X", "ts",
                  (double)(self->clock_ns + step->start_ns) / NS_PER_US, "dur",
                  (double)step->duration_ns / NS_PER_US, "pid", 1, "tid", 1, "args", "kernel",
                  grun_json_text(step->kernel), "run", (json_int_t)run));
}

static grun_status time_run(grun_cli *cli, const grun_request *request, int64_t run, profile *self,
                            grun_error *err)
{
    grun_call_options options = cli->calls;
    options.profile = true;
    GRUN_AUTO(grun_result) results = NULL;
    int64_t start_ns = grun_now_ns();
    GRUN_TRY(grun_request_run(cli, request, &options, &results, err));
    int64_t call_ns = grun_now_ns() - start_ns;

    size_t count;
    const grun_step_info *steps = grun_result_steps(results, &count);
    for (size_t i = 0; i < count; i++) {
        GRUN_TRY(count_step(self, &steps[i], err));
        if (self->events)
            trace_step(self, &steps[i], run);
    }
    self->clock_ns += call_ns;
    return GRUN_OK;
}

static int slowest_first(const void *left, const void *right)
{
    const tally *a = *(tally *const *)left, *b = *(tally *const *)right;
    return (a->total_ns < b->total_ns) - (a->total_ns > b->total_ns) ?: strcmp(a->node, b->node);
}

static json_t *list_nodes(profile *self, int64_t runs)
{
    if (self->tallies.count)
        qsort(self->tallies.items, self->tallies.count, sizeof(tally *), slowest_first);
    json_t *nodes = json_array();
    for (size_t i = 0; i < self->tallies.count; i++) {
        const tally *sum = self->tallies.items[i];
        json_array_append_new(
            nodes, json_pack("{s:o, s:o, s:o, s:I, s:f, s:f}", "node", grun_json_text(sum->node),
                             "op", grun_json_text(sum->op), "kernel", grun_json_text(sum->kernel),
                             "steps", (json_int_t)(sum->calls / runs), "us",
                             (double)sum->total_ns / NS_PER_US / (double)runs, "percent",
                             100.0 * (double)sum->total_ns / (double)GRUN_MAX(self->steps_ns, 1)));
    }
    return nodes;
}

static void show(json_t *report)
{
    grun_show_feeds(report);
    grun_show_members(report);
    putchar('\n');
    GRUN_SHOW_TABLE(json_object_get(report, "nodes"), "us", "percent", "steps", "op", "kernel",
                    "node");
}

static grun_status run(grun_cli *cli, grun_error *err)
{
    const grun_options *options = &cli->options;
    GRUN_SCOPED(grun_request) request = { 0 };
    GRUN_TRY(grun_request_open(cli, &request, err));
    GRUN_TRY(grun_request_warm_up(cli, &request, err));
    GRUN_SCOPED(profile) self = { .events = options->trace ? json_array() : NULL };
    for (int64_t i = 0; i < options->runs; i++)
        GRUN_TRY(time_run(cli, &request, i, &self, err));

    if (options->trace) {
        json_auto_t *trace =
            json_pack("{s:O, s:s}", "traceEvents", self.events, "displayTimeUnit", "ns");
        GRUN_TRY(grun_blame(cli, GRUN_EXIT_FILE,
                            grun_file_write(options->trace, grun_json_write, trace, err)));
    }
    double to_mean_us = 1 / NS_PER_US / (double)options->runs;
    json_auto_t *report = json_pack(
        "{s:o, s:I, s:f, s:f, s:o}", "feeds",
        grun_json_specs(request.inputs.items, request.inputs.count), "runs",
        (json_int_t)options->runs, "call_us", (double)self.clock_ns * to_mean_us, "nodes_us",
        (double)self.steps_ns * to_mean_us, "nodes", list_nodes(&self, options->runs));
    return grun_report(cli, report, show, err);
}

const grun_command grun_command_profile = {
    .name = "profile",
    .summary = "time each node of a model",
    .operands = "MODEL",
    .about = "Prints the mean time that each node takes in a run, slowest first. Inputs that\n"
             "are not fed get random values, with 1 for each unknown dimension.",
    .example = "graphrun profile model.pb --shape image=8,224,224,3 --trace trace.json",
    .kind = GRUN_TIMES_MODEL,
    .options = GRUN_OPT_QUERY | GRUN_OPT_RUNS | GRUN_OPT_TRACE | GRUN_OPT_WARMUP | GRUN_OPT_SEED,
    .main = run,
};
