/* Datasets that pass on some of the elements of others, in order. */
#include "kernels/data/dataset.h"

static grun_status init_repeat(grun_dataset *set, grun_error *err)
{
    (void)err;
    int64_t count = set->numbers[0];
    if (!count || !set->size)
        set->size = 0;
    else if (count < 0 || (set->size > 0 && __builtin_mul_overflow(set->size, count, &set->size)))
        set->size = GRUN_ENDLESS;
    return GRUN_OK;
}

static grun_status next_repeated(grun_cursor *cursor, const grun_dynamic_args *run,
                                 grun_tensor *out, grun_error *err)
{
    int64_t count = cursor->set->numbers[0];
    for (; cursor->passes != count; cursor->passes++) {
        grun_status status = grun_cursor_read(cursor, 0, run, out, err);
        cursor->position += status == GRUN_OK;
        /* Repeating nothing for ever gives nothing. */
        if (status != GRUN_OUT_OF_RANGE || (count < 0 && !cursor->position))
            return status;
        grun_cursor_free(GRUN_MOVE(cursor->sources[0]));
        cursor->position = 0;
    }
    return grun_no_more(err);
}

const grun_dataset_type grun_repeat_dataset = { 1, 1, init_repeat, next_repeated };

static int64_t shorter(int64_t a, int64_t b)
{
    if (a == GRUN_UNKNOWN_SIZE || b == GRUN_UNKNOWN_SIZE)
        return GRUN_UNKNOWN_SIZE;
    return a < 0 || b < 0 ? GRUN_MAX(a, b) : GRUN_MIN(a, b);
}

/* Reads from source 0, and counts the element. */
static grun_status advance(grun_cursor *cursor, const grun_dynamic_args *run, grun_tensor *out,
                           grun_error *err)
{
    GRUN_TRY(grun_cursor_read(cursor, 0, run, out, err));
    cursor->position++;
    return GRUN_OK;
}

static grun_status init_take(grun_dataset *set, grun_error *err)
{
    (void)err;
    set->size = shorter(set->size, GRUN_MAX(set->numbers[0], GRUN_ENDLESS));
    return GRUN_OK;
}

static grun_status next_taken(grun_cursor *cursor, const grun_dynamic_args *run, grun_tensor *out,
                              grun_error *err)
{
    if (cursor->position == cursor->set->numbers[0])
        return grun_no_more(err);
    return advance(cursor, run, out, err);
}

const grun_dataset_type grun_take_dataset = { 1, 1, init_take, next_taken };

static grun_status init_skip(grun_dataset *set, grun_error *err)
{
    (void)err;
    if (set->size > 0)
        set->size = set->numbers[0] < 0 ? 0 : GRUN_MAX(set->size - set->numbers[0], 0);
    return GRUN_OK;
}

static grun_status next_unskipped(grun_cursor *cursor, const grun_dynamic_args *run,
                                  grun_tensor *out, grun_error *err)
{
    if (cursor->set->numbers[0] < 0)
        return grun_no_more(err);
    for (;;) {
        GRUN_TRY(advance(cursor, run, out, err));
        if (cursor->position > cursor->set->numbers[0])
            return GRUN_OK;
        grun_tensors_clear(out, cursor->set->width);
    }
}

const grun_dataset_type grun_skip_dataset = { 1, 1, init_skip, next_unskipped };

static grun_status init_shard(grun_dataset *set, grun_error *err)
{
    int64_t shards = set->numbers[0], index = set->numbers[1];
    if (index < 0 || index >= shards)
        return grun_invalid(err, "there is no shard %" PRId64 " of %" PRId64, index, shards);
    if (set->size > 0)
        set->size = set->size / shards + (index < set->size % shards);
    return GRUN_OK;
}

static grun_status next_of_shard(grun_cursor *cursor, const grun_dynamic_args *run,
                                 grun_tensor *out, grun_error *err)
{
    const int64_t *numbers = cursor->set->numbers;
    for (;;) {
        GRUN_TRY(advance(cursor, run, out, err));
        if ((cursor->position - 1) % numbers[0] == numbers[1])
            return GRUN_OK;
        grun_tensors_clear(out, cursor->set->width);
    }
}

const grun_dataset_type grun_shard_dataset = { 1, 2, init_shard, next_of_shard };

static grun_status init_zip(grun_dataset *set, grun_error *err)
{
    (void)err;
    for (int i = 1; i < set->sources; i++) {
        set->width += grun_dataset_source(set, i)->width;
        set->size = shorter(set->size, grun_dataset_source(set, i)->size);
    }
    return GRUN_OK;
}

/* The other sources move on past an element that fails, so that all stay in step. */
static grun_status next_zipped(grun_cursor *cursor, const grun_dynamic_args *run, grun_tensor *out,
                               grun_error *err)
{
    grun_status status = GRUN_OK;
    for (int i = 0; i < cursor->set->sources && status != GRUN_OUT_OF_RANGE; i++) {
        if (status == GRUN_OK)
            status = grun_cursor_read(cursor, i, run, out, err);
        else
            GRUN_IGNORE(grun_cursor_read(cursor, i, run, out, &(grun_error){ 0 }));
        out += grun_dataset_source(cursor->set, i)->width;
    }
    return status;
}

const grun_dataset_type grun_zip_dataset = { GRUN_ANY_COUNT, 0, init_zip, next_zipped };

static grun_status init_concatenate(grun_dataset *set, grun_error *err)
{
    const grun_dataset *second = grun_dataset_source(set, 1);
    if (second->width != set->width)
        return grun_invalid(err, "the datasets have %zu and %zu components", set->width,
                            second->width);
    if (set->size < 0 || second->size < 0) {
        bool endless = set->size == GRUN_ENDLESS || second->size == GRUN_ENDLESS;
        set->size = endless ? GRUN_ENDLESS : GRUN_UNKNOWN_SIZE;
    } else if (__builtin_add_overflow(set->size, second->size, &set->size)) {
        set->size = GRUN_ENDLESS;
    }
    return GRUN_OK;
}

static grun_status next_concatenated(grun_cursor *cursor, const grun_dynamic_args *run,
                                     grun_tensor *out, grun_error *err)
{
    if (!cursor->drained) {
        grun_status status = grun_cursor_read(cursor, 0, run, out, err);
        if (status != GRUN_OUT_OF_RANGE)
            return status;
        grun_cursor_free(GRUN_MOVE(cursor->sources[0]));
        cursor->drained = true;
    }
    return grun_cursor_read(cursor, 1, run, out, err);
}

const grun_dataset_type grun_concatenate_dataset = { 2, 0, init_concatenate, next_concatenated };
