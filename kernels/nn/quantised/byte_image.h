/* The left operand of a product of bytes, in the form that its tiles read: unsigned, widened if
 * they ask, and with its padding written out. An image that is so already is read where it lies. */
#pragma once

#include "kernels/nn/conv/window.h"

typedef struct grun_byte_image {
    grun_geometry source, view; /* the view has the same outputs and no padding, and counts bytes */
    uint8_t flip;               /* makes a byte of the source unsigned */
    size_t term_bytes;          /* in the view: 1 or 2 */
    size_t copy_bytes;          /* of scratch; 0 if there is no copy */
} grun_byte_image;

/* An image whose view is its source, whatever that is like. */
grun_byte_image grun_byte_image_of(const grun_geometry *source, grun_dtype dtype);

/* Gives it the view that tiles read. With `overread`, so can GRUN_ALIGNMENT bytes after it be. */
GRUN_MUST_CHECK grun_status grun_byte_image_arrange(grun_byte_image *image, bool wide,
                                                    bool overread, grun_error *err);

/* Gives the view's pixels. `zero` is the padding, already unsigned. */
const uint8_t *grun_byte_image_view(const grun_byte_image *image, const uint8_t *source,
                                    uint8_t zero, uint8_t *scratch, const grun_stop *stop);

/* Where in the view the windows of some consecutive outputs start. */
void grun_byte_image_locate(const grun_byte_image *image, size_t first, size_t count,
                            size_t *corners);

/* How far a tap is from the start of its window. */
size_t grun_byte_image_tap(const grun_byte_image *image, size_t tap);
