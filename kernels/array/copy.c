/* Strided copies. Axes that run on from each other are merged, the two that matter most to the
 * cache become the rows and columns of tiles, and the tiles are shared among the threads. */
#include "kernels/array/copy.h"

#include <stdlib.h>

#include "kernels/array/copiers.h"
#include "kernels/pool.h"

#define TILE_BYTES ((int64_t)16 << 10)
#define TRANSPOSED_SIDE 64     /* units */
#define SMALLEST_TRANSPOSED 16 /* units in a tile */
#define SHORT_LOOP 8           /* a loop of fewer turns costs more to enter than to run */

typedef grun_copy_axis axis;

typedef struct copy {
    struct copy *next;
    grun_tile_copier *copy_tile;
    bool from_output;
    int to, from;
    int64_t to_offset, from_offset; /* in bytes */
    size_t tiles, grain;
    int rank;          /* at least 2 */
    int rows, columns; /* the axes of a tile */
    axis axes[];       /* in the order that the tiles are visited */
} copy;

typedef struct copy_list {
    copy *first, *last;
} copy_list;

static grun_region whole(bool in_output, int operand, int rank, const int64_t *dims)
{
    grun_region region = { in_output, operand, rank };
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        region.dims[i] = dims[i];
        region.strides[i] = stride;
        stride *= dims[i];
    }
    return region;
}

grun_region grun_region_in(int input, const grun_shape *shape)
{
    return whole(false, input, shape->rank, shape->dims);
}

grun_region grun_region_out(int output, const grun_shape *shape)
{
    return whole(true, output, shape->rank, shape->dims);
}

void grun_region_narrow(grun_region *region, int along, int64_t start, int64_t count, int64_t step)
{
    region->offset += start * region->strides[along];
    region->dims[along] = count;
    if (count > 1) /* otherwise the step may be huge */
        region->strides[along] *= step;
}

/* For columns that are adjacent on both sides. */
static void copy_runs(char *to, const char *from, axis rows, axis columns)
{
    for (int64_t row = 0; row < rows.count; row++)
        grun_copy_run(to + row * rows.to, from + row * rows.from,
                      (size_t)(columns.count * columns.to));
}

typedef struct copy_job {
    const copy *plan;
    char *to;
    const char *from;
} copy_job;

static void copy_tiles(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const copy_job *job = context;
    const axis *axes = job->plan->axes;
    int last = job->plan->rank - 1;

    int64_t at[GRUN_REGION_RANK], rest = (int64_t)begin;
    for (int i = last; i >= 0; i--) {
        int64_t tiles = GRUN_CEIL_DIV(axes[i].count, axes[i].tile);
        at[i] = rest % tiles * axes[i].tile;
        rest /= tiles;
    }
    int64_t to = 0, from = 0;
    for (int i = 0; i <= last; i++) {
        to += at[i] * axes[i].to;
        from += at[i] * axes[i].from;
    }
    for (size_t tile = begin; tile < end; tile++) {
        axis rows = axes[job->plan->rows], columns = axes[job->plan->columns];
        rows.count = GRUN_MIN(rows.tile, rows.count - at[job->plan->rows]);
        columns.count = GRUN_MIN(columns.tile, columns.count - at[job->plan->columns]);
        job->plan->copy_tile(job->to + to, job->from + from, rows, columns);

        for (int i = last; i >= 0; i--) {
            int64_t step = at[i] + axes[i].tile < axes[i].count ? axes[i].tile : -at[i];
            at[i] += step;
            to += step * axes[i].to;
            from += step * axes[i].from;
            if (step > 0)
                break;
        }
    }
}

static grun_status run_copies(const grun_args *args, grun_error *err)
{
    (void)err;
    const copy_list *list = args->params;
    for (const copy *plan = list->first; plan; plan = plan->next) {
        const char *source = (plan->from_output ? args->out : args->in)[plan->from];
        copy_job job = { plan, (char *)args->out[plan->to] + plan->to_offset,
                         source + plan->from_offset };
        if (job.to == job.from)
            continue;
        if (plan->tiles == 1)
            plan->copy_tile(job.to, job.from, plan->axes[plan->rows], plan->axes[plan->columns]);
        else
            grun_parallel_for(args->stop, plan->tiles, plan->grain, copy_tiles, &job);
    }
    return GRUN_OK;
}

/* Puts the axes in the target's order, drops those of one position, and joins those that run on
 * from each other. Returns how many stay. */
static int merge_axes(const grun_region *to, const grun_region *from, int64_t unit, axis *axes)
{
    for (int i = 0; i < to->rank; i++) {
        axis next = { to->dims[i], to->strides[i] * unit, from->strides[i] * unit, 1 };
        int place = i;
        for (; place && llabs(axes[place - 1].to) < llabs(next.to); place--)
            axes[place] = axes[place - 1];
        axes[place] = next;
    }
    int rank = 0;
    for (int i = 0; i < to->rank; i++) {
        axis next = axes[i];
        if (next.count == 1)
            continue;
        if (rank && axes[rank - 1].to == next.to * next.count &&
            axes[rank - 1].from == next.from * next.count)
            next.count *= axes[--rank].count;
        axes[rank++] = next;
    }
    return rank;
}

static bool is_run(const axis *columns, int64_t unit)
{
    return columns->to == unit && columns->from == unit;
}

/* Moves an axis inward to `place`, and keeps the others in order. */
static void move_axis(axis *axes, int moving, int place)
{
    axis moved = axes[moving];
    memmove(&axes[moving], &axes[moving + 1], (size_t)(place - moving) * sizeof moved);
    axes[place] = moved;
}

static int64_t shorter_step(const axis *along)
{
    return along->from ? GRUN_MIN(llabs(along->from), llabs(along->to)) : INT64_MAX;
}

static int64_t longer_step(const axis *along)
{
    return GRUN_MAX(llabs(along->from), llabs(along->to));
}

/* The columns are close together on one side. If another axis is closer on the other side, it
 * becomes the rows, so that a tile uses up each cache line that it touches. */
static bool choose_rows(copy *plan, int64_t unit)
{
    axis *axes = plan->axes;
    int rows = plan->rank - 2, closest = rows;
    for (int i = 0; i < rows; i++)
        if (shorter_step(&axes[i]) < shorter_step(&axes[closest]))
            closest = i;
    bool transposing = !is_run(&axes[rows + 1], unit) &&
                       axes[closest].count * axes[rows + 1].count >= SMALLEST_TRANSPOSED &&
                       shorter_step(&axes[closest]) < longer_step(&axes[rows + 1]);
    if (transposing)
        move_axis(axes, closest, rows);
    else if (rows && axes[rows].count < SHORT_LOOP && axes[rows - 1].count > axes[rows].count)
        move_axis(axes, rows - 1, rows);
    return transposing;
}

/* NULL unless the tile is a transposition that has a loop of its own. */
static grun_tile_copier *transposer(const axis *rows, const axis *columns, int64_t unit)
{
    const grun_unit_copiers *copiers = &grun_copiers()->of_size[unit];
    if (rows->from != unit || columns->to != unit || GRUN_MIN(rows->count, columns->count) < 2)
        return NULL;
    if (columns->count <= GRUN_MOST_PLANES && rows->to == columns->count * unit)
        return copiers->interleave;
    if (rows->count <= GRUN_MOST_PLANES && columns->from == rows->count * unit)
        return copiers->deinterleave;
    return GRUN_MIN(rows->tile, columns->tile) * unit >= GRUN_LARGEST_UNIT_BYTES
               ? copiers->transpose
               : NULL;
}

/* For a tile's rows and columns, which it may exchange. */
static grun_tile_copier *choose_copier(axis tile[2], int64_t unit)
{
    const axis *rows = tile, *columns = tile + 1;
    grun_tile_copier *own = is_run(columns, unit) ? copy_runs : transposer(rows, columns, unit);
    if (!own && columns->tile < GRUN_MIN(SHORT_LOOP, rows->tile))
        move_axis(tile, 0, 1);
    return own ? own : grun_copiers()->of_size[unit].any;
}

/* Tiles that share cache lines of the target follow each other, and so go to one thread. */
static void order_tiles(copy *plan)
{
    plan->rows = plan->rank - 2;
    plan->columns = plan->rank - 1;
    for (int i = plan->rank - 3; i >= 0; i--) {
        if (llabs(plan->axes[i].to) < GRUN_ALIGNMENT) {
            move_axis(plan->axes, i, plan->rank - 1);
            plan->rows--;
            plan->columns--;
        }
    }
}

static void choose_tiles(copy *plan, int64_t unit)
{
    bool transposing = choose_rows(plan, unit);
    axis *rows = &plan->axes[plan->rank - 2], *columns = rows + 1;
    int64_t units = TILE_BYTES / unit;
    int64_t least_rows = transposing ? GRUN_MIN(rows->count, TRANSPOSED_SIDE) : 1;
    columns->tile = GRUN_MIN(columns->count, units / least_rows);
    rows->tile = GRUN_MIN(rows->count, units / columns->tile);
    int64_t touched_bytes = transposing ? unit : GRUN_MIN(longer_step(columns), GRUN_ALIGNMENT);
    plan->grain = grun_copy_grain((size_t)(rows->tile * columns->tile * touched_bytes));
    plan->tiles = 1;
    for (int i = 0; i < plan->rank; i++)
        plan->tiles *= (size_t)GRUN_CEIL_DIV(plan->axes[i].count, plan->axes[i].tile);

    plan->copy_tile = choose_copier(rows, unit);
    order_tiles(plan);
}

void grun_copy_columns(void *to, const void *from, size_t count, size_t length, size_t stride,
                       size_t element_bytes)
{
    int64_t unit = (int64_t)element_bytes, width = (int64_t)count, height = (int64_t)length;
    axis tile[] = { { width, height * unit, unit, width },
                    { height, unit, (int64_t)stride * unit, height } };
    grun_tile_copier *copy_tile = choose_copier(tile, unit);
    copy_tile(to, from, tile[0], tile[1]);
}

grun_status grun_prepare_copy(grun_prepare *op, const grun_region *to, const grun_region *from,
                              grun_error *err)
{
    for (int i = 0; i < to->rank; i++)
        if (to->dims[i] == 0)
            return GRUN_OK;

    int64_t element_bytes = (int64_t)grun_dtype_bytes(op->out[to->operand].dtype);
    axis axes[GRUN_REGION_RANK];
    int rank = merge_axes(to, from, element_bytes, axes);

    /* A short run that fits a register is moved as one unit. */
    int64_t unit = element_bytes;
    if (rank && is_run(&axes[rank - 1], unit) &&
        axes[rank - 1].count * unit <= GRUN_LARGEST_UNIT_BYTES &&
        grun_copiers()->of_size[axes[rank - 1].count * unit].any)
        unit *= axes[--rank].count;

    int spare = GRUN_MAX(2 - rank, 0);
    copy_list *list = op->kernel ? (copy_list *)op->params : GRUN_PARAMS(op, copy_list);
    copy *plan =
        grun_arena_alloc(op->arena, 1, sizeof *plan + (size_t)(spare + rank) * sizeof *axes);
    if (!list || !plan)
        return grun_no_memory(err, "a plan");
    *plan = (copy){
        .from_output = from->in_output,
        .to = to->operand,
        .from = from->operand,
        .to_offset = to->offset * element_bytes,
        .from_offset = from->offset * element_bytes,
        .rank = spare + rank,
    };
    for (int i = 0; i < plan->rank; i++)
        plan->axes[i] = i < spare ? (axis){ .count = 1, .tile = 1 } : axes[i - spare];
    choose_tiles(plan, unit);

    *(list->last ? &list->last->next : &list->first) = plan;
    list->last = plan;
    op->kernel = run_copies;
    return GRUN_OK;
}

grun_status grun_prepare_fill(grun_prepare *op, const grun_region *to, int input, grun_error *err)
{
    return grun_prepare_copy(op, to, &(grun_region){ .operand = input, .rank = to->rank }, err);
}

grun_status grun_prepare_collect(grun_prepare *op, int output, const grun_region *from,
                                 grun_error *err)
{
    grun_region to = whole(true, output, from->rank, from->dims);
    bool is_unmoved = op->outputs == 1 && !from->in_output && !from->operand &&
                      grun_shape_count(&op->in->shape) == grun_shape_count(&op->out->shape);
    for (int i = 0; i < to.rank; i++)
        is_unmoved &= to.dims[i] == 1 || to.strides[i] == from->strides[i];
    op->in_place |= is_unmoved ? GRUN_INPUT(0) : 0;
    return grun_prepare_copy(op, &to, from, err);
}

grun_status grun_prepare_spread(grun_prepare *op, const grun_region *to, grun_error *err)
{
    grun_region from = whole(false, 0, to->rank, to->dims);
    return grun_prepare_copy(op, to, &from, err);
}
