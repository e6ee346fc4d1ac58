/* How a layer becomes core ops. Each class is one row in its family's table:
 *
 *     static grun_value *dense(grun_layer_call *layer) { ... grun_layer_weight(layer, ...) ... }
 *
 *     const grun_layer_class grun_layer_core_classes[] = {
 *         { "Dense", dense, GRUN_LAYER_KEEPS_MASK },
 *         { 0 },
 *     };
 *
 * A function is called once while the model is read, which checks the layer and finds out which
 * weights it uses, and again for each program. So the weights that it asks for, and their order,
 * must follow from the config alone. Errors are sticky, as in ir.h, and the caller names the layer.
 * Every rank is known. */
#pragma once

#include "kernels/nn/nn.h"
#include "server/compile/compose/compose.h"
#include "server/compile/compose/recurrent.h"
#include "server/dialects/layers/json.h"

#define GRUN_LAYER_MOST_OUTPUTS 64

typedef struct grun_layer_class grun_layer_class;
typedef struct grun_layer_call grun_layer_call;

struct grun_layer_call {
    grun_ir *ir;
    const grun_layer_class *row;
    const json_t *config;
    const char *name; /* of the node */
    int inputs;
    grun_value **in;
    grun_value **masks; /* one for each input, or NULL in its place */
    int outputs;        /* 1 to begin with */
    grun_value **out;

    /* For grun_layer_weight(). */
    grun_value *(*take_weight)(grun_layer_call *layer, const char *name);
    void *context;
};

/* Yields output 0, and stores any others in `out`. */
typedef grun_value *grun_layer_function(grun_layer_call *layer);

enum {
    GRUN_LAYER_KEEPS_TYPE = 1, /* or else its inputs are made float32 */
    GRUN_LAYER_KEEPS_MASK = 2, /* an output of the input's rank has its mask */
    GRUN_LAYER_READS_MASK = 4, /* that of its first input */
    GRUN_LAYER_TAKES_MANY = 8, /* or else it has one input */
};

struct grun_layer_class {
    const char *name;
    grun_layer_function *lower;
    int traits;
    int rank; /* of its first input, or 0 for any */

    /* For a function that several rows share. */
    const grun_op *core;
    int variant;

    /* Yields the output's mask, or NULL for none, from the inputs and all of their masks. A mask is
     * bool, and lacks its tensor's last axis. */
    grun_layer_function *mask;
};

/* The families. Each defines a table, grun_layer_<name>_classes, that a row of zeros ends. */
#define GRUN_LAYER_FAMILIES(X) \
    X(activation)              \
    X(core)                    \
    X(image)                   \
    X(merge)                   \
    X(recurrent)               \
    X(window)

#define GRUN_LAYER_DECLARE_(name) extern const grun_layer_class grun_layer_##name##_classes[];
GRUN_LAYER_FAMILIES(GRUN_LAYER_DECLARE_)

/* These record a failure, and yield the dummy. */
#define grun_layer_invalid(layer, ...) grun_ir_fail((layer)->ir, GRUN_INVALID_ARGUMENT, __VA_ARGS__)
#define grun_layer_unsupported(layer, ...) \
    grun_ir_fail((layer)->ir, GRUN_UNIMPLEMENTED, __VA_ARGS__)

/* ---- The config. A member of the wrong kind records a failure, and then counts as absent. */

bool grun_layer_has(const grun_layer_call *layer, const char *key);
bool grun_layer_bool(grun_layer_call *layer, const char *key, bool absent);
double grun_layer_number(grun_layer_call *layer, const char *key, double absent);

/* A positive integer, which is required. 1 after a failure. */
int64_t grun_layer_size(grun_layer_call *layer, const char *key);

/* The place of a word among `choices`, such as "valid same"; 0 if it is absent. */
int grun_layer_choice(grun_layer_call *layer, const char *key, const char *choices);

/* `count` positive integers, or one for all. If it is absent, `out` keeps what it has, which must
 * then be positive. */
void grun_layer_sizes(grun_layer_call *layer, const char *key, int count, int64_t *out);

/* One axis or a list, each in [0, rank). Returns how many, which is at least one. */
int grun_layer_axes(grun_layer_call *layer, const char *key, int64_t absent, int rank,
                    int64_t out[GRUN_MAX_RANK]);

/* ---- What several families use */

/* The weight of that name within the layer, which must fit `shape`. */
grun_value *grun_layer_weight(grun_layer_call *layer, const char *name, grun_shape shape);

/* Adds the weight "bias" along the last axis, unless "use_bias" is false. */
grun_value *grun_layer_add_bias(grun_layer_call *layer, grun_value *x, int64_t size);

/* The activation that a member names, or else `absent`. The second applies "activation", if any. */
grun_cell_function grun_layer_activation(grun_layer_call *layer, const char *key,
                                         const char *absent);
grun_value *grun_layer_activate(grun_layer_call *layer, grun_value *x);

/* The window of a convolution over that many axes. Stores the shape of its kernel in those. */
grun_window grun_layer_window(grun_layer_call *layer, int rank, grun_shape *kernel);

/* The shape of a kernel: `space`, and then the two given. */
grun_shape grun_layer_kernel_shape(grun_shape space, int64_t inputs, int64_t outputs);

/* Whether "data_format" puts the channels before the spatial axes. */
bool grun_layer_channels_first(grun_layer_call *layer);

static inline grun_value *grun_layer_float(grun_layer_call *layer, double number)
{
    return grun_ir_scalar(layer->ir, GRUN_F32, number);
}

/* The size of an axis, which may count from the end, or GRUN_UNKNOWN_DIM. */
int64_t grun_layer_dim(const grun_value *x, int axis);

/* Moves one axis of `x`, and keeps the order of the rest. Either may count from the end. */
grun_value *grun_layer_move_axis(grun_ir *ir, grun_value *x, int from, int to);

/* [batch, time, ...] as [batch * time, ...], and back to the batch and time of `like`. */
grun_value *grun_layer_fold_time(grun_ir *ir, grun_value *x);
grun_value *grun_layer_unfold_time(grun_ir *ir, grun_value *x, grun_value *like);
