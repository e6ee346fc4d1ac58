/* Normalising each group of an image's channels, as group norm and instance norm do. */
#pragma once

#include "kernels/op.h"

/* (float32 image, scale, bias). The two vectors each have an element for every channel, or for
 * every group. */
typedef struct grun_group_norm_attrs {
    int64_t groups;
    double epsilon;
    int64_t channels_last;
} grun_group_norm_attrs;
extern const grun_op grun_op_group_norm;
