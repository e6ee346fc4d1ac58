/* Extending, searching and pruning a graph. */
#include "server/graph/graph.h"

#include <string.h>

#include "server/graph/prune.h"
#include "tests/unit/harness/test.h"

/* Adds nodes written as "name input input; name input". A name that starts with "next" closes a
 * loop. */
static grun_status extend(grun_graph *graph, const char *text, grun_error *err)
{
    GRUN_SCOPED(grun_graph_draft) draft = { 0 };
    size_t length = strlen(text);
    char *rest = grun_arena_text(&draft.arena, text, length);
    const char **words = GRUN_ARENA_NEW(&draft.arena, const char *, length);
    draft.nodes = GRUN_ARENA_NEW(&draft.arena, grun_node_draft, length);
    for (char *line; (line = strtok_r(rest, ";", &rest));) {
        grun_node_draft *node = &draft.nodes[draft.count++];
        *node =
            (grun_node_draft){ .name = strtok_r(line, " ", &line), .op = "Op", .inputs = words };
        node->role = strncmp(node->name, "next", 4) ? GRUN_ROLE_PLAIN : GRUN_ROLE_NEXT;
        for (const char *input; (input = strtok_r(line, " ", &line)); node->input_count++)
            *words++ = input;
    }
    return grun_graph_extend(graph, &draft, err);
}

static grun_graph *graph_of(const char *text)
{
    grun_graph *graph;
    grun_error err;
    GRUN_EXPECT_OK(grun_graph_new(&graph, &err), &err);
    GRUN_EXPECT_OK(extend(graph, text, &err), &err);
    return graph;
}

static const struct {
    const char *nodes, *message;
} refusals[] = {
    { "b a; a", "two nodes are named \"a\"" },
    { "b; b", "two nodes are named \"b\"" },
    { "b a; c zebra", "node \"c\" (Op): input 0: the graph has no node named \"zebra\"" },
    { "b ^a a", "input \"a\" follows a control input" },
    { "b b", "cycle: \"b\" -> \"b\"" },
    { "b a d; c b; d ^c", "cycle: \"b\" -> \"c\" -> \"d\" -> \"b\"" },
};

GRUN_TEST_ROWS(a_refused_extend_changes_nothing, refusals)
{
    GRUN_AUTO(grun_graph) graph = graph_of("a");
    grun_error err;
    GRUN_EXPECT_ERROR(extend(graph, refusals[_i].nodes, &err), &err, GRUN_INVALID_ARGUMENT,
                      refusals[_i].message);
    ck_assert_uint_eq(grun_graph_size(graph), 1);
    GRUN_EXPECT_OK(extend(graph, "c b:1 next; b a ^a; next c", &err), &err);
}

static const struct {
    const char *name, *ending;
} misspellings[] = {
    { "model/logtis:0", "\"model/logtis\"; did you mean \"model/logits\"?" },
    { "logits", "did you mean \"model/logits\"?" },
    { "IMAGES", "did you mean \"images\"?" },
    { "conv", "did you mean \"conv2\" or \"conv1\"?" },
    { "conv11", "did you mean \"conv1\" or \"conv2\"?" },
    { "images:x", "did you mean \"images\"?" },
    { "nothing_alike", "no node named \"nothing_alike\"" },
    { "", "no node named \"\"" },
};

GRUN_TEST_ROWS(an_unknown_name_brings_the_nearest, misspellings)
{
    GRUN_AUTO(grun_graph) graph = graph_of("images; conv1; conv2; model/logits");
    grun_edge edge;
    grun_error err;
    const char *ending = misspellings[_i].ending;
    GRUN_EXPECT_ERROR(grun_graph_resolve(graph, misspellings[_i].name, &edge, &err), &err,
                      GRUN_NOT_FOUND, ending);
    ck_assert_str_eq(strstr(err.message, ending), ending);
}

static const struct {
    const char *feed;
    bool stands_in;
    const char *fetch, *order;
} cuts[] = {
    { "a:0", false, "d", "bcd" },  { "c:0", false, "d", "abd" },
    { "b:0", false, "d", "abcd" }, /* its other output is still needed */
    { "d:0", false, "d", "" },     { "d:0", false, "^d", "abcd" },
    { "a:0", false, "e", "abe" }, /* a fed node runs for those that wait on it, */
    { "a:0", true, "e", "be" },   /* unless it only stands for the feed */
};

GRUN_TEST_ROWS(pruning_stops_at_feeds, cuts)
{
    GRUN_AUTO(grun_graph) graph = graph_of("e b ^a; d b:1 c; c b; b a; a; unused a");
    grun_edge feed, fetch;
    grun_error err;
    GRUN_EXPECT_OK(grun_graph_resolve(graph, cuts[_i].feed, &feed, &err), &err);
    GRUN_EXPECT_OK(grun_graph_resolve(graph, cuts[_i].fetch, &fetch, &err), &err);
    GRUN_SCOPED(grun_pruned) pruned = { 0 };
    GRUN_EXPECT_OK(
        grun_prune(&(grun_boundary){ &feed, &fetch, 1, 1, &cuts[_i].stands_in }, &pruned, &err),
        &err);
    char order[8] = "";
    for (size_t i = 0; i < pruned.nodes.count; i++)
        order[i] = pruned.nodes.items[i]->name[0];
    ck_assert_str_eq(order, cuts[_i].order);
}
