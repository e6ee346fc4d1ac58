/* One copy, for the whole process, of whatever is computed from constants: folded values and packed
 * weights. An entry lasts as long as some plan holds its buffer. Thread-safe. */
#pragma once

#include "common/vec.h"
#include "kernels/op.h"

/* Up to this size a constant is known by its elements, so that each lowering of a literal matches.
 */
#define GRUN_ANONYMOUS_BYTES ((size_t)256)

/* Adds the identity of a known value to a key: a small one's elements, or a large one's place. */
GRUN_MUST_CHECK grun_status grun_derived_key_add(grun_bytes *key, const grun_fact *source,
                                                 grun_error *err);

/* A new reference to what was published under `key`, or NULL. */
grun_buffer *grun_derived_find(const grun_bytes *key);

/* Offers a finished buffer that nothing else refers to yet. If that fails it is merely not shared.
 */
void grun_derived_publish(const grun_bytes *key, grun_buffer *buffer);

/* Writes the packed form of `source`. It depends on nothing but `source` and `layout`. */
typedef void (*grun_packer)(void *packed, const void *source, const void *layout);

typedef struct grun_packing {
    grun_packer pack;
    const void *layout; /* a struct without padding */
    size_t layout_bytes, packed_bytes;
} grun_packing;

/* Gives a known input in packed form, aligned to GRUN_ALIGNMENT and valid as long as the plan.
 * Plans share it if their layouts agree, so a layout should not depend on the shapes of other
 * inputs. */
GRUN_MUST_CHECK grun_status grun_prepare_packed(grun_prepare *op, int input,
                                                const grun_packing *packing, const void **out,
                                                grun_error *err);

/* An input in packed form, whether or not it is known. If it is not, each run packs it again. */
typedef struct grun_weights {
    grun_packing packing; /* whose layout lasts as long as the plan */
    int input;
    const void *kept;
    size_t scratch_offset_bytes;
} grun_weights;

/* May add to the op's scratch space, so the op's own needs must be stated first. */
GRUN_MUST_CHECK grun_status grun_prepare_weights(grun_prepare *op, int input, grun_packing packing,
                                                 grun_weights *out, grun_error *err);

/* A kernel calls this once, before it shares out its work. */
const void *grun_weights_pack(const grun_weights *weights, const grun_args *args);
