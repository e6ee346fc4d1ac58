/* Reading shapes, axes and bounds out of operands that may be known only in part. */
#include "kernels/array/operands.h"

grun_status grun_read_list(const grun_fact *fact, const char *what, grun_ints *out, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_rank(fact, what, 1, err));
    return grun_fact_ints(fact, what, out, err);
}

grun_status grun_read_number(const grun_fact *fact, const char *what, grun_ints *out,
                             grun_error *err)
{
    GRUN_TRY(grun_fact_expect_rank(fact, what, 0, err));
    return grun_fact_ints(fact, what, out, err);
}

grun_status grun_read_shape(const grun_fact *fact, grun_shape *out, int *wildcards, grun_error *err)
{
    grun_ints dims;
    GRUN_TRY(grun_read_list(fact, "the shape", &dims, err));
    GRUN_TRY(grun_expect_rank_fits(dims.count, err));
    grun_shape shape = grun_shape_unknown(dims.count);
    int found = 0;
    for (int i = 0; i < dims.count; i++) {
        if (!grun_ints_has(&dims, i))
            continue;
        if (dims.items[i] < (wildcards ? -1 : 0))
            return grun_invalid(err, "dimension %d of the shape is negative (%" PRId64 ")", i,
                                dims.items[i]);
        found += dims.items[i] == -1;
        shape.dims[i] = dims.items[i];
    }
    GRUN_TRY(grun_shape_check(&shape, err));
    *out = shape;
    if (wildcards)
        *wildcards = found;
    return GRUN_OK;
}

grun_status grun_axes_resolve(const grun_ints *axes, int rank, unsigned *out, grun_error *err)
{
    if (axes->count > rank)
        return grun_invalid(err, "there are more axes (%d) than dimensions (%d)", axes->count,
                            rank);
    unsigned set = 0;
    for (int i = 0; i < axes->count; i++) {
        if (!grun_ints_has(axes, i))
            continue;
        int axis;
        GRUN_TRY(grun_axis_resolve(axes->items[i], rank, &axis, err));
        if (set >> axis & 1)
            return grun_invalid(err, "axis %d is given more than once", axis);
        set |= 1U << axis;
    }
    *out = set;
    return GRUN_OK;
}

grun_status grun_expect_rank_fits(int64_t rank, grun_error *err)
{
    if (rank > GRUN_MAX_RANK)
        return grun_invalid(err, "rank %" PRId64 " is above the limit of %d", rank, GRUN_MAX_RANK);
    return GRUN_OK;
}

grun_status grun_expect_entries(grun_shape *shape, int64_t entries, const char *what,
                                grun_error *err)
{
    if (entries < 0 || entries == shape->rank)
        return GRUN_OK;
    if (shape->rank >= 0)
        return grun_invalid(err, "%s must have one entry for each dimension of %s, not %" PRId64,
                            what, grun_shape_text(shape).text, entries);
    GRUN_TRY(grun_expect_rank_fits(entries, err));
    *shape = grun_shape_unknown((int)entries);
    return GRUN_OK;
}

grun_status grun_expect_shape(const grun_fact *fact, const char *what, const grun_shape *shape,
                              grun_error *err)
{
    if (grun_shape_compatible(&fact->shape, shape))
        return GRUN_OK;
    return grun_invalid(err, "%s must have shape %s, not %s", what, grun_shape_text(shape).text,
                        grun_shape_text(&fact->shape).text);
}

grun_status grun_expect_least_rank(const grun_fact *fact, const char *what, int rank,
                                   grun_error *err)
{
    if (fact->shape.rank < 0 || fact->shape.rank >= rank)
        return GRUN_OK;
    return grun_invalid(err, "%s must have rank %d or more, but has shape %s", what, rank,
                        grun_shape_text(&fact->shape).text);
}

bool grun_shape_merge(grun_shape *shape, const grun_shape *other)
{
    if (!grun_shape_compatible(shape, other))
        return false;
    if (shape->rank < 0)
        *shape = *other;
    for (int i = 0; i < other->rank; i++)
        shape->dims[i] = GRUN_MAX(shape->dims[i], other->dims[i]);
    return true;
}

void grun_shape_append(grun_shape *shape, const grun_shape *source, int from, int to)
{
    for (int i = from; i < to; i++)
        shape->dims[shape->rank++] = source->dims[i];
}

grun_status grun_dim_scale(int64_t *dim, int64_t factor, grun_error *err)
{
    if (*dim == 0 || factor == 0)
        *dim = 0;
    else if (*dim < 0 || factor < 0)
        *dim = GRUN_UNKNOWN_DIM;
    else if (factor <= GRUN_MAX_ELEMENTS / *dim)
        *dim *= factor;
    else
        return grun_invalid(err,
                            "%" PRId64 " times %" PRId64 " overflows the limit of 2^48 elements",
                            *dim, factor);
    return GRUN_OK;
}

grun_status grun_refuse_index(int64_t index, int64_t size, size_t place, grun_error *err)
{
    return grun_invalid(err,
                        "index %" PRId64 " is not in [0, %" PRId64 ") (element %zu of the indices)",
                        index, size, place);
}
