/* Walking fetch trees and result trees. */
#include "client/trees.h"

#include "client/handle.h"
#include "client/result.h"
#include "common/rpc/tensors.h"

static grun_status encode(const grun_fetch *fetch, int depth, grun_arena *arena,
                          Graphrun__Fetch **out, grun_error *err);

static grun_status encode_sequence(const grun_fetch *fetch, int depth, grun_arena *arena,
                                   Graphrun__Fetch__Sequence **out, grun_error *err)
{
    Graphrun__Fetch__Sequence *sequence =
        grun_message_new(arena, &graphrun__fetch__sequence__descriptor);
    Graphrun__Fetch **items = GRUN_ARENA_NEW(arena, Graphrun__Fetch *, fetch->count);
    if (!sequence || !items)
        return grun_no_memory(err, "the fetches");
    for (size_t i = 0; i < fetch->count; i++)
        GRUN_TRY(encode(&fetch->items[i], depth + 1, arena, &items[i], err));
    sequence->items = items;
    sequence->n_items = fetch->count;
    *out = sequence;
    return GRUN_OK;
}

static grun_status encode_dict(const grun_fetch *fetch, int depth, grun_arena *arena,
                               Graphrun__Fetch__Dict **out, grun_error *err)
{
    Graphrun__Fetch__Dict *dict = grun_message_new(arena, &graphrun__fetch__dict__descriptor);
    Graphrun__Fetch__Entry **entries =
        grun_messages_new(arena, &graphrun__fetch__entry__descriptor, fetch->count);
    if (!dict || !entries)
        return grun_no_memory(err, "the fetches");
    for (size_t i = 0; i < fetch->count; i++) {
        if (!fetch->items[i].key)
            return grun_invalid(err, "item %zu of a dict of fetches has no key", i);
        entries[i]->key = (char *)fetch->items[i].key;
        GRUN_TRY(encode(&fetch->items[i], depth + 1, arena, &entries[i]->value, err));
    }
    dict->entries = entries;
    dict->n_entries = fetch->count;
    *out = dict;
    return GRUN_OK;
}

static grun_status encode(const grun_fetch *fetch, int depth, grun_arena *arena,
                          Graphrun__Fetch **out, grun_error *err)
{
    Graphrun__Fetch *message = *out = grun_message_new(arena, &graphrun__fetch__descriptor);
    if (!message)
        return grun_no_memory(err, "the fetches");
    if (fetch->name) {
        message->kind_case = fetch->keep ? GRAPHRUN__FETCH__KIND_KEEP : GRAPHRUN__FETCH__KIND_NAME;
        *(fetch->keep ? &message->keep : &message->name) = (char *)fetch->name;
        return GRUN_OK;
    }
    if (depth == GRUN_MAX_FETCH_DEPTH)
        return grun_invalid(err, "the fetches nest deeper than %d", GRUN_MAX_FETCH_DEPTH);
    switch (fetch->kind) {
    case GRUN_KIND_LIST:
        message->kind_case = GRAPHRUN__FETCH__KIND_LIST;
        return encode_sequence(fetch, depth, arena, &message->list, err);
    case GRUN_KIND_TUPLE:
        message->kind_case = GRAPHRUN__FETCH__KIND_TUPLE;
        return encode_sequence(fetch, depth, arena, &message->tuple, err);
    case GRUN_KIND_DICT:
        message->kind_case = GRAPHRUN__FETCH__KIND_DICT;
        return encode_dict(fetch, depth, arena, &message->dict, err);
    default:
        return grun_invalid(err, "a fetch has no name, and is not a list, a tuple or a dict");
    }
}

grun_status grun_fetch_to_message(const grun_fetch *fetch, grun_arena *arena, Graphrun__Fetch **out,
                                  grun_error *err)
{
    return encode(fetch, 0, arena, out, err);
}

typedef struct decoder {
    grun_client *client;
    grun_result *root;
    grun_leaves *arrays;
    size_t tensor_count;
} decoder;

static grun_status decode(const decoder *from, const grun_fetch *fetch,
                          const Graphrun__Result *message, grun_result *result, grun_error *err);

static grun_status mismatch(grun_error *err)
{
    return grun_fail(err, GRUN_INTERNAL, "the reply does not have the structure of the fetches");
}

static grun_status decode_items(const decoder *from, const grun_fetch *fetch,
                                const Graphrun__Result *message, grun_result *result,
                                grun_error *err)
{
    bool is_dict = message->kind_case == GRAPHRUN__RESULT__KIND_DICT;
    const Graphrun__Result__Sequence *sequence = message->list; /* or the tuple */
    if (fetch->name || fetch->count != (is_dict ? message->dict->n_entries : sequence->n_items))
        return mismatch(err);
    grun_result *items = GRUN_ARENA_NEW(grun_result_arena(from->root), grun_result, fetch->count);
    if (!items)
        return grun_no_memory(err, "the results");
    *result = (grun_result){ fetch->kind, result->key, .items = items, .count = fetch->count };
    for (size_t i = 0; i < fetch->count; i++) {
        items[i].key = is_dict ? message->dict->entries[i]->key : NULL;
        GRUN_TRY(decode(from, &fetch->items[i],
                        is_dict ? message->dict->entries[i]->value : sequence->items[i], &items[i],
                        err));
    }
    return GRUN_OK;
}

static grun_status decode(const decoder *from, const grun_fetch *fetch,
                          const Graphrun__Result *message, grun_result *result, grun_error *err)
{
    switch (message ? message->kind_case : GRAPHRUN__RESULT__KIND__NOT_SET) {
    case GRAPHRUN__RESULT__KIND_TENSOR:
        if (!fetch->name || message->tensor >= from->tensor_count)
            return mismatch(err);
        result->kind = GRUN_KIND_ARRAY;
        return GRUN_PUSH(from->arrays, ((grun_leaf){ result, fetch, message->tensor }), err);
    case GRAPHRUN__RESULT__KIND_HANDLE:
        GRUN_TRY(grun_handle_adopt(from->client, message->handle, &result->handle, err));
        return grun_result_own_handle(from->root, result, err);
    case GRAPHRUN__RESULT__KIND_OP:
        result->kind = GRUN_KIND_OP;
        return GRUN_OK;
    case GRAPHRUN__RESULT__KIND_LIST:
    case GRAPHRUN__RESULT__KIND_TUPLE:
    case GRAPHRUN__RESULT__KIND_DICT:
        return decode_items(from, fetch, message, result, err);
    default:
        return mismatch(err);
    }
}

grun_status grun_result_from_message(grun_client *client, const grun_fetch *fetch,
                                     const Graphrun__RunResponse *reply, grun_result *root,
                                     grun_leaves *arrays, grun_error *err)
{
    decoder from = { client, root, arrays, reply->n_tensors };
    return decode(&from, fetch, reply->result, root, err);
}
