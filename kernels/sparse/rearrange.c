/* Ops that move the entries of sparse tensors, and leave their values to a gather. */
#include <stdlib.h>

#include "kernels/sparse/layout.h"

static grun_fact indices_of(int64_t count, int64_t rank)
{
    return grun_fact_of(GRUN_I64, GRUN_SHAPE(count, rank));
}

static grun_fact vector_of(int64_t count)
{
    return grun_fact_of(GRUN_I64, GRUN_SHAPE(count));
}

static int64_t *copy_index(int64_t *to, const grun_entries *from, int64_t i)
{
    return grun_index_copy(to, grun_entry(from, i), from->rank);
}

static grun_status infer_reshape(grun_infer *op, grun_error *err)
{
    GRUN_TRY(grun_entries_infer(&op->in[0], &op->in[1], &(int64_t){ 0 }, err));
    GRUN_TRY(grun_expect(&op->in[2], "the new shape", GRUN_I64, 1, err));
    int64_t rank = grun_fact_dim(&op->in[2], 0);
    op->out[0] = indices_of(grun_fact_dim(op->in, 0), rank);
    op->out[1] = vector_of(rank);
    return grun_expect_rank_fits(rank, err);
}

/* Works out the size that is -1, if there is one. */
static grun_status resolve_shape(const grun_entries *from, int64_t *dims, int rank, grun_error *err)
{
    int64_t total = 1, known = 1, *open = NULL;
    bool overflows = false;
    for (int axis = 0; axis < from->rank; axis++)
        overflows |= __builtin_mul_overflow(total, from->dims[axis], &total);
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] == -1 && !open)
            open = &dims[axis];
        else if (dims[axis] < 0)
            return grun_invalid(
                err, "only one size of the new shape may be negative, and it must be -1");
        else
            overflows |= __builtin_mul_overflow(known, dims[axis], &known);
    }
    if (overflows)
        return grun_invalid(err, "a shape has over 2^63 elements");
    if (open ? !known || total % known : total != known)
        return grun_invalid(err,
                            "the tensor has %" PRId64 " elements, but the new shape has %s%" PRId64,
                            total, open ? "a multiple of " : "", known);
    if (open)
        *open = total / known;
    return GRUN_OK;
}

static grun_status reshape(const grun_dynamic_args *args, grun_error *err)
{
    grun_entries from;
    GRUN_TRY(grun_entries_view(&args->in[0], &args->in[1], &from, err));
    GRUN_TRY(grun_tensor_copy(&args->out[1], &args->in[2], err));
    int64_t *dims = args->out[1].data;
    int rank = (int)args->in[2].shape.dims[0];
    GRUN_TRY(resolve_shape(&from, dims, rank, err));
    GRUN_TRY(grun_entries_check(&from, from.rank, err));
    GRUN_TRY(grun_tensor_init(args->out, GRUN_I64, &GRUN_SHAPE(from.count, rank), err));
    int64_t *to = args->out->data;
    for (int64_t i = 0; rank && i < from.count; i++, to += rank) {
        int64_t offset = grun_entry_offset(&from, i);
        for (int axis = rank; --axis > 0; offset /= dims[axis])
            to[axis] = offset % dims[axis];
        *to = offset;
    }
    return GRUN_OK;
}

const grun_op grun_op_sparse_reshape = { GRUN_OPERANDS("SparseReshape", 3, 3, 2), GRUN_OP_BRIEF,
                                         .infer = infer_reshape, .run = reshape };

static grun_status infer_sort(grun_infer *op, grun_error *err)
{
    int64_t rank;
    GRUN_TRY(grun_entries_infer(&op->in[0], &op->in[1], &rank, err));
    op->out[0] = indices_of(grun_fact_dim(op->in, 0), rank);
    op->out[1] = vector_of(grun_fact_dim(op->in, 0));
    return GRUN_OK;
}

static int compare_picks(const void *a, const void *b, void *context)
{
    const grun_entries *from = context;
    int64_t i = *(const int64_t *)a, j = *(const int64_t *)b;
    for (int axis = 0; axis < from->rank; axis++)
        if (grun_entry(from, i)[axis] != grun_entry(from, j)[axis])
            return grun_entry(from, i)[axis] < grun_entry(from, j)[axis] ? -1 : 1;
    return (i > j) - (i < j);
}

static grun_status sort(const grun_dynamic_args *args, grun_error *err)
{
    grun_entries from;
    GRUN_TRY(grun_entries_view(&args->in[0], &args->in[1], &from, err));
    GRUN_TRY(grun_tensor_init(&args->out[0], GRUN_I64, &args->in->shape, err));
    GRUN_TRY(grun_tensor_init(&args->out[1], GRUN_I64, &GRUN_SHAPE(from.count), err));
    int64_t *to = args->out[0].data, *picks = args->out[1].data;
    for (int64_t i = 0; i < from.count; i++)
        picks[i] = i;
    qsort_r(picks, (size_t)from.count, sizeof *picks, compare_picks, &from);
    for (int64_t i = 0; from.rank && i < from.count; i++)
        to = copy_index(to, &from, picks[i]);
    return GRUN_OK;
}

const grun_op grun_op_sparse_sort = { GRUN_OPERANDS("SparseSort", 2, 2, 2), .infer = infer_sort,
                                      .run = sort };

static grun_status infer_fill(grun_infer *op, grun_error *err)
{
    int64_t rank;
    GRUN_TRY(grun_entries_infer(&op->in[0], &op->in[1], &rank, err));
    op->out[0] = indices_of(GRUN_UNKNOWN_DIM, rank);
    op->out[1] = grun_some(GRUN_I64);
    op->out[2] = grun_some(GRUN_BOOL);
    op->out[3] = vector_of(grun_fact_dim(op->in, 0));
    return GRUN_OK;
}

static grun_status fill_rows(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    grun_entries from;
    const int64_t *splits, *order;
    GRUN_TRY(grun_entries_view(&args->in[0], &args->in[1], &from, err));
    GRUN_TRY(grun_entries_check(&from, 1, err));
    GRUN_TRY(grun_entries_by_row(&from, &arena, &splits, &order, err));
    int64_t rows = from.dims[0], count = from.count;
    GRUN_TRY(grun_tensor_init(&args->out[2], GRUN_BOOL, &GRUN_SHAPE(rows), err));
    bool *empty = args->out[2].data;
    for (int64_t row = 0; row < rows; row++)
        count += empty[row] = splits[row] == splits[row + 1];
    GRUN_TRY(grun_tensor_init(&args->out[0], GRUN_I64, &GRUN_SHAPE(count, from.rank), err));
    GRUN_TRY(grun_tensor_init(&args->out[1], GRUN_I64, &GRUN_SHAPE(count), err));
    GRUN_TRY(grun_tensor_init(&args->out[3], GRUN_I64, &GRUN_SHAPE(from.count), err));

    int64_t *to = args->out[0].data, *picks = args->out[1].data, *places = args->out[3].data;
    for (int64_t row = 0, next = 0; row < rows; row++) {
        if (empty[row]) {
            for (int axis = 0; axis < from.rank; axis++)
                *to++ = axis ? 0 : row;
            picks[next++] = from.count;
        }
        for (int64_t i = splits[row]; i < splits[row + 1]; i++) {
            to = copy_index(to, &from, order[i]);
            places[order[i]] = next;
            picks[next++] = order[i];
        }
    }
    return GRUN_OK;
}

const grun_op grun_op_sparse_fill_rows = { GRUN_OPERANDS("SparseFillRows", 2, 2, 4),
                                           .infer = infer_fill, .run = fill_rows };

static grun_status infer_slice(grun_infer *op, grun_error *err)
{
    int64_t rank;
    GRUN_TRY(grun_entries_infer(&op->in[0], &op->in[1], &rank, err));
    for (int i = 2; i < 4; i++) {
        const char *what = i == 2 ? "the starts" : "the sizes";
        GRUN_TRY(grun_fact_expect_dtype(&op->in[i], what, GRUN_I64, err));
        GRUN_TRY(grun_expect_shape(&op->in[i], what, &GRUN_SHAPE(rank), err));
    }
    op->out[0] = indices_of(GRUN_UNKNOWN_DIM, rank);
    op->out[1] = grun_some(GRUN_I64);
    op->out[2] = vector_of(rank);
    return GRUN_OK;
}

static grun_status slice(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_SCOPED(grun_bytes) indices = { 0 };
    GRUN_SCOPED_VEC grun_int_vec picks = { 0 };
    const int64_t *starts = args->in[2].data, *sizes = args->in[3].data;
    int64_t dims[GRUN_MAX_RANK];
    grun_entries from;
    GRUN_TRY(grun_entries_view(&args->in[0], &args->in[1], &from, err));
    for (int axis = 0; axis < from.rank; axis++) {
        if (starts[axis] < 0 || sizes[axis] < 0)
            return grun_invalid(err, "the starts and the sizes must not be negative");
        dims[axis] = GRUN_MIN(sizes[axis], GRUN_MAX(from.dims[axis] - starts[axis], 0));
    }
    for (int64_t i = 0; i < from.count; i++) {
        int64_t index[GRUN_MAX_RANK];
        int axis = 0;
        for (; axis < from.rank; axis++) {
            int64_t at = grun_entry(&from, i)[axis];
            if (at < starts[axis] || at - starts[axis] >= sizes[axis])
                break;
            index[axis] = at - starts[axis];
        }
        if (axis == from.rank) {
            GRUN_TRY(grun_bytes_add(&indices, index, (size_t)from.rank * sizeof *index, err));
            GRUN_TRY(GRUN_PUSH(&picks, i, err));
        }
    }
    GRUN_TRY(grun_give(args->out, GRUN_I64, GRUN_SHAPE((int64_t)picks.count, from.rank),
                       indices.items, err));
    GRUN_TRY(grun_give_vector(&args->out[1], GRUN_I64, picks.count, picks.items, err));
    return grun_give_vector(&args->out[2], GRUN_I64, (size_t)from.rank, dims, err);
}

const grun_op grun_op_sparse_slice = { GRUN_OPERANDS("SparseSlice", 4, 4, 3), GRUN_OP_BRIEF,
                                       .infer = infer_slice, .run = slice };

static grun_status infer_concat(grun_infer *op, grun_error *err)
{
    int64_t rank = GRUN_UNKNOWN_DIM;
    for (int i = 1; i + 1 < op->inputs; i += 2) {
        GRUN_TRY(grun_expect_shape(&op->in[i + 1], "a dense shape", &GRUN_SHAPE(rank), err));
        int64_t own;
        GRUN_TRY(grun_entries_infer(&op->in[i], &op->in[i + 1], &own, err));
        rank = GRUN_MAX(rank, own);
    }
    op->out[0] = indices_of(GRUN_UNKNOWN_DIM, rank);
    op->out[1] = vector_of(rank);
    return grun_fact_expect_scalar(op->in, "the axis", GRUN_I64, err);
}

/* Appends a part's indices, and widens the shape by it. */
static grun_status append(const grun_entries *part, int axis, int64_t *dims, grun_int_vec *indices,
                          grun_error *err)
{
    int64_t offset = dims[axis];
    for (int i = 0; i < part->rank; i++)
        if (i == axis ? __builtin_add_overflow(offset, part->dims[i], &dims[i])
                      : part->dims[i] != dims[i])
            return grun_invalid(err, "the shapes of the parts do not fit together in dimension %d",
                                i);
    GRUN_TRY(grun_entries_check(part, part->rank, err));
    for (int64_t i = 0; i < part->count; i++)
        for (int j = 0; j < part->rank; j++)
            GRUN_TRY(GRUN_PUSH(indices, grun_entry(part, i)[j] + (j == axis ? offset : 0), err));
    return GRUN_OK;
}

static grun_status concat(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_SCOPED_VEC grun_int_vec indices = { 0 };
    int rank = (int)args->in[2].shape.dims[0], axis;
    GRUN_TRY(grun_axis_resolve(*(const int64_t *)args->in->data, rank, &axis, err));
    GRUN_TRY(grun_tensor_copy(&args->out[1], &args->in[2], err));
    int64_t *dims = args->out[1].data;
    dims[axis] = 0;
    for (int i = 1; i + 1 < args->inputs; i += 2) {
        grun_entries part;
        GRUN_TRY(grun_entries_view(&args->in[i], &args->in[i + 1], &part, err));
        GRUN_TRY(append(&part, axis, dims, &indices, err));
    }
    return grun_give(args->out, GRUN_I64, GRUN_SHAPE((int64_t)indices.count / rank, rank),
                     indices.items, err);
}

const grun_op grun_op_sparse_concat = { GRUN_OPERANDS("SparseConcat", 3, GRUN_ANY_COUNT, 2),
                                        GRUN_OP_BRIEF, .infer = infer_concat, .run = concat };
