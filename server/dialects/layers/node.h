/* The dialect's record of a node: an input, a weight, one call of a layer, or the mask of one. */
#pragma once

#include "server/compile/lowering/dialect.h"
#include "server/dialects/layers/layer.h"

/* Its edges are the layer's inputs, then those of their masks that it is given, then its weights.
 */
typedef struct grun_layers_node {
    const grun_layer_class *row; /* NULL for an input or a weight */
    grun_layer_function *lower;
    const json_t *config;
    int inputs;
    const bool *masked;               /* for each input */
    const grun_tensor *weight;        /* that it is, or NULL */
    const grun_declaration *declared; /* for each output */
} grun_layers_node;

extern const grun_dialect grun_layers_dialect;

/* NULL if the class is not supported. Thread-safe, as is the next. */
const grun_layer_class *grun_layer_class_find(const char *name);

/* All of them, in the order of their names. */
const grun_layer_class *const *grun_layer_classes(size_t *count);

/* Lowers a layer's node. `call` has its IR, name and source of weights, and gets the rest. `edges`
 * are the values of the inputs and masks. Output 0 is NULL for a mask that there is not. */
void grun_layers_apply(const grun_layers_node *node, grun_value *const *edges,
                       grun_layer_call *call);
