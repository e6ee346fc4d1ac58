/* Recorded ops and their outputs. The builder's lock guards all that can change, but for `refs`.
 *
 * An output is live while it has users: the caller's references, which count as one, the pending
 * ops that read it, and the runs that it feeds. A record holds its inputs while it is pending,
 * which is until every live output has its value. It lasts while an output is live or a run has it
 * pinned. */
#pragma once

#include <graphrun.h>
#include <pthread.h>

#include "client/builder/catalog.h"
#include "common/tensor.h"

typedef struct grun_record grun_record;
typedef struct grun_scope grun_scope;

/* Where the latest trace put something. */
typedef struct grun_visit {
    uint64_t trace;
    size_t place;
} grun_visit;

struct grun_output {
    grun_record *record;
    atomic_size_t refs;
    size_t users;
    grun_dtype dtype; /* none for an op that has no outputs */

    bool ready;          /* it has been computed, and is in one or both of these: */
    grun_handle *handle; /* on the daemon */
    grun_tensor value;   /* here, if there is a buffer */
    bool shaped;         /* `value.shape` is fully known */

    char *name; /* made when first asked for */
    grun_visit visit;
    grun_output *next_dropped;
};

struct grun_record {
    grun_builder *builder; /* NULL in one that is static */
    const char *op;
    grun_scope *scope;
    const char *name; /* within the scope */
    size_t suffix;    /* follows the name, unless it is 0 */
    pthread_t maker;
    grun_buffer *failure; /* the grun_error that it stands for, if any */

    size_t holds;  /* live outputs, and pins */
    size_t wanted; /* live outputs that are not ready */
    bool pending, queued, in_review;
    grun_record *older, *newer; /* in the builder's queue */
    grun_record *next_in_review;
    grun_visit visit;

    grun_string attrs;    /* serialized */
    grun_output **inputs; /* and then the control dependencies */
    size_t input_count, after_count, output_count;
    grun_output *outputs; /* at least one */
};

/* The length of `outputs`, in which an op that has none has one that stands for itself. */
static inline size_t grun_record_slots(const grun_record *record)
{
    return GRUN_MAX(record->output_count, 1);
}

static inline size_t grun_output_index(const grun_output *output)
{
    return (size_t)(output - output->record->outputs);
}

/* Makes a record in the current scope, with one reference to its first output. It copies the name,
 * attributes and counts of `draft`, and borrows its op. */
GRUN_MUST_CHECK grun_status grun_record_new(grun_builder *builder, const grun_record *draft,
                                            grun_record **out, grun_error *err);

/* Holds the inputs, which the caller has filled in. A queued record joins the next lazy run. */
void grun_record_make_pending(grun_record *record, bool queued);

void grun_record_pin(grun_record *record);
void grun_record_unpin(grun_record *record);

/* Adds or removes a user. */
void grun_output_hold(grun_output *output);
void grun_output_release(grun_output *output);

/* Call once the value is stored. The record must be pinned, unless it is not pending. */
void grun_output_set_ready(grun_output *output);

/* Gives up one of the caller's references. */
void grun_output_disclaim(grun_output *output);

/* Gives the error that an output stands for, if any. */
GRUN_MUST_CHECK grun_status grun_output_failure(const grun_output *output, grun_error *err);

/* The same, and an error too if it has no value and will get none. */
GRUN_MUST_CHECK grun_status grun_output_usable(const grun_output *output, grun_error *err);

/* A copy of an error for `failure`, or NULL if memory is refused. */
grun_buffer *grun_failure_new(const grun_error *err);

/* Makes `cause` the failure of a queued op, or of those that read an output, and of all that depend
 * on them. Either may be NULL. */
void grun_queue_fail(grun_builder *builder, const grun_record *op, const grun_output *input,
                     const grun_error *cause);
