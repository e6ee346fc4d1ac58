/* How long records and outputs last. */
#include "client/builder/record.h"

#include <string.h>

#include "client/builder/builder.h"

/* Takes a reference to an output that may have none. */
static grun_output *claim(grun_output *output)
{
    if (output->refs++ == 0)
        grun_output_hold(output);
    return output;
}

grun_status grun_record_new(grun_builder *builder, const grun_record *draft, grun_record **out,
                            grun_error *err)
{
    size_t slots = grun_record_slots(draft), links = draft->input_count + draft->after_count;
    size_t name_bytes = draft->name ? strlen(draft->name) + 1 : 0;
    grun_record *record =
        grun_alloc(1, sizeof *record + slots * sizeof(grun_output) + links * sizeof(grun_output *) +
                          name_bytes + draft->attrs.size);
    if (!record)
        return grun_no_memory(err, "an op");
    *record = *draft;
    record->builder = grun_builder_ref(builder);
    record->scope = grun_scope_ref(builder->scope);
    record->maker = pthread_self();
    record->outputs = (grun_output *)(record + 1);
    record->inputs = (grun_output **)(record->outputs + slots);
    char *text = (char *)(record->inputs + links);
    record->name = draft->name ? memcpy(text, draft->name, name_bytes) : draft->op;
    if (draft->attrs.size)
        record->attrs.data = memcpy(text + name_bytes, draft->attrs.data, draft->attrs.size);

    for (size_t i = 0; i < slots; i++)
        record->outputs[i] = (grun_output){ record };
    claim(record->outputs);
    *out = record;
    return GRUN_OK;
}

static void forget_value(grun_output *output)
{
    grun_handle_unref(GRUN_MOVE(output->handle));
    grun_tensor_clear(&output->value);
    output->ready = false;
}

static void record_free(grun_record *record)
{
    for (size_t i = 0; i < grun_record_slots(record); i++) {
        forget_value(&record->outputs[i]);
        grun_free(record->outputs[i].name);
    }
    grun_buffer_unref(record->failure);
    grun_scope_unref(record->scope);
    grun_builder_unref(record->builder); /* never the last: the lock's holder has one */
    grun_free(record);
}

static void enqueue(grun_record *record)
{
    grun_queue *queue = &record->builder->queue;
    record->older = queue->newest;
    *(queue->newest ? &queue->newest->newer : &queue->oldest) = record;
    queue->newest = record;
    queue->count++;
    record->queued = true;
}

static void dequeue(grun_record *record)
{
    grun_queue *queue = &record->builder->queue;
    if (!record->queued)
        return;
    *(record->older ? &record->older->newer : &queue->oldest) = record->newer;
    *(record->newer ? &record->newer->older : &queue->newest) = record->older;
    queue->count--;
    record->queued = false;
}

void grun_record_make_pending(grun_record *record, bool queued)
{
    for (size_t i = 0; i < record->input_count + record->after_count; i++)
        grun_output_hold(record->inputs[i]);
    record->pending = true;
    if (queued)
        enqueue(record);
}

/* Removes a user, and lists the record if that was the last. */
static void let_go(grun_output *output, grun_record **in_review)
{
    grun_record *record = output->record;
    if (--output->users)
        return;
    record->holds--;
    record->wanted -= !output->ready;
    forget_value(output);
    if (!record->in_review) {
        record->in_review = true;
        record->next_in_review = *in_review;
        *in_review = record;
    }
}

/* Ends what is no longer needed of the listed records. A chain is too long for recursion. */
static void review(grun_record *in_review)
{
    while (in_review) {
        grun_record *record = in_review;
        in_review = GRUN_MOVE(record->next_in_review);
        record->in_review = false;
        if (record->pending && !record->wanted) {
            record->pending = false;
            dequeue(record);
            for (size_t i = 0; i < record->input_count + record->after_count; i++)
                let_go(record->inputs[i], &in_review);
        }
        if (!record->holds)
            record_free(record);
    }
}

void grun_record_pin(grun_record *record)
{
    record->holds++;
}

void grun_record_unpin(grun_record *record)
{
    record->holds--;
    review(record);
}

void grun_output_hold(grun_output *output)
{
    if (output->users++)
        return;
    output->record->holds++;
    output->record->wanted += !output->ready;
}

void grun_output_release(grun_output *output)
{
    grun_record *in_review = NULL;
    let_go(output, &in_review);
    review(in_review);
}

void grun_output_set_ready(grun_output *output)
{
    output->record->wanted -= output->users && !output->ready;
    output->ready = true;
}

void grun_output_disclaim(grun_output *output)
{
    if (--output->refs == 0)
        grun_output_release(output);
}

grun_status grun_output_failure(const grun_output *output, grun_error *err)
{
    if (output->ready || !output->record->failure)
        return GRUN_OK;
    *err = *(const grun_error *)output->record->failure->data;
    return err->status;
}

grun_status grun_output_usable(const grun_output *output, grun_error *err)
{
    GRUN_TRY(grun_output_failure(output, err));
    const grun_record *record = output->record;
    if (output->ready || record->pending || record->builder->mode == GRUN_MODE_GRAPH)
        return GRUN_OK;
    grun_error_set(err, GRUN_FAILED_PRECONDITION,
                   "output %zu was not kept, since it had no references",
                   grun_output_index(output));
    return grun_record_blame(record, err);
}

grun_buffer *grun_failure_new(const grun_error *err)
{
    grun_buffer *failure = grun_buffer_new(sizeof *err);
    if (failure)
        *(grun_error *)failure->data = *err;
    return failure;
}

static bool reads_failure(const grun_record *record, const grun_output *lost)
{
    for (size_t i = 0; i < record->input_count + record->after_count; i++) {
        const grun_output *input = record->inputs[i];
        if (input == lost || (!input->ready && input->record->failure))
            return true;
    }
    return false;
}

void grun_queue_fail(grun_builder *builder, const grun_record *op, const grun_output *input,
                     const grun_error *cause)
{
    GRUN_AUTO(grun_buffer) failure = grun_failure_new(cause);
    for (grun_record *record = builder->queue.oldest; failure && record; record = record->newer) {
        if (record == op || reads_failure(record, input)) {
            record->failure = grun_buffer_ref(failure);
            dequeue(record);
        }
    }
}

grun_output *grun_output_ref(grun_output *output)
{
    if (output && output->record->builder)
        output->refs++;
    return output;
}

void grun_output_unref(grun_output *output)
{
    if (!output || !output->record->builder)
        return;
    for (size_t refs = output->refs; refs > 1;)
        if (atomic_compare_exchange_weak(&output->refs, &refs, refs - 1))
            return;
    grun_builder_drop(output->record->builder, output);
}

size_t grun_output_siblings(const grun_output *output)
{
    return output->record->output_count;
}

grun_output *grun_output_sibling(grun_output *output, size_t index)
{
    if (index >= output->record->output_count)
        return NULL;
    GRUN_LOCK(output->record->builder);
    return claim(&output->record->outputs[index]);
}

grun_dtype grun_output_dtype(const grun_output *output)
{
    return output->dtype;
}

grun_status grun_output_check(const grun_output *output, grun_error *err)
{
    GRUN_LOCK(output->record->builder);
    return grun_output_failure(output, err);
}
