/* What calls give back: trees of arrays, and handles to tensors that stay on the daemon. */
#ifndef GRAPHRUN_RESULTS_H
#define GRAPHRUN_RESULTS_H

#include "client.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Results */

/* An immutable tensor that stays on the daemon. */
typedef struct grun_handle grun_handle;

typedef enum grun_kind {
    GRUN_KIND_ARRAY,
    GRUN_KIND_HANDLE,
    GRUN_KIND_OP,
    GRUN_KIND_LIST,
    GRUN_KIND_TUPLE,
    GRUN_KIND_DICT,
} grun_kind;

/* A tree of answers. The root owns all that the tree points to. */
typedef struct grun_result {
    grun_kind kind;
    const char *key;                 /* of an item of a dict */
    grun_array array;                /* of an array; one that was fetched twice is stored once */
    grun_handle *handle;             /* of a handle; grun_handle_ref() keeps it past the tree */
    const struct grun_result *items; /* of a list, a tuple or a dict, in the order asked for */
    size_t count;
} grun_result;

/* The first item of a dict that has this key, or NULL. */
const grun_result *grun_result_find(const grun_result *dict, const char *key);

/* One kernel call. Nodes that were fused into it count under the node that it names. */
typedef struct grun_step_info {
    const char *node, *op; /* as the graph has them */
    const char *kernel;
    int64_t start_ns, duration_ns; /* from the start of the run */
} grun_step_info;

/* The steps of a run that was profiled, in order; otherwise none. */
const grun_step_info *grun_result_steps(const grun_result *root, size_t *count);

void grun_result_free(grun_result *root);

/* ---- Handles */

typedef struct grun_handle_info {
    const char *id;   /* with which any client of the same daemon can borrow it */
    grun_array array; /* its dtype and shape, with no data */
    int64_t idle_ms;  /* how long it may go unused; 0 if a lease, session or name keeps it */
    const char *name; /* that it is saved under, or NULL */
    uint64_t size_bytes;
    int replica;       /* that has it, or 0 */
    bool durable;      /* it is on the daemon's disk, and its name outlasts the daemon */
    const char *fault; /* in a list: why its file cannot be read, or NULL; it may lack a dtype */
} grun_handle_info;

/* Copies an array of any size to the daemon. */
GRUN_MUST_CHECK grun_status grun_handle_put(grun_client *client, const grun_array *array,
                                            const grun_call_options *options, grun_handle **out,
                                            grun_error *err);

/* Refers to a tensor by its id or its saved name. Dropping this handle leaves the tensor alone. */
GRUN_MUST_CHECK grun_status grun_handle_borrow(grun_client *client, const char *id_or_name,
                                               const grun_call_options *options, grun_handle **out,
                                               grun_error *err);

/* Borrowed while the handle lasts. */
const grun_handle_info *grun_handle_describe(const grun_handle *handle);

/* Copies the tensor back, as a result that is one array. */
GRUN_MUST_CHECK grun_status grun_handle_read(const grun_handle *handle,
                                             const grun_call_options *options, grun_result **out,
                                             grun_error *err);

/* Keeps the tensor under a name as well, with no copy, in place of any that had the name. It then
 * outlives this handle and its client, until the name is deleted or, unless it is durable, the
 * daemon stops. A name is 1 to 200 bytes of UTF-8 with no control characters, and does not look
 * like an id. */
GRUN_MUST_CHECK grun_status grun_handle_save(const grun_handle *handle, const char *name,
                                             const grun_call_options *options, grun_error *err);

/* The same, and borrows the handle that has the name, which tells whether it is durable. */
GRUN_MUST_CHECK grun_status grun_handle_save_as(const grun_handle *handle, const char *name,
                                                const grun_call_options *options, grun_handle **out,
                                                grun_error *err);

/* Frees the tensor with this saved name or id. */
GRUN_MUST_CHECK grun_status grun_handle_delete(grun_client *client, const char *id_or_name,
                                               const grun_call_options *options, grun_error *err);

/* Gives a list of borrowed handles to all that the caller can reach: by name, and then by id. */
GRUN_MUST_CHECK grun_status grun_handle_list(grun_client *client, const grun_call_options *options,
                                             grun_result **out, grun_error *err);

/* Frees the tensor now, whoever made it. The handle itself still needs grun_handle_unref(). */
GRUN_MUST_CHECK grun_status grun_handle_release(grun_handle *handle,
                                                const grun_call_options *options, grun_error *err);

/* Neither waits. Once a handle that was made under a lease has no references, its tensor is freed
 * along with the client's next run or put. */
grun_handle *grun_handle_ref(grun_handle *handle);
void grun_handle_unref(grun_handle *handle);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
