/* Principals and their rights. The gate (server/api/access/) says which one is calling.
 *
 * Principals are small dense numbers, below GRUN_MAX_PRINCIPALS, fixed for the life of the process.
 * All is thread-safe. */
#pragma once

#include "server/runtime/runtime.h"

#define GRUN_MAX_PRINCIPALS 1024
#define GRUN_MAX_PRINCIPAL_NAME_BYTES 64

/* Calls what is open to all, on a listener that asks for credentials. It has no rights. */
#define GRUN_STRANGER ((grun_principal)1)

/* None implies another. */
enum {
    GRUN_MAY_CALL = 1,
    GRUN_MAY_SEND_GRAPHS = 2,
    GRUN_MAY_ADMINISTER = 4
};
#define GRUN_ALL_RIGHTS (GRUN_MAY_CALL | GRUN_MAY_SEND_GRAPHS | GRUN_MAY_ADMINISTER)

/* As operators spell them, from the lowest bit up; ends with NULL. */
extern const char *const grun_right_names[];

/* Whether it has all of `rights`. GRUN_ANONYMOUS, who calls when there is no authentication, has
 * every right. */
bool grun_principal_may(grun_principal principal, unsigned rights);

/* The same, or else GRUN_PERMISSION_DENIED. `to_do` completes "may not ...". */
GRUN_MUST_CHECK grun_status grun_principal_need(grun_principal principal, unsigned rights,
                                                const char *to_do, grun_error *err);

/* Stable across restarts: [A-Za-z0-9_.-]{1,64}, and never "." or "..". */
const char *grun_principal_name(grun_principal principal);

/* Every principal is below this number, which only grows. */
grun_principal grun_principal_count(void);

/* Finds one that has been enrolled. */
bool grun_principal_find(const char *name, grun_principal *out);

/* Finds the principal of that name, or adds it with no rights. An error does not repeat `name`,
 * which may be a secret that was put in the wrong place. */
GRUN_MUST_CHECK grun_status grun_principal_enrol(const char *name, grun_principal *out,
                                                 grun_error *err);

/* Replaces its rights. */
void grun_principal_grant(grun_principal principal, unsigned rights);
