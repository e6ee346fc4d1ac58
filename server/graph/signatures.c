/* Finding tensors by their aliases. */
#include "server/graph/signatures.h"

#include <string.h>

grun_signatures *grun_signatures_single(grun_arena *arena)
{
    grun_signatures *all = GRUN_ARENA_NEW(arena, grun_signatures, 1);
    grun_model_signature *only = GRUN_ARENA_NEW(arena, grun_model_signature, 1);
    if (!all || !only)
        return NULL;
    *only = (grun_model_signature){ "serving_default" };
    *all = (grun_signatures){ only, 1, only };
    return all;
}

static void clear_index(void *object)
{
    grun_signatures *signatures = object;
    for (int side = 0; side < GRUN_SIDES; side++)
        grun_map_clear(&signatures->ports[side]);
}

/* With no `prefix`, the ports go under their bare aliases. */
static grun_status index_ports(grun_signatures *all, const grun_model_signature *signature,
                               const char *prefix, grun_arena *arena, grun_error *err)
{
    for (int side = 0; side < GRUN_SIDES; side++) {
        for (size_t i = 0; i < signature->sides[side].count; i++) {
            grun_port *port = &signature->sides[side].items[i];
            const char *name =
                prefix ? grun_arena_format(arena, "%s/%s", prefix, port->alias) : port->alias;
            if (!name)
                return grun_no_memory(err, "the signatures");
            GRUN_TRY(grun_map_put(&all->ports[side], name, strlen(name), port, err));
        }
    }
    return GRUN_OK;
}

grun_status grun_signatures_index(grun_signatures *signatures, grun_arena *arena, grun_error *err)
{
    GRUN_TRY(grun_arena_defer(arena, clear_index, signatures, err));
    for (size_t i = 0; i < signatures->count; i++) {
        const grun_model_signature *signature = &signatures->items[i];
        GRUN_TRY(index_ports(signatures, signature, signature->name, arena, err));
    }
    return signatures->chosen ? index_ports(signatures, signatures->chosen, NULL, arena, err)
                              : GRUN_OK;
}

grun_status grun_signatures_check(const grun_signatures *signatures, const grun_graph *graph,
                                  grun_error *err)
{
    for (int side = 0; signatures && side < GRUN_SIDES; side++) {
        for (size_t i = 0; i < signatures->ports[side].capacity; i++) {
            const grun_map_slot *slot = &signatures->ports[side].slots[i];
            const grun_port *port = slot->value;
            if (port && grun_graph_resolve(graph, port->tensor, &(grun_edge){ 0 }, err)) {
                err->status = GRUN_INVALID_ARGUMENT;
                return grun_error_prefix(err, "alias \"%.400s\"", (const char *)slot->key);
            }
        }
    }
    return GRUN_OK;
}

const grun_port *grun_graph_port(const grun_graph *graph, const char *name, grun_side side)
{
    const grun_signatures *signatures = grun_graph_signatures(graph);
    if (!signatures)
        return NULL;
    const grun_port *port = grun_map_get(&signatures->ports[side], name, strlen(name));
    return port ? port : grun_map_get(&signatures->ports[!side], name, strlen(name));
}

grun_status grun_graph_look_up(const grun_graph *graph, const char *name, grun_side side,
                               grun_edge *out, grun_error *err)
{
    const grun_port *port = grun_graph_port(graph, name, side);
    if (grun_graph_resolve(graph, port ? port->tensor : name, out, err) == GRUN_OK)
        return GRUN_OK;
    const grun_signatures *signatures = grun_graph_signatures(graph);
    const grun_model_signature *chosen = signatures ? signatures->chosen : NULL;
    for (size_t i = 0; chosen && i < chosen->sides[side].count; i++) {
        if (!i)
            grun_error_append(err, " (the model's %s:", side == GRUN_FED ? "inputs" : "outputs");
        grun_error_append(err, " \"%.100s\"%s", chosen->sides[side].items[i].alias,
                          i + 1 < chosen->sides[side].count ? "," : ")");
    }
    return err->status;
}
