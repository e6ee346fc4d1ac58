/* Who may use a method or a route, as its table declares. */
#pragma once

#include "server/runtime/principals/access.h"

/* Any one of an audience's rights will do. What depends on a request's contents is asked by its
 * handler, with grun_principal_need(). */
typedef enum grun_audience {
    GRUN_FOR_NOBODY, /* what a row gets by declaring nothing */
    GRUN_FOR_CALLERS = GRUN_MAY_CALL,
    GRUN_FOR_AUTHORS = GRUN_MAY_SEND_GRAPHS,
    GRUN_FOR_USERS = GRUN_MAY_CALL | GRUN_MAY_SEND_GRAPHS,
    GRUN_FOR_ADMINS = GRUN_MAY_ADMINISTER,
    GRUN_FOR_PRINCIPALS = GRUN_ALL_RIGHTS,
    GRUN_FOR_ALL, /* with no credentials */
} grun_audience;
