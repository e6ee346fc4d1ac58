/* Finding the runs of input that a tile of a convolution reads. */
#include "kernels/nn/gemm/patches.h"

#include <string.h>

/* Runs of this many channels are long enough without merging. */
#define MANY_CHANNELS 16

const float grun_padding_zeros[GRUN_MAX_RUN];

typedef struct grun_patch_run {
    int64_t z, y, x; /* where its first tap lies in the window */
    size_t offset;   /* from the window's corner; it wraps only if no window fits the image */
} patch_run;

grun_status grun_patches_init(grun_patches *patches, const grun_geometry *geometry, size_t channels,
                              grun_arena *arena, grun_error *err)
{
    const grun_geometry *g = geometry;
    bool merges = channels < MANY_CHANNELS && channels == g->channels && g->x.dilation == 1 &&
                  (size_t)g->x.taps * channels <= GRUN_MAX_RUN;
    int64_t merged_taps = merges ? g->x.taps : 1;
    size_t runs = grun_geometry_taps(g) / (size_t)merged_taps;
    patch_run *list = GRUN_ARENA_NEW(arena, patch_run, runs), *next = list;
    if (!list)
        return grun_no_memory(err, "a plan");
    for (int64_t z = 0; z < g->z.taps; z++) {
        for (int64_t y = 0; y < g->y.taps; y++) {
            size_t line = (size_t)(z * g->z.dilation) * g->y.inputs + y * g->y.dilation;
            for (int64_t x = 0; x < g->x.taps; x += merged_taps)
                *next++ = (patch_run){ z * g->z.dilation, y * g->y.dilation, x * g->x.dilation,
                                       (line * g->x.inputs + x * g->x.dilation) * g->channels };
        }
    }
    *patches = (grun_patches){
        .geometry = *g,
        .runs = runs,
        .depth = (size_t)merged_taps * channels,
        .merged_taps = merged_taps,
        .run_list = list,
        .inner_z = grun_axis_inner(&g->z),
        .inner_y = grun_axis_inner(&g->y),
        .inner_x = grun_axis_inner(&g->x),
    };
    return GRUN_OK;
}

static bool within(grun_span span, int64_t i)
{
    return i >= span.begin && i < span.end;
}

/* A run of merged taps that starts at `x`, and is partly padding. */
static const float *assemble(const grun_patches *patches, const float *line, int64_t x,
                             float *staging)
{
    const grun_geometry *g = &patches->geometry;
    int64_t first = x * (int64_t)g->channels, length = g->x.inputs * (int64_t)g->channels;
    for (int64_t i = 0; i < (int64_t)patches->depth; i++)
        staging[i] = (uint64_t)(first + i) < (uint64_t)length ? line[first + i] : 0;
    return staging;
}

static void locate_at_border(const grun_patches *patches, const float *image, const grun_pixel *at,
                             const patch_run *list, size_t row, const grun_gemm_tile *tile,
                             float *staging)
{
    const grun_geometry *g = &patches->geometry;
    const grun_axis z = g->z, y = g->y, x = g->x; /* which no store can alias */
    grun_pixel corner = { at->image, grun_axis_input(&z, at->z, 0), grun_axis_input(&y, at->y, 0),
                          grun_axis_input(&x, at->x, 0) };
    /* This wraps where it is outside the image. */
    size_t start =
        ((((size_t)corner.image * z.inputs + corner.z) * y.inputs + corner.y) * x.inputs +
         corner.x) *
        g->channels;
    for (size_t i = 0, runs = tile->runs; i < runs; i++) {
        const patch_run *run = &list[i];
        int64_t first = corner.x + run->x, last = first + patches->merged_taps - 1;
        const float **to = &tile->a[i][row];
        if (!grun_axis_holds(&z, corner.z + run->z) || !grun_axis_holds(&y, corner.y + run->y) ||
            last < 0 || first >= x.inputs)
            *to = grun_padding_zeros;
        else if (first >= 0 && last < x.inputs)
            *to = image + (start + run->offset);
        else
            *to = assemble(patches, image + (start + run->offset - first * g->channels), first,
                           staging + (row * runs + i) * tile->depth);
    }
}

void grun_patches_locate(const grun_patches *patches, const float *image, grun_pixel *at,
                         size_t rows, size_t first_run, size_t skip, const grun_gemm_tile *tile,
                         float *staging)
{
    const grun_geometry *g = &patches->geometry;
    const patch_run *list = patches->run_list + first_run;
    size_t runs = tile->runs;
    image += skip;
    for (size_t row = 0, count; row < rows; row += count) {
        if (within(patches->inner_x, at->x) && within(patches->inner_y, at->y) &&
            within(patches->inner_z, at->z)) {
            count = GRUN_MIN(rows - row, (size_t)(patches->inner_x.end - at->x));
            const float *corner = image + grun_geometry_line(g, at, 0, 0) +
                                  (size_t)grun_axis_input(&g->x, at->x, 0) * g->channels;
            size_t step = (size_t)g->x.stride * g->channels;
            for (size_t run = 0; run < runs; run++)
                for (size_t i = 0; i < count; i++)
                    tile->a[run][row + i] = corner + list[run].offset + i * step;
        } else {
            count = 1;
            locate_at_border(patches, image, at, list, row, tile, staging);
        }
        grun_geometry_advance(g, at, (int64_t)count);
    }
}
