/* PNG, by libpng, which reports a failure by jumping out of the call. */
#include <png.h>
#include <string.h>

#include "kernels/image/codecs.h"

typedef struct reader {
    png_structp png;
    png_infop info;
    grun_string left;
    grun_error *err;
} reader;

static void fail(png_structp png, const char *message)
{
    const reader *r = png_get_error_ptr(png);
    grun_error_set(r->err, GRUN_INVALID_ARGUMENT, "cannot decode the PNG data: %s", message);
    png_longjmp(png, 1);
}

/* Warnings are about chunks that hold no pixels. */
static void ignore(png_structp png, const char *message)
{
    (void)png;
    (void)message;
}

static void *allocate(png_structp png, png_alloc_size_t size_bytes)
{
    (void)png;
    return grun_alloc(size_bytes, 1);
}

static void release(png_structp png, void *block)
{
    (void)png;
    grun_free(block);
}

static void supply(png_structp png, png_bytep to, size_t size_bytes)
{
    reader *r = png_get_io_ptr(png);
    if (size_bytes > r->left.size)
        png_error(png, "it ends early");
    memcpy(to, r->left.data, size_bytes);
    r->left = (grun_string){ r->left.data + size_bytes, r->left.size - size_bytes };
}

/* Has libpng convert whatever the file holds. Only a palette's transparency counts as a channel. */
static void configure(reader *r, int channels, bool wide)
{
    png_structp png = r->png;
    int type = png_get_color_type(png, r->info);
    bool keyed = png_get_valid(png, r->info, PNG_INFO_tRNS);
    if (!channels)
        channels = type == PNG_COLOR_TYPE_PALETTE ? 3 + keyed : png_get_channels(png, r->info);
    png_set_expand(png);
    if (channels % 2)
        png_set_strip_alpha(png);
    else if (!keyed && !(type & PNG_COLOR_MASK_ALPHA))
        png_set_add_alpha(png, UINT16_MAX, PNG_FILLER_AFTER);
    if (channels >= 3)
        png_set_gray_to_rgb(png);
    else if (type & PNG_COLOR_MASK_COLOR)
        png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587); /* as JPEG weighs them */
    (wide ? png_set_expand_16 : png_set_strip_16)(png);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        png_set_swap(png);
}

static grun_status read_pixels(reader *r, const grun_decoding *job, grun_tensor *out)
{
    /* These may be compressed, and so cost far more to read than their size. */
    static const png_byte skipped[] = "iCCP\0iTXt\0tEXt\0zTXt";
    png_structp png = r->png;
    png_set_read_fn(png, r, supply);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, skipped, 4);
    png_read_info(png, r->info);
    bool wide = job->attrs->dtype != GRUN_U8;
    configure(r, job->attrs->channels, wide);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, r->info);

    size_t height = png_get_image_height(png, r->info), row_bytes = png_get_rowbytes(png, r->info);
    grun_shape shape = GRUN_SHAPE((int64_t)height, png_get_image_width(png, r->info),
                                  png_get_channels(png, r->info));
    GRUN_TRY(grun_tensor_init(out, wide ? GRUN_U16 : GRUN_U8, &shape, r->err));
    for (size_t row = 0; row < height * (size_t)passes; row++) {
        GRUN_TRY(grun_stop_check(job->stop, r->err));
        png_read_row(png, (png_bytep)out->data + row % height * row_bytes, NULL);
    }
    png_read_end(png, NULL);
    return GRUN_OK;
}

static grun_status guarded(reader *r, const grun_decoding *job, grun_tensor *out)
{
    if (setjmp(png_jmpbuf(r->png)))
        return GRUN_INVALID_ARGUMENT;
    return read_pixels(r, job, out);
}

grun_status grun_png_decode(const grun_decoding *job, grun_tensor *out, grun_error *err)
{
    reader r = { .left = job->file, .err = err };
    r.png =
        png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &r, fail, ignore, NULL, allocate, release);
    r.info = png_create_info_struct(r.png);
    grun_status status =
        r.info ? guarded(&r, job, out) : grun_no_memory(err, "decoding a PNG image");
    png_destroy_read_struct(&r.png, &r.info, NULL);
    return status;
}
