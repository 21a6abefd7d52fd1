/* The values of a formula's expressions, and how a function reads its arguments from them.
 *
 * A formula describes one example, but its nodes work on the batch. So an array's node has one more
 * axis in front, of size 1 unless the array differs between examples. Axes and shapes here are the
 * node's, unless they are called an example's. A reader that fails does so in the graph, and
 * returns something harmless. */
#ifndef LK_NN_FORMULA_TERM_H
#define LK_NN_FORMULA_TERM_H

#include "nn/model/layer.h"

enum { LK_EXAMPLE_RANK = LK_MAX_RANK - 1 };

typedef enum lk_term_type {
    LK_TERM_NONE,
    LK_TERM_NUMBER, /* that is known when the graph is built */
    LK_TERM_ARRAY,
    LK_TERM_STRING,
    LK_TERM_LIST,
    LK_TERM_TUPLE,
    LK_TERM_SLICE, /* its items are the start, the stop and the step */
    LK_TERM_ELLIPSIS,
} lk_term_type;

/* Operands are promoted to the latest kind among them. Until then, a node may have any type that
 * holds its values. */
typedef enum lk_number_kind {
    LK_KIND_BOOL,
    LK_KIND_INTEGER,
    LK_KIND_POWER, /* of integers, in f64: whole and exact, unless the exponent was negative */
    LK_KIND_REAL,
} lk_number_kind;

typedef struct lk_term {
    lk_term_type type;
    lk_number_kind kind;
    bool per_example;
    int count; /* of items */
    union {
        lk_number number;
        lk_value node;
        const char *text;
        const struct lk_term *items;
    };

    /* Of what a name gives, before anything is done to it. */
    int input;       /* its index among the layer's inputs, plus one */
    lk_value source; /* what `grad` differentiates by, if the formula asks for that */
} lk_term;

/* One run through a formula. */
typedef struct lk_evaluation {
    lk_graph *g;
    lk_call *call;
    int64_t rows;
    int draws;  /* made so far */
    int values; /* see lk_count_values */

    /* For the lints. To touch an axis is to cut it, move it, or combine values along it. */
    bool touches_axes;      /* or tells their positions apart, as a constant array does */
    int first_axis_touched; /* of an array that differs between examples */
    bool permutes;          /* it puts such an array's axes at other places */
} lk_evaluation;

static inline bool lk_has_failed(const lk_evaluation *e)
{
    return e->g->status != LK_OK;
}

static inline bool lk_is_sequence(lk_term x)
{
    return x.type == LK_TERM_LIST || x.type == LK_TERM_TUPLE;
}

static inline bool lk_is_whole_number(lk_term x)
{
    return x.type == LK_TERM_NUMBER && x.kind <= LK_KIND_INTEGER;
}

static inline lk_term lk_whole_number(int64_t value)
{
    return (lk_term){LK_TERM_NUMBER, LK_KIND_INTEGER, .number.integer = value};
}

static inline lk_term lk_array(lk_number_kind kind, bool per_example, lk_value node)
{
    return (lk_term){LK_TERM_ARRAY, kind, per_example, .node = node};
}

/* An array of x's kind that was computed from x alone. */
static inline lk_term lk_array_like(lk_term x, lk_value node)
{
    return lk_array(x.kind, x.per_example, node);
}

/* Of an example. */
static inline int lk_rank_of(lk_term array)
{
    return (int)lk_imax(array.node->shape.rank - 1, 0);
}

#define lk_term_fail(e, ...) lk_array(LK_KIND_REAL, false, lk_graph_fail((e)->g, __VA_ARGS__))

/* An example's shape for an array, and otherwise as it was written. */
lk_text lk_term_text(lk_term x);

/* Lists of lists can grow exponentially, so what is copied from them counts towards a limit. */
bool lk_count_values(lk_evaluation *e, int count);

/* A number, or a list of arrays of one shape, becomes an array. */
lk_term lk_as_array(lk_evaluation *e, lk_term x);

/* The arrays, promoted to one kind and concatenated. They may be NULL after a failure. */
lk_term lk_joined(lk_evaluation *e, const lk_term *arrays, int count, int axis);

/* A number or an array in the type that computes with `kind`. */
lk_value lk_node_as(lk_evaluation *e, lk_term x, lk_number_kind kind);

/* The kind whose type computes a result of `kind`. Data with more digits than the job's type stays
 * in f64 until it meets rounded data, so that an offset can be subtracted from a time. */
lk_number_kind lk_computed_as(lk_number_kind kind, const lk_term *operands, int count);

/* As an array of no less than this kind, in the type that computes with it. */
lk_term lk_promoted(lk_evaluation *e, lk_term x, lk_number_kind at_least);

/* The same, but a real array has the job's type. */
lk_term lk_rounded(lk_evaluation *e, lk_term x, lk_number_kind at_least);

/* The array, repeated for each example if it is the same for all. */
lk_term lk_for_each_example(lk_evaluation *e, lk_term array);

/* The array in this shape of an example. */
lk_term lk_with_shape(lk_evaluation *e, lk_term array, lk_shape example);

/* Fails if the shape has too many axes or elements. */
void lk_append_axis(lk_evaluation *e, lk_shape *example, int64_t size);

/* `name` is the argument's. One item stands for a list of it. */
int64_t lk_as_whole_number(lk_evaluation *e, lk_term x, const char *name);
int64_t lk_as_size(lk_evaluation *e, lk_term x, const char *name);
double lk_as_number(lk_evaluation *e, lk_term x, const char *name);
lk_shape lk_as_example_shape(lk_evaluation *e, lk_term x);
int lk_as_choice(lk_evaluation *e, lk_term x, const char *name, const char *const *choices);
lk_term lk_as_list(const lk_term *x);

/* These note that the axes are touched. None is all axes. */
int lk_as_axis(lk_evaluation *e, lk_term axis, lk_term array);
lk_axes lk_as_axes(lk_evaluation *e, lk_term axes, lk_term array);
void lk_touch_axis(lk_evaluation *e, lk_term array, int axis);

#endif
