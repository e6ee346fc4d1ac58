/* Checking, comparing and broadcasting shapes. */
#include "common/shape.h"

#include <inttypes.h>
#include <stdio.h>

grun_shape grun_shape_unknown(int rank)
{
    grun_shape shape = { .rank = rank };
    for (int i = 0; i < rank; i++)
        shape.dims[i] = GRUN_UNKNOWN_DIM;
    return shape;
}

static grun_status read_dims(const int64_t *dims, size_t rank, int64_t least, grun_shape *out,
                             grun_error *err)
{
    if (rank > GRUN_MAX_RANK)
        return grun_invalid(err, "rank %zu is above the limit of %d", rank, GRUN_MAX_RANK);
    grun_shape shape = { .rank = (int)rank };
    for (size_t i = 0; i < rank; i++) {
        if (dims[i] < least)
            return grun_invalid(err, "dimension %zu is negative (%" PRId64 ")", i, dims[i]);
        shape.dims[i] = dims[i];
    }
    GRUN_TRY(grun_shape_check(&shape, err));
    *out = shape;
    return GRUN_OK;
}

grun_status grun_shape_from(const int64_t *dims, size_t rank, grun_shape *out, grun_error *err)
{
    return read_dims(dims, rank, 0, out, err);
}

grun_status grun_shape_partial(const int64_t *dims, size_t rank, grun_shape *out, grun_error *err)
{
    return read_dims(dims, rank, GRUN_UNKNOWN_DIM, out, err);
}

grun_status grun_shape_check(const grun_shape *shape, grun_error *err)
{
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++) {
        if (__builtin_mul_overflow(count, GRUN_MAX(shape->dims[i], 1), &count) ||
            count > GRUN_MAX_ELEMENTS)
            return grun_invalid(err, "shape %s overflows the limit of 2^48 elements",
                                grun_shape_text(shape).text);
    }
    return GRUN_OK;
}

bool grun_shape_known(const grun_shape *shape)
{
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] < 0)
            return false;
    return shape->rank >= 0;
}

int64_t grun_shape_span(const grun_shape *shape, int from, int to)
{
    int64_t count = 1;
    for (int i = from; i < to; i++) {
        if (shape->dims[i] < 0)
            return GRUN_UNKNOWN_DIM;
        if (__builtin_mul_overflow(count, shape->dims[i], &count) || count > GRUN_MAX_ELEMENTS)
            count = GRUN_MAX_ELEMENTS + 1;
    }
    return count;
}

int64_t grun_shape_count(const grun_shape *shape)
{
    return shape->rank < 0 ? GRUN_UNKNOWN_DIM : grun_shape_span(shape, 0, shape->rank);
}

bool grun_shape_equal(const grun_shape *a, const grun_shape *b)
{
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i])
            return false;
    return true;
}

bool grun_shape_compatible(const grun_shape *a, const grun_shape *b)
{
    if (a->rank < 0 || b->rank < 0)
        return true;
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] >= 0 && b->dims[i] >= 0 && a->dims[i] != b->dims[i])
            return false;
    return true;
}

grun_status grun_shape_broadcast(const grun_shape *a, const grun_shape *b, grun_shape *out,
                                 grun_error *err)
{
    if (a->rank < 0 || b->rank < 0) {
        *out = grun_shape_unknown(GRUN_UNKNOWN_RANK);
        return GRUN_OK;
    }
    grun_shape both = { .rank = GRUN_MAX(a->rank, b->rank) };
    for (int back = 1; back <= both.rank; back++) {
        int64_t x = back <= a->rank ? a->dims[a->rank - back] : 1;
        int64_t y = back <= b->rank ? b->dims[b->rank - back] : 1;
        if (x >= 0 && y >= 0 && x != y && x != 1 && y != 1)
            return grun_invalid(err, "shapes %s and %s do not broadcast", grun_shape_text(a).text,
                                grun_shape_text(b).text);
        both.dims[both.rank - back] = x == 1 || (x < 0 && y != 1) ? y : x;
    }
    *out = both;
    return GRUN_OK;
}

grun_status grun_axis_resolve(int64_t axis, int rank, int *out, grun_error *err)
{
    if (axis < -rank || axis >= rank)
        return grun_invalid(err, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    *out = (int)(axis < 0 ? axis + rank : axis);
    return GRUN_OK;
}

grun_shape_string grun_shape_text(const grun_shape *shape)
{
    grun_shape_string string;
    char *end = string.text + sprintf(string.text, "[%s", shape->rank < 0 ? "..." : "");
    for (int i = 0; i < shape->rank; i++) {
        const char *comma = i ? "," : "";
        if (shape->dims[i] == GRUN_UNKNOWN_DIM)
            end += sprintf(end, "%s?", comma);
        else
            end += sprintf(end, "%s%" PRId64, comma, shape->dims[i]);
    }
    sprintf(end, "]");
    return string;
}
