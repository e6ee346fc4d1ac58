/* Lookup tables. */
#include "kernels/state/table.h"
#include "kernels/text/text.h"
#include "server/compile/compose/compose.h"
#include "server/compile/state.h"
#include "server/dialects/tensorflow/texts.h"

enum {
    MUTABLE = 1,
    OF_TENSORS = 2,
    ANONYMOUS = 4
};

static grun_table_kind read_types(grun_tf_call *op, const char *key, const char *value)
{
    return (grun_table_kind){ grun_tf_dtype(op, grun_tf_required(op, key), GRUN_I64),
                              grun_tf_dtype(op, grun_tf_required(op, value), GRUN_I64) };
}

static grun_value *table(grun_tf_call *op)
{
    grun_table_kind kind = read_types(op, "key_dtype", "value_dtype");
    grun_shape shape = { 0 };
    if (op->row->variant & OF_TENSORS) {
        shape = grun_tf_shape(op, "value_shape");
        if (shape.rank != 1 || !grun_shape_known(&shape))
            return grun_tf_invalid(op, "attribute \"value_shape\" must be a vector's, not %s",
                                   grun_shape_text(&shape).text);
        kind.rank = 1;
        kind.dims[0] = shape.dims[0];
    }
    kind.is_mutable = op->row->variant & MUTABLE;

    grun_value *handle;
    if (op->row->variant & ANONYMOUS) {
        handle = grun_ir_add_one(op->ir, &(grun_ir_call){ &grun_op_new_table, &kind, sizeof kind });
    } else {
        bool shares = grun_tf_bool(op, "use_node_name_sharing", false);
        handle = grun_tf_resource(op, &grun_table_class, shares);
        grun_tensor object = grun_fact_view(&handle->fact);
        if (object.buffer)
            (void)GRUN_IR_TRY(op->ir, grun_table_declare(&object, &kind, &op->ir->error));
    }
    return grun_ir_holding(op->ir, handle, (grun_dtype)kind.value, &shape);
}

static grun_value *find(grun_tf_call *op)
{
    const grun_fact *held = op->in[0]->held;
    grun_table_find_attrs attrs = { (held && !held->shape.rank) || !op->in[2]->fact.shape.rank };
    return GRUN_EMIT_WITH(op->ir, table_find, &attrs, op->in[0], op->in[1], op->in[2]);
}

static grun_value *change(grun_tf_call *op)
{
    grun_ir_add(op->ir, &(grun_ir_call){ op->row->core, .in = op->in, .inputs = op->inputs },
                op->out);
    return NULL;
}

static grun_value *initialize(grun_tf_call *op)
{
    GRUN_EMIT_INTO(op->out, op->ir, table_import, NULL, 0, op->in[0],
                   grun_ir_ranked(op->ir, op->in[1], "the keys", 1), op->in[2]);
    return NULL;
}

static grun_value *initialize_from_file(grun_tf_call *op)
{
    grun_vocabulary_attrs attrs = {
        { grun_tf_int(op, grun_tf_required(op, "key_index"), 0),
          grun_tf_int(op, grun_tf_required(op, "value_index"), 0) },
        grun_tf_int(op, "vocab_size", -1),
        grun_tf_int(op, "offset", 0),
        grun_tf_character(op, "delimiter", '\t'),
    };
    if (attrs.columns[0] < GRUN_WHOLE_LINE || attrs.columns[1] < GRUN_WHOLE_LINE)
        return grun_tf_invalid(op, "the index of a column must be at least %d", GRUN_WHOLE_LINE);
    GRUN_EMIT_INTO(op->out, op->ir, load_vocabulary, &attrs, sizeof attrs, op->in[0], op->in[1]);
    return NULL;
}

static grun_value *export(grun_tf_call *op)
{
    grun_table_kind kind = read_types(op, "Tkeys", "Tvalues");
    GRUN_EMIT_INTO(op->out, op->ir, table_export, &kind, sizeof kind, op->in[0]);
    return op->out[0];
}

#define TABLE(name, flags)                                               \
    {                                                                    \
        name, "-> resource", table, .variant = (flags), .stateful = true \
    }

const grun_tf_op grun_tf_table_ops[] = {
    TABLE("HashTableV2", 0),
    TABLE("MutableHashTableV2", MUTABLE),
    TABLE("MutableHashTableOfTensorsV2", MUTABLE | OF_TENSORS),
    TABLE("AnonymousHashTable", ANONYMOUS),
    TABLE("AnonymousMutableHashTable", ANONYMOUS | MUTABLE),
    TABLE("AnonymousMutableHashTableOfTensors", ANONYMOUS | MUTABLE | OF_TENSORS),
    { "LookupTableFindV2", "resource Tin Tout -> Tout", find, .stateful = true },
    { "LookupTableSizeV2", "resource -> int64", grun_tf_direct, &grun_op_table_size,
      .stateful = true },
    { "LookupTableExportV2", "resource -> keys:Tkeys values:Tvalues", export, .stateful = true },
    { "LookupTableInsertV2", "resource Tin Tout ->", change, &grun_op_table_insert,
      .stateful = true },
    { "LookupTableImportV2", "resource Tin Tout ->", change, &grun_op_table_import,
      .stateful = true },
    { "LookupTableRemoveV2", "resource Tin ->", change, &grun_op_table_remove, .stateful = true },
    { "InitializeTableV2", "resource Tkey Tval ->", initialize, .stateful = true },
    { "InitializeTableFromTextFileV2", "resource string ->", initialize_from_file,
      .stateful = true },
    { 0 },
};
