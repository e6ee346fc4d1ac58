/* Reading values' producers and constants. */
#include "server/compile/match.h"

#include <math.h>

#include "kernels/array/array.h"

bool grun_is_reshape(const grun_ir_node *node)
{
    return node && (node->op == &grun_op_reshape || node->op == &grun_op_reshape_keeping);
}
grun_value *grun_untransposed(const grun_value *value, grun_ints *order)
{
    const grun_ir_node *node = grun_made_by(value, &grun_op_transpose);
    if (!node || !grun_is_ints(node->in[1], order) || node->in[0]->fact.shape.rank != order->count)
        return NULL;
    for (int i = 0; i < order->count; i++)
        order->items[i] += order->items[i] < 0 ? order->count : 0;
    return node->in[0];
}

bool grun_is_number(const grun_value *value, const grun_value *other, double *number)
{
    const grun_fact *fact = &value->fact;
    if (!grun_fact_known(fact) || fact->dtype >= GRUN_STRING ||
        grun_shape_count(&fact->shape) != 1 ||
        fact->shape.rank > GRUN_MAX(other->fact.shape.rank, 0))
        return false;
    *number = grun_element_get(fact->dtype, fact->data, 0);
    return true;
}

bool grun_is_exactly(const grun_value *value, const grun_value *other, double wanted)
{
    double number;
    return grun_is_number(value, other, &number) && number == wanted;
}

bool grun_is_ints(const grun_value *value, grun_ints *ints)
{
    grun_error ignored;
    return grun_fact_known(&value->fact) &&
           grun_fact_ints(&value->fact, "", ints, &ignored) == GRUN_OK;
}

bool grun_is_int(const grun_value *value, int64_t *number)
{
    grun_ints ints;
    if (!grun_is_ints(value, &ints) || ints.count != 1)
        return false;
    *number = ints.items[0];
    return true;
}

int grun_axis_of(const grun_value *axis, const grun_value *x)
{
    int64_t named;
    int rank = grun_rank_of(x);
    if (!grun_is_int(axis, &named) || named < -rank || named >= rank)
        return -1;
    return (int)(named < 0 ? named + rank : named);
}

float grun_magnitude(const grun_value *value)
{
    if (!grun_fact_known(&value->fact))
        return INFINITY;
    const float *elements = value->fact.data;
    float largest = 0;
    for (int64_t i = grun_shape_count(&value->fact.shape); i--;)
        largest = isnan(elements[i]) ? INFINITY : fmaxf(largest, fabsf(elements[i]));
    return largest;
}
