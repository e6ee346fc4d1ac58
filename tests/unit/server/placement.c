/* The memory planner. */
#include "server/compile/planning/placement.h"

#include "tests/unit/harness/random.h"
#include "tests/unit/harness/test.h"

static bool overlap(const grun_block *a, const grun_block *b)
{
    return a->size_bytes && b->size_bytes && a->first_step <= b->last_step &&
           b->first_step <= a->last_step && a->offset < b->offset + b->size_bytes &&
           b->offset < a->offset + a->size_bytes;
}

/* Long lives leave more holes than the planner keeps track of. */
GRUN_TEST_LOOP(live_blocks_never_overlap, 12)
{
    size_t count = 1500, total_bytes;
    grun_block *blocks = grun_test_alloc(count, sizeof *blocks);
    for (size_t i = 0, step = 0; i < count; i++, step += grun_random_bool()) {
        blocks[i].size_bytes = (size_t)grun_random_int(0, 1 << grun_random_int(0, 16));
        blocks[i].first_step = (int)step;
        blocks[i].last_step = (int)step + (int)grun_random_int(0, 1 << _i);
    }
    grun_error err;
    GRUN_EXPECT_OK(grun_place_blocks(blocks, count, &total_bytes, &err), &err);
    for (size_t i = 0; i < count; i++) {
        GRUN_EXPECT(blocks[i].offset % GRUN_ALIGNMENT == 0, "block %zu is misaligned", i);
        GRUN_EXPECT(blocks[i].offset + blocks[i].size_bytes <= total_bytes, "block %zu is outside",
                    i);
        for (size_t k = 0; k < i; k++)
            GRUN_EXPECT(!overlap(&blocks[i], &blocks[k]), "blocks %zu and %zu overlap", k, i);
    }
}

GRUN_TEST(a_chain_needs_two_blocks)
{
    grun_block blocks[100];
    for (int i = 0; i < 100; i++)
        blocks[i] = (grun_block){ 1024, i, i + 1 };
    size_t total_bytes;
    grun_error err;
    GRUN_EXPECT_OK(grun_place_blocks(blocks, 100, &total_bytes, &err), &err);
    ck_assert_uint_eq(total_bytes, 2048);
}

GRUN_TEST(a_total_that_overflows_is_refused)
{
    grun_block blocks[64];
    for (int i = 0; i < 64; i++)
        blocks[i] = (grun_block){ (size_t)1 << 59, i, 64 };
    size_t total_bytes;
    grun_error err;
    GRUN_EXPECT_ERROR(grun_place_blocks(blocks, 64, &total_bytes, &err), &err,
                      GRUN_RESOURCE_EXHAUSTED, "no memory");
}
