/* The state that every protocol shares: sessions, handles and the leases that keep them alive.
 *
 * Each belongs to a principal, and to any other principal it does not exist. All is thread-safe. */
#pragma once

#include "common/id.h"
#include "common/tensor.h"
#include "common/vec.h"
#include "server/runtime/caller.h"

typedef struct grun_runtime grun_runtime;

/* Who is calling. Without authentication, everyone is GRUN_ANONYMOUS. */
typedef uint32_t grun_principal;
#define GRUN_ANONYMOUS ((grun_principal)0)

/* See common/id.h. */
typedef struct grun_id {
    char text[GRUN_ID_DIGITS + 1];
} grun_id;
GRUN_MUST_CHECK grun_status grun_id_new(grun_id *id, grun_error *err);

typedef struct grun_runtime_options {
    size_t handle_limit_bytes;
    struct grun_files *checkpoints; /* see checkpoints.h; may be NULL; must outlive the runtime */
    struct grun_vault *vault;       /* for saved names, or NULL; likewise */
} grun_runtime_options;

/* Starts a thread that ends idle leases and returns spare memory; it sleeps while nothing is due.
 */
GRUN_MUST_CHECK grun_status grun_runtime_new(const grun_runtime_options *options,
                                             grun_runtime **out, grun_error *err);

/* Frees every session and handle. No call may be in progress. */
void grun_runtime_free(grun_runtime *runtime);
GRUN_DEFINE_AUTO(grun_runtime, grun_runtime_free)

int64_t grun_runtime_age_ms(const grun_runtime *runtime);
struct grun_files *grun_runtime_checkpoints(const grun_runtime *runtime);
struct grun_vault *grun_runtime_vault(const grun_runtime *runtime);
struct grun_models *grun_runtime_models(grun_runtime *runtime); /* see served.h */

/* How long a new session or handle lives, unless it is closed or released first. */
typedef struct grun_lifetime {
    const char *owner; /* as long as the lease or session with this id; or, if NULL or empty, */
    int64_t idle_ms;   /* until it has been unused for this long */
} grun_lifetime;
#define GRUN_FOREVER INT64_MAX
#define GRUN_DEFAULT_IDLE_MS INT64_C(3600000)
#define GRUN_YEAR_MS INT64_C(31536000000) /* the longest that a caller may ask for */

/* A lease ends, with all that it owns, when it is closed, or once it has gone `grace_ms` with
 * nobody holding it. It starts out held once. An unknown or ended lease is GRUN_NOT_FOUND. */
GRUN_MUST_CHECK grun_status grun_lease_open(grun_runtime *runtime, grun_principal principal,
                                            int64_t grace_ms, grun_id *out, grun_error *err);
GRUN_MUST_CHECK grun_status grun_lease_hold(grun_runtime *runtime, grun_principal principal,
                                            const char *id, grun_error *err);
void grun_lease_let_go(grun_runtime *runtime, grun_principal principal, const char *id);
GRUN_MUST_CHECK grun_status grun_lease_close(grun_runtime *runtime, grun_principal principal,
                                             const char *id, grun_error *err);

size_t grun_lease_count(grun_runtime *runtime, grun_principal principal);

/* Keeps a reference to `value`. Refuses it once handles hold their share of memory. */
GRUN_MUST_CHECK grun_status grun_handle_keep(grun_runtime *runtime, grun_principal principal,
                                             const grun_tensor *value, grun_lifetime lifetime,
                                             grun_id *out, grun_error *err);

/* Gives a new reference, which outlasts the handle. An unknown or stale id is GRUN_NOT_FOUND.
 * Only a durable handle, or a cache that must be copied to be dense, makes the caller wait. */
GRUN_MUST_CHECK grun_status grun_handle_read(grun_runtime *runtime, grun_principal principal,
                                             const char *id, grun_caller caller, grun_tensor *out,
                                             grun_error *err);
/* The same as it lies, for a run that has `keeps`. */
GRUN_MUST_CHECK grun_status grun_handle_read_with_room(grun_runtime *runtime,
                                                       grun_principal principal, const char *id,
                                                       grun_caller caller, grun_tensor *out,
                                                       grun_error *err);

GRUN_MUST_CHECK grun_status grun_handle_release(grun_runtime *runtime, grun_principal principal,
                                                const char *id, grun_caller caller,
                                                grun_error *err);

/* The same, for one that may have gone already. */
void grun_handle_discard(grun_runtime *runtime, grun_principal principal, const char *id,
                         grun_caller caller);
size_t grun_handle_count(grun_runtime *runtime, grun_principal principal);

/* What counts against the limit on handles, for all principals. */
size_t grun_runtime_handle_bytes(grun_runtime *runtime);

#define GRUN_MAX_NAME_BYTES 200
GRUN_MUST_CHECK grun_status grun_handle_check_name(const char *name, grun_error *err);

typedef struct grun_handle_facts {
    grun_id id;
    const char *name; /* or NULL */
    grun_dtype dtype;
    grun_shape shape;
    size_t size_bytes;
    int64_t idle_ms; /* 0 if it does not expire by itself */
    bool durable;
    const char *fault; /* why a durable one cannot be read, or NULL; it may then lack a dtype */
} grun_handle_facts;

/* Keeps a handle's tensor under a new handle that does not expire, and that `name` stands for
 * wherever an id does. Any handle that had the name is released. If the runtime has a vault, the
 * new handle is durable, and safely on the disk. `out` borrows `name`. */
GRUN_MUST_CHECK grun_status grun_handle_save(grun_runtime *runtime, grun_principal principal,
                                             const char *id, const char *name, grun_caller caller,
                                             grun_handle_facts *out, grun_error *err);

typedef struct grun_handle_list {
    GRUN_VEC(grun_handle_facts) handles;
    grun_arena names;
} grun_handle_list;

/* Adds one handle to a list or, if `id` is NULL, all of the principal's: by name, and then by id.
 * Asking for one that has a fault fails with it. */
GRUN_MUST_CHECK grun_status grun_handles_describe(grun_runtime *runtime, grun_principal principal,
                                                  const char *id, grun_handle_list *list,
                                                  grun_error *err);

/* Copies the texts. */
GRUN_MUST_CHECK grun_status grun_handle_list_add(grun_handle_list *list, grun_handle_facts facts,
                                                 grun_error *err);
void grun_handle_list_clear(grun_handle_list *list);
