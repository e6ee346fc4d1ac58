/* Ops on quantised numbers. */
#pragma once

#include "kernels/nn/nn.h"

/* clamp(rounded product * product + residual * residual + bias, low, high) */
typedef struct grun_blend {
    float product, residual, bias, low, high;
} grun_blend;

/* (a, b, a's zero, b's zeros, int32 offsets if any, the epilogue's operands): the exact product of
 * the two less their zeros, plus an offset for each column. Each factor is uint8 or int8, as its
 * zeros are. b has one zero, or one for each column. The result is
 *
 *   int32          that, with no epilogue
 *   float32        that, through the epilogue, whose residual does not broadcast along columns
 *   uint8 or int8  the same, rounded, plus `zero`, and saturated. The only activation is a clamp. A
 *                  residual is uint8, and is blended in after that and a rounding of its own */
typedef struct grun_byte_attrs {
    grun_epilogue epilogue;
    grun_window window; /* of a convolution, whose padding is a's zero */
    int32_t has_offsets;
    grun_dtype result;
    int32_t zero;
    grun_blend blend;
} grun_byte_attrs;

#define GRUN_BYTE_INPUTS 8 /* at most */

/* a [..., K] and b [K, N]; or an image and a filter, as grun_op_conv takes them. */
extern const grun_op grun_op_byte_matmul, grun_op_byte_conv;

/* (bytes, table [256] of bytes) -> the entry at each byte, read as unsigned */
extern const grun_op grun_op_byte_map;

/* Rows of small codes, packed. `group` codes are the digits of one number, and the numbers lie end
 * to end in as few bits as any needs. The lowest digit and the lowest bit come first. */
typedef struct grun_codes_attrs {
    int64_t axis, radix, group;
    int64_t words; /* the dtype that packing gives: uint8 or uint32 */
} grun_codes_attrs;

/* (uint8 codes) -> words, and (words, how many codes in a row) -> codes */
extern const grun_op grun_op_pack_codes, grun_op_unpack_codes;

/* The names of the GGUF block formats that can be decoded, with spaces between. */
extern const char grun_gguf_formats[];

/* (uint8 vector of blocks) -> float32 of this shape */
typedef struct grun_gguf_attrs {
    int64_t format; /* its place among those */
    int64_t rank, dims[GRUN_MAX_RANK];
} grun_gguf_attrs;
extern const grun_op grun_op_decode_gguf;
