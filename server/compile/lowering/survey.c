/* A survey watches a lowering that goes on past failures, and throws the IR away. */
#include "server/compile/lowering/survey.h"

#include "server/compile/lowering/dialect.h"
#include "server/graph/prune.h"
#include "server/graph/signatures.h"

typedef struct surveyor {
    const grun_graph *graph;
    const grun_question *question;
    grun_arena *arena;
    grun_survey survey;
    const grun_model_signature *signature; /* the graph's default, or NULL */
    grun_feed *feeds;
    size_t feed_count;
    const char **fetches; /* the outputs, and then every node if those are wanted */
    size_t fetch_count;
    grun_pruned everything; /* the order of the nodes when nothing is fed */
} surveyor;

static void surveyor_clear(surveyor *s)
{
    grun_pruned_clear(&s->everything);
}

static grun_declaration declaration_of(const grun_graph *graph, const grun_node *node)
{
    grun_declaration declared = { .shape = grun_shape_unknown(GRUN_UNKNOWN_RANK) };
    grun_error ignored;
    GRUN_IGNORE(grun_graph_dialect(graph)->declare(node, 0, &declared, &ignored));
    return declared;
}

static grun_status list_inputs(surveyor *s, grun_error *err)
{
    GRUN_SCOPED_VEC GRUN_VEC(grun_tensor_spec) found = { 0 };
    for (size_t i = 0; s->signature && i < s->signature->sides[GRUN_FED].count; i++) {
        const grun_port *port = &s->signature->sides[GRUN_FED].items[i];
        GRUN_TRY(
            GRUN_PUSH(&found, ((grun_tensor_spec){ port->alias, port->dtype, port->shape }), err));
    }
    for (size_t i = 0; !s->signature && i < grun_graph_size(s->graph); i++) {
        const grun_node *node = grun_graph_node(s->graph, i);
        if (node->inputs)
            continue;
        grun_declaration declared = declaration_of(s->graph, node);
        grun_tensor_spec input = { node->name, declared.dtype, declared.shape };
        if (declared.placeholder)
            GRUN_TRY(GRUN_PUSH(&found, input, err));
    }
    s->survey.input_count = found.count;
    s->survey.inputs = grun_arena_copy(s->arena, found.items, found.count * sizeof *found.items);
    return s->survey.inputs ? GRUN_OK : grun_no_memory(err, "the graph's inputs");
}

static grun_status list_unread(surveyor *s, grun_error *err)
{
    size_t size = grun_graph_size(s->graph);
    GRUN_AUTO_FREE bool *read = grun_alloc_zeroed(size, sizeof *read);
    if (!read)
        return grun_no_memory(err, "the graph's outputs");
    for (size_t i = 0; i < size; i++) {
        const grun_node *node = grun_graph_node(s->graph, i);
        for (int k = 0; k < node->inputs + node->controls; k++)
            read[node->edges[k].node->index] = true;
    }
    for (size_t i = 0; i < size; i++) {
        const grun_node *node = grun_graph_node(s->graph, i);
        if (!read[i] && node->inputs &&
            grun_graph_dialect(s->graph)->count_outputs(s->graph, node) != 0)
            s->fetches[s->fetch_count++] = node->name;
    }
    return GRUN_OK;
}

static grun_status list_fetches(surveyor *s, grun_error *err)
{
    const grun_question *question = s->question;
    size_t size = grun_graph_size(s->graph);
    grun_ports declared = s->signature ? s->signature->sides[GRUN_FETCHED] : (grun_ports){ 0 };
    s->fetches =
        GRUN_ARENA_NEW(s->arena, const char *, question->output_count + declared.count + 2 * size);
    if (!s->fetches)
        return grun_no_memory(err, "the graph's outputs");
    for (; s->fetch_count < question->output_count; s->fetch_count++)
        s->fetches[s->fetch_count] = question->outputs[s->fetch_count];
    for (size_t i = 0; !question->output_count && i < declared.count; i++)
        s->fetches[s->fetch_count++] = declared.items[i].alias;
    if (!question->output_count && !s->signature)
        GRUN_TRY(list_unread(s, err));
    s->survey.output_count = s->fetch_count;

    for (size_t i = 0; question->nodes && i < size; i++) {
        const char *name = grun_arena_format(s->arena, "^%s", grun_graph_node(s->graph, i)->name);
        if (!name)
            return grun_no_memory(err, "the graph's nodes");
        s->fetches[s->fetch_count++] = name;
    }
    return GRUN_OK;
}

static grun_status order_nodes(surveyor *s, grun_error *err)
{
    size_t count = s->survey.node_count = s->question->nodes ? grun_graph_size(s->graph) : 0;
    GRUN_AUTO_FREE grun_edge *all = grun_alloc(count, sizeof *all);
    s->survey.nodes = GRUN_ARENA_NEW(s->arena, grun_node_report, count);
    if (!all || !s->survey.nodes)
        return grun_no_memory(err, "the graph's nodes");
    for (size_t i = 0; i < count; i++)
        all[i] = (grun_edge){ grun_graph_node(s->graph, i), GRUN_CONTROL };
    return grun_prune(&(grun_boundary){ .fetches = all, .fetch_count = count }, &s->everything,
                      err);
}

static grun_status refuse_count(const surveyor *s, grun_error *err)
{
    grun_error_set(err, GRUN_INVALID_ARGUMENT, "%zu inputs were given, but the model has %zu",
                   s->question->input_count, s->survey.input_count);
    for (size_t i = 0; i < s->survey.input_count; i++)
        grun_error_append(err, "%s \"%.200s\"", i ? "," : ":", s->survey.inputs[i].name);
    return GRUN_INVALID_ARGUMENT;
}

/* Fills in what is not known of a tensor from what a signature says, if `port` is not NULL. */
static void complete(const grun_port *port, grun_dtype *dtype, grun_shape *shape)
{
    if (!port)
        return;
    *dtype = *dtype ? *dtype : port->dtype;
    if (shape->rank == GRUN_UNKNOWN_RANK)
        *shape = port->shape;
    for (int i = 0; shape->rank == port->shape.rank && i < shape->rank; i++)
        if (shape->dims[i] == GRUN_UNKNOWN_DIM)
            shape->dims[i] = port->shape.dims[i];
}

/* A signature's inputs need not be placeholders, so they are fed unless others are. */
static bool implies_feeds(const surveyor *s)
{
    return s->signature && !s->question->input_count;
}

static grun_status list_feeds(surveyor *s, grun_error *err)
{
    const grun_question *question = s->question;
    bool implied = implies_feeds(s);
    s->feed_count = implied ? s->survey.input_count : question->input_count;
    s->feeds = GRUN_ARENA_NEW(s->arena, grun_feed, s->feed_count);
    if (!s->feeds)
        return grun_no_memory(err, "the feeds");
    for (size_t i = 0; i < s->feed_count; i++) {
        const grun_tensor_spec *input = implied ? &s->survey.inputs[i] : &question->inputs[i];
        if (!*input->name && s->feed_count != s->survey.input_count)
            return refuse_count(s, err);
        s->feeds[i] = (grun_feed){ *input->name ? input->name : s->survey.inputs[i].name,
                                   { input->dtype, input->shape } };
        grun_tensor *value = &s->feeds[i].value;
        complete(grun_graph_port(s->graph, s->feeds[i].name, GRUN_FED), &value->dtype,
                 &value->shape);
    }
    return GRUN_OK;
}

static grun_tensor_spec spec_of(const grun_value *value)
{
    if (!value)
        return (grun_tensor_spec){ .shape = grun_shape_unknown(GRUN_UNKNOWN_RANK) };
    return (grun_tensor_spec){ NULL, value->fact.dtype, value->fact.shape };
}

static grun_status observe(void *context, const grun_observation *seen, grun_error *err)
{
    surveyor *s = context;
    const grun_question *question = s->question;
    if (!question->nodes) {
        if (!seen->failure || !(question->input_count || question->output_count))
            return GRUN_OK;
        *err = *seen->failure;
        return grun_node_blame(seen->node, err);
    }
    grun_node_report report = {
        .node = seen->node,
        .outputs = GRUN_ARENA_NEW(s->arena, grun_tensor_spec, (size_t)seen->outputs),
        .output_count = seen->outputs,
        .error = seen->failure ? grun_arena_format(s->arena, "%s", seen->failure->message) : NULL,
    };
    if (!report.outputs || (seen->failure && !report.error))
        return grun_no_memory(err, "the graph's nodes");
    for (int i = 0; i < seen->outputs; i++)
        report.outputs[i] = spec_of(seen->out[i]);
    s->survey.nodes[grun_pruned_place(&s->everything, seen->node)] = report;
    return GRUN_OK;
}

/* The inputs that a needed node reads are needed too, where nobody asked for them to be fed. */
static void mark_inputs(surveyor *s, const grun_pruned *pruned)
{
    for (size_t i = 0; i < pruned->nodes.count; i++) {
        const grun_node *node = pruned->nodes.items[i];
        for (const grun_edge *edge = node->edges; edge < node->edges + node->inputs; edge++)
            if (!edge->node->inputs)
                s->survey.nodes[grun_pruned_place(&s->everything, edge->node)].needed = true;
    }
}

static grun_status mark_needed(surveyor *s, grun_error *err)
{
    size_t feeds = s->feed_count, fetches = s->survey.output_count;
    grun_edge *edges = GRUN_ARENA_NEW(s->arena, grun_edge, feeds + fetches);
    bool *stands_in = GRUN_ARENA_NEW(s->arena, bool, feeds);
    if (!edges || !stands_in)
        return grun_no_memory(err, "pruning the graph");
    for (size_t i = 0; i < feeds + fetches; i++) {
        const char *name = i < feeds ? s->feeds[i].name : s->fetches[i - feeds];
        GRUN_TRY(grun_graph_look_up(s->graph, name, i < feeds ? GRUN_FED : GRUN_FETCHED, &edges[i],
                                    err));
        if (i < feeds)
            edges[i].output = GRUN_MAX(edges[i].output, 0);
    }
    GRUN_SCOPED(grun_pruned) pruned = { 0 };
    GRUN_TRY(grun_prune(&(grun_boundary){ edges, edges + feeds, feeds, fetches, stands_in },
                        &pruned, err));
    for (size_t i = 0; i < s->survey.node_count; i++) {
        grun_node_report *report = &s->survey.nodes[i];
        report->node = s->everything.nodes.items[i]; /* one that never runs was not observed */
        report->supported = grun_graph_dialect(s->graph)->supports(s->graph, report->node);
        report->needed = grun_pruned_place(&pruned, report->node) != GRUN_ABSENT;
    }
    if (implies_feeds(s))
        mark_inputs(s, &pruned);
    return GRUN_OK;
}

grun_status grun_graph_survey(const grun_graph *graph, const grun_question *question,
                              grun_arena *arena, grun_survey *out, grun_error *err)
{
    GRUN_SCOPED(surveyor) s = { graph, question, arena };
    if (grun_graph_signatures(graph))
        s.signature = grun_graph_signatures(graph)->chosen;
    GRUN_TRY(list_inputs(&s, err));
    GRUN_TRY(list_fetches(&s, err));
    GRUN_TRY(list_feeds(&s, err));
    GRUN_TRY(order_nodes(&s, err));
    s.survey.outputs = GRUN_ARENA_NEW(arena, grun_tensor_spec, s.survey.output_count);
    if (!s.survey.outputs)
        return grun_no_memory(err, "describing the graph");

    GRUN_AUTO(grun_store) store = NULL; /* so that a question makes no lasting resource */
    GRUN_TRY(grun_store_new(&store, err));
    grun_request request = { s.feeds,         s.feed_count,   s.fetches,
                             s.fetch_count,   question->stop, &(grun_observer){ observe, &s },
                             { store, store } };
    GRUN_AUTO(grun_ir) ir = NULL;
    GRUN_TRY(grun_lower(graph, &request, GRUN_FEED_SHAPES, &ir, err));
    for (size_t i = 0; i < s.survey.output_count; i++) {
        s.survey.outputs[i] = spec_of(ir->results.items[i]);
        s.survey.outputs[i].name = s.fetches[i];
        complete(grun_graph_port(graph, s.fetches[i], GRUN_FETCHED), &s.survey.outputs[i].dtype,
                 &s.survey.outputs[i].shape);
    }
    if (question->nodes)
        GRUN_TRY(mark_needed(&s, err));
    *out = s.survey;
    return GRUN_OK;
}
