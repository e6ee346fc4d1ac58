/* Writes are found in the IR, where every format's look alike and functions are inlined. A node is
 * lowered once however many fetches need it, so fetches stay within a signature's writes if adding
 * them to its outputs adds no write. */
#include "server/runtime/principals/guard.h"

#include "kernels/random/random.h"
#include "kernels/state/items.h"
#include "kernels/state/table.h"
#include "kernels/state/tensor_array.h"
#include "kernels/state/variable.h"
#include "server/compile/control.h"
#include "server/compile/lowering/outline.h"

/* ---- Writes */

/* Any other op with an effect on an object counts as a write, so a new one is safe until it is
 * listed. Those of datasets count, since they call functions. A served model reaches no files. */
static const grun_op *const harmless[] = {
    /* Reads, and random numbers. */
    &grun_op_read_variable,
    &grun_op_has_value,
    &grun_op_variable_shape,
    &grun_op_table_find,
    &grun_op_table_size,
    &grun_op_table_export,
    &grun_op_next_stream,
    /* Loops, and the arrays and stacks that last for one run. */
    &grun_op_loop,
    &grun_op_test,
    &grun_op_new_array,
    &grun_op_array_gradient,
    &grun_op_array_length,
    &grun_op_array_write,
    &grun_op_array_scatter,
    &grun_op_array_split,
    &grun_op_array_read,
    &grun_op_array_gather,
    &grun_op_array_concat,
    &grun_op_close_array,
    &grun_op_new_stack,
    &grun_op_stack_push,
    &grun_op_stack_pop,
    &grun_op_close_stack,
};

static bool may_write(const grun_ir_node *node)
{
    const unsigned stateful = GRUN_OP_EFFECT | GRUN_OP_OBJECTS;
    if (!node->inputs || (node->op->traits & stateful) != stateful)
        return false;
    for (size_t i = 0; i < GRUN_COUNT(harmless); i++)
        if (node->op == harmless[i])
            return false;
    return true;
}

typedef struct writes {
    size_t count;
    const grun_node *last; /* in the client's graph */
} writes;

static void find_writes(const grun_ir *ir, writes *found)
{
    GRUN_EACH_NODE (node, ir) {
        if (grun_loop_body(node))
            find_writes(grun_loop_body(node), found);
        if (may_write(node))
            *found = (writes){ found->count + 1, node->origin };
    }
}

bool grun_ir_may_write(const grun_ir *ir)
{
    writes found = { 0 };
    find_writes(ir, &found);
    return found.count;
}

static grun_status count_writes(const grun_guarded_model *model, const grun_run *run, size_t *out,
                                grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    GRUN_AUTO(grun_ir) ir = NULL;
    GRUN_TRY(model->lower(model->context, run, &arena, &ir, err));
    writes found = { 0 };
    find_writes(ir, &found);
    *out = found.count;
    return GRUN_OK;
}

/* ---- Signatures */

/* The tensors of one side of a signature, however a run spells them. */
typedef struct edge_set {
    grun_map edges;
    grun_arena arena;
} edge_set;

static void edge_set_clear(edge_set *set)
{
    grun_map_clear(&set->edges);
    grun_arena_clear(&set->arena);
}

/* Gives the name by which a run reaches each port, which no alias can hide. */
static grun_status collect(const grun_graph *graph, const grun_model_signature *signature,
                           grun_side side, edge_set *set, const char **names, grun_error *err)
{
    const grun_ports *ports = &signature->sides[side];
    for (size_t i = 0; i < ports->count; i++) {
        const char *name =
            grun_arena_format(&set->arena, "%s/%s", signature->name, ports->items[i].alias);
        int64_t *key = GRUN_ARENA_NEW(&set->arena, int64_t, 2);
        if (!name || !key)
            return grun_no_memory(err, "a signature");
        grun_edge edge;
        GRUN_TRY(grun_outline_edge(graph, name, side, &edge, err));
        key[0] = (int64_t)edge.node->index;
        key[1] = edge.output;
        GRUN_TRY(grun_map_put(&set->edges, key, 2 * sizeof *key, key, err));
        if (names)
            names[i] = name;
    }
    return GRUN_OK;
}

static bool contains(const edge_set *set, const grun_graph *graph, const char *name, grun_side side)
{
    grun_edge edge;
    if (grun_outline_edge(graph, name, side, &edge, &(grun_error){ 0 }) != GRUN_OK)
        return false;
    int64_t key[] = { (int64_t)edge.node->index, edge.output };
    return grun_map_get(&set->edges, key, sizeof key);
}

/* Lowering has made sure that no tensor is fed twice. */
static grun_status match_feeds(const grun_graph *graph, const grun_model_signature *signature,
                               const grun_run *run, bool *match, grun_error *err)
{
    GRUN_SCOPED(edge_set) inputs = { 0 };
    GRUN_TRY(collect(graph, signature, GRUN_FED, &inputs, NULL, err));
    *match = run->feed_count == inputs.edges.count;
    for (size_t i = 0; *match && i < run->feed_count; i++)
        *match = contains(&inputs, graph, run->feeds[i].name, GRUN_FED);
    return GRUN_OK;
}

static grun_status match_writes(const grun_guarded_model *model,
                                const grun_model_signature *signature, const grun_run *run,
                                bool *match, grun_error *err)
{
    GRUN_SCOPED(edge_set) outputs = { 0 };
    size_t own = signature->sides[GRUN_FETCHED].count;
    const char **names = GRUN_ARENA_NEW(&outputs.arena, const char *, own + run->fetch_count);
    if (!names)
        return grun_no_memory(err, "the fetches");
    GRUN_TRY(collect(model->graph, signature, GRUN_FETCHED, &outputs, names, err));
    *match = true;
    for (size_t i = 0; i < run->fetch_count; i++) {
        names[own + i] = run->fetches[i];
        *match = *match && contains(&outputs, model->graph, run->fetches[i], GRUN_FETCHED);
    }
    if (*match)
        return GRUN_OK;

    grun_run both = *run;
    both.fetches = names;
    both.fetch_count += own;
    grun_run alone = both;
    alone.fetch_count = own;
    alone.carry.fetches = 0;
    size_t allowed, made;
    GRUN_TRY(count_writes(model, &alone, &allowed, err));
    GRUN_TRY(count_writes(model, &both, &made, err));
    *match = made == allowed;
    return GRUN_OK;
}

static grun_status covers(const grun_guarded_model *model, const grun_model_signature *signature,
                          const grun_run *run, bool *out, grun_error *err)
{
    GRUN_TRY(match_feeds(model->graph, signature, run, out, err));
    return *out ? match_writes(model, signature, run, out, err) : GRUN_OK;
}

grun_status grun_guard_writes(const grun_guarded_model *model, const grun_run *run,
                              const grun_ir *ir, grun_error *err)
{
    writes found = { 0 };
    find_writes(ir, &found);
    if (!found.count)
        return GRUN_OK;
    grun_run_is_slow(run);
    const grun_signatures *all = grun_graph_signatures(model->graph);
    for (size_t i = 0; all && !all->is_inferred && i < all->count; i++) {
        bool covered = false;
        grun_status status = covers(model, &all->items[i], run, &covered, err);
        if (status == GRUN_OK && covered)
            return GRUN_OK;
        /* Otherwise, a signature that cannot be lowered just allows nothing. */
        if (status == GRUN_RESOURCE_EXHAUSTED)
            return status;
        GRUN_TRY(grun_stop_check(run->stop, err));
    }
    grun_error_set(err, GRUN_PERMISSION_DENIED,
                   "only an administrator may change the state of model \"%s\" other than "
                   "through a signature that it declares: feed exactly a signature's inputs, and "
                   "fetch nothing that writes more than its outputs do",
                   model->name);
    return grun_node_blame(found.last, err);
}

/* ---- Objects */

static bool is_data(const grun_tensor *value)
{
    if (!grun_dtype_is_object(value->dtype))
        return true;
    const grun_class *type = grun_object_class(value);
    if (type != &grun_list_class && type != &grun_optional_class)
        return false;
    const grun_items *items = value->data;
    for (size_t i = 0; i < items->slots.count; i++)
        if (!is_data(&items->slots.items[i]))
            return false;
    return true;
}

static grun_status expect_data(const grun_tensor *value, const char *side, const char *name,
                               grun_error *err)
{
    if (is_data(value))
        return GRUN_OK;
    return grun_fail(err, GRUN_PERMISSION_DENIED,
                     "%s \"%.400s\": a resource or a dataset cannot enter or leave a served model",
                     side, name);
}

grun_status grun_guard_feeds(const grun_run *run, grun_error *err)
{
    for (size_t i = 0; i < run->feed_count - run->carry.feeds; i++)
        GRUN_TRY(expect_data(&run->feeds[i].value, "feed", run->feeds[i].name, err));
    return GRUN_OK;
}

grun_status grun_guard_results(const grun_run *run, const grun_tensor *results, grun_error *err)
{
    for (size_t i = 0; i < run->fetch_count - run->carry.fetches; i++)
        GRUN_TRY(expect_data(&results[i], "fetch", run->fetches[i], err));
    return GRUN_OK;
}
