/* Reading an equation of Einstein summation, and checking it against the operands' ranks. */
#include "server/compile/compose/equation.h"

#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"

/* A term as it is written. */
typedef struct pattern {
    labels letters;
    int ellipsis; /* how many letters come before it; -1 if there is none */
} pattern;

static bool skip(grun_string *text, const char *token)
{
    for (; text->size && *text->data == ' '; text->size--)
        text->data++;
    size_t size = strlen(token);
    if (text->size < size || (size && memcmp(text->data, token, size) != 0))
        return false;
    *text = (grun_string){ text->data + size, text->size - size };
    return true;
}

static pattern read_pattern(grun_ir *ir, grun_string *text)
{
    pattern read = { .ellipsis = -1 };
    for (;;) {
        if (read.ellipsis < 0 && skip(text, "..."))
            read.ellipsis = read.letters.count;
        int label = 0;
        while (label < LETTERS && !skip(text, (char[]){ letters[label], 0 }))
            label++;
        if (label == LETTERS)
            return read;
        if (read.letters.count == GRUN_MAX_RANK) {
            grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "a term has over %d labels", GRUN_MAX_RANK);
            return read;
        }
        read.letters = join(read.letters, single(label));
    }
}

/* The labels of a pattern whose ellipsis stands for `spread` dimensions. */
static labels expand(pattern written, int spread)
{
    labels all = { 0 };
    for (int i = 0; i <= written.letters.count; i++) {
        for (int k = spread; i == written.ellipsis && k--;)
            all = join(all, single(LETTERS + k));
        if (i < written.letters.count)
            all = join(all, single(written.letters.at[i]));
    }
    return all;
}

labelled grun_einsum_operand(grun_ir *ir, grun_string *text, grun_value *x, int number)
{
    if (number && !skip(text, ",")) {
        grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "the equation has no term %d", number);
        return (labelled){ &ir->dummy };
    }
    pattern written = read_pattern(ir, text);
    int named = written.letters.count;
    if (x->fact.shape.rank < 0 && written.ellipsis >= 0)
        return (labelled){ grun_ir_fail(ir, GRUN_UNIMPLEMENTED,
                                        "operand %d has an ellipsis, so its rank must be known",
                                        number) };
    if (x->fact.shape.rank < 0)
        x = grun_ir_ranked(ir, x, "an operand", named);
    int spread = x->fact.shape.rank - named;
    if (spread < 0 || (spread && written.ellipsis < 0))
        return (
            labelled){ grun_ir_fail(ir, GRUN_INVALID_ARGUMENT,
                                    "operand %d has shape %s, but the equation gives it %d labels",
                                    number, grun_shape_text(&x->fact.shape).text, named) };
    return (labelled){ grun_ir_widen(ir, x), expand(written, spread) };
}

/* Without an arrow, the result has the ellipsis and then the letters that are used once. */
labels grun_einsum_result(grun_ir *ir, grun_string text, const labelled *terms, int count)
{
    label_set used = 0, reused = 0;
    for (int k = 0; k < count; k++)
        for (int i = 0; i < terms[k].labels.count; i++) {
            reused |= used & BIT(terms[k].labels.at[i]);
            used |= BIT(terms[k].labels.at[i]);
        }
    pattern written = { 0 };
    if (skip(&text, "->"))
        written = read_pattern(ir, &text);
    else
        for (int label = 0; label < LETTERS && written.letters.count <= GRUN_MAX_RANK; label++)
            if (used & ~reused & BIT(label))
                written.letters = join(written.letters, single(label));

    int spread = __builtin_popcountll(used >> LETTERS);
    labels unknown = among(written.letters, ~used);
    if (text.size)
        grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "the equation should end before \"%.*s\"",
                     (int)GRUN_MIN(text.size, 40), text.data);
    else if (unknown.count)
        grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "no operand has the result's label '%c'",
                     letters[unknown.at[0]]);
    else if (spread && written.ellipsis < 0)
        grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "the result needs an ellipsis, as an operand has");
    else if (spread + written.letters.count > GRUN_MAX_RANK)
        grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "the result's rank is over %d", GRUN_MAX_RANK);
    return ir->status == GRUN_OK ? expand(written, spread) : (labels){ 0 };
}
