/* Every edge of the pruned graph has a slot, which counts the reads that are still to come. A step
 * walks back from its fetches as far as the slots that are filled. */
#include "server/runtime/execution/frontier.h"

#include "server/compile/lowering/dialect.h"
#include "server/graph/schedule.h"

/* One output of a node, or its having run. */
typedef struct slot {
    int64_t key[2]; /* the node's index, and the output */
    grun_edge edge;
    const char *name;  /* spelt when it is first needed */
    struct task *task; /* that fills it; NULL for a feed */
    struct slot *next; /* of the same task */
    size_t reads;      /* to come, by nodes and as a fetch */
    bool filled;
    grun_tensor value;
    bool declared, fetched; /* as a fetch */

    /* The rest describes the step with this number. */
    uint64_t step;
    size_t step_reads;
    const grun_feed *step_feed;
    bool step_fetches;
} slot;

/* A node of the pruned graph. */
typedef struct task {
    const grun_node *node;
    slot **in; /* one for each edge */
    slot *out;
    bool constant;     /* it stays in each step that reads it, to be folded and packed */
    bool in_loop;      /* its outputs exist only within one */
    struct task *peer; /* a loop runs whole, so its nodes form a ring */
    struct task *ring; /* leads to the one task that stands for the ring */
    uint64_t step;     /* the last that was planned to run it */
} task;

struct grun_frontier {
    grun_boundary cut;
    grun_pruned pruned;
    task *tasks;
    grun_map slots;
    GRUN_VEC(slot *) targets; /* that are yet to run */
    size_t feeds_left, fetches_left;

    /* The step last planned. */
    uint64_t step;
    GRUN_VEC(slot *) touched;
    GRUN_VEC(task *) running;
    GRUN_VEC(grun_feed) feeds; /* borrowed */
    GRUN_VEC(const char *) fetches;
    GRUN_VEC(slot *) carried; /* one for each of the last fetches */
};

void grun_frontier_free(grun_frontier *frontier)
{
    if (!frontier)
        return;
    for (size_t i = 0; i < frontier->slots.capacity; i++) {
        slot *each = frontier->slots.slots[i].value;
        if (each)
            grun_tensor_clear(&each->value);
    }
    grun_map_clear(&frontier->slots);
    grun_pruned_clear(&frontier->pruned);
    grun_free(frontier->targets.items);
    grun_free(frontier->touched.items);
    grun_free(frontier->running.items);
    grun_free(frontier->feeds.items);
    grun_free(frontier->fetches.items);
    grun_free(frontier->carried.items);
    grun_free(frontier);
}
GRUN_DEFINE_AUTO(grun_frontier, grun_frontier_free)

/* ---- Setting up */

static slot *find_slot(const grun_frontier *f, grun_edge edge)
{
    int64_t key[] = { (int64_t)edge.node->index, edge.output };
    return grun_map_get(&f->slots, key, sizeof key);
}

/* Finds the slot that an edge reads, or makes it. */
static grun_status slot_for(grun_frontier *f, grun_edge edge, slot **out, grun_error *err)
{
    slot *found = *out = find_slot(f, edge);
    if (found)
        return GRUN_OK;
    size_t feed = grun_pruned_feed(&f->pruned, edge);
    slot *made = *out = GRUN_ARENA_NEW(&f->pruned.arena, slot, 1);
    if (!made)
        return grun_no_memory(err, "a partial run");
    *made = (slot){ { (int64_t)edge.node->index, edge.output }, edge };
    if (feed == GRUN_ABSENT) {
        made->task = &f->tasks[grun_pruned_place(&f->pruned, edge.node)];
        made->next = made->task->out;
        made->task->out = made;
    }
    return grun_map_put(&f->slots, made->key, sizeof made->key, made, err);
}

/* Waiting for a placeholder that is fed is waiting for its feed. */
static grun_edge through_feed(const grun_frontier *f, grun_edge edge)
{
    size_t feed = grun_pruned_feed(&f->pruned, edge);
    return feed == GRUN_ABSENT ? edge : f->cut.feeds[feed];
}

static task *ring_of(task *member)
{
    while (member->ring != member)
        member = member->ring = member->ring->ring;
    return member;
}

static void join_rings(task *a, task *b)
{
    if (ring_of(a) == ring_of(b))
        return;
    ring_of(a)->ring = ring_of(b);
    task *after_a = a->peer;
    a->peer = b->peer;
    b->peer = after_a;
}

static grun_status link_task(grun_frontier *f, const grun_dialect *dialect, task *reader,
                             grun_error *err)
{
    const grun_node *node = reader->node;
    int edges = node->inputs + node->controls;
    reader->in = GRUN_ARENA_NEW(&f->pruned.arena, slot *, (size_t)edges);
    if (!reader->in)
        return grun_no_memory(err, "a partial run");
    grun_declaration declared = { 0 };
    reader->constant = !edges && !dialect->declare(node, 0, &declared, err) && declared.constant;

    for (int i = 0; i < edges; i++) {
        GRUN_TRY(slot_for(f, through_feed(f, node->edges[i]), &reader->in[i], err));
        reader->in[i]->reads++;
        task *source = reader->in[i]->task;
        if (source && source->in_loop)
            join_rings(source, reader);
    }
    return GRUN_OK;
}

static grun_status link_tasks(grun_frontier *f, const grun_dialect *dialect, grun_error *err)
{
    grun_schedule order;
    GRUN_TRY(grun_schedule_make(&f->pruned, &f->pruned.arena, &order, err));
    size_t count = f->pruned.nodes.count;
    f->tasks = GRUN_ARENA_NEW(&f->pruned.arena, task, count);
    if (!f->tasks)
        return grun_no_memory(err, "a partial run");
    for (size_t i = 0; i < count; i++)
        f->tasks[i] =
            (task){ f->pruned.nodes.items[i], .in_loop = order.in_loop && order.in_loop[i],
                    .peer = &f->tasks[i], .ring = &f->tasks[i] };
    for (size_t i = 0; i < count; i++)
        GRUN_TRY(link_task(f, dialect, &f->tasks[i], err));
    return GRUN_OK;
}

static grun_status declare_names(grun_frontier *f, size_t target_count, grun_error *err)
{
    slot *each;
    f->feeds_left = f->cut.feed_count;
    for (size_t i = 0; i < f->cut.feed_count; i++)
        GRUN_TRY(slot_for(f, f->cut.feeds[i], &each, err));
    for (size_t i = 0; i < f->cut.fetch_count; i++) {
        GRUN_TRY(slot_for(f, through_feed(f, f->cut.fetches[i]), &each, err));
        if (each->task && each->task->in_loop)
            return grun_invalid(err, "node \"%.400s\" is inside a loop", each->edge.node->name);
        if (i >= f->cut.fetch_count - target_count) {
            GRUN_TRY(GRUN_PUSH(&f->targets, each, err));
            each->reads++;
        } else if (!each->declared) {
            each->declared = true;
            each->reads++;
            f->fetches_left++;
        }
    }
    return GRUN_OK;
}

grun_status grun_frontier_new(const grun_graph *graph, const grun_outline *outline,
                              size_t target_count, grun_frontier **out, grun_error *err)
{
    if (!outline->fetch_count)
        return grun_invalid(err, "a partial run needs at least one fetch or target");
    GRUN_AUTO(grun_frontier) f = grun_alloc_zeroed(1, sizeof *f);
    if (!f)
        return grun_no_memory(err, "a partial run");
    GRUN_TRY(grun_outline_prune(graph, outline, &f->cut, &f->pruned, err));
    GRUN_TRY(link_tasks(f, grun_graph_dialect(graph), err));
    GRUN_TRY(declare_names(f, target_count, err));
    *out = GRUN_MOVE(f);
    return GRUN_OK;
}

/* ---- Planning a step */

/* Makes the slot describe this step. */
static grun_status touch(grun_frontier *f, slot *each, grun_error *err)
{
    if (each->step == f->step)
        return GRUN_OK;
    GRUN_TRY(GRUN_PUSH(&f->touched, each, err));
    each->step = f->step;
    each->step_reads = 0;
    each->step_feed = NULL;
    each->step_fetches = false;
    return GRUN_OK;
}

static grun_status spell(grun_frontier *f, slot *each, grun_error *err)
{
    grun_arena *arena = &f->pruned.arena;
    grun_edge edge = each->edge;
    if (!each->name)
        each->name = edge.output == GRUN_CONTROL
                         ? grun_arena_format(arena, "^%s", edge.node->name)
                         : grun_arena_format(arena, "%s:%d", edge.node->name, edge.output);
    return each->name ? GRUN_OK : grun_no_memory(err, "a partial run");
}

static grun_status schedule(grun_frontier *f, task *first, grun_error *err)
{
    for (task *each = first; each->step != f->step; each = each->peer) {
        each->step = f->step;
        GRUN_TRY(GRUN_PUSH(&f->running, each, err));
    }
    return GRUN_OK;
}

/* Notes one read of a slot, and sees to it that the step will have the value. */
static grun_status need(grun_frontier *f, slot *each, grun_error *err)
{
    GRUN_TRY(touch(f, each, err));
    if (each->step_reads++ || each->step_feed)
        return GRUN_OK;
    if (!each->filled && each->task)
        return each->task->constant ? GRUN_OK : schedule(f, each->task, err);
    GRUN_TRY(spell(f, each, err));
    if (!each->filled)
        return grun_invalid(err, "can't be computed from the feeds so far: it needs \"%.400s\"",
                            each->name);
    return GRUN_PUSH(&f->feeds, ((grun_feed){ each->name, each->value }), err);
}

/* The same, for all that the slot depends on too. */
static grun_status need_all(grun_frontier *f, slot *goal, grun_error *err)
{
    size_t next = f->running.count;
    GRUN_TRY(need(f, goal, err));
    for (; next < f->running.count; next++) {
        const task *each = f->running.items[next];
        for (int i = 0; i < each->node->inputs + each->node->controls; i++)
            GRUN_TRY(need(f, each->in[i], err));
    }
    return GRUN_OK;
}

#define UNDECLARED "was not specified when the partial run was set up"

static grun_status plan_feed(grun_frontier *f, const grun_graph *graph, const grun_feed *feed,
                             grun_error *err)
{
    grun_edge edge;
    GRUN_TRY(grun_outline_edge(graph, feed->name, GRUN_FED, &edge, err));
    slot *fed = find_slot(f, edge);
    if (!fed || fed->task)
        return grun_invalid(err, UNDECLARED);
    GRUN_TRY(touch(f, fed, err));
    if (fed->filled || fed->step_feed)
        return grun_invalid(err, "has already been fed");
    fed->step_feed = feed;
    GRUN_TRY(grun_feed_expect(graph, feed, edge, err));
    return GRUN_PUSH(&f->feeds, *feed, err);
}

static grun_status plan_fetch(grun_frontier *f, const grun_graph *graph, const char *name,
                              grun_error *err)
{
    grun_edge edge;
    GRUN_TRY(grun_outline_edge(graph, name, GRUN_FETCHED, &edge, err));
    slot *wanted = find_slot(f, through_feed(f, edge));
    if (!wanted || !wanted->declared)
        return grun_invalid(err, UNDECLARED);
    if (wanted->fetched)
        return grun_invalid(err, "has already been fetched");
    GRUN_TRY(touch(f, wanted, err));
    if (!wanted->step_fetches)
        GRUN_TRY(need_all(f, wanted, err));
    wanted->step_fetches = true;
    /* An op that has run is known to the step only as "^op". */
    if (wanted->edge.output == GRUN_CONTROL) {
        GRUN_TRY(spell(f, wanted, err));
        name = wanted->name;
    }
    return GRUN_PUSH(&f->fetches, name, err);
}

static grun_status plan_targets(grun_frontier *f, grun_error *err)
{
    for (size_t i = 0; i < f->targets.count; i++) {
        slot *target = f->targets.items[i];
        GRUN_TRY(need_all(f, target, err));
        GRUN_TRY(spell(f, target, err));
        GRUN_TRY(GRUN_PUSH(&f->fetches, target->name, err));
    }
    return GRUN_OK;
}

/* Fetches the outputs of the step's nodes that have reads left over. */
static grun_status plan_carry(grun_frontier *f, grun_error *err)
{
    for (size_t i = 0; i < f->running.count; i++) {
        for (slot *out = f->running.items[i]->out; out; out = out->next) {
            GRUN_TRY(touch(f, out, err));
            if (out->reads == out->step_reads)
                continue;
            GRUN_TRY(spell(f, out, err));
            GRUN_TRY(GRUN_PUSH(&f->fetches, out->name, err));
            GRUN_TRY(GRUN_PUSH(&f->carried, out, err));
        }
    }
    return GRUN_OK;
}

grun_status grun_frontier_plan(grun_frontier *frontier, const grun_graph *graph,
                               const grun_run *asked, grun_run *out, grun_error *err)
{
    grun_frontier *f = frontier;
    f->step++;
    f->touched.count = f->running.count = f->feeds.count = f->fetches.count = f->carried.count = 0;
    for (size_t i = 0; i < asked->feed_count; i++)
        if (plan_feed(f, graph, &asked->feeds[i], err) != GRUN_OK)
            return grun_error_prefix(err, "feed \"%.400s\"", asked->feeds[i].name);
    for (size_t i = 0; i < asked->fetch_count; i++)
        if (plan_fetch(f, graph, asked->fetches[i], err) != GRUN_OK)
            return grun_error_prefix(err, "fetch \"%.400s\"", asked->fetches[i]);
    if (asked->feed_count == f->feeds_left)
        GRUN_TRY(plan_targets(f, err));
    GRUN_TRY(plan_carry(f, err));

    *out = *asked;
    out->feeds = f->feeds.items;
    out->feed_count = f->feeds.count;
    out->fetches = f->fetches.items;
    out->fetch_count = f->fetches.count;
    out->carry = (grun_carry){ f->feeds.count - asked->feed_count, f->carried.count };
    return GRUN_OK;
}

/* ---- After a step */

static void fill(slot *each, const grun_tensor *value)
{
    each->filled = true;
    each->value = value->dtype ? grun_tensor_ref(value) : (grun_tensor){ 0 };
}

void grun_frontier_advance(grun_frontier *frontier, const grun_tensor *results)
{
    grun_frontier *f = frontier;
    for (size_t i = 0; i < f->carried.count; i++)
        fill(f->carried.items[i], &results[f->fetches.count - f->carried.count + i]);
    for (size_t i = 0; i < f->touched.count; i++) {
        slot *each = f->touched.items[i];
        if (each->step_feed) {
            fill(each, &each->step_feed->value);
            f->feeds_left--;
        }
        if (each->step_fetches) {
            each->fetched = true;
            f->fetches_left--;
        }
        each->reads -= each->step_reads;
        if (!each->reads)
            grun_tensor_clear(&each->value);
    }
    if (!f->feeds_left)
        f->targets.count = 0;
}

bool grun_frontier_is_spent(const grun_frontier *frontier)
{
    return !frontier->feeds_left && !frontier->fetches_left;
}
