/* Op 7 is the node ".n7", and leaf 7 is ".v7". */
#include "client/builder/trace.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "client/array.h"

#define OP 'n'
#define LEAF 'v'
#define FIRST_GRAPH_BYTES 512

/* Enough for the paddings of a tensor of any rank. */
#define LONGEST_STEERING ((int64_t)2 * GRUN_MAX_RANK)

static char *put_decimal(char *to, size_t number)
{
    char *end = to + 1;
    for (size_t rest = number; rest >= 10; rest /= 10)
        end++;
    for (char *digit = end; digit > to; number /= 10)
        *--digit = (char)('0' + number % 10);
    *end = '\0';
    return end;
}

static char *put_node_name(char *to, char kind, size_t place)
{
    to[0] = '.';
    to[1] = kind;
    return put_decimal(to + 2, place);
}

static grun_alias control_alias(const grun_record *record)
{
    grun_alias alias = { "^" };
    put_node_name(alias.text + 1, OP, record->visit.place);
    return alias;
}

grun_alias grun_trace_alias(const grun_output *output)
{
    if (!output->record->output_count)
        return control_alias(output->record);
    grun_alias alias;
    char *end = put_node_name(alias.text, OP, output->record->visit.place);
    if (grun_output_index(output)) {
        *end = ':';
        put_decimal(end + 1, grun_output_index(output));
    }
    return alias;
}

grun_trace grun_trace_begin(grun_builder *builder, bool for_shapes)
{
    return (grun_trace){ builder, ++builder->traces, for_shapes };
}

void grun_trace_clear(grun_trace *trace)
{
    for (size_t i = 0; i < trace->ops.count; i++)
        grun_record_unpin(trace->ops.items[i]);
    for (size_t i = 0; i < trace->leaves.count; i++)
        grun_output_release(trace->leaves.items[i].output);
    grun_free(trace->ops.items);
    grun_free(trace->leaves.items);
    grun_graphdef_clear(&trace->graph);
}

grun_status grun_trace_add(grun_trace *trace, grun_record *record, grun_error *err)
{
    if (record->visit.trace == trace->number)
        return GRUN_OK;
    GRUN_TRY(GRUN_PUSH(&trace->ops, record, err));
    grun_record_pin(record);
    record->visit = (grun_visit){ trace->number, trace->ops.count - 1 };
    return GRUN_OK;
}

static grun_status add_leaf(grun_trace *trace, grun_output *output, grun_error *err)
{
    if (output->visit.trace == trace->number)
        return GRUN_OK;
    grun_trace_leaf leaf = { output, .fed = true };
    put_node_name(leaf.alias.text, LEAF, trace->leaves.count);
    GRUN_TRY(GRUN_PUSH(&trace->leaves, leaf, err));
    grun_output_hold(output);
    output->visit = (grun_visit){ trace->number, trace->leaves.count - 1 };
    return GRUN_OK;
}

/* Whether the value could be an axis, a permutation or a shape. Its own shape must be known. */
static bool may_steer(const grun_output *output)
{
    return (output->dtype == GRUN_I32 || output->dtype == GRUN_I64) &&
           grun_shape_count(&output->value.shape) <= LONGEST_STEERING;
}

static bool is_steering_constant(const grun_output *output)
{
    return output->value.buffer && may_steer(output);
}

static grun_status write_input(grun_trace *trace, grun_output *input, grun_error *err)
{
    if (input->ready || (trace->for_shapes && input->shaped && !may_steer(input))) {
        GRUN_TRY(add_leaf(trace, input, err));
        grun_graphdef_input(&trace->graph, trace->leaves.items[input->visit.place].alias.text);
        return GRUN_OK;
    }
    GRUN_TRY(grun_output_usable(input, err));
    GRUN_TRY(grun_trace_add(trace, input->record, err));
    grun_graphdef_input(&trace->graph, grun_trace_alias(input).text);
    return GRUN_OK;
}

static grun_status write_op(grun_trace *trace, const grun_record *record, grun_error *err)
{
    grun_alias name;
    put_node_name(name.text, OP, record->visit.place);
    size_t mark = grun_graphdef_begin_node(&trace->graph, name.text, record->op);
    for (size_t i = 0; i < record->input_count; i++)
        GRUN_TRY(write_input(trace, record->inputs[i], err));
    for (size_t i = 0; i < record->after_count; i++) {
        const grun_output *after = record->inputs[record->input_count + i];
        if (after->ready || !after->record->pending)
            continue;
        GRUN_TRY(grun_trace_add(trace, after->record, err));
        grun_graphdef_input(&trace->graph, control_alias(after->record).text);
    }
    grun_graphdef_append(&trace->graph, record->attrs.data, record->attrs.size);
    grun_graphdef_end_node(&trace->graph, mark);
    return GRUN_OK;
}

/* Chooses the leaves that are not fed. The graph has only the ops so far: its structure. */
static grun_status choose_constants(grun_trace *trace, grun_error *err)
{
    grun_habit *habits = NULL;
    for (size_t i = 0; i < trace->leaves.count; i++) {
        grun_trace_leaf *leaf = &trace->leaves.items[i];
        if (!is_steering_constant(leaf->output))
            continue;
        if (!habits && !trace->for_shapes)
            GRUN_TRY(grun_habits_recall(&trace->builder->habits, grun_trace_graph(trace),
                                        trace->leaves.count, &habits, err));
        leaf->fed = habits && !grun_habit_is_steady(&habits[i], &leaf->output->value);
    }
    return GRUN_OK;
}

static void write_leaf(grun_graphdef *graph, const grun_trace_leaf *leaf)
{
    const char *op = leaf->fed ? "Placeholder" : "Const";
    size_t mark = grun_graphdef_begin_node(graph, leaf->alias.text, op);
    grun_graphdef_attr(graph, &(grun_attr){ "dtype", GRUN_ATTR_DTYPE, &leaf->output->dtype });
    if (!leaf->fed) {
        grun_array value = grun_array_of(&leaf->output->value);
        grun_graphdef_attr(graph, &(grun_attr){ "value", GRUN_ATTR_TENSOR, &value });
    }
    grun_graphdef_end_node(graph, mark);
}

grun_status grun_trace_finish(grun_trace *trace, grun_error *err)
{
    GRUN_TRY(GRUN_RESERVE(&trace->graph.bytes, FIRST_GRAPH_BYTES, err));
    /* Writing an op lists those that it reads. A GraphDef's nodes may come in any order. */
    for (size_t i = 0; i < trace->ops.count; i++)
        GRUN_TRY(write_op(trace, trace->ops.items[i], err));
    GRUN_TRY(choose_constants(trace, err));
    for (size_t i = 0; i < trace->leaves.count; i++)
        write_leaf(&trace->graph, &trace->leaves.items[i]);
    grun_graphdef_version(&trace->graph);
    return grun_graphdef_status(&trace->graph, err);
}

/* What the quoted node name at `*at` stands for, if there is one. It then moves past the name. */
static grun_culprit read_quoted(const grun_trace *trace, const char **at)
{
    const char *text = *at;
    grun_culprit named = { 0 };
    if ((text[0] != '"' && text[0] != '\'') || text[1] != '.' || !text[2] ||
        !isdigit((unsigned char)text[3]))
        return named;
    char *end;
    size_t place = strtoul(text + 3, &end, 10);
    if (text[2] == OP && place < trace->ops.count)
        named.op = trace->ops.items[place];
    else if (text[2] == LEAF && place < trace->leaves.count)
        named.leaf = trace->leaves.items[place].output;
    if (named.op || named.leaf)
        *at = end;
    return named;
}

grun_culprit grun_trace_explain(const grun_trace *trace, grun_error *err)
{
    const grun_error original = *err;
    const char *copied = original.message;
    grun_culprit first = { 0 };
    *err->message = '\0';
    for (const char *at = copied; *at;) {
        const char *quote = at;
        grun_culprit named = read_quoted(trace, &at);
        if (!named.op && !named.leaf) {
            at++;
            continue;
        }
        grun_error_append(err, "%.*s%.400s", (int)(quote + 1 - copied), copied,
                          grun_record_name(named.op ? named.op : named.leaf->record).text);
        if (copied == original.message)
            first = named;
        copied = at;
    }
    grun_error_append(err, "%s", copied);
    return first;
}
