/* Resolving names with only the dialect's declarations to go by. */
#include "server/compile/lowering/outline.h"

#include "server/compile/lowering/dialect.h"

grun_status grun_outline_edge(const grun_graph *graph, const char *name, grun_side side,
                              grun_edge *out, grun_error *err)
{
    grun_edge edge;
    GRUN_TRY(grun_graph_look_up(graph, name, side, &edge, err));
    int outputs = grun_graph_dialect(graph)->count_outputs(graph, edge.node);
    if (edge.output == GRUN_FIRST_OUTPUT)
        edge.output = outputs ? 0 : GRUN_CONTROL;
    if (outputs >= 0 && edge.output >= outputs) {
        grun_error_set(err, GRUN_INVALID_ARGUMENT, "has no output %d", edge.output);
        return grun_node_blame(edge.node, err);
    }
    *out = edge;
    return GRUN_OK;
}

static grun_status resolve_feed(const grun_graph *graph, const char *name, grun_edge *edge,
                                bool *stands_in, grun_error *err)
{
    GRUN_TRY(grun_outline_edge(graph, name, GRUN_FED, edge, err));
    if (edge->output == GRUN_CONTROL)
        return grun_invalid(err, "is an op, and only a tensor can be fed");
    grun_declaration declared = { 0 };
    if (grun_graph_dialect(graph)->declare(edge->node, edge->output, &declared, err) != GRUN_OK)
        return grun_node_blame(edge->node, err);
    *stands_in = declared.placeholder;
    return GRUN_OK;
}

grun_status grun_outline_prune(const grun_graph *graph, const grun_outline *outline,
                               grun_boundary *cut, grun_pruned *pruned, grun_error *err)
{
    grun_edge *feeds = GRUN_ARENA_NEW(&pruned->arena, grun_edge, outline->feed_count);
    grun_edge *fetches = GRUN_ARENA_NEW(&pruned->arena, grun_edge, outline->fetch_count);
    bool *stands_in = GRUN_ARENA_NEW(&pruned->arena, bool, outline->feed_count);
    if (!feeds || !fetches || !stands_in)
        return grun_no_memory(err, "the run's names");
    for (size_t i = 0; i < outline->feed_count; i++)
        if (resolve_feed(graph, outline->feeds[i], &feeds[i], &stands_in[i], err) != GRUN_OK)
            return grun_error_prefix(err, "feed \"%.400s\"", outline->feeds[i]);
    for (size_t i = 0; i < outline->fetch_count; i++)
        if (grun_outline_edge(graph, outline->fetches[i], GRUN_FETCHED, &fetches[i], err) !=
            GRUN_OK)
            return grun_error_prefix(err, "fetch \"%.400s\"", outline->fetches[i]);
    *cut = (grun_boundary){ feeds, fetches, outline->feed_count, outline->fetch_count, stands_in };
    return grun_prune(cut, pruned, err);
}
