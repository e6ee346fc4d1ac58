/* A model's graph, its functions, and its inputs and outputs as its one signature. */
#include "server/dialects/onnx/model.h"

#include <string.h>

#include "common/rpc/decode.h"
#include "server/dialects/onnx/graphs.h"
#include "server/dialects/onnx/tensors.h"
#include "server/graph/signatures.h"

static void add_port(grun_ports *ports, const char *name, const grun_declaration *declared)
{
    ports->items[ports->count++] = (grun_port){ name, name, declared->dtype, declared->shape };
}

/* A client may fetch by a node's name, but a model's outputs are tensors. */
static grun_status check_outputs(const Onnx__GraphProto *graph, const grun_graph_draft *draft,
                                 grun_error *err)
{
    GRUN_SCOPED(grun_map) tensors = { 0 };
    for (size_t i = 0; i < draft->count; i++) {
        for (size_t k = 0; k < draft->nodes[i].output_names.count; k++) {
            const char *name = draft->nodes[i].output_names.items[k];
            GRUN_TRY(grun_map_put(&tensors, name, strlen(name), (void *)name, err));
        }
    }
    for (size_t i = 0; i < graph->n_output; i++) {
        const char *name = graph->output[i]->name;
        if (!*name || !grun_map_get(&tensors, name, strlen(name)))
            return grun_invalid(err, "nothing gives the model's output \"%.400s\"", name);
    }
    return GRUN_OK;
}

static grun_status add_signature(const Onnx__GraphProto *graph, grun_graph_draft *draft,
                                 grun_error *err)
{
    grun_signatures *all = grun_signatures_single(&draft->arena);
    grun_port *ports = GRUN_ARENA_NEW(&draft->arena, grun_port, graph->n_input + graph->n_output);
    if (!all || !ports)
        return grun_no_memory(err, "a model's inputs and outputs");
    grun_model_signature *only = all->items;
    only->sides[GRUN_FED].items = ports;
    only->sides[GRUN_FETCHED].items = ports + graph->n_input;
    for (size_t i = 0; i < draft->count; i++) {
        const grun_onnx_node *record = draft->nodes[i].definition;
        if (record->declared && record->declared->placeholder)
            add_port(&only->sides[GRUN_FED], draft->nodes[i].output_names.items[0],
                     record->declared);
    }
    for (size_t i = 0; i < graph->n_output; i++) {
        grun_declaration declared;
        if (grun_onnx_type_read(graph->output[i]->type, &declared, err) != GRUN_OK)
            return grun_error_prefix(err, "output \"%.400s\"", graph->output[i]->name);
        add_port(&only->sides[GRUN_FETCHED], graph->output[i]->name, &declared);
    }
    draft->signatures = all;
    return grun_signatures_index(all, &draft->arena, err);
}

/* Announces the files of the tensors anywhere in a message. Decoding has bounded the depth. */
static grun_status name_files(const ProtobufCMessage *message, const grun_model_source *source,
                              grun_error *err)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (type == &onnx__tensor_proto__descriptor) {
        const Onnx__TensorProto *tensor = (const Onnx__TensorProto *)message;
        const char *location = grun_onnx_tensor_location(tensor);
        if (location && grun_model_names_file(source, location, err) != GRUN_OK)
            return grun_error_prefix(err, "the external data of \"%.400s\"", tensor->name);
        return GRUN_OK;
    }
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        /* Only types and dimensions have alternatives, and those hold no tensors. */
        if (field->type != PROTOBUF_C_TYPE_MESSAGE || field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
            continue;
        const void *member = (const char *)message + field->offset;
        const void *counted = (const char *)message + field->quantifier_offset;
        bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
        ProtobufCMessage *const *items = repeated ? *(ProtobufCMessage * *const *)member : member;
        size_t count = repeated ? *(const size_t *)counted : *items != NULL;
        for (size_t i = 0; i < count; i++)
            GRUN_TRY(name_files(items[i], source, err));
    }
    return GRUN_OK;
}

grun_status grun_onnx_read(const grun_model_source *source, grun_model_draft *out, grun_error *err)
{
    grun_graph_draft *draft = &out->graph;
    Onnx__ModelProto *model;
    if (grun_decode_file(&onnx__model_proto__descriptor, source->contents.data,
                         source->contents.size, source->buffer, &draft->arena, &model,
                         err) != GRUN_OK)
        return grun_error_prefix(err, "not a whole ONNX model");
    if (!model->graph)
        return grun_invalid(err, "not a whole ONNX model: it has no graph");
    GRUN_TRY(name_files(&model->base, source, err));
    GRUN_TRY(grun_model_has_files(source, err));

    GRUN_SCOPED(grun_onnx_reader)
    reader = { source, &draft->arena, model->opset_import, model->n_opset_import };
    draft->dialect = &grun_onnx_dialect;
    GRUN_TRY(grun_onnx_draft_graph(&reader, model->graph, draft, err));
    for (size_t i = 0; i < model->n_functions; i++) {
        const Onnx__FunctionProto *function = model->functions[i];
        reader.opsets = function->n_opset_import ? function->opset_import : model->opset_import;
        reader.opset_count =
            function->n_opset_import ? function->n_opset_import : model->n_opset_import;
        if (grun_onnx_draft_function(&reader, function, err) != GRUN_OK)
            return grun_error_prefix(err, "function \"%.400s\"", function->name);
    }
    draft->function_count = reader.functions.count;
    draft->functions = grun_arena_copy(&draft->arena, reader.functions.items,
                                       reader.functions.count * sizeof *reader.functions.items);
    if (!draft->functions)
        return grun_no_memory(err, "a model's functions");
    GRUN_TRY(check_outputs(model->graph, draft, err));
    return add_signature(model->graph, draft, err);
}
