/* Operands that the ops on text, tables and sparse tensors share. */
#include "server/dialects/tensorflow/texts.h"

#include <string.h>

#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/node.h"

grun_value *grun_tf_text(grun_tf_call *op, const char *name, const char *absent)
{
    grun_string text = grun_tf_string(op, name);
    const Tensorflow__AttrValue *given = NULL;
    GRUN_IGNORE(
        grun_tf_attr(grun_tf_node_of(op->node), name, GRUN_TF_STRING, &given, &(grun_error){ 0 }));
    if (!given)
        text = (grun_string){ absent, strlen(absent) };
    return grun_ir_text(op->ir, text);
}

int grun_tf_character(grun_tf_call *op, const char *name, char absent)
{
    const grun_string *text = grun_tf_text(op, name, (char[]){ absent, 0 })->fact.data;
    if (text && text->size == 1)
        return text->data[0];
    if (text && (text->size || absent))
        grun_tf_invalid(op, "attribute \"%s\" must be one character", name);
    return absent;
}
