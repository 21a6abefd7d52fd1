/* The table of differentiable ops. A new op needs one row in op_cases.c, and perhaps a builder. */
#ifndef LK_TESTS_SUPPORT_OP_CASES_H
#define LK_TESTS_SUPPORT_OP_CASES_H

#include "tests/support/rig.h"

enum { MAX_CASE_INPUTS = 3 };

typedef struct op_case op_case;

struct op_case {
    const char *name;
    struct {
        bool given;
        lk_shape shape;
    } inputs[MAX_CASE_INPUTS];

    /* One of these. In `build`, x[i] is NULL for an input that is not given. */
    lk_value (*unary)(lk_graph *g, lk_value x);
    lk_value (*binary)(lk_graph *g, lk_value a, lk_value b);
    lk_value (*reduction)(lk_graph *g, lk_value x, lk_axes axes);
    lk_value (*build)(lk_graph *g, const lk_value *x, const op_case *row);

    bool positive; /* inputs are drawn from [0.5, 2] instead of [-2, 2] */
    lk_axes axes;
    double number;
    lk_window window;
};

extern const op_case op_cases[];
extern const int op_case_count;

/* All of these can be read after a run. */
typedef struct op_graph {
    int input_count;
    lk_value inputs[MAX_CASE_INPUTS], gradients[MAX_CASE_INPUTS];
    lk_value result;
    lk_value output; /* the node that the result is kept from, to build on before a run */
    lk_value loss;   /* a randomly weighted sum of the result, so that errors cannot cancel */
} op_graph;

/* A row gets the same inputs and weights on every rig, and in both types. */
op_graph op_case_build(rig *r, const op_case *row, lk_dtype dtype);

#endif
