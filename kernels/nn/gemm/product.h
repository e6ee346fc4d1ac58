/* What matrix products and convolutions share: operand types, the epilogue, and broadcasting. */
#pragma once

#include "kernels/nn/nn.h"

/* Checks the operands' types and the epilogue, and describes the output of a product of `shape`. */
GRUN_MUST_CHECK grun_status grun_product_infer(grun_infer *op, const grun_epilogue *epilogue,
                                               const grun_shape *shape, grun_error *err);

/* Prepares a product of inputs that have elements. Any residual is laid out as the product is. */
typedef grun_status (*grun_product_planner)(grun_prepare *op, const grun_epilogue *epilogue,
                                            grun_error *err);

/* Deals with empty inputs and residuals that broadcast, and leaves the rest to `plan`. */
GRUN_MUST_CHECK grun_status grun_product_prepare(grun_prepare *op, const grun_epilogue *epilogue,
                                                 const grun_shape *shape, grun_product_planner plan,
                                                 grun_error *err);

/* For grun_prepare.in_place, if a kernel reads each residual just before it writes that element. */
uint32_t grun_product_residual_input(const grun_epilogue *epilogue);

/* For grun_prepare.flops: `sums` of `terms` products each, saturating. */
int64_t grun_product_flops(size_t sums, size_t terms);

/* Where rows of float32 results go, and the epilogue that they pass on the way. */
typedef struct grun_target {
    float *out;
    size_t stride;                        /* between the rows of `out` and of `residual` */
    const float *scale, *bias, *residual; /* each may be NULL */
    grun_activation activation;
    float low, high;
    bool adds; /* `out` holds earlier terms of the sums */
} grun_target;

grun_target grun_target_of(const grun_epilogue *epilogue, const grun_args *args, size_t stride);

/* The part of a target that starts at a row and a column. */
static inline grun_target grun_target_at(const grun_target *whole, size_t row, size_t column)
{
    grun_target part = *whole;
    part.out += row * part.stride + column;
    if (part.residual)
        part.residual += row * part.stride + column;
    if (part.scale)
        part.scale += column;
    if (part.bias)
        part.bias += column;
    return part;
}

/* Which element of each of two shapes goes with an element of the shape that they broadcast to. */
typedef struct grun_pairing {
    int rank;
    size_t dims[GRUN_MAX_RANK], strides[GRUN_MAX_RANK][2]; /* innermost first */
} grun_pairing;

typedef struct grun_pair {
    size_t a, b;
} grun_pair;

grun_pairing grun_pairing_of(const grun_shape *a, const grun_shape *b, const grun_shape *both);
grun_pair grun_pairing_at(const grun_pairing *pairing, size_t index);
