/* Reading --grpc_channel_arguments. */
#include "server/api/grpc/channel.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

void grun_channel_arguments_clear(grun_channel_arguments *arguments)
{
    grun_free(arguments->list.items);
    grun_arena_clear(&arguments->arena);
}

grun_status grun_channel_arguments_put(grun_channel_arguments *arguments, grpc_arg argument,
                                       grun_error *err)
{
    for (size_t i = 0; i < arguments->list.count; i++)
        if (strcmp(arguments->list.items[i].key, argument.key) == 0) {
            arguments->list.items[i] = argument;
            return GRUN_OK;
        }
    return GRUN_PUSH(&arguments->list, argument, err);
}

static grun_status parse_one(char *text, grpc_arg *out, grun_error *err)
{
    char *value = text + strspn(text, " "), *key = strsep(&value, "="), *end;
    if (!value || !*value || strncmp(key, "grpc.", strlen("grpc.")) != 0)
        return grun_invalid(err, "\"%s\" needs the form grpc.NAME=VALUE", key);
    if (strstr(key, "compression") || strcmp(key, GRPC_ARG_RESOURCE_QUOTA) == 0)
        return grun_invalid(err, "%s is not supported, since the daemon bounds memory itself", key);
    long number = strtol(value, &end, 10);
    if (*end)
        *out = (grpc_arg){ GRPC_ARG_STRING, key, { .string = value } };
    else if (number < INT_MIN || number > INT_MAX)
        return grun_invalid(err, "%s: %s does not fit 32 bits", key, value);
    else
        *out = (grpc_arg){ GRPC_ARG_INTEGER, key, { .integer = (int)number } };
    return GRUN_OK;
}

grun_status grun_channel_arguments_parse(grun_channel_arguments *arguments, const char *text,
                                         grun_error *err)
{
    char *rest = grun_arena_copy(&arguments->arena, text, strlen(text) + 1);
    if (!rest)
        return grun_no_memory(err, "the arguments");
    while (rest && *rest) {
        grpc_arg argument;
        GRUN_TRY(parse_one(strsep(&rest, ","), &argument, err));
        GRUN_TRY(grun_channel_arguments_put(arguments, argument, err));
    }
    return GRUN_OK;
}
