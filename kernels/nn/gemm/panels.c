/* Packing matrices into panels. */
#include "kernels/nn/gemm/panels.h"

#include <string.h>

#include "kernels/array/copiers.h"
#include "kernels/derived.h"
#include "kernels/pool.h"

/* Rows packed at a time: the source's cache lines are used up before they are evicted. */
#define BAND_ROWS 64

void grun_panels_init(grun_panels *panels)
{
    const grun_gemm_tiles *code = panels->code = grun_gemm_code();
    /* Six vectors are better as three and three than as four and two. */
    size_t vectors = GRUN_CEIL_DIV(panels->columns, code->lanes);
    panels->width = GRUN_CEIL_DIV(vectors, GRUN_CEIL_DIV(vectors, code->max_vectors)) * code->lanes;
}

size_t grun_panels_floats(const grun_panels *panels)
{
    return panels->rows * GRUN_ROUND_UP(panels->columns, panels->code->lanes);
}

size_t grun_panels_bytes(const grun_panels *panels)
{
    return panels->count * grun_panels_floats(panels) * sizeof(float);
}

void grun_transpose_floats(float *to, size_t to_stride, const float *from, size_t from_stride,
                           size_t rows, size_t columns)
{
    const int64_t unit = sizeof(float);
    grun_tile_copier *transpose = grun_copiers()->of_size[unit].transpose;
    grun_copy_axis across = { (int64_t)columns, unit, (int64_t)from_stride * unit };
    for (size_t row = 0; row < rows; row += BAND_ROWS) {
        grun_copy_axis down = { (int64_t)GRUN_MIN(BAND_ROWS, rows - row), (int64_t)to_stride * unit,
                                unit };
        transpose((char *)(to + row * to_stride), (const char *)(from + row), down, across);
    }
}

void grun_panels_pack_block(const grun_panels *panels, float *to, const float *matrix,
                            size_t column, size_t row, size_t rows)
{
    const float *from = matrix + row * panels->row_stride + column * panels->column_stride;
    size_t columns = GRUN_MIN(panels->width, panels->columns - column);
    if (panels->column_stride == 1) {
        panels->code->pad_rows(to, from, panels->row_stride, rows, columns);
        return;
    }
    size_t stride = grun_panels_stride(panels, column);
    if (columns < stride)
        memset(to, 0, rows * stride * sizeof *to);
    grun_transpose_floats(to, stride, from, panels->column_stride, rows, columns);
}

typedef struct pack_job {
    const grun_panels *panels;
    float *packed;
    const float *source;
    size_t bands; /* in a panel */
    atomic_bool is_finite;
} pack_job;

/* Items follow the packed form, so that each thread faults in pages of its own. */
static void pack_bands(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    pack_job *job = context;
    const grun_panels *panels = job->panels;
    size_t across = GRUN_CEIL_DIV(panels->columns, panels->width);
    for (size_t item = begin; item < end; item++) {
        size_t panel = item / job->bands, matrix = panel / across;
        size_t row = item % job->bands * BAND_ROWS, column = panel % across * panels->width;
        float *to = job->packed + matrix * grun_panels_floats(panels) + column * panels->rows +
                    row * grun_panels_stride(panels, column);
        size_t rows = GRUN_MIN(BAND_ROWS, panels->rows - row);
        grun_panels_pack_block(panels, to, job->source + matrix * panels->step, column, row, rows);
        if (!panels->code->are_finite(to, rows * grun_panels_stride(panels, column)))
            job->is_finite = false;
    }
}

/* Returns whether every element is finite. */
static bool pack(const grun_panels *panels, float *packed, const float *source)
{
    pack_job job = { panels, packed, source, GRUN_CEIL_DIV(panels->rows, BAND_ROWS), true };
    size_t items = panels->count * GRUN_CEIL_DIV(panels->columns, panels->width) * job.bands;
    size_t grain = grun_grain(GRUN_MIN(BAND_ROWS, panels->rows) * panels->width);
    grun_parallel_for(NULL, items, grain, pack_bands, &job);
    return job.is_finite;
}

void grun_panels_pack(void *packed, const void *source, const void *layout)
{
    pack(layout, packed, source);
}

static void pack_with_verdict(void *packed, const void *source, const void *layout)
{
    ((char *)packed)[grun_panels_bytes(layout)] = (char)pack(layout, packed, source);
}

bool grun_panels_are_finite(const grun_panels *panels, const float *prepared)
{
    return ((const char *)prepared)[grun_panels_bytes(panels)];
}

grun_status grun_panels_prepare(grun_prepare *op, const grun_panels *panels, const float **out,
                                grun_error *err)
{
    const void *packed = NULL;
    if (grun_fact_known(&op->in[1])) {
        grun_packing packing = { pack_with_verdict, panels, sizeof *panels,
                                 grun_panels_bytes(panels) + 1 };
        GRUN_TRY(grun_prepare_packed(op, 1, &packing, &packed, err));
    }
    *out = packed;
    return GRUN_OK;
}
