/* Naming, reading and releasing the tensors that a TensorFlow session keeps. */
#include "server/api/master/handles.h"

#include <stdio.h>
#include <string.h>

static grun_status keep(void *context, const grun_tensor *value, grun_tensor *name, grun_error *err)
{
    grun_step_handles *handles = context;
    grun_id id;
    GRUN_TRY(GRUN_RESERVE(&handles->kept, 1, err));
    GRUN_TRY(grun_handle_keep(handles->runtime, handles->principal, value,
                              (grun_lifetime){ .owner = handles->session }, &id, err));
    handles->kept.items[handles->kept.count++] = id;

    char text[sizeof "bfloat16;;" + sizeof id.text + sizeof GRUN_TF_DEVICE];
    snprintf(text, sizeof text, "%s;%s;%s", grun_dtype_text(value->dtype), id.text, GRUN_TF_DEVICE);
    grun_tensor view = { .dtype = GRUN_STRING, .data = &(grun_string){ text, strlen(text) } };
    return grun_tensor_copy(name, &view, err);
}

/* What the runtime knows a handle by. */
typedef struct key {
    char text[GRUN_MAX_NAME_BYTES + 1];
    bool is_id;
} key;

/* The id in a handle's name or, failing that, all of it, as a saved name; or else "". */
static key parse(grun_string name)
{
    const size_t digits = sizeof(grun_id) - 1;
    const char *first_end = name.size ? memchr(name.data, ';', name.size) : NULL;
    size_t start = first_end ? (size_t)(first_end + 1 - name.data) : 0, end = start + digits;
    key found = { .is_id = end == name.size || (end < name.size && name.data[end] == ';') };
    if (found.is_id)
        name = (grun_string){ name.data + start, digits };
    if (name.size && name.size < sizeof found.text && !memchr(name.data, '\0', name.size))
        memcpy(found.text, name.data, name.size);
    return found;
}

/* Gives TensorFlow's class to the error for a handle that is not there. */
static grun_status explain(grun_status status, grun_string name, const key *sought, grun_error *err)
{
    if (status != GRUN_NOT_FOUND)
        return status;
    if (sought->is_id)
        return err->status = GRUN_INVALID_ARGUMENT;
    return grun_invalid(err, "\"%.*s\" is not a tensor handle or a saved name",
                        (int)GRUN_MIN(name.size, 200), name.size ? name.data : "");
}

static grun_status read_kept(void *context, grun_string name, grun_tensor *value, grun_error *err)
{
    const grun_step_handles *handles = context;
    key sought = parse(name);
    grun_status status = grun_handle_read(handles->runtime, handles->principal, sought.text,
                                          handles->caller, value, err);
    return explain(status, name, &sought, err);
}

static grun_status release(void *context, grun_string name, grun_error *err)
{
    const grun_step_handles *handles = context;
    key sought = parse(name);
    grun_status status = grun_handle_release(handles->runtime, handles->principal, sought.text,
                                             handles->caller, err);
    return explain(status, name, &sought, err);
}

grun_keeper grun_step_handles_keeper(grun_step_handles *handles)
{
    return (grun_keeper){ handles, keep, read_kept, release };
}

void grun_step_handles_undo(grun_step_handles *handles)
{
    for (size_t i = 0; i < handles->kept.count; i++)
        grun_handle_discard(handles->runtime, handles->principal, handles->kept.items[i].text,
                            handles->caller);
}

void grun_step_handles_clear(grun_step_handles *handles)
{
    grun_free(handles->kept.items);
    *handles = (grun_step_handles){ 0 };
}
