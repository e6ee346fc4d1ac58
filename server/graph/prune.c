/* A depth-first walk back from the fetches. Its cost follows the run's size, not the graph's. */
#include "server/graph/prune.h"

/* Besides an output's number, a mark's key may hold GRUN_CONTROL, for a fed stand-in, or this. */
enum {
    VISITED = -3
};

typedef struct mark {
    int64_t key[2]; /* the node's index, and an output */
    size_t number;  /* of the feed, or of the visited node's place */
} mark;

static mark *find_mark(const grun_pruned *pruned, const grun_node *node, int output)
{
    int64_t key[] = { (int64_t)node->index, output };
    return grun_map_get(&pruned->marks, key, sizeof key);
}

static grun_status add_mark(grun_pruned *pruned, const grun_node *node, int output, size_t number,
                            grun_error *err)
{
    mark *added = GRUN_ARENA_NEW(&pruned->arena, mark, 1);
    if (!added)
        return grun_no_memory(err, "pruning the graph");
    *added = (mark){ { (int64_t)node->index, output }, number };
    return grun_map_put(&pruned->marks, added->key, sizeof added->key, added, err);
}

size_t grun_pruned_feed(const grun_pruned *pruned, grun_edge edge)
{
    const mark *found =
        find_mark(pruned, edge.node, edge.output == GRUN_FIRST_OUTPUT ? 0 : edge.output);
    return found ? found->number : GRUN_ABSENT;
}

size_t grun_pruned_place(const grun_pruned *pruned, const grun_node *node)
{
    const mark *found = find_mark(pruned, node, VISITED);
    return found ? found->number : GRUN_ABSENT;
}

static grun_status mark_feeds(grun_pruned *pruned, const grun_boundary *cut, grun_error *err)
{
    for (size_t i = 0; i < cut->feed_count; i++) {
        grun_edge feed = cut->feeds[i];
        if (find_mark(pruned, feed.node, feed.output))
            return grun_invalid(err, "\"%.400s:%d\" is fed twice", feed.node->name, feed.output);
        GRUN_TRY(add_mark(pruned, feed.node, feed.output, i, err));
        if (cut->stands_in[i])
            GRUN_TRY(add_mark(pruned, feed.node, GRUN_CONTROL, i, err));
    }
    return GRUN_OK;
}

typedef struct frame {
    const grun_node *node;
    int followed; /* how many of its edges */
} frame;
typedef GRUN_VEC(frame) frames;

static grun_status enter(grun_pruned *pruned, frames *path, grun_edge edge, grun_error *err)
{
    if (grun_pruned_feed(pruned, edge) != GRUN_ABSENT || find_mark(pruned, edge.node, VISITED))
        return GRUN_OK;
    GRUN_TRY(add_mark(pruned, edge.node, VISITED, GRUN_ABSENT, err));
    return GRUN_PUSH(path, ((frame){ edge.node, 0 }), err);
}

typedef GRUN_VEC(grun_edge) edges;

/* An edge that comes back round a loop is left for `later`. */
static grun_status walk_from(grun_edge start, grun_pruned *pruned, frames *path, edges *later,
                             grun_error *err)
{
    GRUN_TRY(enter(pruned, path, start, err));
    while (path->count) {
        frame *top = &path->items[path->count - 1];
        const grun_node *node = top->node;
        int count = node->inputs + node->controls;
        if (top->followed == count) {
            find_mark(pruned, node, VISITED)->number = pruned->nodes.count;
            GRUN_TRY(GRUN_PUSH(&pruned->nodes, node, err));
            path->count--;
            continue;
        }
        /* Control inputs first, so that a check precedes the work that it guards. */
        grun_edge next = node->edges[(node->inputs + top->followed++) % count];
        if (next.node->role == GRUN_ROLE_NEXT)
            GRUN_TRY(GRUN_PUSH(later, next, err));
        else
            GRUN_TRY(enter(pruned, path, next, err));
    }
    return GRUN_OK;
}

grun_status grun_prune(const grun_boundary *cut, grun_pruned *out, grun_error *err)
{
    GRUN_TRY(mark_feeds(out, cut, err));
    GRUN_SCOPED_VEC frames path = { 0 };
    GRUN_SCOPED_VEC edges later = { 0 };
    for (size_t i = 0; i < cut->fetch_count; i++)
        GRUN_TRY(walk_from(cut->fetches[i], out, &path, &later, err));
    for (size_t i = 0; i < later.count; i++)
        GRUN_TRY(walk_from(later.items[i], out, &path, &later, err));
    return GRUN_OK;
}

size_t grun_pruned_source(const grun_pruned *pruned, grun_edge edge)
{
    bool fed = grun_pruned_feed(pruned, edge) != GRUN_ABSENT;
    return fed ? GRUN_ABSENT : grun_pruned_place(pruned, edge.node);
}

void grun_pruned_clear(grun_pruned *pruned)
{
    grun_free(pruned->nodes.items);
    grun_map_clear(&pruned->marks);
    grun_arena_clear(&pruned->arena);
    *pruned = (grun_pruned){ 0 };
}
