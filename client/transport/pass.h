/* The credentials that a connection shows, in the form that gRPC takes. */
#pragma once

#include <graphrun.h>

#include "common/rpc/address.h"
#include "common/rpc/credentials.h"
#include "common/rpc/tls.h"

/* All zeros is a plain connection with no token. */
typedef struct grun_pass {
    bool has_token;
    grpc_metadata authorization; /* the header for every call */
    bool uses_tls;
    const char *advice; /* for when nobody answers, or NULL */
    grun_tls tls;
    grun_arena arena;
} grun_pass;

/* Reads the files and the environment. Clear `pass` whatever happens. */
GRUN_MUST_CHECK grun_status grun_pass_init(grun_pass *pass, const grun_credentials *given,
                                           const grun_address *address, grun_error *err);
void grun_pass_clear(grun_pass *pass);

/* Needs gRPC to have started. The caller releases it. */
grpc_channel_credentials *grun_pass_for_channel(const grun_pass *pass);
