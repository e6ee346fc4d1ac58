/* Fuses elementwise ops into maps, which make one pass over memory and round exactly as before.
 *
 * Walking backwards, an op joins the cluster of its users if they are all in one, and otherwise
 * starts its own. Each cluster of several ops then becomes one map, in the place of its last op. */
#include "kernels/math/elementwise.h"
#include "server/compile/passes/passes.h"

/* All of a map's inputs are alive at once, so a long sum of products must not become one map. */
#define MOST_VARIABLE_INPUTS 12

/* What is noted for each value. A cluster is known by its last value. */
typedef struct note {
    struct note *users; /* the cluster that last claimed a use */
    int claimed;        /* how many uses that cluster has */
    const grun_ir_node *next_member;

    /* Of a cluster's last value. */
    const grun_value *value;
    const grun_ir_node *first_member;
    int members, variable_inputs;

    /* While a cluster's map is being written. */
    const struct note *numbered_in;
    int operand;
} note;

static bool is_fusable(const grun_ir_node *node)
{
    return node->op->elementwise &&
           grun_elementwise_fusable(node->op, node->in[node->inputs - 1]->fact.dtype);
}

/* An op with a smaller result than the cluster's stays outside, or it would be done many times
 * over. */
static bool may_join(const note *notes, const grun_value *value)
{
    const note *own = &notes[value->id], *cluster = own->users;
    return cluster && own->claimed == value->uses &&
           cluster->variable_inputs < MOST_VARIABLE_INPUTS &&
           grun_shape_equal(&value->fact.shape, &cluster->value->fact.shape);
}

static void assign(note *notes, const grun_ir_node *node)
{
    note *own = &notes[node->out->id], *cluster = own;
    if (may_join(notes, node->out)) {
        cluster = own->users;
        cluster->variable_inputs--;
    } else {
        cluster->value = node->out;
    }
    own->next_member = cluster->first_member;
    cluster->first_member = node;
    cluster->members++;

    for (int i = 0; i < node->inputs; i++) {
        note *input = &notes[node->in[i]->id];
        if (input->users != cluster) {
            input->users = cluster;
            input->claimed = 0;
            cluster->variable_inputs += !grun_fact_known(&node->in[i]->fact);
        }
        input->claimed++;
    }
}

#define EACH_MEMBER(member, cluster)                                   \
    for (const grun_ir_node *member = (cluster)->first_member; member; \
         member = notes[member->out->id].next_member)

static void write_map(grun_ir *ir, grun_ir_node *node, void *context)
{
    note *notes = context;
    const note *cluster = node->outputs == 1 ? &notes[node->out->id] : NULL;
    if (!cluster || cluster->members < 2)
        return;
    size_t attrs_bytes =
        sizeof(grun_map_attrs) + (size_t)cluster->members * sizeof(grun_map_instruction);
    GRUN_AUTO_FREE grun_map_attrs *attrs = grun_alloc_zeroed(1, attrs_bytes);
    GRUN_AUTO_FREE grun_value **in = grun_alloc((size_t)cluster->members, 3 * sizeof(grun_value *));
    if (!attrs || !in) {
        ir->status = grun_no_memory(&ir->error, "compiling");
        return;
    }

    int inputs = 0;
    EACH_MEMBER (member, cluster) {
        for (int i = 0; i < member->inputs; i++) {
            note *input = &notes[member->in[i]->id];
            if (input->numbered_in != cluster) {
                input->numbered_in = cluster;
                input->operand = inputs;
                in[inputs++] = member->in[i];
            }
        }
        notes[member->out->id].numbered_in = cluster;
    }
    EACH_MEMBER (member, cluster) {
        grun_map_instruction *instruction = &attrs->instructions[attrs->count];
        *instruction = (grun_map_instruction){ member->op, member->out->fact.dtype };
        for (int i = 0; i < member->inputs; i++)
            instruction->operands[i] = notes[member->in[i]->id].operand;
        notes[member->out->id].operand = inputs + (int)attrs->count++;
    }

    grun_value *fused =
        grun_ir_add_one(ir, &(grun_ir_call){ &grun_op_map, attrs, attrs_bytes, in, inputs });
    fused->id = node->out->id; /* later clusters look up their inputs' notes */
    grun_ir_replace(ir, node->out, fused);
}

void grun_fuse_maps(grun_ir *ir)
{
    GRUN_AUTO_FREE note *notes = grun_ir_notes(ir, sizeof *notes);
    if (!notes)
        return;
    GRUN_EACH_NODE_REVERSED (node, ir)
        if (is_fusable(node))
            assign(notes, node);
    grun_ir_rewrite(ir, write_map, notes);
}
