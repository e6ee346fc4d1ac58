/* A result's root lives in the arena that holds the rest of its tree. */
#include "client/result.h"

#include <string.h>

typedef struct tree {
    grun_result root;
    grun_arena arena;
    const grun_step_info *steps;
    size_t step_count;
} tree;

grun_status grun_result_new(grun_result **out, grun_error *err)
{
    grun_arena arena = { 0 };
    tree *made = GRUN_ARENA_NEW(&arena, tree, 1);
    if (!made)
        return grun_no_memory(err, "a result");
    made->arena = arena;
    *out = &made->root;
    return GRUN_OK;
}

grun_arena *grun_result_arena(grun_result *root)
{
    return &((tree *)root)->arena;
}

grun_status grun_result_hold(grun_result *root, const grun_tensor *tensor, grun_array *out,
                             grun_error *err)
{
    GRUN_TRY(grun_arena_hold(grun_result_arena(root), tensor->buffer, err));
    *out = grun_array_of(tensor);
    return GRUN_OK;
}

grun_status grun_result_of_tensor(const grun_tensor *tensor, grun_result **out, grun_error *err)
{
    GRUN_AUTO(grun_result) result = NULL;
    GRUN_TRY(grun_result_new(&result, err));
    result->kind = GRUN_KIND_ARRAY;
    GRUN_TRY(grun_result_hold(result, tensor, &result->array, err));
    *out = GRUN_MOVE(result);
    return GRUN_OK;
}

static void drop_handle(void *leaf)
{
    grun_handle_unref(GRUN_MOVE(((grun_result *)leaf)->handle));
}

void grun_result_drop_handles(grun_result *result)
{
    drop_handle(result);
    for (size_t i = 0; i < result->count; i++)
        grun_result_drop_handles((grun_result *)&result->items[i]);
}

grun_status grun_result_own_handle(grun_result *root, grun_result *leaf, grun_error *err)
{
    leaf->kind = GRUN_KIND_HANDLE;
    return grun_arena_defer(grun_result_arena(root), drop_handle, leaf, err);
}

void grun_result_set_steps(grun_result *root, const grun_step_info *steps, size_t count)
{
    ((tree *)root)->steps = steps;
    ((tree *)root)->step_count = count;
}

const grun_step_info *grun_result_steps(const grun_result *root, size_t *count)
{
    *count = ((const tree *)root)->step_count;
    return ((const tree *)root)->steps;
}

const grun_result *grun_result_find(const grun_result *dict, const char *key)
{
    for (size_t i = 0; dict && dict->kind == GRUN_KIND_DICT && i < dict->count; i++)
        if (strcmp(dict->items[i].key, key) == 0)
            return &dict->items[i];
    return NULL;
}

void grun_result_free(grun_result *root)
{
    if (root)
        grun_arena_clear(grun_result_arena(root));
}
