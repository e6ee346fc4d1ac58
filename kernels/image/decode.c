/* The ops that read image files. A file's first bytes say what format it has. */
#include <string.h>

#include "kernels/array/operands.h"
#include "kernels/image/codecs.h"

#define MAGIC(bytes)                               \
    {                                              \
        .data = (bytes), .size = sizeof(bytes) - 1 \
    }

static const struct format {
    const char *name;
    grun_string magic;
    grun_status (*decode)(const grun_decoding *job, grun_tensor *out, grun_error *err);
} formats[] = {
    { "JPEG", MAGIC("\xff\xd8\xff"), grun_jpeg_decode },
    { "PNG", MAGIC("\x89PNG\r\n\x1a\n"), grun_png_decode },
    { "GIF", MAGIC("GIF8") },
    { "BMP", MAGIC("BM") },
    { "WebP", MAGIC("RIFF") },
    { "JPEG XL", MAGIC("\xff\x0a") },
    { "JPEG 2000", MAGIC("\0\0\0\x0cjP") },
    { "TIFF", MAGIC("II*\0") },
    { "TIFF", MAGIC("MM\0*") },
    { "PGM", MAGIC("P5") },
    { "PPM", MAGIC("P6") },
};

static const struct format *format_of(grun_string file)
{
    for (size_t i = 0; i < GRUN_COUNT(formats); i++) {
        size_t size = formats[i].magic.size;
        if (file.size >= size && !memcmp(file.data, formats[i].magic.data, size))
            return &formats[i];
    }
    return NULL;
}

static grun_status deepen(const grun_tensor *pixels, grun_dtype dtype, grun_tensor *out,
                          grun_error *err)
{
    GRUN_TRY(grun_tensor_init(out, dtype, &pixels->shape, err));
    const uint8_t *bytes = pixels->data;
    const uint16_t *words = pixels->data;
    size_t count = grun_tensor_count(pixels);
    if (dtype == GRUN_U16)
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)out->data)[i] = (uint16_t)(bytes[i] << 8);
    else if (pixels->dtype == GRUN_U8)
        for (size_t i = 0; i < count; i++)
            ((float *)out->data)[i] = (float)bytes[i] * (1.0F / UINT8_MAX);
    else
        for (size_t i = 0; i < count; i++)
            ((float *)out->data)[i] = (float)words[i] * (1.0F / UINT16_MAX);
    return GRUN_OK;
}

static grun_image_window window_of(const grun_tensor *numbers)
{
    int64_t n[4];
    for (size_t i = 0; i < GRUN_COUNT(n); i++)
        n[i] = grun_element_int(numbers->dtype, numbers->data, i);
    return (grun_image_window){ n[0], n[1], n[2], n[3] };
}

static grun_status decode(const grun_dynamic_args *args, grun_error *err)
{
    const grun_tensor *in = &args->in[0];
    grun_string file = in->dtype == GRUN_STRING
                           ? *(const grun_string *)in->data
                           : (grun_string){ .data = in->data, .size = grun_tensor_count(in) };
    grun_decoding job = { file, args->attrs, .stop = args->stop };
    const struct format *format = format_of(job.file);
    if (!format)
        return grun_invalid(err, "the data (%zu bytes) is neither JPEG nor PNG", job.file.size);
    if (!format->decode)
        return grun_fail(err, GRUN_UNIMPLEMENTED, "%s images are not supported, only JPEG and PNG",
                         format->name);
    grun_image_window window;
    if (args->inputs == 2) {
        if (format->decode != grun_jpeg_decode)
            return grun_invalid(err, "only JPEG is cropped as it is decoded, not %s", format->name);
        window = window_of(&args->in[1]);
        job.window = &window;
    }
    GRUN_SCOPED(grun_tensor) pixels = { 0 };
    GRUN_TRY(format->decode(&job, &pixels, err));
    if (pixels.dtype != job.attrs->dtype)
        return deepen(&pixels, job.attrs->dtype, &args->out[0], err);
    args->out[0] = GRUN_MOVE(pixels);
    return GRUN_OK;
}

static grun_status infer_decode(grun_infer *op, grun_error *err)
{
    const grun_decode_image_attrs *attrs = op->attrs;
    GRUN_TRY(op->in[0].dtype == GRUN_U8
                 ? grun_fact_expect_rank(&op->in[0], "the file", 1, err)
                 : grun_fact_expect_scalar(&op->in[0], "the file", GRUN_STRING, err));
    if (attrs->dtype != GRUN_U8 && attrs->dtype != GRUN_U16 && attrs->dtype != GRUN_F32)
        return grun_invalid(err, "images do not decode to %s", grun_dtype_text(attrs->dtype));
    if (attrs->channels < 0 || attrs->channels > 4)
        return grun_invalid(err, "the channels must be from 0 to 4");
    if (attrs->shrink != 1 && attrs->shrink != 2 && attrs->shrink != 4 && attrs->shrink != 8)
        return grun_invalid(err, "the ratio must be 1, 2, 4 or 8");
    if (op->inputs == 2) {
        GRUN_TRY(grun_fact_expect_integers(&op->in[1], "the window", err));
        GRUN_TRY(grun_expect_shape(&op->in[1], "the window", &GRUN_SHAPE(4), err));
    }
    op->out[0] = grun_fact_of(attrs->dtype, grun_shape_unknown(3));
    if (attrs->channels)
        op->out[0].shape.dims[2] = attrs->channels;
    return GRUN_OK;
}

const grun_op grun_op_decode_image = {
    .name = "DecodeImage",
    .min_inputs = 1,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_decode,
    .run = decode,
};

static grun_status infer_jpeg_shape(grun_infer *op, grun_error *err)
{
    op->out[0] = grun_fact_of(GRUN_I64, GRUN_SHAPE(3));
    return grun_fact_expect_scalar(&op->in[0], "the file", GRUN_STRING, err);
}

static grun_status jpeg_shape(const grun_args *args, grun_error *err)
{
    return grun_jpeg_measure(*(const grun_string *)args->in[0], args->out[0], err);
}

static grun_status prepare_jpeg_shape(grun_prepare *op, grun_error *err)
{
    (void)err;
    op->kernel = jpeg_shape;
    return GRUN_OK;
}

const grun_op grun_op_jpeg_shape = {
    .name = "JpegShape",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_jpeg_shape,
    .prepare = prepare_jpeg_shape,
};
