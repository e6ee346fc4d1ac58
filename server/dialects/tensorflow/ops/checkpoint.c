/* Saving and restoring. The format is TensorFlow's own, so the ops are here too. */
#include <inttypes.h>
#include <string.h>

#include "kernels/host.h"
#include "server/dialects/tensorflow/checkpoint/bundle.h"
#include "server/dialects/tensorflow/lower.h"

/* The first inputs of both SaveV2 and RestoreV2. */
enum {
    PREFIX,
    NAMES,
    SLICES,
    FIRST_TENSOR
};

static const grun_files *files_of(const grun_dynamic_args *args)
{
    return args->host ? args->host->files : NULL;
}

static const grun_string *strings_of(const grun_dynamic_args *args, int input)
{
    return args->in[input].data;
}

static grun_status expect_count(const grun_fact *fact, const char *what, int count, grun_error *err)
{
    int64_t found = grun_shape_count(&fact->shape);
    if (found != GRUN_UNKNOWN_DIM && found != count)
        return grun_invalid(err, "%s has %" PRId64 " elements, not %d", what, found, count);
    return GRUN_OK;
}

static grun_status expect_keys(const grun_infer *op, int count, grun_error *err)
{
    GRUN_TRY(expect_count(&op->in[PREFIX], "prefix", 1, err));
    GRUN_TRY(expect_count(&op->in[NAMES], "tensor_names", count, err));
    return expect_count(&op->in[SLICES], "shape_and_slices", count, err);
}

/* ---- SaveV2 */

static grun_status infer_save(grun_infer *op, grun_error *err)
{
    return expect_keys(op, op->inputs - FIRST_TENSOR, err);
}

static grun_status run_save(const grun_dynamic_args *args, grun_error *err)
{
    grun_path prefix;
    GRUN_TRY(grun_path_from(*strings_of(args, PREFIX), &prefix, err));
    grun_bundle_contents contents = { strings_of(args, NAMES), strings_of(args, SLICES),
                                      args->in + FIRST_TENSOR,
                                      (size_t)(args->inputs - FIRST_TENSOR) };
    return grun_bundle_save(files_of(args), prefix.text, &contents, args->stop, err);
}

static const grun_op save_op = {
    .name = "Save",
    .min_inputs = FIRST_TENSOR,
    .max_inputs = GRUN_ANY_COUNT,
    .traits = GRUN_OP_EFFECT,
    .infer = infer_save,
    .run = run_save,
};

static grun_value *save(grun_tf_call *op)
{
    grun_ir_add(op->ir, &(grun_ir_call){ &save_op, .in = op->in, .inputs = op->inputs }, op->out);
    return NULL;
}

/* ---- RestoreV2, whose attributes are the dtype of each output */

static grun_status infer_restore(grun_infer *op, grun_error *err)
{
    const grun_dtype *dtypes = op->attrs;
    for (int i = 0; i < op->outputs; i++)
        op->out[i] = grun_fact_of(dtypes[i], grun_shape_unknown(GRUN_UNKNOWN_RANK));
    return expect_keys(op, op->outputs, err);
}

static grun_status run_restore(const grun_dynamic_args *args, grun_error *err)
{
    const grun_dtype *dtypes = args->attrs;
    GRUN_SCOPED(grun_bundle) bundle = { files_of(args), args->stop };
    GRUN_TRY(grun_path_from(*strings_of(args, PREFIX), &bundle.prefix, err));
    GRUN_TRY(grun_bundle_open(&bundle, err));
    for (int i = 0; i < args->outputs; i++)
        GRUN_TRY(grun_bundle_read(&bundle, strings_of(args, NAMES)[i], strings_of(args, SLICES)[i],
                                  dtypes[i], &args->out[i], err));
    return GRUN_OK;
}

static const grun_op restore_op = {
    .name = "Restore",
    .min_inputs = FIRST_TENSOR,
    .max_inputs = FIRST_TENSOR,
    .outputs = GRUN_ANY_COUNT,
    .traits = GRUN_OP_EFFECT,
    .infer = infer_restore,
    .run = run_restore,
};

static grun_value *restore(grun_tf_call *op)
{
    size_t count;
    const grun_dtype *dtypes = grun_tf_dtypes(op, "dtypes", &count);
    grun_ir_call call = { &restore_op, dtypes,     count * sizeof *dtypes,
                          op->in,      op->inputs, (int)count };
    grun_ir_add(op->ir, &call, op->out);
    return op->out[0];
}

/* ---- MergeV2Checkpoints */

static grun_status infer_merge(grun_infer *op, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_rank(&op->in[0], "checkpoint_prefixes", 1, err));
    return grun_fact_expect_rank(&op->in[1], "destination_prefix", 0, err);
}

static grun_status run_merge(const grun_dynamic_args *args, grun_error *err)
{
    grun_path prefix;
    GRUN_TRY(grun_path_from(*strings_of(args, 1), &prefix, err));
    return grun_bundle_merge(files_of(args), &args->in[0], prefix.text,
                             *(const grun_merge_options *)args->attrs, args->stop, err);
}

static const grun_op merge_op = {
    .name = "MergeCheckpoints",
    .min_inputs = 2,
    .max_inputs = 2,
    .traits = GRUN_OP_EFFECT,
    .infer = infer_merge,
    .run = run_merge,
};

static grun_value *merge(grun_tf_call *op)
{
    grun_merge_options attrs = { grun_tf_bool(op, "delete_old_dirs", true),
                                 grun_tf_bool(op, "allow_missing_files", false) };
    grun_ir_add(op->ir, &(grun_ir_call){ &merge_op, &attrs, sizeof attrs, op->in, 2 }, op->out);
    return NULL;
}

/* ---- ShardedFilename */

static grun_status infer_shard_name(grun_infer *op, grun_error *err)
{
    op->out[0] = (grun_fact){ .dtype = GRUN_STRING };
    GRUN_TRY(grun_fact_expect_rank(&op->in[0], "basename", 0, err));
    GRUN_TRY(grun_fact_expect_rank(&op->in[1], "shard", 0, err));
    return grun_fact_expect_rank(&op->in[2], "num_shards", 0, err);
}

static grun_status run_shard_name(const grun_dynamic_args *args, grun_error *err)
{
    grun_string base = *strings_of(args, 0);
    grun_path name;
    GRUN_TRY(grun_path_format(&name, err, "%.*s-%05d-of-%05d", (int)GRUN_MIN(base.size, PATH_MAX),
                              base.size ? base.data : "", *(const int32_t *)args->in[1].data,
                              *(const int32_t *)args->in[2].data));
    grun_string text = { name.text, strlen(name.text) };
    return grun_tensor_copy(&args->out[0], &(grun_tensor){ GRUN_STRING, .data = &text }, err);
}

static const grun_op shard_name_op = {
    .name = "ShardName",
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .traits = GRUN_OP_BRIEF,
    .infer = infer_shard_name,
    .run = run_shard_name,
};

const grun_tf_op grun_tf_checkpoint_ops[] = {
    { "MergeV2Checkpoints", "string string ->", merge, .stateful = true },
    { "RestoreV2", "string string string -> *dtypes", restore, .stateful = true },
    { "SaveV2", "string string string *dtypes ->", save, .stateful = true },
    { "ShardedFilename", "string int32 int32 -> string", grun_tf_direct, &shard_name_op },
    { 0 },
};
