/* An item of work is a block of rows times one panel of B. It walks down the panel a block at a
 * time, and passes all its rows over each block while that is in cache. A is never packed: a tile
 * takes one float of it for several vectors of B, which even the outer caches can supply. */
#include "kernels/nn/gemm/gemm.h"

#include "kernels/pool.h"

#define MAX_BLOCK_RUNS 64
#define LEAP_BITS 9

/* A matrix up to this size stays in L2 from one block of rows to the next, and then short blocks
 * keep A in L1 across the panels. A larger one has to be fetched again for each block. */
#define CACHED_BYTES (256 << 10)
#define SHORT_BLOCK_ROWS 48
#define LONG_BLOCK_ROWS 240

/* An unpacked matrix is read in place if it is this small, or if it is used only this often. */
#define UNPACKED_BYTES (32 << 10)
#define UNPACKED_ROWS 6

/* With a smaller matrix, looking for the zeros of a lone row costs more than it saves. */
#define SPARED_BYTES (512 << 10)

#define ITEMS_PER_THREAD 4
/* With fewer pieces, moving the operands between cores costs more than a second one gains. */
#define FEWEST_PIECES 3

/* The largest size up to `limit` that divides `total` into nearly equal parts. */
static size_t even_part(size_t total, size_t limit)
{
    return GRUN_CEIL_DIV(total, GRUN_CEIL_DIV(total, limit));
}

static void plan_depth(grun_gemm *g)
{
    g->runs = g->patches ? g->patches->runs : 1;
    g->depth = g->patches ? g->patches->depth : g->b.rows;
    g->block_depth = even_part(g->depth, GRUN_MAX_RUN);
    size_t fitting = g->block_depth < g->depth ? 1 : GRUN_MAX_RUN / g->depth;
    g->block_runs = even_part(g->runs, GRUN_MIN(fitting, MAX_BLOCK_RUNS));
    g->one_pass = g->block_runs * g->block_depth == g->b.rows;
}

static bool is_lone_row(const grun_gemm *g)
{
    return g->rows == 1 && g->packed && !g->patches && !g->a_transposed;
}

/* A narrower last panel is less work than the others. */
static bool are_shares_equal(const grun_gemm *g, size_t threads)
{
    size_t wholes = g->batch * (g->rows_outermost ? g->row_blocks : 1);
    bool is_ragged = GRUN_ROUND_UP(g->b.columns, g->b.code->lanes) % g->b.width;
    return (is_ragged ? wholes : g->batch * g->row_blocks * g->panels) % threads == 0;
}

static void plan_items(grun_gemm *g, size_t threads)
{
    const grun_panels *b = &g->b;
    bool cached = !g->packs && g->packed_floats * sizeof(float) <= CACHED_BYTES;
    g->panels = GRUN_CEIL_DIV(b->columns, b->width);
    g->row_blocks = GRUN_CEIL_DIV(g->rows, cached ? SHORT_BLOCK_ROWS : LONG_BLOCK_ROWS);
    /* Threads take consecutive items, and should divide the larger operand between them. */
    g->rows_outermost =
        g->rows * (g->patches ? g->patches->geometry.channels : b->rows) > b->rows * b->columns;
    if (g->keeps_rows && cached && g->rows >= threads * SHORT_BLOCK_ROWS) {
        g->rows_outermost = true;
        g->row_blocks = GRUN_ROUND_UP(g->row_blocks, threads);
    }

    size_t most = GRUN_CEIL_DIV(g->rows, 3 * GRUN_TILE_ROWS);
    for (; g->row_blocks < most; g->row_blocks++) {
        size_t items = g->batch * g->row_blocks * g->panels;
        if (are_shares_equal(g, threads) || items >= 2 * ITEMS_PER_THREAD * threads)
            break;
    }
    /* Fewer rows than a tile holds take about as long, since they wait for B. */
    size_t rows = GRUN_MAX(g->rows / g->row_blocks, GRUN_TILE_ROWS);
    g->grain = grun_grain(rows * b->rows * (b->width / b->code->lanes));
    if (g->batch * g->row_blocks * g->panels < FEWEST_PIECES * g->grain && g->grain > 1)
        g->grain *= FEWEST_PIECES;
    if (is_lone_row(g))
        g->grain = GRUN_ROUND_UP(g->grain, b->code->row_panels);
}

static size_t block_floats(const grun_gemm *g)
{
    return g->block_runs * g->block_depth * g->b.width;
}

void grun_gemm_plan(grun_gemm *g)
{
    const grun_panels *b = &g->b;
    size_t threads = g->serial ? 1 : (size_t)grun_pool_threads();
    bool whole_vectors = b->column_stride == 1 && b->columns % b->code->lanes == 0;
    bool small = b->rows * b->row_stride * sizeof(float) <= UNPACKED_BYTES;
    g->packs = !g->packed && !(whole_vectors && (small || g->rows <= UNPACKED_ROWS));
    g->packed_floats = grun_panels_floats(b);
    plan_depth(g);
    plan_items(g, threads);
    g->scratch_bytes = g->packs ? threads * block_floats(g) * sizeof(float) : 0;
}

typedef struct job {
    const grun_gemm *gemm;
    const grun_gemm_operands *operands;
    bool skips_zeros;
} job;

/* Some rows of one product. */
typedef struct row_block {
    const float *a, *b; /* the whole matrices */
    size_t first, count;
} row_block;

/* A thread would wait for its first block of a matrix, unless that were fetched during its last
 * block of the matrix before. Runs repeat, so each thread notes where it leapt from and to. These
 * addresses are only compared and prefetched, and may be stale. */
typedef struct leap {
    uintptr_t from, to;
} leap;

static _Thread_local struct {
    uintptr_t matrix, place;
    leap leaps[1 << LEAP_BITS];
    bool went_back[1 << LEAP_BITS]; /* by matrix */
} trail;

static size_t slot_of(uintptr_t place)
{
    return place * UINT64_C(0x9e3779b97f4a7c15) >> (64 - LEAP_BITS);
}

static leap *leap_from(uintptr_t place)
{
    return &trail.leaps[slot_of(place)];
}

/* The block that this thread is likely to take after this one, which is `next` unless it leaps. */
static uintptr_t foresee(const row_block *rows, uintptr_t block, uintptr_t next)
{
    leap *last = leap_from(trail.place);
    if (trail.matrix != (uintptr_t)rows->b)
        *last = (leap){ trail.place, block };
    else if (last->from == trail.place)
        last->from = 0;
    trail.matrix = (uintptr_t)rows->b;
    trail.place = block + rows->first; /* other rows may pass over the same block */
    const leap *known = leap_from(trail.place);
    return known->from == trail.place ? known->to : next;
}

/* Between them, so many tiles fetch the next block at an even pace. */
static void aim_ahead(const grun_gemm *g, const row_block *rows, size_t tiles, grun_gemm_tile *tile)
{
    uintptr_t block = tile->ahead = (uintptr_t)tile->b;
    bool is_stacked = g->b.count > 1 && !g->packs && tile->b_stride == tile->columns;
    if (g->b_is_own || !(g->packed || is_stacked))
        return; /* what follows the block in memory is not wanted */
    size_t row_bytes = tile->b_stride * sizeof(float);
    tile->ahead += tile->runs * tile->depth * row_bytes;
    if (g->packed && !g->serial)
        tile->ahead = foresee(rows, block, tile->ahead);
    tile->ahead_step_bytes =
        GRUN_MIN(GRUN_CEIL_DIV(row_bytes, tiles), grun_tile_fetch_bytes(row_bytes));
}

static bool is_padding(const float *const *run, size_t rows)
{
    while (rows && run[rows - 1] == grun_padding_zeros)
        rows--;
    return !rows;
}

/* Leaves out the first and the last runs of a tile if they are all padding, as most are where a
 * dilated filter is as wide as the image. The epilogue still needs one term. */
static void multiply_trimmed(grun_tile_multiplier *multiply, grun_gemm_tile tile, size_t row,
                             size_t rows)
{
    while (tile.runs > 1 && is_padding(tile.a[tile.runs - 1], rows))
        tile.runs--;
    for (; tile.runs > 1 && is_padding(*tile.a, rows); tile.runs--, tile.a++)
        tile.b += tile.depth * tile.b_stride;
    if (is_padding(*tile.a, rows))
        tile.depth = 1;
    multiply(&tile, row);
}

/* Passes the rows over the block of B in `tile`, which starts `skip` floats into run `run`. */
static void multiply_block(const grun_gemm *g, const row_block *rows, size_t run, size_t skip,
                           grun_gemm_tile *tile)
{
    const grun_gemm_tiles *code = g->b.code;
    size_t vectors = GRUN_CEIL_DIV(tile->columns, code->lanes);
    /* Tiles of nearly equal height, since one of a single row would run at a fraction of peak. */
    size_t tiles = GRUN_CEIL_DIV(rows->count, code->max_rows[vectors - 1]);
    size_t height = rows->count / tiles, taller = rows->count % tiles;

    size_t depth = tile->runs * tile->depth;
    aim_ahead(g, rows, tiles, tile);

    float staging[GRUN_TILE_ROWS * GRUN_MAX_RUN];
    grun_pixel pixel = { 0 };
    if (g->patches)
        pixel = grun_geometry_output(&g->patches->geometry, rows->first);
    for (size_t i = 0, row = rows->first; i < tiles; i++) {
        size_t count = height + (i < taller);
        if (g->patches)
            grun_patches_locate(g->patches, rows->a, &pixel, count, run, skip, tile, staging);
        else if (g->a_transposed)
            tile->a[0][0] = rows->a + skip * g->a_stride + row;
        else
            for (size_t r = 0; r < count; r++)
                tile->a[0][r] = rows->a + (row + r) * g->a_stride + skip;
        grun_tile_multiplier *multiply = code->multiply[g->a_transposed][vectors - 1][count - 1];
        if (g->patches && g->finite)
            multiply_trimmed(multiply, *tile, row, count);
        else
            multiply(tile, row);
        tile->ahead += depth * tile->ahead_step_bytes;
        row += count;
    }
}

/* The same for a lone row, and the blocks of several panels. */
static void multiply_row(const job *work, const float *row, grun_gemm_tile *tile)
{
    const grun_panels *b = &work->gemm->b;
    uint16_t terms[GRUN_MAX_RUN];
    if (work->skips_zeros) {
        size_t count = 0;
        for (size_t k = 0; k < tile->depth; k++) {
            terms[count] = (uint16_t)k;
            count += row[k] != 0;
        }
        tile->depth = count;
    }
    tile->a[0][0] = row;
    b->code->multiply_row(tile, b->rows * b->width, work->skips_zeros ? terms : NULL);
}

static void multiply_panel(const job *work, const row_block *rows, size_t column, size_t panels,
                           const grun_target *target, int thread)
{
    const grun_gemm *g = work->gemm;
    const grun_panels *b = &g->b;
    const float *pointers[MAX_BLOCK_RUNS][GRUN_TILE_ROWS];
    grun_gemm_tile tile = {
        .a = pointers,
        .a_stride = g->a_stride,
        .b_stride = g->packed || g->packs ? grun_panels_stride(b, column) : b->row_stride,
        .columns = GRUN_MIN(b->width, b->columns - column),
    };
    for (size_t run = 0; run < g->runs; run += g->block_runs) {
        tile.runs = GRUN_MIN(g->block_runs, g->runs - run);
        for (size_t skip = 0; skip < g->depth; skip += g->block_depth) {
            tile.depth = GRUN_MIN(g->block_depth, g->depth - skip);
            size_t k = run * g->depth + skip, depth = tile.runs * tile.depth;
            if (k && grun_stop_reason(work->operands->stop) != GRUN_OK)
                return;
            if (g->packs) {
                float *block = (float *)work->operands->scratch + thread * block_floats(g);
                grun_panels_pack_block(b, block, rows->b, column, k, depth);
                tile.b = block;
            } else {
                tile.b = rows->b + column * (g->packed ? b->rows : 1) + k * tile.b_stride;
            }
            tile.target =
                k + depth == b->rows ? *target : (grun_target){ target->out, target->stride };
            tile.target.adds = k || target->adds;
            if (panels == 1)
                multiply_block(g, rows, run, skip, &tile);
            else
                multiply_row(work, rows->a + skip, &tile);
        }
    }
}

static void multiply_items(void *context, size_t begin, size_t end, int thread)
{
    const job *work = context;
    const grun_gemm *g = work->gemm;
    const grun_gemm_operands *in = work->operands;
    /* Blocks are whole tiles, as far as the rows allow. */
    size_t unit = g->b.code->max_rows[g->b.width / g->b.code->lanes - 1];
    for (size_t item = begin, panels; item < end; item += panels) {
        size_t product = item / (g->row_blocks * g->panels);
        size_t i = item % (g->row_blocks * g->panels);
        size_t block = g->rows_outermost ? i / g->panels : i % g->row_blocks;
        size_t column = (g->rows_outermost ? i % g->panels : i / g->row_blocks) * g->b.width;
        grun_pair pair =
            g->pairing ? grun_pairing_at(g->pairing, product) : (grun_pair){ product, product };
        grun_portion own = grun_portion_in_units(g->rows, unit, g->row_blocks, block);
        row_block rows = {
            .a = in->a + pair.a * g->a_step,
            .b = in->b + pair.b * (g->packed ? g->packed_floats : g->b.step),
            .first = own.first,
            .count = own.count,
        };
        grun_target target =
            grun_target_at(&in->target, product * g->row_step, product * g->column_step + column);
        panels = is_lone_row(g) ? grun_panels_for_a_row(&g->b, column, end - item) : 1;
        multiply_panel(work, &rows, column, panels, &target, thread);
    }
}

/* A lone row takes as long as reading B does, and after a ReLU it needs only some of the rows. */
static bool is_sparse(const grun_gemm *g, const float *row)
{
    if (!g->finite || g->batch > 1 || g->packed_floats * sizeof(float) < SPARED_BYTES)
        return false;
    size_t zeros = 0;
    for (size_t k = 0; k < g->depth; k++)
        zeros += row[k] == 0;
    return zeros * 5 > g->depth * 2;
}

void grun_gemm_run(const grun_gemm *gemm, const grun_gemm_operands *operands)
{
    job work = { gemm, operands };
    bool backward = false;
    if (is_lone_row(gemm)) {
        work.skips_zeros = is_sparse(gemm, operands->a);
        backward = trail.went_back[slot_of((uintptr_t)operands->b)] ^= true;
    }
    size_t items = gemm->batch * gemm->row_blocks * gemm->panels;
    grun_parallel_either_way(backward, operands->stop, items, gemm->serial ? items : gemm->grain,
                             multiply_items, &work);
}

grun_status grun_gemm_prepare(grun_prepare *op, grun_gemm *gemm, const grun_epilogue *epilogue,
                              const float **packed, grun_error *err)
{
    grun_panels_init(&gemm->b);
    GRUN_TRY(grun_panels_prepare(op, &gemm->b, packed, err));
    gemm->packed = *packed != NULL;
    gemm->finite = *packed && grun_panels_are_finite(&gemm->b, *packed);
    grun_gemm_plan(gemm);
    op->scratch_bytes = gemm->scratch_bytes;
    op->in_place = gemm->one_pass ? grun_product_residual_input(epilogue) : 0;
    return GRUN_OK;
}
