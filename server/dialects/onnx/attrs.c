/* Reading a node's attributes, which in a function may stand for those of its caller. */
#include <string.h>

#include "common/rpc/decode.h"
#include "server/compile/lowering/calls.h"
#include "server/dialects/onnx/tensors.h"
#include "server/dialects/rows.h"

static const grun_onnx_attr *find_in(const grun_onnx_attrs *attrs, const char *name)
{
    for (size_t i = attrs->count; i--;)
        if (strcmp(attrs->items[i].message->name, name) == 0)
            return &attrs->items[i];
    return NULL;
}

static const grun_onnx_attr *find(const grun_onnx_call *op, const char *name)
{
    const grun_onnx_attr *attr = find_in(&grun_onnx_node_of(op->node)->attrs, name);
    const struct grun_scope *scope = op->lowering->caller;
    const grun_onnx_attr *fallback = NULL; /* the outermost default counts */
    while (attr && *attr->message->ref_attr_name) {
        const grun_node *call = grun_scope_ascend(&scope);
        if (!call)
            return NULL;
        const grun_onnx_function *function = grun_graph_function(op->lowering->library, call->op);
        if (!function) /* the reference is in a subgraph */
            continue;
        const grun_onnx_attr *preset = find_in(&function->defaults, attr->message->ref_attr_name);
        fallback = preset ? preset : fallback;
        attr = find_in(&grun_onnx_node_of(call)->attrs, attr->message->ref_attr_name);
    }
    return attr ? attr : fallback;
}

void grun_onnx_check_attrs(grun_onnx_call *op)
{
    const grun_onnx_attrs *attrs = &grun_onnx_node_of(op->node)->attrs;
    for (size_t i = 0; i < attrs->count; i++) {
        const char *name = attrs->items[i].message->name;
        if (grun_word_index(op->row->attrs, (grun_string){ name, strlen(name) }) < 0)
            grun_onnx_unsupported(op, "attribute \"%.100s\" is not supported", name);
    }
}

const grun_onnx_attr *grun_onnx_attr_of(grun_onnx_call *op, const char *name, grun_onnx_kind kind)
{
    static const char *const kinds[] = {
        [GRUN_ONNX_FLOAT] = "a float",
        [GRUN_ONNX_INT] = "an integer",
        [GRUN_ONNX_STRING] = "a string",
        [GRUN_ONNX_TENSOR] = "a tensor",
        [GRUN_ONNX_GRAPH] = "a graph",
        [GRUN_ONNX_FLOATS] = "a list of floats",
        [GRUN_ONNX_INTS] = "a list of integers",
        [GRUN_ONNX_STRINGS] = "a list of strings",
        [GRUN_ONNX_TYPE] = "a type",
    };
    const grun_onnx_attr *attr = find(op, name);
    if (!attr)
        return NULL;
    bool fits = kind == GRUN_ONNX_TENSOR  ? attr->stored != NULL
                : kind == GRUN_ONNX_GRAPH ? attr->subgraph.function != NULL
                                          : attr->message->type == (int32_t)kind;
    if (!fits)
        grun_onnx_invalid(op, "attribute \"%s\" must be %s", name, kinds[kind]);
    return op->ir->status == GRUN_OK ? attr : NULL;
}

static const Onnx__AttributeProto *get(grun_onnx_call *op, const char *name, grun_onnx_kind kind)
{
    static const Onnx__AttributeProto empty = ONNX__ATTRIBUTE_PROTO__INIT;
    const grun_onnx_attr *attr = grun_onnx_attr_of(op, name, kind);
    return attr ? attr->message : &empty;
}

bool grun_onnx_has(grun_onnx_call *op, const char *name)
{
    return find(op, name) != NULL;
}

const char *grun_onnx_required(grun_onnx_call *op, const char *name)
{
    if (!find(op, name))
        grun_onnx_invalid(op, "attribute \"%s\" is missing", name);
    return name;
}

int64_t grun_onnx_int(grun_onnx_call *op, const char *name, int64_t absent)
{
    const Onnx__AttributeProto *value = get(op, name, GRUN_ONNX_INT);
    return value->type ? value->i : absent;
}

double grun_onnx_float(grun_onnx_call *op, const char *name, double absent)
{
    const Onnx__AttributeProto *value = get(op, name, GRUN_ONNX_FLOAT);
    return value->type ? value->f : (float)absent;
}

grun_dtype grun_onnx_dtype(grun_onnx_call *op, const char *name, grun_dtype absent)
{
    const Onnx__AttributeProto *value = get(op, name, GRUN_ONNX_INT);
    grun_dtype dtype = absent;
    if (value->type && !GRUN_IR_TRY(op->ir, grun_onnx_dtype_read(value->i, &dtype, &op->ir->error)))
        grun_error_prefix(&op->ir->error, "attribute \"%s\"", name);
    return dtype;
}

grun_string grun_onnx_string(grun_onnx_call *op, const char *name)
{
    return grun_decoded_bytes(&get(op, name, GRUN_ONNX_STRING)->s);
}

int grun_onnx_choice(grun_onnx_call *op, const char *name, const char *choices)
{
    grun_string given = grun_onnx_string(op, name);
    int place = given.size ? grun_word_index(choices, given) : 0;
    if (place < 0)
        grun_onnx_unsupported(op, "attribute \"%s\" is \"%.*s\", but must be one of: %s", name,
                              (int)GRUN_MIN(given.size, 64), given.data, choices);
    return GRUN_MAX(place, 0);
}

const int64_t *grun_onnx_ints(grun_onnx_call *op, const char *name, size_t *count)
{
    const Onnx__AttributeProto *value = get(op, name, GRUN_ONNX_INTS);
    *count = value->n_ints;
    return value->ints;
}

const float *grun_onnx_floats(grun_onnx_call *op, const char *name, size_t *count)
{
    const Onnx__AttributeProto *value = get(op, name, GRUN_ONNX_FLOATS);
    *count = value->n_floats;
    return value->floats;
}

const grun_string *grun_onnx_strings(grun_onnx_call *op, const char *name, size_t *count)
{
    const Onnx__AttributeProto *value = get(op, name, GRUN_ONNX_STRINGS);
    grun_string *items = grun_ir_alloc(op->ir, value->n_strings, sizeof *items);
    *count = items ? value->n_strings : 0;
    for (size_t i = 0; i < *count; i++)
        items[i] = grun_decoded_bytes(&value->strings[i]);
    return items;
}

grun_value *grun_onnx_constant(grun_ir *ir, const grun_onnx_stored *stored)
{
    if (stored->lacking)
        return grun_ir_fail(ir, GRUN_UNIMPLEMENTED, "%s", stored->lacking);
    return grun_ir_constant(ir, &stored->tensor);
}

grun_value *grun_onnx_tensor(grun_onnx_call *op, const char *name)
{
    const grun_onnx_attr *attr = grun_onnx_attr_of(op, name, GRUN_ONNX_TENSOR);
    return attr ? grun_onnx_constant(op->ir, attr->stored) : NULL;
}

grun_value *grun_onnx_ints_or_input(grun_onnx_call *op, const char *name, int input)
{
    if (op->in[input] || !find(op, name))
        return op->in[input];
    size_t count;
    const int64_t *items = grun_onnx_ints(op, name, &count);
    return grun_ir_constant(op->ir,
                            &(grun_tensor){ GRUN_I64, GRUN_SHAPE((int64_t)count), (void *)items });
}

grun_onnx_subgraph grun_onnx_graph(grun_onnx_call *op, const char *name)
{
    const grun_onnx_attr *attr =
        grun_onnx_attr_of(op, grun_onnx_required(op, name), GRUN_ONNX_GRAPH);
    return attr ? attr->subgraph : (grun_onnx_subgraph){ "" };
}
