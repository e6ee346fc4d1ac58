/* Each gate's recurrent weights are a packed matrix, so one panel of each gives all the sums of
 * some units, whose gates follow while the sums are in cache.
 *
 * Threads take ways and groups of rows, which need not wait for each other. If the weights are too
 * large for one core's cache, they take panels instead, the same at every step. */
#include "kernels/nn/recurrent/recur.h"

#include <string.h>

#include "kernels/derived.h"
#include "kernels/nn/gemm/panels.h"
#include "kernels/nn/recurrent/gates.h"
#include "kernels/pool.h"

#define CACHED_BYTES (512 << 10)
#define MOST_GROUP_ROWS 48
/* Vector operations that are worth a thread within a step, when the others are already awake. */
#define STEP_PIECE_OPERATIONS 4096

/* ---- Shapes */

static size_t gates_of(const grun_cell_form *form)
{
    return strlen(grun_cell_gates(form->kind));
}

static int inputs_of_a_way(const grun_cell_form *form)
{
    return GRUN_RECUR_STATES + grun_cell_states(form->kind);
}

static int outputs_of_a_way(const grun_cell_form *form)
{
    return 1 + grun_cell_states(form->kind);
}

static bool is_curve(grun_curve curve)
{
    return curve != GRUN_CURVE_OTHER && (unsigned)curve < GRUN_CURVES;
}

static bool is_valid(const grun_recur_attrs *attrs)
{
    const grun_cell_form *form = &attrs->form;
    unsigned taken = 0;
    for (size_t i = 0; i < gates_of(form); i++)
        taken |= (unsigned)form->places[i] < GRUN_MOST_GATES ? 1U << form->places[i] : 0;
    return (unsigned)form->kind <= GRUN_CELL_LSTM && taken == (1U << gates_of(form)) - 1 &&
           is_curve(form->candidate) && (form->kind == GRUN_CELL_SIMPLE || is_curve(form->gate)) &&
           (form->kind != GRUN_CELL_LSTM || is_curve(form->output)) && attrs->ways >= 1 &&
           attrs->ways <= GRUN_MOST_WAYS;
}

/* The sizes that operands have in common. Each is unknown until one of them gives it. */
enum {
    TIME,
    BATCH,
    UNITS,
    SUMS,
    SIZES
};

typedef struct operand {
    const char *what;
    grun_dtype dtype;
    int rank, sizes[3];
} operand;

static grun_status agree(const grun_fact *fact, const operand *form, int64_t *sizes,
                         grun_error *err)
{
    GRUN_TRY(grun_fact_expect_dtype(fact, form->what, form->dtype, err));
    GRUN_TRY(grun_fact_expect_rank(fact, form->what, form->rank, err));
    for (int i = 0; i < fact->shape.rank; i++) {
        int64_t dim = fact->shape.dims[i], *size = &sizes[form->sizes[i]];
        if (dim >= 0 && *size >= 0 && dim != *size)
            return grun_invalid(err, "%s has shape %s, but its axis %d must have size %lld",
                                form->what, grun_shape_text(&fact->shape).text, i,
                                (long long)*size);
        *size = GRUN_MAX(*size, dim);
    }
    return GRUN_OK;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    static const operand operands[] = {
        { "the sequence of sums", GRUN_F32, 3, { TIME, BATCH, SUMS } },
        { "the recurrent kernel", GRUN_F32, 2, { UNITS, SUMS } },
        { "the recurrent bias", GRUN_F32, 1, { SUMS } },
        { "the first state", GRUN_F32, 2, { BATCH, UNITS } },
        { "the first memory", GRUN_F32, 2, { BATCH, UNITS } },
    };
    static const operand mask = { "the mask", GRUN_BOOL, 2, { TIME, BATCH } };
    const grun_recur_attrs *attrs = op->attrs;
    if (!is_valid(attrs))
        return grun_invalid(err, "unknown form of cell");
    int each = inputs_of_a_way(&attrs->form), results = outputs_of_a_way(&attrs->form);
    int needed = attrs->ways * each;
    if (op->inputs < needed || op->inputs > needed + 1 || op->outputs != attrs->ways * results)
        return grun_invalid(err, "takes %d inputs and a mask, and has %d outputs", needed,
                            attrs->ways * results);

    grun_shape known = grun_shape_unknown(SIZES);
    int64_t *sizes = known.dims, gates = (int64_t)gates_of(&attrs->form);
    for (int i = 0; i < op->inputs; i++)
        GRUN_TRY(agree(&op->in[i], i < needed ? &operands[i % each] : &mask, sizes, err));
    if (sizes[UNITS] >= 0 && sizes[SUMS] >= 0 &&
        (sizes[SUMS] % gates || sizes[SUMS] / gates != sizes[UNITS]))
        return grun_invalid(err, "%lld sums are not %lld for each of %lld units",
                            (long long)sizes[SUMS], (long long)gates, (long long)sizes[UNITS]);
    for (int i = 0; i < op->outputs; i++)
        op->out[i] = grun_fact_of(
            GRUN_F32, i % results ? GRUN_SHAPE(sizes[BATCH], sizes[UNITS])
                                  : GRUN_SHAPE(sizes[TIME], sizes[BATCH], sizes[UNITS]));
    return GRUN_OK;
}

/* ---- Running */

typedef struct params {
    grun_recur_attrs attrs;
    const grun_gate_loops *loops;
    grun_panels weights;                 /* a matrix for each gate */
    const float *packed[GRUN_MOST_WAYS]; /* NULL if each run packs them */
    bool masked;
    size_t steps, rows, units;
    size_t panels, panel_grain, groups, group_grain;
    /* A way's scratch has, for each row, two states that take turns, a GRU's reset state, and the
     * sums of each gate. Each of those takes `pitch` floats. Then come any weights. */
    size_t pitch, row_floats, way_floats;
} params;

enum {
    RESET_STATE = 2,
    FIRST_SUMS
};

/* Some rows on their way along the sequence. The pointers are to the first of them. */
typedef struct pass {
    const params *p;
    size_t rows;
    const float *weights, *bias;
    float *scratch, *memory;
    /* Of the current step. */
    const float *fed;
    const bool *live;
    float *out;
    size_t turn; /* which state it reads */
} pass;

static float *part(const pass *s, size_t row, size_t which)
{
    return s->scratch + row * s->p->row_floats + which * s->p->pitch;
}

/* Takes the recurrent product of one state, for one gate and the units of some panels. */
static void multiply(const pass *s, size_t state, size_t gate, size_t unit, size_t panels)
{
    const params *p = s->p;
    const grun_gemm_tiles *code = p->weights.code;
    size_t place = (size_t)p->attrs.form.places[gate];
    const float *rows[1][GRUN_TILE_ROWS];
    grun_gemm_tile tile = {
        .a = rows,
        .runs = 1,
        .depth = p->units,
        .b = s->weights + (place * p->pitch + unit) * p->units,
        .b_stride = grun_panels_stride(&p->weights, unit),
        .columns = GRUN_MIN(p->weights.width, p->units - unit),
        .ahead = (uintptr_t)s->scratch,
        .target = { part(s, 0, FIRST_SUMS + gate) + unit, p->row_floats,
                    .bias = s->bias + place * p->units + unit },
    };
    if (panels > 1) {
        rows[0][0] = part(s, 0, state);
        code->multiply_row(&tile, p->units * p->weights.width, NULL);
        return;
    }
    size_t vectors = (unsigned)tile.b_stride / (unsigned)code->lanes;
    size_t most = code->max_rows[vectors - 1];
    for (size_t row = 0, left = s->rows; left;) {
        /* The last two tiles are of equal height, since one of a single row would be slow. */
        size_t count = left <= most ? left : left < 2 * most ? left / 2 : most;
        for (size_t r = 0; r < count; r++)
            rows[0][r] = part(s, row + r, state);
        code->multiply[false][vectors - 1][count - 1](&tile, row);
        row += count;
        left -= count;
    }
}

/* Likewise for panels [begin, end). */
static void multiply_panels(const pass *s, size_t state, size_t gate, size_t begin, size_t end)
{
    const grun_panels *weights = &s->p->weights;
    for (size_t panels; begin < end; begin += panels) {
        size_t unit = begin * weights->width;
        panels = s->rows == 1 ? grun_panels_for_a_row(weights, unit, end - begin) : 1;
        multiply(s, state, gate, unit, panels);
    }
}

/* The units of a row in panels [begin, end), whose results go to a state. */
static grun_gate_row gate_row(const pass *s, size_t row, size_t begin, size_t end, size_t state)
{
    const params *p = s->p;
    size_t unit = begin * p->weights.width;
    grun_gate_row at = {
        .state = part(s, row, s->turn) + unit,
        .memory = s->memory ? s->memory + row * p->units + unit : NULL,
        .out = part(s, row, state) + unit,
        .units = GRUN_MIN(end * p->weights.width, p->units) - unit,
    };
    for (size_t gate = 0, gates = p->weights.count; gate < gates; gate++) {
        at.fed[gate] =
            s->fed + (row * gates + (size_t)p->attrs.form.places[gate]) * p->units + unit;
        at.fed_back[gate] = part(s, row, FIRST_SUMS + gate) + unit;
    }
    return at;
}

/* If so, the candidate's product has to wait for every unit's reset gate. */
static bool resets_first(const grun_cell_form *form)
{
    return form->kind == GRUN_CELL_GRU && !form->resets_after;
}

static void reset_panels(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const pass *s = context;
    const params *p = s->p;
    for (size_t gate = 0; gate + 1 < p->weights.count; gate++)
        multiply_panels(s, s->turn, gate, begin, end);
    for (size_t row = 0; row < s->rows; row++) {
        grun_gate_row at = gate_row(s, row, begin, end, RESET_STATE);
        p->loops->reset(&p->attrs.form, &at);
    }
}

static void advance_row(const pass *s, size_t row, size_t begin, size_t end)
{
    const grun_cell_form *form = &s->p->attrs.form;
    grun_gate_row at = gate_row(s, row, begin, end, !s->turn);
    size_t size_bytes = at.units * sizeof(float);
    float *out = s->out + row * s->p->units + begin * s->p->weights.width;
    bool live = !s->live || s->live[row];
    if (live)
        s->p->loops->advance[form->kind](form, &at);
    else
        memcpy(at.out, at.state, size_bytes);
    if (live || !form->zeroes_masked)
        memcpy(out, at.out, size_bytes);
    else
        memset(out, 0, size_bytes);
}

static void advance_panels(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const pass *s = context;
    const params *p = s->p;
    if (resets_first(&p->attrs.form))
        multiply_panels(s, RESET_STATE, p->weights.count - 1, begin, end);
    else
        for (size_t gate = 0; gate < p->weights.count; gate++)
            multiply_panels(s, s->turn, gate, begin, end);
    for (size_t row = 0; row < s->rows; row++)
        advance_row(s, row, begin, end);
}

static float *scratch_of(const grun_args *args, size_t way)
{
    return (float *)args->scratch + way * ((const params *)args->params)->way_floats;
}

static float *room_for_weights(const grun_args *args, size_t way)
{
    const params *p = args->params;
    return scratch_of(args, way) + p->rows * p->row_floats;
}

static void run_rows(const grun_args *args, size_t way, size_t first, size_t rows)
{
    const params *p = args->params;
    const grun_cell_form *form = &p->attrs.form;
    float *const *in = (float *const *)args->in + way * (size_t)inputs_of_a_way(form);
    float *const *out = (float *const *)args->out + way * (size_t)outputs_of_a_way(form);
    const bool *mask =
        p->masked ? args->in[(ptrdiff_t)p->attrs.ways * inputs_of_a_way(form)] : NULL;
    size_t row_bytes = p->units * sizeof(float), start = first * p->units;
    pass s = { p, rows, p->packed[way] ?: room_for_weights(args, way), in[GRUN_RECUR_BIAS],
               scratch_of(args, way) + first * p->row_floats };
    if (form->kind == GRUN_CELL_LSTM)
        s.memory = memcpy(out[2] + start, in[GRUN_RECUR_STATES + 1] + start, rows * row_bytes);
    for (size_t row = 0; row < rows; row++)
        memcpy(part(&s, row, 0), in[GRUN_RECUR_STATES] + start + row * p->units, row_bytes);

    for (size_t step = 0; step < p->steps && grun_stop_reason(args->stop) == GRUN_OK; step++) {
        size_t at = (p->attrs.reverse[way] ? p->steps - 1 - step : step) * p->rows + first;
        s.fed = in[GRUN_RECUR_FED] + at * p->weights.count * p->units;
        s.live = mask ? mask + at : NULL;
        s.out = out[0] + at * p->units;
        if (resets_first(form))
            grun_parallel_for(args->stop, p->panels, p->panel_grain, reset_panels, &s);
        grun_parallel_either_way(s.turn, args->stop, p->panels, p->panel_grain, advance_panels, &s);
        s.turn = !s.turn;
    }
    for (size_t row = 0; row < rows; row++)
        memcpy(out[1] + start + row * p->units, part(&s, row, s.turn), row_bytes);
}

static void run_groups(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    for (size_t item = begin; item < end; item++) {
        grun_portion rows = grun_portion_of(p->rows, p->groups, item % p->groups);
        run_rows(args, item / p->groups, rows.first, rows.count);
    }
}

static int kernel_input(const params *p, size_t way)
{
    return (int)way * inputs_of_a_way(&p->attrs.form) + GRUN_RECUR_KERNEL;
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    size_t ways = (size_t)p->attrs.ways;
    for (size_t way = 0; way < ways; way++)
        if (!p->packed[way])
            grun_panels_pack(room_for_weights(args, way), args->in[kernel_input(p, way)],
                             &p->weights);
    grun_parallel_for(args->stop, ways * p->groups, p->group_grain, run_groups, (void *)args);
    return GRUN_OK;
}

/* ---- Planning */

static void share_out(params *p)
{
    size_t threads = (size_t)grun_pool_threads(), ways = (size_t)p->attrs.ways;
    size_t weight_bytes = grun_panels_bytes(&p->weights);
    bool by_panels = weight_bytes > CACHED_BYTES && ways < threads;
    p->groups = GRUN_CEIL_DIV(p->rows, MOST_GROUP_ROWS);
    if (!by_panels)
        p->groups = GRUN_MIN(GRUN_ROUND_UP(p->groups, GRUN_CEIL_DIV(threads, ways)), p->rows);

    size_t step = p->rows / p->groups * weight_bytes / sizeof(float) / p->weights.code->lanes;
    p->group_grain = by_panels ? p->groups : grun_grain(step * p->steps);
    p->panels = GRUN_CEIL_DIV(p->units, p->weights.width);
    p->panel_grain = GRUN_CEIL_DIV(STEP_PIECE_OPERATIONS, step / p->panels);
    if (p->rows == p->groups)
        p->panel_grain = GRUN_ROUND_UP(p->panel_grain, p->weights.code->row_panels);
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    const int64_t *dims = op->out[0].shape.dims;
    *p = (params){ *(const grun_recur_attrs *)op->attrs, grun_gate_code(),
                   .steps = (size_t)dims[TIME], .rows = (size_t)dims[BATCH],
                   .units = (size_t)dims[UNITS] };
    size_t gates = gates_of(&p->attrs.form), ways = (size_t)p->attrs.ways;
    p->masked = op->inputs > p->attrs.ways * inputs_of_a_way(&p->attrs.form);
    p->weights = (grun_panels){ .count = gates,
                                .rows = p->units,
                                .columns = p->units,
                                .step = p->units,
                                .row_stride = gates * p->units,
                                .column_stride = 1 };
    grun_panels_init(&p->weights);
    p->pitch = GRUN_ROUND_UP(p->units, p->weights.code->lanes);
    p->row_floats = (FIRST_SUMS + gates) * p->pitch;

    grun_packing packing = { grun_panels_pack, &p->weights, sizeof p->weights,
                             grun_panels_bytes(&p->weights) };
    size_t unpacked_bytes = 0;
    for (size_t way = 0; way < ways; way++) {
        const void *packed = NULL;
        if (grun_fact_known(&op->in[kernel_input(p, way)]))
            GRUN_TRY(grun_prepare_packed(op, kernel_input(p, way), &packing, &packed, err));
        else
            unpacked_bytes = packing.packed_bytes;
        p->packed[way] = packed;
    }
    p->way_floats = p->rows * p->row_floats + unpacked_bytes / sizeof(float);
    share_out(p);
    op->scratch_bytes = ways * p->way_floats * sizeof(float);
    op->flops = grun_product_flops(ways * p->steps * p->rows * gates * p->units, p->units);
    op->kernel = kernel;
    return GRUN_OK;
}

const grun_op grun_op_recur = {
    .name = "Recur",
    .min_inputs = GRUN_RECUR_STATES + 1,
    .max_inputs = GRUN_MOST_WAYS * (GRUN_RECUR_STATES + 2) + 1,
    .outputs = GRUN_ANY_COUNT,
    .infer = infer,
    .prepare = prepare,
};
