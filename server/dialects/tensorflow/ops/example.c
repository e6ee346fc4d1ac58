/* The ops that parse examples. They differ only in how they list their features. */
#include "server/dialects/tensorflow/example.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/texts.h"

#include <string.h>

/* The attributes that list the features of one form. */
typedef struct group {
    grun_feature_form form;
    bool is_sequence;
    const char *types;
    const char *detail; /* the shapes of dense features, or the types of ragged ones' splits */
    const char *count;  /* if an attribute repeats it */
} group;

static const group example_groups[] = {
    { GRUN_FEATURE_SPARSE, false, "sparse_types", NULL, "num_sparse" },
    { GRUN_FEATURE_DENSE, false, "Tdense", "dense_shapes" },
    { GRUN_FEATURE_RAGGED, false, "ragged_value_types", "ragged_split_types" },
};

/* The first version of ParseExample calls the count by another name. */
static const group old_groups[] = {
    { GRUN_FEATURE_SPARSE, false, "sparse_types", NULL, "Nsparse" },
    { GRUN_FEATURE_DENSE, false, "Tdense", "dense_shapes", "Ndense" },
};

static const group sequence_groups[] = {
    { GRUN_FEATURE_SPARSE, false, "context_sparse_types", NULL, "Ncontext_sparse" },
    { GRUN_FEATURE_DENSE, false, "Tcontext_dense", "context_dense_shapes" },
    { GRUN_FEATURE_RAGGED, false, "context_ragged_value_types", "context_ragged_split_types" },
    { GRUN_FEATURE_SPARSE, true, "feature_list_sparse_types", NULL, "Nfeature_list_sparse" },
    { GRUN_FEATURE_DENSE, true, "feature_list_dense_types", "feature_list_dense_shapes",
      "Nfeature_list_dense" },
    { GRUN_FEATURE_RAGGED, true, "feature_list_ragged_value_types",
      "feature_list_ragged_split_types" },
};

/* A node's operands. Its outputs go by group, then by kind (indices, values...), then by feature.
 */
typedef struct request {
    const group *groups;
    int group_count;
    grun_value *messages, *names;
    grun_value *const *keys; /* a vector for each group */
    grun_value *const *defaults;
    grun_value *may_be_absent; /* for each dense sequence */
} request;

static int size_of(grun_tf_call *op, const group *listed)
{
    size_t count;
    grun_tf_dtypes(op, listed->types, &count);
    return (int)count;
}

static void read_shape(grun_tf_call *op, const char *name, const grun_shape *shape,
                       grun_feature *to)
{
    if (shape->rank < 0 ||
        grun_shape_span(shape, shape->rank && !to->is_sequence, shape->rank) < 0) {
        grun_tf_invalid(op, "attribute \"%s\": too little is known of the shape %s", name,
                        grun_shape_text(shape).text);
        return;
    }
    to->rank = shape->rank;
    memcpy(to->dims, shape->dims, (size_t)shape->rank * sizeof *to->dims);
}

static void read_group(grun_tf_call *op, const group *listed, grun_parse_examples_attrs *attrs)
{
    size_t count, details = 0;
    const grun_dtype *types = grun_tf_dtypes(op, listed->types, &count);
    const grun_shape *shapes = NULL;
    if (listed->form == GRUN_FEATURE_DENSE)
        shapes = grun_tf_shapes(op, listed->detail, &details);
    else if (listed->detail)
        grun_tf_dtypes(op, listed->detail, &details);
    if ((listed->detail && details != count) ||
        (listed->count && grun_tf_int(op, listed->count, 0) != (int64_t)count))
        grun_tf_invalid(op, "attribute \"%s\" lists %zu features, but another disagrees",
                        listed->types, count);
    for (size_t i = 0; i < count && op->ir->status == GRUN_OK; i++) {
        grun_feature *feature = &attrs->features[attrs->count++];
        *feature = (grun_feature){ listed->form, types[i], listed->is_sequence };
        if (types[i] != GRUN_F32 && types[i] != GRUN_I64 && types[i] != GRUN_STRING)
            grun_tf_invalid(op, "attribute \"%s\": a feature is float32, int64 or string, not %s",
                            listed->types, grun_dtype_text(types[i]));
        if (shapes)
            read_shape(op, listed->detail, &shapes[i], feature);
    }
}

static grun_value *all_keys(grun_tf_call *op, const request *asked)
{
    grun_value *keys[GRUN_COUNT(sequence_groups)];
    for (int g = 0; g < asked->group_count; g++)
        keys[g] = GRUN_EMIT(op->ir, reshape, asked->keys[g],
                            GRUN_INTS(op->ir, size_of(op, &asked->groups[g])));
    return grun_ir_concat(op->ir, 0, keys, asked->group_count);
}

static int list_defaults(grun_tf_call *op, const request *asked,
                         const grun_parse_examples_attrs *attrs, grun_value **out)
{
    int plain = 0, sequences = 0;
    for (int64_t i = 0; i < attrs->count; i++) {
        if (attrs->features[i].form != GRUN_FEATURE_DENSE)
            continue;
        if (attrs->features[i].is_sequence)
            *out++ =
                grun_ir_gather(op->ir, asked->may_be_absent, grun_ir_int(op->ir, sequences++), 0);
        else
            *out++ = asked->defaults[plain++];
    }
    return plain + sequences;
}

static void deal_outputs(grun_tf_call *op, const request *asked, grun_value *const *results)
{
    grun_value **out = op->out;
    for (const group *g = asked->groups; g < asked->groups + asked->group_count; g++) {
        int count = size_of(op, g);
        int kinds = grun_feature_outputs(&(grun_feature){ g->form, .is_sequence = g->is_sequence });
        const grun_dtype *splits =
            g->form == GRUN_FEATURE_RAGGED ? grun_tf_dtypes(op, g->detail, &(size_t){ 0 }) : NULL;
        for (int i = 0; i < count; i++)
            for (int kind = 0; kind < kinds; kind++, results++)
                out[kind * count + i] =
                    splits && kind ? grun_ir_cast(op->ir, *results, splits[i]) : *results;
        out += (ptrdiff_t)kinds * count;
    }
}

static grun_value *parse(grun_tf_call *op, const request *asked)
{
    size_t count = 0;
    for (int g = 0; g < asked->group_count; g++)
        count += (size_t)size_of(op, &asked->groups[g]);
    size_t attrs_bytes = sizeof(grun_parse_examples_attrs) + count * sizeof(grun_feature);
    grun_parse_examples_attrs *attrs = grun_ir_alloc(op->ir, 1, attrs_bytes);
    grun_value **in = grun_ir_alloc(op->ir, count + 3, sizeof(grun_value *));
    grun_value **results = grun_ir_alloc(op->ir, (size_t)op->outputs, sizeof(grun_value *));
    for (int g = 0; results && g < asked->group_count; g++)
        read_group(op, &asked->groups[g], attrs);
    if (op->ir->status != GRUN_OK || !count)
        return NULL;

    in[0] = asked->messages;
    in[1] = asked->names;
    in[2] = all_keys(op, asked);
    int inputs = 3 + list_defaults(op, asked, attrs, in + 3);
    grun_ir_add(
        op->ir,
        &(grun_ir_call){ &grun_op_parse_examples, attrs, attrs_bytes, in, inputs, op->outputs },
        results);
    deal_outputs(op, asked, results);
    return op->out[0];
}

static grun_value *strings(grun_tf_call *op, const grun_string *items, size_t count)
{
    return grun_ir_constant(
        op->ir, &(grun_tensor){ GRUN_STRING, GRUN_SHAPE((int64_t)count), (void *)items });
}

static grun_value *stack(grun_tf_call *op, grun_value *const *scalars, int count)
{
    grun_value **rows = grun_ir_alloc(op->ir, (size_t)count, sizeof(grun_value *));
    if (!rows || !count)
        return strings(op, NULL, 0);
    for (int i = 0; i < count; i++)
        rows[i] = GRUN_EMIT(op->ir, reshape, scalars[i], GRUN_INTS(op->ir, 1));
    return grun_ir_concat(op->ir, 0, rows, count);
}

static grun_value *parse_example(grun_tf_call *op)
{
    int sparse = size_of(op, &old_groups[0]), dense = size_of(op, &old_groups[1]);
    if (grun_tf_int(op, "Nsparse", 0) != sparse || grun_tf_int(op, "Ndense", 0) != dense)
        return grun_tf_invalid(op, "the numbers of keys and of types differ");
    grun_value *keys[] = { stack(op, op->in + 2, sparse), stack(op, op->in + 2 + sparse, dense) };
    return parse(op,
                 &(request){ old_groups, 2, grun_ir_ranked(op->ir, op->in[0], "the examples", 1),
                             op->in[1], keys, op->in + 2 + sparse + dense });
}

static grun_value *parse_example_v2(grun_tf_call *op)
{
    return parse(op, &(request){ example_groups, 3, op->in[0], op->in[1], op->in + 2, op->in + 5 });
}

static grun_value *parse_single_example(grun_tf_call *op)
{
    grun_value *keys[2];
    for (int g = 0; g < 2; g++) {
        size_t count;
        const grun_string *items = grun_tf_strings(op, g ? "dense_keys" : "sparse_keys", &count);
        keys[g] = strings(op, items, count);
    }
    return parse(op,
                 &(request){ example_groups, 2, grun_ir_ranked(op->ir, op->in[0], "the example", 0),
                             strings(op, NULL, 0), keys, op->in + 1 });
}

static grun_value *parse_sequence_example(grun_tf_call *op)
{
    return parse(op, &(request){ sequence_groups, 6, op->in[0], op->in[1], op->in + 2, op->in + 9,
                                 op->in[8] });
}

#define FLAT_OUTPUTS(count)                                                               \
    " -> sparse_indices:" count "*int64 sparse_values:*sparse_types sparse_shapes:" count \
    "*int64 dense_values:*Tdense"

const grun_tf_op grun_tf_example_ops[] = {
    { "ParseExample", "string string Nsparse*string Ndense*string *Tdense" FLAT_OUTPUTS("Nsparse"),
      parse_example, .empty_lists = true },
    { "ParseExampleV2",
      "string string string string string *Tdense" FLAT_OUTPUTS(
          "num_sparse") " ragged_values:*ragged_value_types ragged_row_splits:*ragged_split_types",
      parse_example_v2 },
    { "ParseSingleExample", "string *Tdense" FLAT_OUTPUTS("num_sparse"), parse_single_example },
    { "ParseSequenceExampleV2",
      "string string string string string string string string bool *Tcontext_dense -> "
      "context_sparse_indices:Ncontext_sparse*int64 context_sparse_values:*context_sparse_types "
      "context_sparse_shapes:Ncontext_sparse*int64 context_dense_values:*Tcontext_dense "
      "context_ragged_values:*context_ragged_value_types "
      "context_ragged_row_splits:*context_ragged_split_types "
      "feature_list_sparse_indices:Nfeature_list_sparse*int64 "
      "feature_list_sparse_values:*feature_list_sparse_types "
      "feature_list_sparse_shapes:Nfeature_list_sparse*int64 "
      "feature_list_dense_values:*feature_list_dense_types "
      "feature_list_dense_lengths:Nfeature_list_dense*int64 "
      "feature_list_ragged_values:*feature_list_ragged_value_types "
      "feature_list_ragged_outer_splits:*feature_list_ragged_split_types "
      "feature_list_ragged_inner_splits:*feature_list_ragged_split_types",
      parse_sequence_example, .empty_lists = true },
    { 0 },
};
