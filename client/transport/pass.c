/* Finding a client's token and certificates, and choosing whether to use TLS. */
#include "client/transport/pass.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/rpc/secret.h"

#define TOKEN_VARIABLE "GRAPHRUN_TOKEN"

/* Space around the token does not count. */
static grun_status set_token(grun_pass *pass, const char *text, grun_error *err)
{
    while (isspace((unsigned char)*text))
        text++;
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    static const char scheme[] = "Bearer ";
    char header[sizeof scheme + GRUN_MAX_TOKEN_BYTES + 1]; /* a longer one stays too long */
    snprintf(header, sizeof header, "%s%.*s", scheme, (int)GRUN_MIN(length, sizeof header), text);
    GRUN_TRY(grun_token_check(header + strlen(scheme), err));
    pass->authorization = (grpc_metadata){ grpc_slice_from_static_string("authorization"),
                                           grpc_slice_from_copied_string(header) };
    pass->has_token = true;
    return GRUN_OK;
}

static grun_status find_token(grun_pass *pass, const grun_credentials *given, grun_error *err)
{
    if (given->token && given->token_file)
        return grun_invalid(err, "give a token or a token file, not both");
    if (given->token)
        return set_token(pass, given->token, err);
    char *text;
    if (given->token_file) {
        /* The path is not quoted, in case it is the token itself. */
        if (grun_secret_read(given->token_file, &pass->arena, &text, err) != GRUN_OK ||
            set_token(pass, text, err) != GRUN_OK)
            return grun_error_prefix(err, "the token file");
    } else if ((text = secure_getenv(TOKEN_VARIABLE)) && *text &&
               set_token(pass, text, err) != GRUN_OK) {
        return grun_error_prefix(err, TOKEN_VARIABLE);
    }
    return GRUN_OK;
}

grun_status grun_pass_init(grun_pass *pass, const grun_credentials *given,
                           const grun_address *address, grun_error *err)
{
    *pass = (grun_pass){ 0 };
    bool has_files = given->tls_ca || given->tls_cert || given->tls_key;
    if (has_files && given->tls == GRUN_TLS_OFF)
        return grun_invalid(err, "certificates are given, but TLS is turned off");
    if (!given->tls_cert != !given->tls_key)
        return grun_invalid(err, "a client's certificate and its key go together");
    GRUN_TRY(find_token(pass, given, err));

    bool is_local = address->is_unix || grun_host_is_loopback(address->name);
    pass->uses_tls = has_files || given->tls == GRUN_TLS_ON;
    if (pass->uses_tls) {
        pass->advice = "it must speak TLS, with a certificate that is trusted and names that host, "
                       "and may want one of the client";
    } else if (given->tls == GRUN_TLS_AUTO && pass->has_token && !is_local) {
        pass->uses_tls = true;
        pass->advice = "a token leaves this machine only over TLS, unless that is turned off";
    }
    return grun_tls_read(&(grun_tls_files){ given->tls_cert, given->tls_key, given->tls_ca },
                         &pass->arena, &pass->tls, err);
}

void grun_pass_clear(grun_pass *pass)
{
    if (pass->has_token)
        grpc_slice_unref(pass->authorization.value);
    grun_arena_clear(&pass->arena);
}

grpc_channel_credentials *grun_pass_for_channel(const grun_pass *pass)
{
    if (!pass->uses_tls)
        return grpc_insecure_credentials_create();
    grpc_ssl_pem_key_cert_pair own = { pass->tls.key, pass->tls.certificate };
    return grpc_ssl_credentials_create_ex(pass->tls.authority, own.cert_chain ? &own : NULL, NULL,
                                          NULL);
}
