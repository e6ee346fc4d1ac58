/* Plays the steps through once, putting each block in the smallest hole that fits it. */
#include "server/compile/planning/placement.h"

#include <string.h>

#include "common/fence.h"

/* Bounds the time for each block. Past this many, the smallest hole is given up. */
#define MOST_HOLES 128
#define NONE SIZE_MAX

typedef struct hole {
    size_t start, end;
} hole;

typedef struct space {
    hole holes[MOST_HOLES + 1]; /* in order, and never touching */
    size_t count, end;
} space;

static size_t width(hole gap)
{
    return gap.end - gap.start;
}

static size_t padded(const grun_block *block)
{
    return GRUN_ROUND_UP(block->size_bytes + GRUN_FENCE_BYTES, GRUN_ALIGNMENT);
}

static void remove_hole(space *s, size_t i)
{
    memmove(&s->holes[i], &s->holes[i + 1], (--s->count - i) * sizeof(hole));
}

/* The smallest hole of at least that size, or NONE. */
static size_t best_fit(const space *s, size_t size_bytes)
{
    size_t best = NONE;
    for (size_t i = 0; i < s->count; i++)
        if (width(s->holes[i]) >= size_bytes &&
            (best == NONE || width(s->holes[i]) < width(s->holes[best])))
            best = i;
    return best;
}

static size_t take(space *s, size_t size_bytes)
{
    size_t best = best_fit(s, size_bytes);
    if (best == NONE) {
        bool hole_at_end = s->count && s->holes[s->count - 1].end == s->end;
        size_t start = hole_at_end ? s->holes[--s->count].start : s->end;
        s->end = start + size_bytes;
        return start;
    }
    size_t start = s->holes[best].start;
    s->holes[best].start += size_bytes;
    if (!width(s->holes[best]))
        remove_hole(s, best);
    return start;
}

static void give_back(space *s, hole freed)
{
    size_t at = 0;
    while (at < s->count && s->holes[at].end < freed.start)
        at++;
    while (at < s->count && s->holes[at].start <= freed.end) {
        freed = (hole){ GRUN_MIN(freed.start, s->holes[at].start),
                        GRUN_MAX(freed.end, s->holes[at].end) };
        remove_hole(s, at);
    }
    memmove(&s->holes[at + 1], &s->holes[at], (s->count++ - at) * sizeof(hole));
    s->holes[at] = freed;
    if (s->count > MOST_HOLES)
        remove_hole(s, best_fit(s, 0));
}

grun_status grun_place_blocks(grun_block *blocks, size_t count, size_t *total_bytes,
                              grun_error *err)
{
    /* For each step up to the last that starts a block, a list of the blocks that end in it. */
    size_t steps = count ? (size_t)blocks[count - 1].first_step : 0;
    GRUN_AUTO_FREE size_t *first_ending = grun_alloc(steps + count, sizeof *first_ending);
    if (!first_ending)
        return grun_no_memory(err, "planning");
    size_t *next_ending = first_ending + steps;
    for (size_t step = 0; step < steps; step++)
        first_ending[step] = NONE;

    space s = { .count = 0 };
    for (size_t i = 0, step = 0; i < count; i++) {
        for (; step < (size_t)blocks[i].first_step; step++)
            for (size_t k = first_ending[step]; k != NONE; k = next_ending[k])
                give_back(&s, (hole){ blocks[k].offset, blocks[k].offset + padded(&blocks[k]) });

        if (blocks[i].size_bytes > PTRDIFF_MAX / 2 || s.end > PTRDIFF_MAX / 2)
            return grun_no_memory(err, "the run's intermediate values");
        blocks[i].offset = blocks[i].size_bytes ? take(&s, padded(&blocks[i])) : 0;
        if (blocks[i].size_bytes && (size_t)blocks[i].last_step < steps) {
            next_ending[i] = first_ending[blocks[i].last_step];
            first_ending[blocks[i].last_step] = i;
        }
    }
    *total_bytes = s.end;
    return GRUN_OK;
}
