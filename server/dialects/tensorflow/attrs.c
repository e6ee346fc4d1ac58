/* Reading a node's attributes: as they were sent, and as lowering wants them. */
#include "server/dialects/tensorflow/node.h"

#include <string.h>

#include "common/rpc/decode.h"
#include "common/rpc/tensorflow.h"
#include "server/compile/state.h"
#include "server/dialects/rows.h"

static const Tensorflow__AttrValue *find(const grun_tf_node *node, const char *name)
{
    for (size_t i = node->message->n_attr; i-- > 0;)
        if (strcmp(node->message->attr[i]->key, name) == 0)
            return node->message->attr[i]->value;
    return NULL;
}

static const struct {
    Tensorflow__AttrValue__ValueCase field;
    const char *text;
} kinds[] = {
    [GRUN_TF_STRING] = { TENSORFLOW__ATTR_VALUE__VALUE_S, "a string" },
    [GRUN_TF_INT] = { TENSORFLOW__ATTR_VALUE__VALUE_I, "an integer" },
    [GRUN_TF_FLOAT] = { TENSORFLOW__ATTR_VALUE__VALUE_F, "a float" },
    [GRUN_TF_BOOL] = { TENSORFLOW__ATTR_VALUE__VALUE_B, "a bool" },
    [GRUN_TF_TYPE] = { TENSORFLOW__ATTR_VALUE__VALUE_TYPE, "a type" },
    [GRUN_TF_SHAPE] = { TENSORFLOW__ATTR_VALUE__VALUE_SHAPE, "a shape" },
    [GRUN_TF_TENSOR] = { TENSORFLOW__ATTR_VALUE__VALUE_TENSOR, "a tensor" },
    [GRUN_TF_INTS] = { TENSORFLOW__ATTR_VALUE__VALUE_LIST, "a list of integers" },
    [GRUN_TF_TYPES] = { TENSORFLOW__ATTR_VALUE__VALUE_LIST, "a list of types" },
    [GRUN_TF_FLOATS] = { TENSORFLOW__ATTR_VALUE__VALUE_LIST, "a list of floats" },
    [GRUN_TF_STRINGS] = { TENSORFLOW__ATTR_VALUE__VALUE_LIST, "a list of strings" },
    [GRUN_TF_SHAPES] = { TENSORFLOW__ATTR_VALUE__VALUE_LIST, "a list of shapes" },
    [GRUN_TF_FUNCTION] = { TENSORFLOW__ATTR_VALUE__VALUE_FUNC, "a function" },
    [GRUN_TF_FUNCTIONS] = { TENSORFLOW__ATTR_VALUE__VALUE_LIST, "a list of functions" },
};

static bool is_of_kind(const Tensorflow__AttrValue *value, grun_tf_kind kind)
{
    if (value->value_case != kinds[kind].field)
        return false;
    if (value->value_case != TENSORFLOW__ATTR_VALUE__VALUE_LIST)
        return true;
    const Tensorflow__AttrValue__ListValue *list = value->list;
    const size_t counts[] = {
        [GRUN_TF_INTS] = list->n_i,       [GRUN_TF_TYPES] = list->n_type,
        [GRUN_TF_FLOATS] = list->n_f,     [GRUN_TF_STRINGS] = list->n_s,
        [GRUN_TF_SHAPES] = list->n_shape, [GRUN_TF_FUNCTIONS] = list->n_func,
    };
    return counts[kind] == list->n_s + list->n_i + list->n_f + list->n_b + list->n_type +
                               list->n_shape + list->n_tensor + list->n_func;
}

grun_status grun_tf_attr(const grun_tf_node *node, const char *name, grun_tf_kind kind,
                         const Tensorflow__AttrValue **out, grun_error *err)
{
    const Tensorflow__AttrValue *value = find(node, name);
    if (value && !is_of_kind(value, kind))
        return grun_invalid(err, "attribute \"%s\" must be %s", name, kinds[kind].text);
    *out = value;
    return GRUN_OK;
}

static grun_status require(const grun_tf_node *node, const char *name, grun_error *err)
{
    return find(node, name) ? GRUN_OK : grun_invalid(err, "attribute \"%s\" is missing", name);
}

grun_status grun_tf_attr_required(const grun_tf_node *node, const char *name, grun_tf_kind kind,
                                  const Tensorflow__AttrValue **out, grun_error *err)
{
    GRUN_TRY(require(node, name, err));
    return grun_tf_attr(node, name, kind, out, err);
}

grun_status grun_tf_attr_blame(const char *name, grun_status status, grun_error *err)
{
    return status == GRUN_OK ? GRUN_OK : grun_error_prefix(err, "attribute \"%s\"", name);
}

const char *grun_tf_required(grun_tf_call *op, const char *name)
{
    (void)GRUN_IR_TRY(op->ir, require(grun_tf_node_of(op->node), name, &op->ir->error));
    return name;
}

/* NULL if the attribute is absent, or if anything has failed. */
static const Tensorflow__AttrValue *get(grun_tf_call *op, const char *name, grun_tf_kind kind)
{
    const Tensorflow__AttrValue *value;
    const grun_tf_node *node = grun_tf_node_of(op->node);
    return GRUN_IR_TRY(op->ir, grun_tf_attr(node, name, kind, &value, &op->ir->error)) ? value
                                                                                       : NULL;
}

int64_t grun_tf_int(grun_tf_call *op, const char *name, int64_t absent)
{
    const Tensorflow__AttrValue *value = get(op, name, GRUN_TF_INT);
    return value ? value->i : absent;
}

double grun_tf_float(grun_tf_call *op, const char *name, double absent)
{
    /* TensorFlow's defaults are rounded to float like any other value. */
    const Tensorflow__AttrValue *value = get(op, name, GRUN_TF_FLOAT);
    return value ? value->f : (float)absent;
}

bool grun_tf_bool(grun_tf_call *op, const char *name, bool absent)
{
    const Tensorflow__AttrValue *value = get(op, name, GRUN_TF_BOOL);
    return value ? value->b : absent;
}

grun_dtype grun_tf_any_dtype(grun_tf_call *op, const char *name, grun_dtype absent)
{
    const Tensorflow__AttrValue *value = get(op, name, GRUN_TF_TYPE);
    grun_error *err = &op->ir->error;
    grun_dtype dtype = absent;
    if (value)
        op->ir->status =
            grun_tf_attr_blame(name, grun_tf_dtype_read(value->type, &dtype, err), err);
    return dtype;
}

grun_dtype grun_tf_dtype(grun_tf_call *op, const char *name, grun_dtype absent)
{
    grun_dtype dtype = grun_tf_any_dtype(op, name, absent);
    if (!grun_dtype_is_object(dtype))
        return dtype;
    grun_ir_fail(op->ir, GRUN_UNIMPLEMENTED, "attribute \"%s\": the type %s is not supported here",
                 name, grun_dtype_text(dtype));
    return grun_dtype_is_object(absent) ? GRUN_F32 : absent;
}

grun_shape grun_tf_shape(grun_tf_call *op, const char *name)
{
    const Tensorflow__AttrValue *value = get(op, name, GRUN_TF_SHAPE);
    grun_error *err = &op->ir->error;
    grun_shape shape = grun_shape_unknown(GRUN_UNKNOWN_RANK);
    if (value)
        op->ir->status =
            grun_tf_attr_blame(name, grun_tf_shape_read(value->shape, &shape, err), err);
    return shape;
}

grun_string grun_tf_string(grun_tf_call *op, const char *name)
{
    const Tensorflow__AttrValue *value = get(op, name, GRUN_TF_STRING);
    return value ? grun_decoded_bytes(&value->s) : (grun_string){ "", 0 };
}

int grun_tf_choice(grun_tf_call *op, const char *name, const char *choices)
{
    if (!get(op, name, GRUN_TF_STRING))
        return 0;
    grun_string given = grun_tf_string(op, name);
    int place = grun_word_index(choices, given);
    if (place >= 0)
        return place;
    grun_tf_invalid(op, "attribute \"%s\" is \"%.*s\", but must be one of: %s", name,
                    (int)GRUN_MIN(given.size, 64), given.data, choices);
    return 0;
}

grun_tf_list grun_tf_ints(grun_tf_call *op, const char *name)
{
    const Tensorflow__AttrValue *value = get(op, name, GRUN_TF_INTS);
    return value ? (grun_tf_list){ value->list->i, value->list->n_i } : (grun_tf_list){ 0 };
}

static const Tensorflow__AttrValue__ListValue *get_list(grun_tf_call *op, const char *name,
                                                        grun_tf_kind kind)
{
    static const Tensorflow__AttrValue__ListValue empty = TENSORFLOW__ATTR_VALUE__LIST_VALUE__INIT;
    const Tensorflow__AttrValue *value = get(op, name, kind);
    return value ? value->list : &empty;
}

const float *grun_tf_floats(grun_tf_call *op, const char *name, size_t *count)
{
    const Tensorflow__AttrValue__ListValue *list = get_list(op, name, GRUN_TF_FLOATS);
    *count = list->n_f;
    return list->f;
}

const grun_string *grun_tf_strings(grun_tf_call *op, const char *name, size_t *count)
{
    const Tensorflow__AttrValue__ListValue *list = get_list(op, name, GRUN_TF_STRINGS);
    grun_string *items = grun_ir_alloc(op->ir, list->n_s, sizeof *items);
    *count = items ? list->n_s : 0;
    for (size_t i = 0; i < *count; i++)
        items[i] = grun_decoded_bytes(&list->s[i]);
    return items;
}

/* Records the outcome of reading an attribute, unless something has failed already. */
#define READ(op, name, call) GRUN_IR_TRY((op)->ir, grun_tf_attr_blame(name, call, &(op)->ir->error))

const grun_dtype *grun_tf_dtypes(grun_tf_call *op, const char *name, size_t *count)
{
    const Tensorflow__AttrValue__ListValue *list = get_list(op, name, GRUN_TF_TYPES);
    grun_dtype *items = grun_ir_alloc(op->ir, list->n_type, sizeof *items);
    for (size_t i = 0; i < list->n_type; i++)
        (void)READ(op, name, grun_tf_dtype_read(list->type[i], &items[i], &op->ir->error));
    *count = op->ir->status == GRUN_OK ? list->n_type : 0;
    return items;
}

const grun_shape *grun_tf_shapes(grun_tf_call *op, const char *name, size_t *count)
{
    const Tensorflow__AttrValue__ListValue *list = get_list(op, name, GRUN_TF_SHAPES);
    grun_shape *items = grun_ir_alloc(op->ir, list->n_shape, sizeof *items);
    for (size_t i = 0; i < list->n_shape; i++)
        (void)READ(op, name, grun_tf_shape_read(list->shape[i], &items[i], &op->ir->error));
    *count = op->ir->status == GRUN_OK ? list->n_shape : 0;
    return items;
}

const char *grun_tf_function_name(grun_tf_call *op, const char *name)
{
    const Tensorflow__AttrValue *value = get(op, grun_tf_required(op, name), GRUN_TF_FUNCTION);
    return value ? value->func->name : "";
}

grun_value *grun_tf_resource(grun_tf_call *op, const grun_class *type, bool shares_node_name)
{
    grun_string name = grun_tf_string(op, "shared_name");
    const grun_stores *stores = &op->ir->stores;
    grun_store *store = name.size || shares_node_name ? stores->shared : stores->own;
    if (!name.size)
        name = (grun_string){ op->node->name, strlen(op->node->name) };
    return grun_ir_resource(op->ir, store, type, grun_tf_string(op, "container"), name);
}

static void free_value(grun_tensor *value)
{
    if (value)
        grun_tensor_clear(value);
    grun_free(value);
}
GRUN_DEFINE_AUTO(grun_tensor, free_value)

void grun_tf_node_clear(grun_tf_node *node)
{
    free_value(atomic_exchange(&node->value, NULL));
}

/* What is derived from a constant is cached by its buffer, so a node must always give the same. */
static grun_status read_value(grun_tf_node *node, grun_error *err)
{
    if (node->value)
        return GRUN_OK;
    const Tensorflow__AttrValue *attr;
    GRUN_TRY(grun_tf_attr_required(node, "value", GRUN_TF_TENSOR, &attr, err));
    GRUN_AUTO(grun_tensor) value = grun_alloc_zeroed(1, sizeof *value);
    if (!value)
        return grun_no_memory(err, "a constant");
    GRUN_TRY(grun_tf_attr_blame("value", grun_tf_tensor_read(attr->tensor, value, err), err));
    if (atomic_compare_exchange_strong(&node->value, &(grun_tensor *){ NULL }, value))
        value = NULL;
    return GRUN_OK;
}

grun_value *grun_tf_value(grun_tf_call *op)
{
    grun_tf_node *node = grun_tf_node_of(op->node);
    if (!GRUN_IR_TRY(op->ir, read_value(node, &op->ir->error)))
        return &op->ir->dummy;
    return grun_ir_constant(op->ir, node->value);
}
