/* The file format of a checkpoint's index: a LevelDB table. Only some writers compress it. */
#pragma once

#include "common/files.h"

/* CRC-32C. Start from 0, or go on from an earlier result. */
uint32_t grun_crc32c(uint32_t crc, const void *data, size_t size_bytes);

/* The form in which a CRC is stored. */
static inline uint32_t grun_crc_mask(uint32_t crc)
{
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}

typedef struct grun_sorted_row {
    grun_string key, value;
} grun_sorted_row;
typedef GRUN_VEC(grun_sorted_row) grun_sorted_rows;

/* Checks a table and appends its rows, which point into `contents` and `arena`. */
GRUN_MUST_CHECK grun_status grun_sorted_table_read(grun_string contents, grun_arena *arena,
                                                   grun_sorted_rows *rows, grun_error *err);

/* The keys are in increasing order. `out` starts empty. */
GRUN_MUST_CHECK grun_status grun_sorted_table_write(const grun_sorted_rows *rows, grun_bytes *out,
                                                    grun_error *err);
