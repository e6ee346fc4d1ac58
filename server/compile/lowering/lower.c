/* Resolves a run's names, and lowers the graph between its feeds and its fetches. */
#include "server/compile/lowering/lower.h"

#include "server/compile/lowering/calls.h"
#include "server/compile/lowering/scope.h"
#include "server/compile/state.h"
#include "server/graph/signatures.h"

static grun_status misshapen(const grun_feed *feed, const grun_shape *expected, grun_error *err)
{
    return grun_invalid(err, "has shape %s, but the graph declares %s",
                        grun_shape_text(&feed->value.shape).text, grun_shape_text(expected).text);
}

static grun_status blame_feed(const grun_feed *feed, grun_error *err)
{
    return grun_error_prefix(err, "feed \"%.400s\"", feed->name);
}

grun_status grun_feed_check(const grun_feed *feed, const grun_shape *expected, grun_error *err)
{
    if (grun_shape_compatible(&feed->value.shape, expected))
        return GRUN_OK;
    misshapen(feed, expected, err);
    return blame_feed(feed, err);
}

static grun_value *add_feed(grun_ir *ir, const grun_tensor *value, const grun_declaration *declared,
                            grun_feed_detail detail)
{
    grun_shape shape =
        declared->shape.rank >= 0 ? declared->shape : grun_shape_unknown(value->shape.rank);
    for (int i = 0; detail == GRUN_FEED_SHAPES && i < value->shape.rank; i++)
        if (value->shape.dims[i] != GRUN_UNKNOWN_DIM)
            shape.dims[i] = value->shape.dims[i];
    return grun_ir_feed(ir, value->dtype ? value->dtype : declared->dtype, &shape);
}

static grun_status declare(const grun_graph *graph, grun_edge edge, grun_declaration *out,
                           grun_error *err)
{
    if (grun_graph_dialect(graph)->declare(edge.node, edge.output, out, err) != GRUN_OK)
        return grun_node_blame(edge.node, err);
    return GRUN_OK;
}

static grun_status expect_declared(const grun_feed *feed, const grun_declaration *declared,
                                   grun_error *err)
{
    const grun_tensor *value = &feed->value;
    if (declared->dtype && value->dtype && declared->dtype != value->dtype)
        return grun_invalid(err, "is %s, but the graph declares %s", grun_dtype_text(value->dtype),
                            grun_dtype_text(declared->dtype));
    if (!grun_shape_compatible(&value->shape, &declared->shape))
        return misshapen(feed, &declared->shape, err);
    return GRUN_OK;
}

grun_status grun_feed_expect(const grun_graph *graph, const grun_feed *feed, grun_edge edge,
                             grun_error *err)
{
    grun_declaration declared;
    GRUN_TRY(declare(graph, edge, &declared, err));
    return expect_declared(feed, &declared, err);
}

static grun_status resolve_feed(const grun_graph *graph, const grun_request *request,
                                const grun_feed *feed, bool carried, grun_edge *edge,
                                grun_declaration *declared, grun_error *err)
{
    GRUN_TRY(grun_graph_look_up(graph, feed->name, GRUN_FED, edge, err));
    if (edge->output == GRUN_CONTROL)
        return carried ? GRUN_OK : grun_invalid(err, "is an op, and only a tensor can be fed");
    edge->output = GRUN_MAX(edge->output, 0);
    GRUN_TRY(declare(graph, *edge, declared, err));
    if (request->ignores_declared_shapes)
        declared->shape = grun_shape_unknown(GRUN_UNKNOWN_RANK);
    return carried ? GRUN_OK : expect_declared(feed, declared, err);
}

/* Makes a feed that was carried what it was in its own step. NULL if that was dead. */
static grun_value *resume(grun_ir *ir, grun_value *fed, const grun_tensor *carried,
                          const grun_declaration *declared)
{
    if (carried->dtype == GRUN_RESOURCE && declared->dtype && declared->dtype != GRUN_RESOURCE)
        grun_ir_holding(ir, fed, declared->dtype, &declared->shape)->is_alias = true;
    return carried->dtype ? fed : NULL;
}

static grun_status resolve_names(grun_scope *scope, const grun_request *request,
                                 grun_feed_detail detail, grun_boundary *out, grun_error *err)
{
    grun_edge *feeds = GRUN_ARENA_NEW(&scope->arena, grun_edge, request->feed_count);
    grun_edge *fetches = GRUN_ARENA_NEW(&scope->arena, grun_edge, request->fetch_count);
    bool *stands_in = GRUN_ARENA_NEW(&scope->arena, bool, request->feed_count);
    grun_value **values = GRUN_ARENA_NEW(&scope->arena, grun_value *, request->feed_count);
    if (!feeds || !fetches || !stands_in || !values)
        return grun_no_memory(err, "the run's names");
    *out = (grun_boundary){ feeds, fetches, request->feed_count, request->fetch_count, stands_in };
    scope->feeds = values;

    for (size_t i = 0; i < request->feed_count; i++) {
        grun_declaration declared = { .shape = grun_shape_unknown(GRUN_UNKNOWN_RANK) };
        const grun_feed *feed = &request->feeds[i];
        bool carried = i >= request->feed_count - request->carry.feeds;
        if (resolve_feed(scope->lowerer->library, request, feed, carried, &feeds[i], &declared,
                         err))
            return blame_feed(feed, err);
        values[i] = add_feed(scope->ir, &feed->value, &declared, detail);
        if (carried)
            values[i] = resume(scope->ir, values[i], &feed->value, &declared);
        stands_in[i] = declared.placeholder && !request->observer; /* which sees those too */
    }
    for (size_t i = 0; i < request->fetch_count; i++)
        if (grun_graph_look_up(scope->lowerer->library, request->fetches[i], GRUN_FETCHED,
                               &fetches[i], err) != GRUN_OK)
            return grun_error_prefix(err, "fetch \"%.400s\"", request->fetches[i]);
    return grun_ir_status(scope->ir, err);
}

static grun_status add_fetch(grun_scope *scope, grun_edge fetch, grun_error *err)
{
    grun_guarded result = grun_scope_result(scope, fetch);
    GRUN_TRY(grun_ir_status(scope->ir, err));
    bool is_op = fetch.output == GRUN_CONTROL ||
                 !scope->lowerer->dialect->count_outputs(scope->lowerer->library, fetch.node);
    /* The run must still go ahead, since it may fail first for a better reason. */
    if (!result.value && result.guard == &grun_never && !is_op && !scope->observer)
        result.value = grun_ir_dead(scope->ir);
    grun_ir_result(scope->ir, result.value);
    return GRUN_OK;
}

static void carry_out(grun_scope *scope, grun_edge fetch)
{
    grun_ir *ir = scope->ir;
    ir->origin = fetch.node;
    ir->guard = scope->base;
    grun_guarded carried = grun_scope_edge(scope, fetch);
    if (!carried.value)
        carried.value = grun_ir_scalar(ir, GRUN_BOOL, true);
    grun_ir_result(ir,
                   carried.guard == &grun_never ? grun_ir_dead(ir) : grun_ir_settle(ir, carried));
}

static grun_status lower_graph(grun_scope *scope, const grun_request *request,
                               grun_feed_detail detail, grun_error *err)
{
    grun_boundary cut;
    GRUN_TRY(resolve_names(scope, request, detail, &cut, err));
    grun_scope_lower(scope, &cut);
    GRUN_TRY(grun_ir_status(scope->ir, err));
    size_t asked = cut.fetch_count - request->carry.fetches;
    for (size_t i = 0; i < asked; i++)
        if (add_fetch(scope, cut.fetches[i], err) != GRUN_OK)
            return grun_error_prefix(err, "fetch \"%.400s\"", request->fetches[i]);
    for (size_t i = asked; i < cut.fetch_count; i++)
        carry_out(scope, cut.fetches[i]);

    /* Running an op means computing its outputs, with any error that this brings. */
    for (size_t i = 0; i < cut.fetch_count && !scope->observer; i++) {
        size_t place = grun_pruned_source(&scope->pruned, cut.fetches[i]);
        if (cut.fetches[i].output != GRUN_CONTROL || place == GRUN_ABSENT)
            continue;
        const grun_lowered *target = &scope->nodes[place];
        for (int k = 0; target->guard != &grun_never && k < target->outputs; k++)
            grun_ir_result(scope->ir, target->out[k]);
    }
    return grun_ir_status(scope->ir, err);
}

static grun_status lower_function(grun_scope *scope, const grun_request *request,
                                  grun_feed_detail detail, grun_error *err)
{
    grun_ir *ir = scope->ir;
    grun_declaration anything = { .shape = grun_shape_unknown(GRUN_UNKNOWN_RANK) };
    grun_value **in =
        grun_ir_alloc(ir, request->feed_count + request->fetch_count, sizeof(grun_value *));
    if (!in)
        return grun_ir_status(ir, err);
    for (size_t i = 0; i < request->feed_count; i++)
        in[i] = add_feed(ir, &request->feeds[i].value, &anything, detail);
    grun_call_site site = {
        scope, ir, in, (int)request->feed_count, in + request->feed_count, (int)request->fetch_count
    };
    bool returns = grun_lower_call(&site, request->function);
    for (int i = 0; i < site.outputs; i++)
        grun_ir_result(ir, returns ? site.out[i] : grun_ir_dead(ir));
    return grun_ir_status(ir, err);
}

grun_status grun_lower(const grun_graph *graph, const grun_request *request,
                       grun_feed_detail detail, grun_ir **out, grun_error *err)
{
    GRUN_AUTO(grun_ir) ir = NULL;
    GRUN_TRY(grun_ir_new(&ir, err));
    ir->stop = request->stop;
    ir->stores = request->stores;
    grun_lowerer lowerer = { graph, grun_graph_dialect(graph),
                             (int64_t)grun_graph_size(graph) + GRUN_MAX_EXPANSION };
    GRUN_SCOPED(grun_scope) scope = { &lowerer, ir, .observer = request->observer };
    GRUN_TRY((request->function ? lower_function : lower_graph)(&scope, request, detail, err));
    ir->guard = NULL;
    *out = GRUN_MOVE(ir);
    return GRUN_OK;
}
