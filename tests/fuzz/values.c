/* Fuzzes the decoders that take plain bytes, and the ops that parse strings. */
#include <assert.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "common/npy.h"
#include "common/rpc/tensorflow.h"
#include "common/rpc/tensors.h"
#include "common/rpc/text.h"
#include "common/signature.h"
#include "proto/tensorflow/saved_model.pb-c.h"
#include "server/api/access/gate.h"
#include "server/api/daemon/options.h"
#include "server/dialects/tensorflow/checkpoint/slice.h"
#include "server/dialects/tensorflow/tensorflow.h"
#include "server/runtime/models.h"
#include "tests/fuzz/harness.h"

static grun_runtime *runtime;

static grun_status read_npy(grun_string bytes, grun_arena *arena, grun_error *err)
{
    FILE *file = fmemopen(grun_fuzz_text(bytes, arena), bytes.size, "rb");
    GRUN_SCOPED(grun_tensor) tensor = { 0 };
    grun_status status = grun_npy_read(file, &tensor, err);
    fclose(file);
    if (status == GRUN_OK)
        grun_fuzz_touch(&tensor);
    return status;
}

/* What is accepted is written so that it reads back the same. */
static grun_status read_address(grun_string bytes, grun_arena *arena, grun_error *err)
{
    grun_address address, again;
    GRUN_TRY(grun_address_parse(grun_fuzz_text(bytes, arena), &address, err));
    grun_fuzz_require(grun_address_parse(grun_address_text(&address).text, &again, err), err);
    assert(again.is_unix == address.is_unix && again.port == address.port &&
           strcmp(again.name, address.name) == 0);
    GRUN_IGNORE(*grun_address_for_listener(&address).text);
    GRUN_IGNORE(*grun_address_for_channel(&address).text);
    return GRUN_OK;
}

static grun_status read_text(grun_string bytes, grun_arena *arena, grun_error *err)
{
    static const grun_text_rules rules = { .constant = grun_tf_type_named,
                                           .any = &tensorflow__asset_file_def__descriptor };
    Tensorflow__SavedModel *model;
    GRUN_IGNORE(grun_is_text(bytes.data, bytes.size));
    return grun_decode_text(&tensorflow__saved_model__descriptor, bytes, &rules, arena, &model,
                            err);
}

static grun_status read_tensorflow_tensor(grun_string bytes, grun_arena *arena, grun_error *err)
{
    Tensorflow__TensorProto *message;
    GRUN_TRY(grun_decode_bytes(&tensorflow__tensor_proto__descriptor, bytes.data, bytes.size, arena,
                               &message, err));
    if (message->dtype == GRUN_TF_RESOURCE)
        return grun_tf_resource_read(message, arena,
                                     &(const Tensorflow__ResourceHandleProto *){ 0 }, err);
    GRUN_SCOPED(grun_tensor) tensor = { 0 };
    GRUN_TRY(grun_tf_tensor_read(message, &tensor, err));
    grun_fuzz_touch(&tensor);
    return GRUN_OK;
}

static grun_status read_partition(grun_string bytes, grun_arena *arena, grun_error *err)
{
    grun_partition part;
    grun_string key;
    GRUN_TRY(grun_partition_parse(bytes, &part, err));
    return grun_partition_key(&part, bytes, arena, &key, err);
}

static grun_status read_signature(grun_string bytes, grun_arena *arena, grun_error *err)
{
    (void)err;
    const char *at = grun_fuzz_text(bytes, arena);
    for (int side = 0; side < 2; side++)
        while (grun_term_next(&at, &(grun_term){ 0 }))
            continue;
    return GRUN_OK;
}

static grun_status read_flags(grun_string bytes, grun_arena *arena, grun_error *err)
{
    int count;
    char **words = grun_fuzz_arguments(bytes, arena, &count);
    optind = 0;
    return grun_options_parse(count, words, &(grun_options){ 0 }, err);
}

static grun_status read_authorization(grun_string bytes, grun_arena *arena, grun_error *err)
{
    static const char tokens[] = "ann aaaaaaaaaaaaaaaa call";
    static grun_gate_options options;
    static grun_door door;
    if (!door.gate) {
        grun_gate *gate;
        options.tokens_file =
            grun_fuzz_file("tokens", (grun_string){ tokens, sizeof tokens - 1 }, arena);
        grun_fuzz_require(grun_gate_new(&options, &gate, err), err);
        grun_fuzz_require(grun_gate_door(gate, NULL, &door, err), err);
    }
    return grun_door_admit(&door, &(grun_papers){ bytes }, (grun_audience)GRUN_MAY_CALL,
                           &(grun_principal){ 0 }, err);
}

/* The first part is a GraphDef, of which "y" is fetched. The second is the value of "x", a string,
 * and also the contents of the file "x". */
static grun_status run_op(grun_string bytes, grun_arena *arena, grun_error *err)
{
    (void)arena;
    grun_part graph, text;
    if (!grun_part_take(&bytes, &graph) || !grun_part_take(&bytes, &text))
        return grun_invalid(err, "a part is missing");
    GRUN_SCOPED(grun_tensor) x = { 0 };
    GRUN_SCOPED(grun_tensor) contents = { 0 };
    GRUN_AUTO(grun_files) files = NULL;
    grun_tensor raw = { GRUN_U8, GRUN_SHAPE((int64_t)text.bytes.size), (char *)text.bytes.data };
    GRUN_TRY(grun_tensor_copy(&x, &(grun_tensor){ GRUN_STRING, .data = &text.bytes }, err));
    GRUN_TRY(grun_tensor_copy(&contents, &raw, err));
    GRUN_TRY(grun_files_in_memory(&files, err));
    GRUN_TRY(grun_files_add(files, "x", &contents, err));

    GRUN_SCOPED(grun_graph_draft) draft = { 0 };
    GRUN_AUTO(grun_session) session = NULL;
    GRUN_TRY(grun_tf_graph_read(graph.bytes.data, graph.bytes.size, &draft, err));
    GRUN_TRY(grun_session_new(runtime, &draft, &(grun_session_options){ .files = files }, &session,
                              err));
    grun_stop stop = { .deadline_ms = grun_now_ms() + grun_fuzz_timeout_ms() };
    grun_run run = { &(grun_feed){ "x", x }, 1, &(const char *){ "y:0" }, 1, .stop = &stop };
    GRUN_SCOPED(grun_tensor) y = { 0 };
    GRUN_TRY(grun_session_run(session, &run, &y, err));
    if (y.dtype != GRUN_NO_DTYPE && !grun_dtype_is_object(y.dtype))
        grun_fuzz_touch(&y);
    return GRUN_OK;
}

/* Numbered as in values_seeds.py. */
static const grun_fuzz_decoder decoders[] = {
    run_op,         read_npy,       read_address, read_text,          read_tensorflow_tensor,
    read_partition, read_signature, read_flags,   read_authorization,
};

grun_status grun_fuzz_set_up(grun_error *err)
{
    return grun_runtime_new(&(grun_runtime_options){ 0 }, &runtime, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    grun_fuzz_pick(decoders, GRUN_COUNT(decoders), (grun_string){ (const char *)data, size });
    return 0;
}
