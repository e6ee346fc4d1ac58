/* Choosing which stretches of a sketch run in pieces, by a rough model of the caches.
 *
 * Pieces keep the values between ops in cache, and let each thread work without waiting for the
 * others. Against that, each piece reads the weights again, and bands compute their overlap twice.
 * Costs are in nanoseconds, summed over the threads. */
#include <math.h>

#include "kernels/pool.h"
#include "server/compile/deduce.h"
#include "server/compile/planning/cuts.h"

/* With no value of this size, there is nothing to gain. */
#define LARGE_BYTES (128 << 10)
#define MAX_PIECES 1024
/* The counts of pieces that are tried for a batch: MAX_PIECES, half that, and so on down to 1. */
#define COUNTS 11

/* A band's largest step, and the weights of all, should fit in L2. */
#define BAND_BYTES (600 << 10)
#define MAX_BAND_STEPS 8

#define STRETCH_NS 5000.0
#define STEP_NS 150.0
#define MEETING_NS 1000.0 /* for each thread that shares a kernel */
#define FLOP_NS 0.006
#define WEIGHT_BYTE_NS 0.03
#define SHARED_BYTE_NS 0.01 /* since some of what a thread reads is in another's cache */

/* A byte costs more as the bytes that a thread works on outgrow each cache. */
static double byte_ns(double working_bytes)
{
    const double memory_ns = 0.1, half_missed_bytes = 8 << 20;
    return memory_ns * working_bytes / (working_bytes + half_missed_bytes);
}

/* What a step spends on other things than arithmetic and weights. */
static double step_ns(const grun_cut *cut, double pieces, bool apart)
{
    double sharing = apart ? 1 : grun_pool_threads();
    double ns = pieces * STEP_NS + cut->cut_bytes * byte_ns(cut->cut_bytes / pieces / sharing);
    return ns + (sharing > 1 ? pieces * sharing * MEETING_NS + cut->cut_bytes * SHARED_BYTE_NS : 0);
}

/* Whether threads that take whole pieces of `length` positions would end at about the same time. */
static bool is_balanced(int64_t length, int64_t count, int64_t images)
{
    int64_t threads = grun_pool_threads();
    int64_t turns = GRUN_CEIL_DIV(count * images, threads),
            positions = GRUN_CEIL_DIV(length, count);
    double longest = (double)turns * (double)positions * (double)threads;
    return count * images >= 8 * threads || longest <= 1.2 * (double)length * (double)images;
}

static const grun_fact *operand_of(const grun_stretch *s, int step, int operand)
{
    return &s->sketch->facts[s->sketch->drafts[step].locals[operand]];
}

static const grun_fact *output_of(const grun_stretch *s, int step)
{
    return operand_of(s, step, s->sketch->drafts[step].inputs);
}

/* ---- Batches */

/* Of a stretch that starts or ends at a step's output, which then exists whole. */
static double boundary_ns(const grun_stretch *run, int step)
{
    double bytes = (double)grun_facts_bytes(output_of(run, step), 1);
    return STRETCH_NS + 2 * bytes * byte_ns(bytes / grun_pool_threads());
}

static void set_count(grun_stretch *s, int choice)
{
    int64_t length = s->cuts[s->first].length, threads = grun_pool_threads();
    int64_t count = GRUN_CEIL_DIV(GRUN_MIN(length, MAX_PIECES), (int64_t)1 << choice);
    s->count = count > threads ? GRUN_MIN(GRUN_ROUND_UP(count, threads), length) : count;
    s->apart = s->count > 1 && is_balanced(length, s->count, 1);
}

static int cheapest(const double costs[COUNTS])
{
    int best = COUNTS - 1;
    for (int i = best - 1; i >= 0; i--)
        if (costs[i] < costs[best])
            best = i;
    return best;
}

/* Gives each step a count of pieces, such that the costs of the steps and of the changes between
 * them are least. That is Viterbi's algorithm. */
static grun_status choose_batches(const grun_stretch *run, grun_stretch *chosen, grun_error *err)
{
    typedef uint8_t choices[COUNTS];
    choices *before =
        GRUN_ARENA_NEW(run->sketch->scratch, choices, (size_t)(run->end - run->first));
    if (!before)
        return grun_no_memory(err, "planning");
    grun_stretch options[COUNTS];
    double costs[COUNTS];
    for (int i = 0; i < COUNTS; i++) {
        options[i] = *run;
        set_count(&options[i], i);
        costs[i] = options[i].count > 1 ? STRETCH_NS : 0;
    }
    for (int step = run->first; step < run->end; step++) {
        const grun_cut *cut = &run->cuts[step];
        int best = cheapest(costs);
        double changed = step > run->first ? costs[best] + boundary_ns(run, step - 1) : INFINITY;
        for (int i = 0; i < COUNTS; i++) {
            double count = (double)options[i].count;
            before[step - run->first][i] = (uint8_t)(costs[i] <= changed ? i : best);
            costs[i] = fmin(costs[i], changed) + step_ns(cut, count, options[i].apart) +
                       count * cut->whole_bytes * WEIGHT_BYTE_NS;
            if (step == run->end - 1 && count > 1)
                costs[i] += boundary_ns(run, step);
        }
    }
    for (int step = run->end - 1, end = run->end, i = cheapest(costs); step >= run->first; step--) {
        int previous = before[step - run->first][i];
        if (step > run->first && previous == i)
            continue;
        chosen[step] = options[i];
        chosen[step].first = step;
        chosen[step].end = end;
        end = step;
        i = previous;
    }
    return GRUN_OK;
}

/* ---- Bands */

static int64_t images_of(const grun_stretch *s)
{
    return output_of(s, s->first)->shape.dims[0];
}

static bool count_bands(grun_stretch *s)
{
    double largest = 0, room = BAND_BYTES;
    int64_t length = s->cuts[s->end - 1].length, threads = grun_pool_threads();
    for (int step = s->first; step < s->end; step++) {
        largest = fmax(largest, s->cuts[step].cut_bytes / (double)images_of(s));
        room -= s->cuts[step].whole_bytes;
    }
    if (largest < LARGE_BYTES || room < LARGE_BYTES)
        return false;
    s->count = (int64_t)fmin(ceil(largest / room), MAX_PIECES);
    if (images_of(s) % threads)
        s->count = GRUN_ROUND_UP(s->count, threads);
    s->count = GRUN_MIN(s->count, length);
    s->apart = true;
    return s->count > 1 && is_balanced(length, s->count, images_of(s));
}

/* What bands would save; negative if they cannot be made. */
static double band_gain_ns(grun_stretch *s)
{
    if (!count_bands(s))
        return -1;
    grun_span spans[MAX_BAND_STEPS];
    int64_t computed[MAX_BAND_STEPS] = { 0 };
    for (int64_t piece = 0; piece < s->count; piece++) {
        if (!grun_stretch_spans(s, piece, spans))
            return -1;
        for (int i = 0; i < s->end - s->first; i++)
            computed[i] += spans[i].end - spans[i].begin;
    }
    double gain = -STRETCH_NS, pieces = (double)s->count * (double)images_of(s);
    for (int step = s->first; step < s->end; step++) {
        const grun_draft *d = &s->sketch->drafts[step];
        const grun_cut *cut = &s->cuts[step];
        double hidden_bytes = 0;
        for (int i = 0; i < d->inputs + d->outputs; i++)
            if (grun_stretch_hides(s, d->locals[i]))
                hidden_bytes += (double)grun_facts_bytes(operand_of(s, step, i), 1);
        double twice = (double)computed[step - s->first] / (double)cut->length - 1;
        gain +=
            (step_ns(cut, 1, false) - step_ns(cut, pieces, true)) * hidden_bytes / cut->cut_bytes -
            twice * (cut->flops * FLOP_NS + cut->cut_bytes * byte_ns(2 * BAND_BYTES));
    }
    return gain;
}

/* From the end, the best gain from each step on. */
static grun_status choose_bands(const grun_stretch *run, grun_stretch *chosen, grun_error *err)
{
    double gains[MAX_BAND_STEPS + 1] = { 0 }; /* a ring, by step */
    for (int first = run->end - 1; first >= run->first; first--) {
        GRUN_TRY(grun_stop_check(run->sketch->stop, err));
        double best = gains[(first + 1) % GRUN_COUNT(gains)];
        grun_stretch s = *run;
        s.first = first;
        for (s.end = first + 2; s.end <= GRUN_MIN(first + MAX_BAND_STEPS, run->end); s.end++) {
            double own = band_gain_ns(&s), gain = own + gains[s.end % GRUN_COUNT(gains)];
            if (own > 0 && gain > best) {
                best = gain;
                chosen[first] = s;
            }
        }
        gains[first % GRUN_COUNT(gains)] = best;
    }
    return GRUN_OK;
}

/* ---- Dividing */

static bool continues(const grun_stretch *run)
{
    const grun_cut *cut = &run->cuts[run->end];
    return cut->length && cut->barrier < run->first &&
           output_of(run, run->end)->shape.dims[0] == images_of(run);
}

static grun_status divide_along(grun_sketch *sketch, int axis, grun_error *err)
{
    int count = sketch->draft_count;
    grun_cut *cuts = GRUN_ARENA_NEW(sketch->scratch, grun_cut, (size_t)count);
    grun_stretch *chosen = GRUN_ARENA_NEW(sketch->scratch, grun_stretch, (size_t)count);
    grun_draft *drafts = GRUN_ARENA_NEW(sketch->scratch, grun_draft, (size_t)count), *next = drafts;
    if (!cuts || !chosen || !drafts)
        return grun_no_memory(err, "planning");
    grun_sketch_date(sketch);
    for (int step = 0; step < count; step++) {
        cuts[step] = grun_cut_of(sketch, &sketch->drafts[step], axis);
        chosen[step].count = 1;
    }
    for (grun_stretch run = { sketch, cuts, axis }; run.first < count; run.first = run.end) {
        run.end = run.first + 1;
        while (cuts[run.first].length && run.end < count && continues(&run))
            run.end++;
        if (run.end - run.first > 1)
            GRUN_TRY((axis ? choose_bands : choose_batches)(&run, chosen, err));
    }
    for (int step = 0; step < count; next++) {
        if (chosen[step].count > 1) {
            GRUN_TRY(grun_stretch_plan(&chosen[step], next, err));
            step = chosen[step].end;
        } else {
            *next = sketch->drafts[step++];
        }
    }
    sketch->drafts = drafts;
    sketch->draft_count = (int)(next - drafts);
    return GRUN_OK;
}

/* Whether the sketch computes a large value that might be cut along an axis. */
static bool is_large(const grun_sketch *sketch, int axis)
{
    for (int step = 0; step < sketch->draft_count; step++) {
        const grun_draft *d = &sketch->drafts[step];
        const grun_fact *out = d->pieces ? NULL : &sketch->facts[d->locals[d->inputs]];
        if (out && out->shape.rank > axis + 1 && out->shape.dims[axis] > 1 &&
            grun_facts_bytes(out, 1) >= LARGE_BYTES)
            return true;
    }
    return false;
}

grun_status grun_sketch_divide(grun_sketch *sketch, int first_axis, grun_error *err)
{
    for (int axis = first_axis; axis < GRUN_CUT_AXES; axis++)
        if (is_large(sketch, axis))
            GRUN_TRY(divide_along(sketch, axis, err));
    return GRUN_OK;
}
