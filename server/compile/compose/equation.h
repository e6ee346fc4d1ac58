/* For einsum.c: the labels of an equation's terms, and reading them. Errors are sticky. */
#pragma once

#include <string.h>

#include "server/compile/ir.h"

/* Labels number the letters, and then the dimensions of an ellipsis from its last. */
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
#define LETTERS 52
#define LABELS (LETTERS + GRUN_MAX_RANK)

typedef uint64_t label_set;
#define BIT(label) ((label_set)1 << (label))

typedef struct labels {
    int32_t count;
    uint8_t at[2 * GRUN_MAX_RANK];
} labels;

/* A value with a label for each dimension. */
typedef struct labelled {
    grun_value *value;
    labels labels;
} labelled;

static inline label_set set_of(labels list)
{
    label_set set = 0;
    for (int i = 0; i < list.count; i++)
        set |= BIT(list.at[i]);
    return set;
}

static inline int place_of(labels list, int label)
{
    int place = 0;
    while (place < list.count && list.at[place] != label)
        place++;
    return place;
}

/* Those of `set`, once each, in their order in `list`. */
static inline labels among(labels list, label_set set)
{
    labels chosen = { 0 };
    for (int i = 0; i < list.count; set &= ~BIT(list.at[i++]))
        if (set & BIT(list.at[i]))
            chosen.at[chosen.count++] = list.at[i];
    return chosen;
}

static inline labels join(labels first, labels second)
{
    for (int i = 0; i < second.count; i++)
        first.at[first.count++] = second.at[i];
    return first;
}

static inline labels single(int label)
{
    return (labels){ 1, { (uint8_t)label } };
}

/* `list`, with the last use of a label taken out. */
static inline labels without(labels list, int label)
{
    int place = list.count - 1;
    while (list.at[place] != label)
        place--;
    memmove(&list.at[place], &list.at[place + 1], (size_t)(--list.count - place));
    return list;
}

/* A label that is used twice, or -1. */
static inline int repeated(labels list)
{
    for (int i = 0; i < list.count; i++)
        if (place_of(list, list.at[i]) < i)
            return list.at[i];
    return -1;
}

/* Takes the term of operand `number`, which is `x`, off the start of `text`. */
labelled grun_einsum_operand(grun_ir *ir, grun_string *text, grun_value *x, int number);

/* The labels of the result, from the rest of the text. */
labels grun_einsum_result(grun_ir *ir, grun_string text, const labelled *terms, int count);
