/* The tokens file, whose lines are "NAME TOKEN RIGHT[,RIGHT...]". Only digests of tokens are kept.
 * Thread-safe. */
#pragma once

#include "common/tensor.h"
#include "server/runtime/principals/access.h"

#define GRUN_MIN_TOKEN_BYTES 16

typedef struct grun_tokens grun_tokens;

GRUN_MUST_CHECK grun_status grun_tokens_new(grun_tokens **out, grun_error *err);
void grun_tokens_free(grun_tokens *tokens);

/* Takes the tokens in `text`, which it cuts up, in place of the earlier ones. Sets the rights of
 * every principal: one that is not named has none. A failure changes no token and no right, and
 * names a line but never quotes it. One thread at a time may call this. */
GRUN_MUST_CHECK grun_status grun_tokens_replace(grun_tokens *tokens, char *text, grun_error *err);

bool grun_tokens_find(grun_tokens *tokens, grun_string token, grun_principal *out);
