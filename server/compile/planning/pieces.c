/* Planning the pieces of a stretch. Those of the same sizes share a plan. */
#include <string.h>

#include "kernels/pool.h"
#include "server/compile/planning/cuts.h"

/* Records what an op must compute, unless something else was asked of it. */
static bool demand(grun_span *span, grun_span wanted)
{
    if (!span->end)
        *span = wanted;
    return span->begin == wanted.begin && span->end == wanted.end;
}

bool grun_stretch_spans(const grun_stretch *stretch, int64_t piece, grun_span *spans)
{
    const grun_sketch *sketch = stretch->sketch;
    memset(spans, 0, (size_t)(stretch->end - stretch->first) * sizeof *spans);
    for (int step = stretch->end - 1; step >= stretch->first; step--) {
        const grun_draft *d = &sketch->drafts[step];
        const grun_cut *cut = &stretch->cuts[step];
        grun_span *span = &spans[step - stretch->first];
        grun_span share = { cut->length * piece / stretch->count,
                            cut->length * (piece + 1) / stretch->count };
        bool hidden = span->end;
        for (int i = d->inputs; i < d->inputs + d->outputs; i++)
            hidden &= grun_stretch_hides(stretch, d->locals[i]);
        if (!hidden && (share.begin == share.end || !demand(span, share)))
            return false;
        for (int i = 0; i < d->inputs; i++) {
            grun_span reads = grun_cut_reads(cut, i, *span);
            int writer = grun_sketch_memory(sketch, d->locals[i])->first_step - stretch->first;
            if (reads.begin >= reads.end || (writer >= 0 && !demand(&spans[writer], reads)))
                return false;
        }
    }
    return true;
}

/* An operand of an op of the stretch that is an operand of the whole stretch too. */
typedef struct port {
    int step, operand;
} port;

/* All that a plan depends on in one op's span. */
typedef struct extent {
    int64_t length, before, after;
} extent;

typedef struct variant {
    const extent *extents;
    const grun_plan *plan;
} variant;

typedef struct builder {
    const grun_stretch *stretch;
    size_t steps, operands; /* of the stretch, and of all those steps */
    port *ports;            /* the inputs, and then the outputs */
    int inputs, outputs;
    grun_span *spans; /* of the piece in hand */
    GRUN_VEC(variant) variants;
} builder;

static void builder_clear(builder *b)
{
    grun_free(b->variants.items);
}

static bool is_port(const grun_stretch *s, const grun_draft *d, int operand)
{
    int local = d->locals[operand];
    if (operand >= d->inputs)
        return !grun_stretch_hides(s, local);
    if (grun_sketch_memory(s->sketch, local)->base != GRUN_BASE_ZERO)
        return !grun_stretch_writes(s, local);
    /* A constant stays one, unless the pieces read different parts of it. */
    return grun_cut_dimension(s->sketch, d, operand, s->axis) >= 0 ||
           (grun_cut_dimension(s->sketch, d, operand, 0) >= 0 &&
            s->sketch->facts[d->locals[d->inputs]].shape.dims[0] > 1);
}

static int list_ports(const grun_stretch *s, bool outputs, port *ports)
{
    int count = 0;
    for (int step = s->first; step < s->end; step++) {
        const grun_draft *d = &s->sketch->drafts[step];
        for (int i = 0; i < d->inputs + d->outputs; i++)
            if ((i >= d->inputs) == outputs && is_port(s, d, i))
                ports[count++] = (port){ step, i };
    }
    return count;
}

static grun_span span_of(const builder *b, port at)
{
    const grun_stretch *s = b->stretch;
    return grun_cut_reads(&s->cuts[at.step], at.operand, b->spans[at.step - s->first]);
}

/* From one position of an operand to the next, along a dimension of the output. */
static size_t stride_bytes(const grun_sketch *sketch, port at, int along)
{
    const grun_draft *d = &sketch->drafts[at.step];
    const grun_fact *fact = &sketch->facts[d->locals[at.operand]];
    int own = grun_cut_dimension(sketch, d, at.operand, along);
    if (own < 0)
        return 0;
    return (size_t)grun_shape_span(&fact->shape, own + 1, fact->shape.rank) *
           grun_dtype_bytes(fact->dtype);
}

static grun_fact piece_of(const builder *b, port at)
{
    const grun_stretch *s = b->stretch;
    const grun_draft *d = &s->sketch->drafts[at.step];
    grun_fact fact = s->sketch->facts[d->locals[at.operand]];
    grun_span span = span_of(b, at);
    for (int along = 0; along <= s->axis; along++) {
        int own = grun_cut_dimension(s->sketch, d, at.operand, along);
        if (own >= 0)
            fact.shape.dims[own] = along == s->axis ? span.end - span.begin : 1;
    }
    return is_port(s, d, at.operand) ? grun_fact_of(fact.dtype, fact.shape) : fact;
}

/* The local of `part` that has the memory of a value which the stretch writes. */
static int owner_in(const grun_sketch *part, const grun_stretch *s, int local)
{
    const grun_storage *memory = grun_sketch_memory(s->sketch, local);
    const grun_draft *writer = &s->sketch->drafts[memory->first_step];
    int operand = writer->inputs;
    while (writer->locals[operand] != memory->owner)
        operand++;
    return part->drafts[memory->first_step - s->first].locals[operand];
}

/* Every operand is a local of its own, and the ports are the imports. */
static grun_status sketch_piece(const builder *b, grun_sketch *part, grun_error *err)
{
    const grun_stretch *s = b->stretch;
    GRUN_TRY(grun_sketch_reserve(part, b->operands, b->steps, err));
    int *locals = GRUN_ARENA_NEW(part->scratch, int, b->operands);
    if (!locals)
        return grun_no_memory(err, "planning");
    for (int step = s->first; step < s->end; step++) {
        const grun_draft *d = &s->sketch->drafts[step];
        grun_draft *added = &part->drafts[part->draft_count++];
        *added = (grun_draft){ d->node, d->attrs, d->inputs, d->outputs, locals };
        if (s->cuts[step].slides) {
            added->attrs = grun_cut_attrs(s->sketch, d, &s->cuts[step], b->spans[step - s->first]);
            if (!added->attrs)
                return grun_no_memory(err, "planning");
        }
        for (int i = 0; i < d->inputs + d->outputs; i++, locals++) {
            grun_fact fact = piece_of(b, (port){ step, i });
            *locals = grun_sketch_add_local(part, &fact,
                                            i < d->inputs ? GRUN_BASE_ZERO : GRUN_BASE_ARENA);
            if (i < d->inputs && grun_stretch_writes(s, d->locals[i]))
                part->memory[*locals].owner = owner_in(part, s, d->locals[i]);
        }
    }
    for (int i = 0; i < b->inputs + b->outputs; i++) {
        int local = part->drafts[b->ports[i].step - s->first].locals[b->ports[i].operand];
        part->memory[local].base = GRUN_BASE_IMPORTS + (size_t)i;
    }
    return GRUN_OK;
}

static grun_status plan_piece(const builder *b, grun_plan *plan, grun_error *err)
{
    const grun_sketch *whole = b->stretch->sketch;
    GRUN_SCOPED(grun_arena) scratch = { 0 };
    grun_sketch part = { whole->arena, &scratch, whole->stop };
    GRUN_TRY(sketch_piece(b, &part, err));
    GRUN_TRY(grun_sketch_divide(&part, b->stretch->axis + 1, err));
    return grun_sketch_finish(&part, plan, err);
}

/* Finds or makes the plan for `b->spans`. `extents` is scratch space. */
static grun_status find_plan(builder *b, extent *extents, const grun_plan **out, grun_error *err)
{
    const grun_stretch *s = b->stretch;
    for (size_t i = 0; i < b->steps; i++) {
        const grun_cut *cut = &s->cuts[(size_t)s->first + i];
        grun_span span = b->spans[i], reads = grun_cut_reads(cut, 0, span);
        grun_span reach = grun_cut_reach(cut, 0, span);
        extents[i] =
            (extent){ span.end - span.begin, reads.begin - reach.begin, reach.end - reads.end };
    }
    size_t size_bytes = b->steps * sizeof *extents;
    for (size_t i = 0; i < b->variants.count; i++) {
        if (memcmp(b->variants.items[i].extents, extents, size_bytes) == 0) {
            *out = b->variants.items[i].plan;
            return GRUN_OK;
        }
    }
    grun_plan *plan = GRUN_ARENA_NEW(s->sketch->arena, grun_plan, 1);
    variant added = { grun_arena_copy(s->sketch->scratch, extents, size_bytes), plan };
    if (!plan || !added.extents)
        return grun_no_memory(err, "planning");
    bool was_alone = s->apart && grun_pool_keep_out(true);
    grun_status status = plan_piece(b, plan, err);
    if (s->apart)
        grun_pool_keep_out(was_alone);
    *out = plan;
    return status == GRUN_OK ? GRUN_PUSH(&b->variants, added, err) : status;
}

static grun_status plan_pieces(builder *b, grun_pieces *pieces, grun_error *err)
{
    const grun_stretch *s = b->stretch;
    size_t ports = (size_t)b->inputs + b->outputs;
    grun_piece *items = GRUN_ARENA_NEW(s->sketch->arena, grun_piece, pieces->count);
    size_t *offsets = GRUN_ARENA_NEW(s->sketch->arena, size_t, (pieces->count + 1) * ports);
    extent *extents = GRUN_ARENA_NEW(s->sketch->scratch, extent, b->steps);
    if (!items || !offsets || !extents)
        return grun_no_memory(err, "planning");
    pieces->items = items;
    pieces->image_bytes = offsets;
    for (size_t i = 0; i < ports; i++)
        *offsets++ = stride_bytes(s->sketch, b->ports[i], 0);

    for (grun_piece *piece = items; piece < items + pieces->count; piece++) {
        GRUN_TRY(grun_stop_check(s->sketch->stop, err));
        grun_stretch_spans(s, piece - items, b->spans);
        piece->offsets_bytes = offsets;
        for (const port *at = b->ports; at < b->ports + ports; at++)
            *offsets++ = (size_t)span_of(b, *at).begin * stride_bytes(s->sketch, *at, s->axis);
        GRUN_TRY(find_plan(b, extents, &piece->plan, err));
        size_t size_bytes = piece->plan->arena_bytes + piece->plan->place_count * sizeof(void *);
        pieces->thread_bytes =
            GRUN_MAX(pieces->thread_bytes, GRUN_ROUND_UP(size_bytes, GRUN_ALIGNMENT));
        pieces->work += piece->plan->work * (double)pieces->images;
    }
    size_t threads = s->apart ? (size_t)grun_pool_threads() : 1;
    if (__builtin_mul_overflow(pieces->thread_bytes, threads, &pieces->scratch_bytes))
        return grun_no_memory(err, "scratch space");
    return GRUN_OK;
}

grun_status grun_stretch_plan(const grun_stretch *stretch, grun_draft *out, grun_error *err)
{
    const grun_sketch *sketch = stretch->sketch;
    const grun_draft *drafts = sketch->drafts + stretch->first;
    GRUN_SCOPED(builder) b = { stretch, (size_t)(stretch->end - stretch->first) };
    for (size_t i = 0; i < b.steps; i++)
        b.operands += (size_t)drafts[i].inputs + drafts[i].outputs;
    grun_pieces *pieces = GRUN_ARENA_NEW(sketch->arena, grun_pieces, 1);
    const grun_ir_node **nodes = GRUN_ARENA_NEW(sketch->arena, const grun_ir_node *, b.steps);
    int *locals = GRUN_ARENA_NEW(sketch->scratch, int, b.operands);
    b.ports = GRUN_ARENA_NEW(sketch->scratch, port, b.operands);
    b.spans = GRUN_ARENA_NEW(sketch->scratch, grun_span, b.steps);
    if (!pieces || !nodes || !locals || !b.ports || !b.spans)
        return grun_no_memory(err, "planning");

    b.inputs = list_ports(stretch, false, b.ports);
    b.outputs = list_ports(stretch, true, b.ports + b.inputs);
    for (int i = 0; i < b.inputs + b.outputs; i++)
        locals[i] = sketch->drafts[b.ports[i].step].locals[b.ports[i].operand];
    for (size_t i = 0; i < b.steps; i++)
        nodes[i] = drafts[i].node;
    const grun_shape *shape = &sketch->facts[drafts->locals[drafts->inputs]].shape;
    *pieces = (grun_pieces){
        .count = (size_t)stretch->count,
        .images = stretch->axis ? (size_t)shape->dims[0] : 1,
        .apart = stretch->apart,
        .nodes = nodes,
        .node_count = b.steps,
    };
    GRUN_TRY(plan_pieces(&b, pieces, err));
    *out = (grun_draft){ drafts->node, NULL, b.inputs, b.outputs, locals, pieces };
    return GRUN_OK;
}
