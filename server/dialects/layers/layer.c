/* Reading a layer's config, and the steps that several families share. */
#include "server/dialects/layers/layer.h"

#include "kernels/math/elementwise.h"
#include "server/compile/compose/compose.h"
#include "server/compile/match.h"

bool grun_layer_has(const grun_layer_call *layer, const char *key)
{
    return grun_layers_member(layer->config, key) != NULL;
}

bool grun_layer_bool(grun_layer_call *layer, const char *key, bool absent)
{
    const json_t *member = grun_layers_member(layer->config, key);
    if (member && !json_is_boolean(member))
        grun_layer_invalid(layer, "\"%s\" must be true or false", key);
    return json_is_boolean(member) ? json_is_true(member) : absent;
}

double grun_layer_number(grun_layer_call *layer, const char *key, double absent)
{
    const json_t *member = grun_layers_member(layer->config, key);
    if (json_is_object(member)) /* as Keras writes a NumPy scalar */
        member = grun_layers_member(member, "value");
    if (grun_layer_has(layer, key) && !json_is_number(member))
        grun_layer_invalid(layer, "\"%s\" must be a number", key);
    return json_is_number(member) ? json_number_value(member) : absent;
}

int64_t grun_layer_size(grun_layer_call *layer, const char *key)
{
    int64_t size = 0;
    grun_layer_sizes(layer, key, 1, &size);
    return size;
}

int grun_layer_choice(grun_layer_call *layer, const char *key, const char *choices)
{
    const char *word = grun_layers_text(layer->config, key);
    int choice = grun_layer_has(layer, key) ? grun_layers_word(choices, word) : 0;
    if (choice < 0)
        grun_layer_unsupported(layer, "\"%s\" is \"%.100s\", but must be one of: %s", key, word,
                               choices);
    return GRUN_MAX(choice, 0);
}

void grun_layer_sizes(grun_layer_call *layer, const char *key, int count, int64_t *out)
{
    const json_t *member = grun_layers_member(layer->config, key);
    size_t listed = json_array_size(member);
    for (int i = 0; i < count; i++) {
        const json_t *item = listed ? json_array_get(member, listed == 1 ? 0 : (size_t)i) : member;
        bool fits = listed <= (size_t)count && (!member || grun_layers_integer(item, &out[i]));
        if (fits && out[i] > 0)
            continue;
        out[i] = 1;
        if (count == 1)
            grun_layer_invalid(layer, "\"%s\" must be a positive integer", key);
        else
            grun_layer_invalid(layer, "\"%s\" must be %d positive integers", key, count);
    }
}

int grun_layer_axes(grun_layer_call *layer, const char *key, int64_t absent, int rank,
                    int64_t out[GRUN_MAX_RANK])
{
    const json_t *member = grun_layers_member(layer->config, key);
    size_t listed = json_array_size(member);
    int count = listed && listed <= GRUN_MAX_RANK ? (int)listed : 1;
    for (int i = 0; i < count; i++) {
        const json_t *item = listed ? json_array_get(member, (size_t)i) : member;
        int64_t axis = absent;
        if (listed > GRUN_MAX_RANK || (member && !grun_layers_integer(item, &axis)) ||
            axis < -rank || axis >= rank) {
            grun_layer_invalid(layer, "\"%s\" must name axes of an input of rank %d", key, rank);
            axis = 0;
        }
        out[i] = axis < 0 ? axis + rank : axis;
    }
    return count;
}

grun_value *grun_layer_weight(grun_layer_call *layer, const char *name, grun_shape shape)
{
    if (layer->ir->status != GRUN_OK)
        return &layer->ir->dummy;
    grun_value *weight = layer->take_weight(layer, name);
    if (!grun_shape_compatible(&weight->fact.shape, &shape))
        return grun_layer_invalid(layer, "the weight \"%.400s\" has shape %s, but must have %s",
                                  name, grun_shape_text(&weight->fact.shape).text,
                                  grun_shape_text(&shape).text);
    return weight;
}

grun_value *grun_layer_add_bias(grun_layer_call *layer, grun_value *x, int64_t size)
{
    if (!grun_layer_bool(layer, "use_bias", true))
        return x;
    return GRUN_EMIT(layer->ir, add, x, grun_layer_weight(layer, "bias", GRUN_SHAPE(size)));
}

bool grun_layer_channels_first(grun_layer_call *layer)
{
    return grun_layer_choice(layer, "data_format", "channels_last channels_first");
}

int64_t grun_layer_dim(const grun_value *x, int axis)
{
    int rank = grun_rank_of(x);
    axis += axis < 0 ? rank : 0;
    return axis >= 0 && axis < rank ? x->fact.shape.dims[axis] : GRUN_UNKNOWN_DIM;
}

grun_value *grun_layer_move_axis(grun_ir *ir, grun_value *x, int from, int to)
{
    int rank = grun_rank_of(x);
    from += from < 0 ? rank : 0;
    to += to < 0 ? rank : 0;
    if (from == to || ir->status != GRUN_OK)
        return x;
    int64_t order[GRUN_MAX_RANK];
    for (int i = 0, next = 0; i < rank; i++) {
        next += next == from;
        order[i] = i == to ? from : next++;
    }
    return GRUN_EMIT(ir, transpose, x, grun_ir_ints(ir, order, rank));
}

grun_value *grun_layer_fold_time(grun_ir *ir, grun_value *x)
{
    if (grun_rank_of(x) < 3)
        return grun_ir_fail(ir, GRUN_INVALID_ARGUMENT,
                            "the input has shape %s, but needs a batch, steps and features",
                            grun_shape_text(&x->fact.shape).text);
    grun_value *rows =
        GRUN_EMIT(ir, mul, grun_ir_dims_between(ir, x, 0, 1), grun_ir_dims_between(ir, x, 1, 2));
    grun_value *rest = grun_ir_dims_between(ir, x, 2, grun_rank_of(x));
    return GRUN_EMIT(ir, reshape, x, GRUN_JOIN(ir, rows, rest));
}

grun_value *grun_layer_unfold_time(grun_ir *ir, grun_value *x, grun_value *like)
{
    grun_value *shape = GRUN_JOIN(ir, grun_ir_dims_between(ir, like, 0, 2),
                                  grun_ir_dims_between(ir, x, 1, grun_rank_of(x)));
    return GRUN_EMIT(ir, reshape, x, shape);
}
