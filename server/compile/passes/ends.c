/* Computes only the first or the last row of a product, and of what follows it, where no other is
 * read. A classifier reads one token of its last layer, and a decoder the logits of one.
 *
 * The ends are the places that mean the same along an axis that proves to broadcast. The whole
 * values stay behind to be measured, so that their shapes are still checked. */
#include "kernels/array/array.h"
#include "kernels/math/elementwise.h"
#include "kernels/nn/nn.h"
#include "kernels/nn/norm/normalise.h"
#include "server/compile/compose/compose.h"
#include "server/compile/passes/passes.h"

/* All zeros is the whole of a value. */
typedef struct end {
    int axis; /* negative, since broadcasting aligns the last */
    bool is_last;
} end;

typedef struct note {
    end wanted;
    int readers;        /* that want just that */
    grun_value *narrow; /* that end alone, once it is made */
} note;

static end end_at(const grun_value *x, int64_t axis, int64_t index)
{
    if (index != 0 && index != -1)
        return (end){ 0 };
    return (end){ (int)(axis < 0 ? axis : axis - grun_rank_of(x)), index != 0 };
}

static end end_of_strided_slice(const grun_ir_node *node)
{
    const grun_strided_slice_attrs *attrs = node->attrs;
    grun_ints begins;
    if (attrs->ellipsis || attrs->new_axis || !attrs->single || !grun_is_ints(node->in[1], &begins))
        return (end){ 0 };
    int axis = __builtin_ctzll(attrs->single);
    return axis < GRUN_MIN(begins.count, grun_rank_of(node->in[0]))
               ? end_at(node->in[0], axis, begins.items[axis])
               : (end){ 0 };
}

/* The end of input 0 that a node picks out. It gives the same if it is shown that end alone. */
static end picked(const grun_ir_node *node)
{
    grun_value *const *in = node->in;
    int64_t axis, first, after, step = 1;
    if (node->guard || !node->inputs || grun_rank_of(in[0]) < 2)
        return (end){ 0 };
    if (node->op == &grun_op_gather && !((const grun_gather_attrs *)node->attrs)->batch_dims &&
        grun_is_int(in[1], &first) && grun_is_int(in[2], &axis))
        return end_at(in[0], axis, first);
    if (node->op == &grun_op_slice_axes && grun_is_int(in[1], &first) &&
        grun_is_int(in[2], &after) && grun_is_int(in[3], &axis) &&
        (node->inputs == 4 || grun_is_int(in[4], &step)) && step == 1 &&
        (first ? after >= GRUN_MAX_ELEMENTS : after == 1))
        return end_at(in[0], axis, first);
    return node->op == &grun_op_strided_slice ? end_of_strided_slice(node) : (end){ 0 };
}

/* Whether each place along an axis of the output comes from that place in the inputs. */
static bool keeps_apart(const grun_ir_node *node, int axis)
{
    for (int i = 0; i < node->inputs; i++)
        if (grun_rank_of(node->in[i]) < 0)
            return false;
    if (node->op == &grun_op_matmul)
        return axis == -2 && node->inputs == 2 &&
               !((const grun_matmul_attrs *)node->attrs)->transpose_a;
    if (node->op != &grun_op_normalise)
        return node->op->elementwise;
    int64_t first = ((const grun_normalise_attrs *)node->attrs)->axis;
    return axis < (first < 0 ? first : first - grun_rank_of(node->out));
}

/* For a node that keeps the places apart: whether an input has more than one. */
static bool spans(const grun_ir_node *node, int input, int axis)
{
    const grun_shape *shape = &node->in[input]->fact.shape;
    return (!input || node->op->elementwise) && shape->rank + axis >= 0 &&
           shape->dims[shape->rank + axis] != 1;
}

static void want(note *notes, const grun_value *x, end part)
{
    note *noted = &notes[x->id];
    if (!noted->readers)
        noted->wanted = part;
    noted->readers += noted->wanted.axis == part.axis && noted->wanted.is_last == part.is_last;
}

/* Leaves an end as wanted only if the node can make it, and nothing reads more. */
static void pass_on_wants(note *notes, const int *measures, const grun_ir_node *node)
{
    if (node->outputs != 1)
        return;
    const grun_value *out = node->out;
    note *noted = &notes[out->id];
    end part = noted->wanted;
    if (part.axis && noted->readers == out->uses - measures[out->id] && !node->guard &&
        out->fact.dtype == GRUN_F32 && keeps_apart(node, part.axis)) {
        for (int i = 0; i < node->inputs; i++)
            if (spans(node, i, part.axis))
                want(notes, node->in[i], part);
        return;
    }
    noted->wanted = (end){ 0 };
    part = picked(node);
    if (part.axis)
        want(notes, node->in[0], part);
}

typedef struct narrower {
    note *notes;
    int values; /* that have notes */
} narrower;

static grun_value *narrowed(const narrower *n, const grun_value *x)
{
    return x->id < n->values ? n->notes[x->id].narrow : NULL;
}

static grun_value *end_of(grun_ir *ir, const narrower *n, grun_value *x, end part)
{
    if (narrowed(n, x))
        return narrowed(n, x);
    return GRUN_EMIT(ir, slice_axes, x, GRUN_INTS(ir, part.is_last ? -1 : 0),
                     GRUN_INTS(ir, part.is_last ? INT64_MAX : 1), GRUN_INTS(ir, part.axis));
}

/* The narrow form of `whole`, which depends on the shape of that. */
static grun_value *checked(grun_ir *ir, const narrower *n, grun_value *whole)
{
    int64_t most[GRUN_MAX_RANK];
    int rank = grun_rank_of(whole);
    for (int i = 0; i < rank; i++)
        most[i] = i == rank + n->notes[whole->id].wanted.axis ? 1 : GRUN_MAX_ELEMENTS;
    grun_value *shape = grun_ir_dims(ir, whole);
    return GRUN_EMIT(ir, ensure_shape, narrowed(n, whole),
                     GRUN_EMIT(ir, min, shape, grun_ir_ints(ir, most, rank)));
}

static void narrow(grun_ir *ir, grun_ir_node *node, void *context)
{
    const narrower *n = context;
    if (node->outputs != 1)
        return;
    note *noted = &n->notes[node->out->id];
    end part = noted->wanted;
    bool follows = false;
    for (int i = 0; i < node->inputs; i++)
        follows |= narrowed(n, node->in[i]) != NULL;
    if (part.axis ? !follows && node->op != &grun_op_matmul : !follows || !picked(node).axis)
        return;

    grun_value **in = grun_ir_alloc(ir, (size_t)node->inputs, sizeof(grun_value *));
    if (!in)
        return;
    for (int i = 0; i < node->inputs; i++)
        in[i] =
            part.axis && spans(node, i, part.axis) ? end_of(ir, n, node->in[i], part) : node->in[i];
    if (!part.axis)
        in[0] = checked(ir, n, node->in[0]);
    if (part.axis)
        noted->narrow = grun_ir_redo(ir, node, in);
    else
        grun_ir_replace(ir, node->out, grun_ir_redo(ir, node, in));
}

void grun_narrow_to_ends(grun_ir *ir)
{
    GRUN_AUTO_FREE int *measures = grun_count_measures(ir);
    GRUN_AUTO_FREE note *notes = grun_ir_notes(ir, sizeof *notes);
    if (!measures || !notes)
        return;
    GRUN_EACH_NODE_REVERSED (node, ir)
        pass_on_wants(notes, measures, node);
    grun_ir_rewrite(ir, narrow, &(narrower){ notes, ir->values });
}
