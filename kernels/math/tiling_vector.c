/* Writing out the elements that an input of a broadcast repeats. */
#include "kernels/math/tiling.h"
#include "kernels/simd/vector.h"

/* Writes each of `count` elements `times` over. Whole chunks are stored, and the next element's
 * overwrite the excess, so that a few channels cost one store. */
#define REPEAT_IN_CHUNKS(T, chunk_bytes)                                \
    for (size_t i = 0; i < count; i++, to += times * sizeof(T)) {       \
        T element;                                                      \
        memcpy(&element, from + i * sizeof(T), sizeof(T));              \
        T __attribute__((vector_size(chunk_bytes))) chunk = { 0 };      \
        chunk += element;                                               \
        for (size_t at = 0; at < times * sizeof(T); at += sizeof chunk) \
            memcpy(to + at, &chunk, sizeof chunk);                      \
    }
#define REPEAT_EACH(T)           \
    if (times * sizeof(T) <= 16) \
        REPEAT_IN_CHUNKS(T, 16)  \
    else                         \
        REPEAT_IN_CHUNKS(T, sizeof(grun_vf32))

static void repeat_each(char *to, const char *from, size_t count, size_t times, size_t size)
{
    if (size == 1) {
        REPEAT_EACH(uint8_t)
    } else if (size == 2) {
        REPEAT_EACH(uint16_t)
    } else if (size == 4) {
        REPEAT_EACH(uint32_t)
    } else if (size == 8) {
        REPEAT_EACH(uint64_t)
    } else {
        for (size_t i = 0; i < count * times; i++)
            memcpy(to + i * size, from + i / times * size, size);
    }
}

#define LONGEST_PATTERN 32

/* For rows of four-byte elements, so short that recursion would be most of the work: finds once
 * where each element of a row comes from. */
static void expand_short_rows(const grun_tiling *tiling, const grun_tiled_input *input, int d,
                              size_t count, const char *from, char *restrict to)
{
    size_t span = tiling->spans[d], own = input->spans[d];
    int32_t pattern[LONGEST_PATTERN] = { 0 };
    for (int inner = tiling->rank - 1; inner > d; inner--) {
        size_t step = input->broadcast >> inner & 1 ? 0 : input->spans[inner];
        for (size_t k = tiling->spans[inner]; k < tiling->spans[inner - 1]; k++)
            pattern[k] = pattern[k - tiling->spans[inner]] + (int32_t)step;
    }
    grun_vi32 lanes;
    memcpy(&lanes, pattern, sizeof lanes);
    for (size_t i = 0; i < count; i++, from += own * sizeof(float), to += span * sizeof(float)) {
        if (span <= GRUN_LANES)
            grun_vstore((float *)to,
                        grun_vpermute(grun_vload_part((const float *)from, own), lanes));
        else
            for (size_t k = 0; k < span; k++)
                memcpy(to + k * sizeof(float), from + pattern[k] * sizeof(float), sizeof(float));
    }
}

/* Expands `count` indices of dimension d. */
static void expand(const grun_tiling *tiling, const grun_tiled_input *input, int d, size_t count,
                   const char *from, char *to)
{
    size_t size = input->element_bytes, span = tiling->spans[d], own = input->spans[d];
    size_t row_bytes = span * size, all_bytes = count * row_bytes;
    if (input->broadcast >> d & 1) {
        if (own == 1) {
            repeat_each(to, from, 1, count * span, size);
            return;
        }
        expand(tiling, input, d + 1, tiling->dims[d + 1], from, to);
        for (size_t done = row_bytes; done < all_bytes; done *= 2)
            memcpy(to + done, to, GRUN_MIN(done, all_bytes - done));
    } else if (own == span) {
        memcpy(to, from, all_bytes);
    } else if (own == 1) {
        repeat_each(to, from, count, span, size);
    } else if (span <= LONGEST_PATTERN && size == sizeof(float)) {
        expand_short_rows(tiling, input, d, count, from, to);
    } else {
        for (size_t i = 0; i < count; i++)
            expand(tiling, input, d + 1, tiling->dims[d + 1], from + i * own * size,
                   to + i * row_bytes);
    }
}

static void expand_tile(const grun_tiling *tiling, const grun_tile *tile,
                        const grun_tiled_input *input, const char *start, char *to)
{
    /* If the rows are all alike, a longer tile may have the same start. */
    size_t rows = input->broadcast >> tiling->split & 1 ? tiling->rows : tile->rows;
    expand(tiling, input, tiling->split, rows, start, to);
}

const grun_tile_expander GRUN_SIMD(grun_tile_expanders) = { expand_tile };
