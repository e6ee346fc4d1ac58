/* Values come from the ops' own kernels. Which elements are unknown is found by running an op that
 * only moves elements a second time, on masks. */
#include "server/compile/deduce.h"

#include <string.h>

#include "kernels/derived.h"

#define MOST_PARTIAL_INPUTS 16

bool grun_can_compute(const grun_infer *call)
{
    if (grun_is_stand_in(call->op))
        return false;
    for (int i = 0; i < call->inputs; i++)
        if (!grun_fact_known(&call->in[i]))
            return false;
    /* A list that is a constant could never change in place. */
    return !(call->op->traits & (GRUN_OP_EFFECT | GRUN_OP_OBJECTS));
}

size_t grun_facts_bytes(const grun_fact *facts, int count)
{
    size_t total = 0;
    for (int i = 0; i < count; i++) {
        int64_t elements = grun_shape_count(&facts[i].shape);
        if (elements < 0 || __builtin_add_overflow(
                                total, (size_t)elements * grun_dtype_bytes(facts[i].dtype), &total))
            return SIZE_MAX;
    }
    return total;
}

/* `tensors` holds the inputs, followed by room for the outputs. */
static grun_status evaluate(const grun_infer *call, grun_tensor *tensors, const grun_stop *stop,
                            grun_error *err)
{
    grun_dynamic_args args = {
        .attrs = call->attrs,
        .inputs = call->inputs,
        .outputs = call->outputs,
        .in = tensors,
        .out = tensors + call->inputs,
        .stop = stop,
    };
    return grun_op_eval(call->op, &args, err);
}

static grun_status recipe_of(const grun_infer *call, size_t attrs_bytes, grun_bytes *key,
                             grun_error *err)
{
    uintptr_t head[] = { (uintptr_t)call->op, attrs_bytes };
    GRUN_TRY(grun_bytes_add(key, head, sizeof head, err));
    GRUN_TRY(grun_bytes_add(key, call->attrs, attrs_bytes, err));
    for (int i = 0; i < call->inputs; i++)
        GRUN_TRY(grun_derived_key_add(key, &call->in[i], err));
    return GRUN_OK;
}

static grun_status evaluate_shared(const grun_infer *call, size_t attrs_bytes, grun_tensor *tensors,
                                   const grun_stop *stop, grun_error *err)
{
    GRUN_SCOPED(grun_bytes) recipe = { 0 };
    GRUN_TRY(recipe_of(call, attrs_bytes, &recipe, err));
    grun_tensor *result = &tensors[call->inputs];
    grun_buffer *found = grun_derived_find(&recipe);
    if (found) {
        *result = (grun_tensor){ call->out->dtype, call->out->shape, found->data, found };
        return GRUN_OK;
    }
    GRUN_TRY(evaluate(call, tensors, stop, err));
    grun_derived_publish(&recipe, result->buffer);
    return GRUN_OK;
}

grun_status grun_compute(grun_infer *call, size_t attrs_bytes, const grun_stop *stop,
                         grun_error *err)
{
    GRUN_AUTO_FREE grun_tensor *tensors =
        grun_alloc_zeroed((size_t)call->inputs + call->outputs, sizeof *tensors);
    if (!tensors)
        return grun_no_memory(err, "folding constants");
    for (int i = 0; i < call->inputs; i++)
        tensors[i] = grun_fact_view(&call->in[i]);

    bool shared = call->op->prepare && call->outputs == 1 &&
                  grun_facts_bytes(call->out, 1) > GRUN_ANONYMOUS_BYTES;
    GRUN_TRY(shared ? evaluate_shared(call, attrs_bytes, tensors, stop, err)
                    : evaluate(call, tensors, stop, err));

    grun_tensor *results = tensors + call->inputs;
    grun_status status = GRUN_OK;
    for (int i = 0; i < call->outputs && status == GRUN_OK; i++)
        status = grun_arena_hold(call->arena, results[i].buffer, err);
    for (int i = 0; i < call->outputs && status == GRUN_OK; i++)
        call->out[i] = grun_fact_of_tensor(&results[i]);
    grun_tensors_clear(results, (size_t)call->outputs);
    return status;
}

static bool fits_partial(const grun_fact *fact)
{
    int64_t count = grun_shape_count(&fact->shape);
    return count >= 0 && count <= GRUN_MAX_PARTIAL &&
           (grun_dtype_is_integer(fact->dtype) || fact->dtype == GRUN_BOOL);
}

static bool is_unknown(const grun_fact *fact, size_t i)
{
    return !fact->data || fact->unknown >> i & 1;
}

static bool can_compute_in_part(const grun_infer *call)
{
    const grun_op *op = call->op;
    if (call->outputs != 1 || call->inputs > MOST_PARTIAL_INPUTS || !fits_partial(call->out) ||
        !(op->elementwise || op->traits & (GRUN_OP_MOVES | GRUN_OP_VIEW)))
        return false;
    bool any_known = false;
    for (int i = 0; i < call->inputs; i++) {
        const grun_fact *in = &call->in[i];
        if (!fits_partial(in) || (grun_input_steers(op, i) && !grun_fact_known(in)))
            return false;
        if (!op->elementwise && !grun_input_steers(op, i) && in->dtype != call->out->dtype)
            return false;
        any_known |= in->data && !grun_input_steers(op, i);
    }
    return any_known;
}

/* Evaluates the call with 1, a safe divisor, for each unknown element; or, for `masks`, with 1 for
 * each unknown element and 0 for each known one. */
static bool evaluate_stand_ins(const grun_infer *call, bool masks, grun_tensor *out)
{
    int64_t elements[MOST_PARTIAL_INPUTS][GRUN_MAX_PARTIAL];
    grun_tensor tensors[MOST_PARTIAL_INPUTS + 1] = { 0 };
    for (int i = 0; i < call->inputs; i++) {
        const grun_fact *in = &call->in[i];
        tensors[i] = grun_fact_view(in);
        if (grun_input_steers(call->op, i))
            continue;
        tensors[i].data = elements[i];
        tensors[i].buffer = NULL;
        size_t size = grun_dtype_bytes(in->dtype);
        for (size_t k = 0; k < grun_tensor_count(&tensors[i]); k++) {
            if (masks || is_unknown(in, k))
                grun_element_set(in->dtype, elements[i], k, is_unknown(in, k));
            else
                memcpy((char *)elements[i] + k * size, (const char *)in->data + k * size, size);
        }
    }
    grun_error ignored;
    if (evaluate(call, tensors, NULL, &ignored) != GRUN_OK)
        return false;
    GRUN_SCOPED(grun_tensor) result = tensors[call->inputs]; /* may be a view of `elements` */
    return grun_tensor_copy(out, &result, &ignored) == GRUN_OK;
}

static uint64_t unknown_elements(const grun_infer *call, size_t count)
{
    uint64_t unknown = 0;
    if (call->op->elementwise) {
        for (int i = 0; i < call->inputs; i++) {
            const grun_fact *in = &call->in[i];
            bool broadcast = grun_shape_count(&in->shape) != (int64_t)count;
            unknown |= !in->data || (broadcast && in->unknown) ? UINT64_MAX : in->unknown;
        }
        return unknown;
    }
    GRUN_SCOPED(grun_tensor) mask = { 0 };
    if (!evaluate_stand_ins(call, true, &mask))
        return UINT64_MAX;
    for (size_t k = 0; k < count; k++)
        unknown |= (uint64_t)(grun_element_int(mask.dtype, mask.data, k) != 0) << k;
    return unknown;
}

void grun_compute_in_part(grun_infer *call)
{
    if (grun_is_stand_in(call->op) || !can_compute_in_part(call))
        return;
    size_t count = (size_t)grun_shape_count(&call->out->shape);
    uint64_t all = count ? UINT64_MAX >> (64 - count) : 0;
    uint64_t unknown = unknown_elements(call, count) & all;
    GRUN_SCOPED(grun_tensor) values = { 0 };
    if (unknown == all || !evaluate_stand_ins(call, false, &values))
        return;
    call->out->data = grun_arena_copy(call->arena, values.data, grun_tensor_bytes(&values));
    call->out->unknown = call->out->data ? unknown : 0;
}
