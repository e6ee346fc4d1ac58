/* Building the IR. Each op is checked as it is added, and computed at once if it can be. */
#include "server/compile/ir.h"

#include <assert.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "kernels/math/elementwise.h"
#include "server/compile/deduce.h"

/* Folding may make a constant this much larger than its sources, as widening bytes to floats does.
 */
#define MOST_GROWTH 4
#define FREE_GROWTH_BYTES ((size_t)1 << 20)

grun_status grun_ir_new(grun_ir **out, grun_error *err)
{
    grun_ir *ir = grun_alloc_zeroed(1, sizeof *ir);
    if (!ir)
        return grun_no_memory(err, "compiling");
    ir->dummy.fact.dtype = GRUN_F32;
    *out = ir;
    return GRUN_OK;
}

void grun_ir_free(grun_ir *ir)
{
    if (!ir)
        return;
    for (size_t i = 0; i < ir->constants.count; i++)
        grun_buffer_unref(ir->constants.items[i]->fact.buffer);
    for (size_t i = 0; i < ir->assumptions.count; i++)
        grun_tensor_clear(&ir->assumptions.items[i].variable);
    grun_free(ir->assumptions.items);
    grun_map_clear(&ir->guards);
    grun_free(ir->constants.items);
    grun_free(ir->feeds.items);
    grun_free(ir->results.items);
    grun_free(ir->facts.items);
    grun_arena_clear(&ir->arena);
    grun_free(ir);
}

grun_value *grun_ir_fail(grun_ir *ir, grun_status code, const char *format, ...)
{
    if (ir->status == GRUN_OK) {
        char text[sizeof ir->error.message];
        va_list args;
        va_start(args, format);
        vsnprintf(text, sizeof text, format, args);
        va_end(args);
        ir->status = grun_fail(&ir->error, code, "%s", text);
    }
    return &ir->dummy;
}

grun_status grun_ir_status(const grun_ir *ir, grun_error *err)
{
    if (ir->status != GRUN_OK)
        *err = ir->error;
    return ir->status;
}

void *grun_ir_alloc(grun_ir *ir, size_t count, size_t size)
{
    if (ir->status != GRUN_OK)
        return NULL;
    void *memory = grun_arena_alloc(&ir->arena, count, size);
    if (!memory)
        ir->status = grun_no_memory(&ir->error, "compiling");
    return memory;
}

static grun_value *new_values(grun_ir *ir, const grun_fact *facts, int count)
{
    if (count > INT_MAX - ir->values)
        grun_ir_fail(ir, GRUN_RESOURCE_EXHAUSTED, "the run has over 2^31 values");
    grun_value *values = grun_ir_alloc(ir, (size_t)count, sizeof *values);
    for (int i = 0; values && i < count; i++)
        values[i] = (grun_value){ .fact = facts[i], .id = ir->values++ };
    return values;
}

grun_value *grun_ir_constant(grun_ir *ir, const grun_tensor *tensor)
{
    GRUN_SCOPED(grun_tensor) owned = { 0 };
    if (tensor->buffer)
        owned = grun_tensor_ref(tensor);
    else if (!GRUN_IR_TRY(ir, grun_tensor_copy(&owned, tensor, &ir->error)))
        return &ir->dummy;
    grun_fact fact = grun_fact_of_tensor(&owned);
    grun_value *value = new_values(ir, &fact, 1);
    if (!GRUN_IR_TRY(ir, GRUN_PUSH(&ir->constants, value, &ir->error)))
        return &ir->dummy;
    owned.buffer = NULL;
    return value;
}

grun_value *grun_ir_scalar(grun_ir *ir, grun_dtype dtype, double number)
{
    if (dtype >= GRUN_STRING)
        return grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "takes numbers, not %ss",
                            grun_dtype_text(dtype));
    union {
        double real;
        int64_t integer;
    } element;
    grun_element_set(dtype, &element, 0, number);
    return grun_ir_constant(ir, &(grun_tensor){ .dtype = dtype, .data = &element });
}

grun_value *grun_ir_int(grun_ir *ir, int64_t number)
{
    return grun_ir_constant(ir, &(grun_tensor){ .dtype = GRUN_I64, .data = &number });
}

grun_value *grun_ir_ints(grun_ir *ir, const int64_t *items, int count)
{
    return grun_ir_constant(ir, &(grun_tensor){ GRUN_I64, GRUN_SHAPE(count), (void *)items });
}

grun_value *grun_ir_feed(grun_ir *ir, grun_dtype dtype, const grun_shape *shape)
{
    grun_fact fact = grun_fact_of(dtype, *shape);
    grun_value *value = new_values(ir, &fact, 1);
    return GRUN_IR_TRY(ir, GRUN_PUSH(&ir->feeds, value, &ir->error)) ? value : &ir->dummy;
}

void grun_ir_result(grun_ir *ir, grun_value *value)
{
    if (GRUN_IR_TRY(ir, GRUN_PUSH(&ir->results, value, &ir->error)) && value)
        value->uses++;
}

static int output_count(const grun_ir_call *call)
{
    return call->op->outputs == GRUN_ANY_COUNT ? call->outputs : call->op->outputs;
}

static void *copy_in(grun_ir *ir, const void *data, size_t size_bytes)
{
    void *copy = grun_ir_alloc(ir, 1, size_bytes);
    return copy && size_bytes ? memcpy(copy, data, size_bytes) : copy;
}

static void add_node(grun_ir *ir, const grun_ir_call *call, const grun_fact *facts,
                     grun_value **out)
{
    grun_ir_node draft = {
        .op = call->op,
        .attrs = copy_in(ir, call->attrs, call->attrs_bytes),
        .attrs_bytes = call->attrs_bytes,
        .inputs = call->inputs,
        .outputs = output_count(call),
        .in = copy_in(ir, call->in, (size_t)call->inputs * sizeof(grun_value *)),
        .out = new_values(ir, facts, output_count(call)),
        .guard = ir->guard,
        .origin = ir->origin,
        .previous = ir->cursor ? ir->cursor->previous : ir->last,
        .next = ir->cursor,
    };
    grun_ir_node *node = copy_in(ir, &draft, sizeof draft);
    if (!node)
        return;
    *(node->previous ? &node->previous->next : &ir->first) = node;
    *(node->next ? &node->next->previous : &ir->last) = node;
    for (int i = 0; i < node->inputs; i++)
        node->in[i]->uses++;
    if (node->guard)
        node->guard->uses++;
    for (int i = 0; i < node->outputs; i++) {
        grun_fact *fact = &node->out[i].fact;
        if (fact->data)
            fact->data = copy_in(ir, fact->data, grun_facts_bytes(fact, 1));
        node->out[i].producer = node;
        out[i] = &node->out[i];
    }
}

static bool worth_folding(const grun_ir *ir, const grun_infer *call)
{
    size_t in_bytes = grun_facts_bytes(call->in, call->inputs);
    size_t out_bytes = grun_facts_bytes(call->out, call->outputs);
    if (call->op->traits & GRUN_OP_VIEW)
        return true;
    if (out_bytes == SIZE_MAX) /* the size depends on the data */
        out_bytes = in_bytes;
    if (!ir->folds_large)
        return out_bytes <= GRUN_SMALL_RESULT_BYTES && in_bytes <= FREE_GROWTH_BYTES;
    return out_bytes <= FREE_GROWTH_BYTES || out_bytes / MOST_GROWTH <= in_bytes;
}

/* Whether the outputs are constants. An op that fails on its constants is left to fail in its turn.
 */
static bool fold(grun_ir *ir, grun_infer *call, size_t attrs_bytes)
{
    if (call->op->traits & GRUN_OP_SHAPE_ONLY)
        return grun_fact_known(call->out);
    if (grun_can_compute(call))
        return worth_folding(ir, call) &&
               grun_compute(call, attrs_bytes, ir->stop, &ir->error) == GRUN_OK;
    grun_compute_in_part(call);
    return call->outputs == 1 && grun_fact_known(call->out);
}

static bool needs_widening(const grun_ir_call *call)
{
    for (int i = 0; call->op->traits & GRUN_OP_WIDENS && i < call->inputs; i++)
        if (grun_dtype_is_half(call->in[i]->fact.dtype))
            return !call->op->elementwise ||
                   !grun_elementwise_takes(call->op, call->in[i]->fact.dtype);
    return false;
}

static void add_widened(grun_ir *ir, const grun_ir_call *call, const grun_fact *narrow,
                        grun_value **out)
{
    grun_dtype *dtypes = grun_ir_alloc(ir, (size_t)output_count(call), sizeof *dtypes);
    grun_value **in = grun_ir_alloc(ir, (size_t)call->inputs, sizeof(grun_value *));
    if (!dtypes || !in)
        return;
    for (int i = 0; i < output_count(call); i++)
        dtypes[i] = narrow[i].dtype;
    for (int i = 0; i < call->inputs; i++) {
        bool half = grun_dtype_is_half(call->in[i]->fact.dtype);
        in[i] = half ? grun_ir_cast(ir, call->in[i], GRUN_F32) : call->in[i];
    }
    grun_ir_call wide = *call;
    wide.in = in;
    grun_ir_add(ir, &wide, out);
    for (int i = 0; i < output_count(call); i++)
        out[i] = grun_ir_cast(ir, out[i], dtypes[i]);
}

static void add(grun_ir *ir, const grun_ir_call *call, grun_value **out)
{
    int outputs = output_count(call);
    if (!GRUN_IR_TRY(ir, GRUN_RESERVE(&ir->facts, (size_t)call->inputs + outputs + 1, &ir->error)))
        return;
    grun_fact *facts = ir->facts.items;
    for (int i = 0; i < call->inputs; i++)
        facts[i] = call->in[i]->fact;

    GRUN_SCOPED(grun_arena) arena = { 0 };
    grun_infer infer = { call->op, call->attrs,          call->inputs, outputs,
                         facts,    facts + call->inputs, &arena };
    if (!GRUN_IR_TRY(ir, grun_op_infer(&infer, &ir->error)))
        return;
    if (needs_widening(call)) {
        add_widened(ir, call, infer.out, out);
    } else if (fold(ir, &infer, call->attrs_bytes)) {
        for (int i = 0; i < outputs; i++) {
            grun_tensor folded = grun_fact_view(&infer.out[i]);
            out[i] = grun_ir_constant(ir, &folded);
        }
    } else {
        add_node(ir, call, infer.out, out);
    }
}

void grun_ir_add(grun_ir *ir, const grun_ir_call *call, grun_value **out)
{
    add(ir, call, out);
    for (int i = 0; ir->status != GRUN_OK && i < output_count(call); i++)
        out[i] = &ir->dummy;
}

grun_value *grun_ir_add_one(grun_ir *ir, const grun_ir_call *call)
{
    assert(output_count(call) == 1);
    grun_value *out = &ir->dummy;
    grun_ir_add(ir, call, &out);
    return out;
}

grun_value *grun_ir_cast(grun_ir *ir, grun_value *x, grun_dtype dtype)
{
    return x->fact.dtype == dtype ? x : GRUN_EMIT_WITH(ir, cast, &(grun_cast_attrs){ dtype }, x);
}
