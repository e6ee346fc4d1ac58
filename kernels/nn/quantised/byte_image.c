/* Padding an image of bytes, and finding its windows. */
#include "kernels/nn/quantised/byte_image.h"

#include <string.h>

#include "kernels/pool.h"

/* The inputs and the padding that the windows span. */
static int64_t extent_of(const grun_axis *axis)
{
    return grun_axis_input(axis, axis->outputs - 1, axis->taps - 1) + axis->before + 1;
}

static bool reads_padding(const grun_axis *axis)
{
    return axis->before || extent_of(axis) > axis->inputs;
}

/* Windows that skip much are copied one after another, so no copy is larger than the work. */
static bool is_sparse(const grun_axis *axis)
{
    return extent_of(axis) / axis->taps > axis->outputs;
}

static grun_axis view_of(const grun_axis *axis)
{
    if (is_sparse(axis))
        return (grun_axis){ axis->outputs * axis->taps, axis->outputs, axis->taps, axis->taps, 1 };
    return (grun_axis){ extent_of(axis), axis->outputs, axis->taps, axis->stride, axis->dilation };
}

static int64_t source_of(const grun_axis *axis, bool sparse, int64_t i)
{
    return sparse ? grun_axis_input(axis, i / axis->taps, i % axis->taps) : i - axis->before;
}

grun_byte_image grun_byte_image_of(const grun_geometry *source, grun_dtype dtype)
{
    return (grun_byte_image){ *source, *source, dtype == GRUN_I8 ? 0x80 : 0, 1 };
}

grun_status grun_byte_image_arrange(grun_byte_image *image, bool wide, bool overread,
                                    grun_error *err)
{
    const grun_geometry *source = &image->source;
    if (!image->flip && !wide && !overread && !reads_padding(&source->z) &&
        !reads_padding(&source->y) && !reads_padding(&source->x))
        return GRUN_OK;
    grun_geometry *view = &image->view;
    image->term_bytes += wide;
    view->channels *= image->term_bytes;
    view->z = view_of(&source->z);
    view->y = view_of(&source->y);
    view->x = view_of(&source->x);
    grun_shape shape = GRUN_SHAPE((int64_t)view->batch, view->z.inputs, view->y.inputs,
                                  view->x.inputs, (int64_t)view->channels);
    if (grun_shape_check(&shape, err) != GRUN_OK)
        return grun_error_prefix(err, "the padded image");
    image->copy_bytes = (size_t)grun_shape_count(&shape) + GRUN_ALIGNMENT;
    return GRUN_OK;
}

typedef struct job {
    const grun_byte_image *image;
    const uint8_t *from;
    uint8_t *to, zero;
    bool sparse_z, sparse_y, sparse_x;
} job;

static void pad_terms(const job *j, void *to, size_t count)
{
    if (j->image->term_bytes == 1)
        memset(to, j->zero, count);
    else
        for (uint16_t *wide = to, zero = j->zero; count--;)
            *wide++ = zero;
}

static void copy_terms(const job *j, void *restrict to, const uint8_t *restrict from, size_t count)
{
    uint8_t flip = j->image->flip;
    if (j->image->term_bytes > 1)
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)to)[i] = from[i] ^ flip;
    else if (flip)
        for (size_t i = 0; i < count; i++)
            ((uint8_t *)to)[i] = from[i] ^ flip;
    else
        memcpy(to, from, count);
}

/* Copies the pixels of a line from `first` on, of which some may be padding. */
static void copy_pixels(const job *j, uint8_t *to, const uint8_t *line, int64_t first,
                        int64_t count)
{
    const grun_geometry *g = &j->image->source;
    grun_span inside = grun_axis_clip(&g->x, first, 1, count);
    size_t pixel_bytes = j->image->view.channels;
    pad_terms(j, to, inside.begin * g->channels);
    if (inside.begin < inside.end)
        copy_terms(j, to + inside.begin * pixel_bytes, line + (first + inside.begin) * g->channels,
                   (inside.end - inside.begin) * g->channels);
    pad_terms(j, to + inside.end * pixel_bytes, (count - inside.end) * g->channels);
}

static void copy_lines(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *j = context;
    const grun_geometry *g = &j->image->source, *view = &j->image->view;
    size_t line_bytes = view->x.inputs * view->channels;
    for (int64_t i = (int64_t)begin; i < (int64_t)end; i++) {
        int64_t plane = i / view->y.inputs, image = plane / view->z.inputs;
        int64_t z = source_of(&g->z, j->sparse_z, plane % view->z.inputs);
        int64_t y = source_of(&g->y, j->sparse_y, i % view->y.inputs);
        uint8_t *to = j->to + i * line_bytes;
        if (!grun_axis_holds(&g->z, z) || !grun_axis_holds(&g->y, y) || !g->x.inputs) {
            pad_terms(j, to, view->x.inputs * g->channels);
            continue;
        }
        const uint8_t *line =
            j->from + ((image * g->z.inputs + z) * g->y.inputs + y) * g->x.inputs * g->channels;
        int64_t step = j->sparse_x ? 1 : view->x.inputs;
        for (int64_t x = 0; x < view->x.inputs; x += step)
            copy_pixels(j, to + x * view->channels, line, source_of(&g->x, j->sparse_x, x), step);
    }
}

const uint8_t *grun_byte_image_view(const grun_byte_image *image, const uint8_t *source,
                                    uint8_t zero, uint8_t *scratch, const grun_stop *stop)
{
    const grun_geometry *g = &image->source, *view = &image->view;
    if (!image->copy_bytes)
        return source;
    job j = { image, source, scratch, zero, is_sparse(&g->z), is_sparse(&g->y), is_sparse(&g->x) };
    grun_parallel_for(stop, view->batch * view->z.inputs * view->y.inputs,
                      grun_grain(view->x.inputs * view->channels / 4), copy_lines, &j);
    return scratch;
}

void grun_byte_image_locate(const grun_byte_image *image, size_t first, size_t count,
                            size_t *corners)
{
    const grun_geometry *g = &image->view;
    grun_pixel at = grun_geometry_output(g, first);
    size_t step = g->x.stride * g->channels;
    for (size_t i = 0; i < count;) {
        size_t line = grun_geometry_line(g, &at, 0, 0);
        size_t pixels = GRUN_MIN(count - i, (size_t)(g->x.outputs - at.x));
        for (size_t x = at.x; x < at.x + pixels; x++)
            corners[i++] = line + x * step;
        grun_geometry_advance(g, &at, (int64_t)pixels);
    }
}

size_t grun_byte_image_tap(const grun_byte_image *image, size_t tap)
{
    const grun_geometry *g = &image->view;
    int64_t line = (int64_t)tap / g->x.taps;
    return grun_geometry_line(g, &(grun_pixel){ 0 }, line / g->y.taps, line % g->y.taps) +
           tap % g->x.taps * g->x.dilation * g->channels;
}
