/* What a core op is. Each is declared once, as a shape rule and a kernel:
 *
 *   infer    checks the operands and describes the outputs, from whatever is known about the inputs
 *   prepare  runs once for each set of shapes; picks a kernel and works out all that it can ahead
 *   kernel   computes, into memory that the planner has placed
 *
 * An op whose output shapes depend on its data, or which acts on the server, has `run` in place of
 * `prepare`, and allocates its own outputs.
 *
 * Attributes are a plain struct without padding, since its bytes are compared. Few ops do
 * arithmetic on float16 or bfloat16 themselves: see GRUN_OP_WIDENS. */
#pragma once

#include "common/stop.h"
#include "kernels/fact.h"

typedef struct grun_op grun_op;

typedef struct grun_infer {
    const grun_op *op;
    const void *attrs;
    int inputs, outputs;
    const grun_fact *in;
    grun_fact *out;    /* to fill in; the caller then checks them against GRUN_MAX_ELEMENTS */
    grun_arena *arena; /* for the data of an output that follows from shapes alone */
} grun_infer;

/* The operands of one execution of a kernel. Outputs overlap no input unless `prepare` allowed it.
 */
typedef struct grun_args {
    const void *params;
    void *const *in; /* read-only */
    void *const *out;
    void *scratch; /* aligned to GRUN_ALIGNMENT, uninitialised */
    const grun_stop *stop;
    /* String elements are views, which ops copy freely. The bytes of new strings go here. */
    grun_arena *text;
} grun_args;

/* Writes every element of every output, unless it fails or `stop` fires. */
typedef grun_status (*grun_kernel)(const grun_args *args, grun_error *err);

/* Every shape is known and has passed `infer`, and some output has elements. The value inputs have
 * data, as have constants. The facts last only for the call; their data lasts as long as the plan.
 */
typedef struct grun_prepare {
    const grun_op *op;
    const void *attrs; /* lasts as long as the plan */
    int inputs, outputs;
    const grun_fact *in, *out;
    grun_arena *arena; /* the plan's */

    /* Results. */
    grun_kernel kernel;
    const void *params; /* shared by concurrent runs, so never written again */
    size_t scratch_bytes;
    uint32_t in_place; /* bit i: output 0 may take the memory of input i, which is of its size */
    uint32_t packed;   /* bit i: input i has just been packed, and the kernel reads that copy */
    int64_t flops;     /* the arithmetic, where it is far more than the elements touched */
    bool selects;      /* it reads only as much of input 0 as it writes */
} grun_prepare;

/* Allocates zeroed params in the plan and records them. NULL if memory is refused. */
#define GRUN_PARAMS(prepare, type) ((type *)grun_prepare_params(prepare, sizeof(type)))
GRUN_MUST_CHECK void *grun_prepare_params(grun_prepare *prepare, size_t size_bytes);

/* The operands of an op that has `run`. */
typedef struct grun_dynamic_args {
    const void *attrs;
    int inputs, outputs;
    const grun_tensor *in;
    grun_tensor *out; /* empty; the op makes them self-contained, and the caller clears them */
    const grun_stop *stop;
    const struct grun_host *host; /* see host.h */
    uint32_t spent;               /* GRUN_INPUT() of each input that the caller is done with */
} grun_dynamic_args;

/* Whether an op may change an input in place, and give it as an output: nothing else can see it. */
static inline bool grun_args_own(const grun_dynamic_args *args, int input)
{
    const grun_buffer *buffer = args->in[input].buffer;
    return input < 32 && args->spent >> input & 1 && buffer && buffer->refs == 1 &&
           (!buffer->on_free || args->in[input].dtype == GRUN_VARIANT);
}

enum {
    /* Acts on something besides its outputs, or reads something besides its inputs. Such ops keep
     * their order, and are never folded, merged or dropped. */
    GRUN_OP_EFFECT = 1 << 0,
    /* The output is input 0's memory under another shape or type. Needs only `infer`. */
    GRUN_OP_VIEW = 1 << 1,
    /* Each output element is a copy of an element of an input that is not a value or index input.
     */
    GRUN_OP_MOVES = 1 << 2,
    /* Does arithmetic. `infer` accepts float16 and bfloat16, but the compiler casts those inputs to
     * float32 and the results back, so `prepare` never sees them. The exception is an
     * elementwise op that has a loop for the type. */
    GRUN_OP_WIDENS = 1 << 3,
    /* Reads no elements but those of value inputs: given those and known shapes, `infer` supplies
     * the output's data. Needs only `infer`. */
    GRUN_OP_SHAPE_ONLY = 1 << 4,
    /* Takes or gives objects (state/object.h), as no other op but a SHAPE_ONLY one may. Has `run`.
     */
    GRUN_OP_OBJECTS = 1 << 5,
    /* Has `run`, which takes no longer than a pass over its inputs that are not objects. Any other
     * such op is taken to be slow, and costs the run a change of thread. */
    GRUN_OP_BRIEF = 1 << 6,
    /* Has `run`, which is called even if inputs are dead, and without `infer`. A dead tensor has no
     * dtype. */
    GRUN_OP_SEES_DEAD = 1 << 7,
};

#define GRUN_ANY_COUNT 1000000
#define GRUN_INPUT(i) (1U << (i))

struct grun_op {
    const char *name;
    int min_inputs, max_inputs; /* checked by the caller */
    int outputs;                /* or GRUN_ANY_COUNT: the node decides */
    unsigned traits;
    /* GRUN_INPUT() of each input whose elements `infer` or `prepare` reads: axes, shapes, bounds.
     */
    uint32_t value_inputs;
    /* Likewise of each other input that says where elements go, as the indices of a gather do. */
    uint32_t index_inputs;
    grun_status (*infer)(grun_infer *op, grun_error *err);
    grun_status (*prepare)(grun_prepare *op, grun_error *err);
    grun_status (*run)(const grun_dynamic_args *args, grun_error *err);
    const struct grun_elementwise *elementwise; /* set if the op can be part of a fused map */
};

static inline bool grun_op_reads_value(const grun_op *op, int input)
{
    return input < 32 && op->value_inputs & GRUN_INPUT(input);
}

/* Checks the operand counts, applies the shape rule, and checks the sizes that it gives. */
GRUN_MUST_CHECK grun_status grun_op_infer(grun_infer *call, grun_error *err);

/* Runs any op once, with no plan, and in place on a spent input 0 if it can. Fills `args->out`, and
 * leaves it empty on failure. */
GRUN_MUST_CHECK grun_status grun_op_eval(const grun_op *op, const grun_dynamic_args *args,
                                         grun_error *err);
