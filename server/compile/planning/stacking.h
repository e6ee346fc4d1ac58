/* For rowwise.c: how a value for one row relates to the value for many, and which ops keep that. */
#pragma once

#include "server/compile/ir.h"

enum {
    ONE,
    MANY,
    SIDES
};

typedef enum relation {
    UNRELATED, /* as a shape is; it may steer an op, and be no other part of a result */
    SAME,      /* whatever is fed */
    STACKED,   /* each row's value, as if it ran alone, interleaved along one axis */
} relation;

typedef struct pair {
    grun_fact facts[SIDES];
    relation relation;
    int axis;        /* if stacked: the one dimension in which the sides differ, */
    int64_t stretch; /* along which the rows take turns to have this many positions */
} pair;

typedef struct prover {
    int64_t rows;
    const grun_stop *stop;
    pair *pairs; /* by the id of a value */
    GRUN_VEC(grun_fact) facts;
    grun_arena arena;
} prover;

static inline pair *input(const prover *p, const grun_ir_node *node, int i)
{
    return &p->pairs[node->in[i]->id];
}

static inline pair *output(const prover *p, const grun_ir_node *node, int i)
{
    return &p->pairs[node->out[i].id];
}

/* Finds the axis, if the shapes are those of a stacked value with some elements. */
static inline bool find_axis(const prover *p, pair *value)
{
    const grun_shape *one = &value->facts[ONE].shape, *many = &value->facts[MANY].shape;
    if (one->rank != many->rank || !grun_shape_count(one))
        return false;
    int differing = 0;
    for (int i = 0; i < one->rank; i++)
        if (one->dims[i] != many->dims[i]) {
            differing++;
            value->axis = i;
        }
    return differing == 1 && many->dims[value->axis] % p->rows == 0 &&
           many->dims[value->axis] / p->rows == one->dims[value->axis];
}

/* The elements at each position along the axis, between one position and the next. */
static inline int64_t step_of(const pair *value)
{
    const grun_shape *shape = &value->facts[ONE].shape;
    return grun_shape_span(shape, value->axis + 1, shape->rank);
}

/* Whether a view, or an op that computes, is known to give stacked outputs. It then marks them so.
 * They must have their shapes. */
bool grun_op_stacks(const prover *p, const grun_ir_node *node);
