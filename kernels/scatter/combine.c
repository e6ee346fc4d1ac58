/* The loops of a scatter, for each combination and type. The compiler vectorises them. */
#include "kernels/scatter/combine.h"

#include "kernels/array/batches.h"
#include "kernels/array/copy.h"
#include "kernels/array/operands.h"
#include "kernels/math/sweep.h"

#define LOCATE_GRAIN ((size_t)16384)

typedef struct locate_job {
    const grun_picking *picking;
    const void *indices;
    size_t *slices;
} locate_job;

static inline grun_status locate_as(const locate_job *job, grun_dtype dtype, size_t depth,
                                    size_t first, size_t count, grun_error *err)
{
    const grun_picking *picking = job->picking;
    size_t *restrict slices = job->slices;
    for (size_t pick = first, i = first * depth; pick < first + count; pick++) {
        size_t slice = 0;
        for (size_t level = 0; level < depth; level++, i++) {
            int64_t index = grun_index_at(dtype, job->indices, i), size = picking->dims[level];
            size_t position = grun_index_position(index, size, picking->from_end);
            if (position < (size_t)size && slice != GRUN_SKIPPED)
                slice = slice * (size_t)size + position;
            else if (slice == GRUN_SKIPPED || picking->skip == GRUN_SKIP_OUTSIDE ||
                     (picking->skip == GRUN_SKIP_NEGATIVE && index < 0))
                slice = GRUN_SKIPPED;
            else
                return grun_refuse_index(index, size, i, err);
        }
        slices[pick] = slice;
    }
    return GRUN_OK;
}

static grun_status locate_batch(const void *context, size_t first, size_t count, grun_error *err)
{
    const locate_job job = *(const locate_job *)context;
    if (job.picking->dtype == GRUN_I64 && job.picking->depth == 1) /* gets a loop of its own */
        return locate_as(&job, GRUN_I64, 1, first, count, err);
    return locate_as(&job, job.picking->dtype, job.picking->depth, first, count, err);
}

grun_status grun_locate(const grun_picking *picking, const void *indices, size_t *slices,
                        grun_error *err)
{
    return grun_for_batches(NULL, picking->picks, LOCATE_GRAIN, locate_batch,
                            &(locate_job){ picking, indices, slices }, err);
}

static inline size_t source_of(const grun_combine_job *job, size_t pick)
{
    return job->sources ? job->sources[pick] : pick;
}

static void replace(const grun_combine_job *shared, size_t begin, size_t end)
{
    const grun_combine_job job = *shared;
    size_t slice_bytes = job.width * job.element_bytes;
    const char *from = job.from;
    for (size_t pick = job.first; pick < job.last; pick++) {
        if (job.targets[pick] - begin >= end - begin)
            continue;
        char *to = (char *)job.to + job.targets[pick] * slice_bytes;
        if (!job.from_scalar)
            grun_copy_run(to, from + source_of(&job, pick) * slice_bytes, slice_bytes);
        else
            for (size_t i = 0; i < job.width; i++)
                grun_copy_run(to + i * job.element_bytes, from, job.element_bytes);
    }
}

#define COMBINE_add(T, a, b) (T)(GRUN_WRAPPING(a) + GRUN_WRAPPING(b))
#define COMBINE_sub(T, a, b) (T)(GRUN_WRAPPING(a) - GRUN_WRAPPING(b))
#define COMBINE_mul(T, a, b) (T)(GRUN_WRAPPING(a) * GRUN_WRAPPING(b))
/* Dividing the lowest integer by -1 would trap. */
#define COMBINE_div(T, a, b) \
    (GRUN_LOWEST(T) != 0 && (b) == (T)-1 ? (T)-GRUN_WRAPPING(a) : (T)((a) / (b)))
#define COMBINE_min(T, a, b) (T)((b) < (a) || isnan((double)(b)) ? (b) : (a))
#define COMBINE_max(T, a, b) (T)((b) > (a) || isnan((double)(b)) ? (b) : (a))

#define LOOP(id, tag, T)                                                                     \
    static void id##_##tag(const grun_combine_job *shared, size_t begin, size_t end)         \
    {                                                                                        \
        typedef T element;                                                                   \
        const grun_combine_job job = *shared;                                                \
        if (job.width == 1 && !job.from_scalar) { /* spares it the start of a vector loop */ \
            element *to = job.to;                                                            \
            const element *from = job.from;                                                  \
            for (size_t pick = job.first; pick < job.last; pick++) {                         \
                size_t at = job.targets[pick];                                               \
                if (at - begin < end - begin)                                                \
                    to[at] = COMBINE_##id(T, to[at], from[source_of(&job, pick)]);           \
            }                                                                                \
            return;                                                                          \
        }                                                                                    \
        for (size_t pick = job.first; pick < job.last; pick++) {                             \
            if (job.targets[pick] - begin >= end - begin)                                    \
                continue;                                                                    \
            element *restrict to = (element *)job.to + job.targets[pick] * job.width;        \
            const element *restrict from = job.from;                                         \
            if (job.from_scalar) {                                                           \
                for (size_t i = 0; i < job.width; i++)                                       \
                    to[i] = COMBINE_##id(T, to[i], *from);                                   \
                continue;                                                                    \
            }                                                                                \
            from += source_of(&job, pick) * job.width;                                       \
            for (size_t i = 0; i < job.width; i++)                                           \
                to[i] = COMBINE_##id(T, to[i], from[i]);                                     \
        }                                                                                    \
    }
#define LOOPS(tag, T, dtype) \
    LOOP(add, tag, T)        \
    LOOP(sub, tag, T)        \
    LOOP(mul, tag, T)        \
    LOOP(div, tag, T)        \
    LOOP(min, tag, T)        \
    LOOP(max, tag, T)
GRUN_EACH_REAL(LOOPS)

grun_combine_loop *grun_combine_loop_for(grun_combination combination, grun_dtype dtype)
{
    static grun_combine_loop *const loops[GRUN_COMBINATIONS][GRUN_DTYPES] = {
        [GRUN_COMBINE_ADD] = { GRUN_REAL_LOOPS(add) },
        [GRUN_COMBINE_SUB] = { GRUN_REAL_LOOPS(sub) },
        [GRUN_COMBINE_MUL] = { GRUN_REAL_LOOPS(mul) },
        [GRUN_COMBINE_DIV] = { GRUN_REAL_LOOPS(div) },
        [GRUN_COMBINE_MIN] = { GRUN_REAL_LOOPS(min), [GRUN_BOOL] = min_u8 },
        [GRUN_COMBINE_MAX] = { GRUN_REAL_LOOPS(max), [GRUN_BOOL] = max_u8 },
    };
    return combination == GRUN_COMBINE_REPLACE ? replace : loops[combination][dtype];
}
