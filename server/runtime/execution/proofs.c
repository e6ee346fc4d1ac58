/* A verdict is kept with its program, and so goes when a variable that was folded changes. */
#include "server/runtime/execution/proofs.h"

#include "server/compile/planning/rowwise.h"

grun_status grun_trailing_key(const grun_run *run, grun_bytes *key, grun_error *err)
{
    for (size_t i = 0; i < run->feed_count; i++) {
        const grun_shape *shape = &run->feeds[i].value.shape;
        GRUN_TRY(grun_bytes_add(key, shape->dims + 1,
                                (size_t)(shape->rank - 1) * sizeof *shape->dims, err));
    }
    return GRUN_OK;
}

typedef struct claim {
    const grun_ir *ir;
    const grun_run *run;
    int64_t rows;
} claim;

static grun_status make_verdict(void *context, grun_arena *arena, const void **object,
                                grun_error *err)
{
    const claim *c = context;
    grun_status status = grun_prove_rowwise(c->ir, c->run->feeds, c->rows, c->run->stop, err);
    if (status != GRUN_OK && status != GRUN_FAILED_PRECONDITION)
        return status;
    *object = status == GRUN_OK ? "" : grun_arena_format(arena, "%s", err->message);
    return *object ? GRUN_OK : grun_no_memory(err, "a message");
}

grun_status grun_program_check_rows(const grun_program *program, const grun_run *run, int64_t rows,
                                    grun_error *err)
{
    GRUN_SCOPED(grun_bytes) key = { 0 };
    GRUN_TRY(grun_bytes_add(&key, &rows, sizeof rows, err));
    GRUN_TRY(grun_trailing_key(run, &key, err));
    GRUN_AUTO(grun_cached) verdict = grun_cache_find(program->proofs, &key);
    if (!verdict) {
        grun_run_is_slow(run);
        GRUN_TRY(grun_cache_make(program->proofs, &key, make_verdict,
                                 &(claim){ program->ir, run, rows }, run->stop, &verdict, err));
    }
    const char *objection = grun_cached_object(verdict);
    return *objection ? grun_fail(err, GRUN_FAILED_PRECONDITION, "%s", objection) : GRUN_OK;
}

/* If the whole and each part are both as their single rows would be, they agree. */
grun_status grun_program_check_parts(const grun_program *program, const grun_run *run,
                                     grun_error *err)
{
    int64_t total = 0;
    for (size_t i = 0; i < run->parts.count; i++) {
        total += run->parts.rows[i];
        if (run->parts.rows[i] > 1)
            GRUN_TRY(grun_program_check_rows(program, run, run->parts.rows[i], err));
    }
    return total > 1 ? grun_program_check_rows(program, run, total, err) : GRUN_OK;
}
