/* Durable handles: the tensors that are saved in the state folder. They stand beside the registry,
 * and handle.c sends here what is not there.
 *
 * A `key` is a name or an id. Names outlast the daemon, and ids do not. Thread-safe; whatever
 * touches the disk warns its caller first, and holds no lock. */
#pragma once

#include "server/runtime/runtime.h"

typedef struct grun_vault grun_vault;

typedef struct grun_vault_options {
    const char *path;
    size_t limit_bytes;           /* 0 for half of what the disk has room for */
    size_t principal_limit_bytes; /* 0 for all of that, or half if there are several principals */
    /* If set, told once of each file that cannot be served. */
    void (*on_fault)(const char *principal, const char *message);
} grun_vault_options;

/* Locks the folder, and reads the header of each file. */
GRUN_MUST_CHECK grun_status grun_vault_open(const grun_vault_options *options, grun_vault **out,
                                            grun_error *err);

/* No call may be in progress. */
void grun_vault_free(grun_vault *vault);
GRUN_DEFINE_AUTO(grun_vault, grun_vault_free)

/* `vault` may be NULL, and then has nothing. */
bool grun_vault_has(grun_vault *vault, grun_principal principal, const char *key);
size_t grun_vault_count(grun_vault *vault, grun_principal principal);

/* Returns once the tensor is safely on the disk, under a name that has been checked. */
GRUN_MUST_CHECK grun_status grun_vault_save(grun_vault *vault, grun_principal principal,
                                            const char *name, const grun_tensor *value,
                                            grun_caller caller, grun_handle_facts *out,
                                            grun_error *err);

/* Loads the tensor, unless a copy is in memory. */
GRUN_MUST_CHECK grun_status grun_vault_read(grun_vault *vault, grun_principal principal,
                                            const char *key, grun_caller caller, grun_tensor *out,
                                            grun_error *err);

GRUN_MUST_CHECK grun_status grun_vault_delete(grun_vault *vault, grun_principal principal,
                                              const char *key, grun_caller caller, grun_error *err);

/* Adds one tensor to the list, or all of the principal's if `key` is NULL. Loads nothing. */
GRUN_MUST_CHECK grun_status grun_vault_describe(grun_vault *vault, grun_principal principal,
                                                const char *key, grun_handle_list *list,
                                                grun_error *err);
