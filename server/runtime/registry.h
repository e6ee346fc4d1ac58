/* The runtime's one table of things with ids. Sessions, handles and leases differ only in their
 * kind. */
#pragma once

#include "server/runtime/principals/quotas.h"

typedef struct grun_kind {
    const char *noun;
    int level;               /* it may own only things of a lower level */
    bool idles;              /* it expires when idle even if it has an owner */
    grun_quota quota;        /* against which each one counts */
    const char *why_missing; /* the ways in which an id goes stale */
    /* Stores a new reference at `out`. Called with the table locked. */
    void (*lend)(void *object, void *out);
    /* If set: whether the object is in use, however long ago it was looked up. Likewise locked. */
    bool (*busy)(const void *object);
    /* Drops the table's reference. */
    void (*end)(void *object);
} grun_kind;

typedef struct grun_entry {
    const grun_kind *kind;
    void *object;
    grun_lifetime lifetime;
    /* If set, a second way to find the entry. It ends any other entry that has the name. */
    const char *name;
    /* If set, what counts against the limit on handles: once, however many entries hold it. */
    const grun_buffer *weight;
} grun_entry;

/* Takes over the object, and ends it if this fails. */
GRUN_MUST_CHECK grun_status grun_registry_add(grun_runtime *runtime, grun_principal principal,
                                              const grun_entry *given, grun_id *out,
                                              grun_error *err);

/* Called with the table locked. The entry's lifetime does not name its owner. */
typedef grun_status (*grun_visitor)(void *context, const grun_id *id, const grun_entry *entry,
                                    grun_error *err);

/* Visits one entry, or all of the principal's of that kind if `id` is NULL. */
GRUN_MUST_CHECK grun_status grun_registry_visit(grun_runtime *runtime, grun_principal principal,
                                                const grun_kind *kind, const char *id,
                                                grun_visitor visit, void *context, grun_error *err);

size_t grun_registry_count(grun_runtime *runtime, grun_principal principal, const grun_kind *kind);

/* Counts as a use. */
GRUN_MUST_CHECK grun_status grun_registry_get(grun_runtime *runtime, grun_principal principal,
                                              const grun_kind *kind, const char *id, void *out,
                                              grun_error *err);

/* Ends the object, and all that it owns. */
GRUN_MUST_CHECK grun_status grun_registry_remove(grun_runtime *runtime, grun_principal principal,
                                                 const grun_kind *kind, const char *id,
                                                 grun_error *err);

/* Notes that memory has been in use, so that the spare is returned once all is quiet. */
void grun_runtime_stir(grun_runtime *runtime);
