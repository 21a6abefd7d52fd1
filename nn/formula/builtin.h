/* The functions of formulas. Each is a row in its family's table, and an operator calls one. */
#ifndef LK_NN_FORMULA_BUILTIN_H
#define LK_NN_FORMULA_BUILTIN_H

#include "nn/formula/term.h"

enum { LK_MAX_ARGUMENTS = 6 }; /* in a signature */

typedef lk_value lk_binary_formula(lk_graph *g, lk_value a, lk_value b);
typedef lk_value lk_axes_formula(lk_graph *g, lk_value x, lk_axes axes);

typedef struct lk_builtin {
    const char *name;
    const char *signature; /* as in Python: "x, axis=None", or "subscripts, *operands" */
    const char *help;

    /* Gets an argument for each name in the signature. */
    lk_term (*build)(lk_evaluation *e, const struct lk_builtin *self, const lk_term *arguments);

    /* For the builders that many rows share. */
    lk_formula *unary;
    lk_binary_formula *binary;
    lk_axes_formula *over_axes;
    lk_number_kind at_least; /* that its operands are promoted to */
    bool compares;           /* it gives booleans */
    bool recomputed;         /* as in a layer's row */

    bool draws;
    bool differentiates; /* by its second argument, which must be a name */
} lk_builtin;

#define LK_BUILTIN(name) \
    lk_term name(lk_evaluation *e, __attribute__((unused)) const lk_builtin *self, const lk_term *a)

/* Each ends with a row of zeros. */
extern const lk_builtin lk_operator_builtins[], lk_elementwise_builtins[], lk_reduction_builtins[],
    lk_product_builtins[], lk_shape_builtins[], lk_index_builtins[], lk_constant_builtins[],
    lk_derivative_builtins[];

typedef struct lk_builtin_family {
    const char *title;
    const lk_builtin *rows;
} lk_builtin_family;

extern const lk_builtin_family lk_builtin_families[];

/* Also finds the activations. If there is none, all have been offered to `suggestion`. */
bool lk_find_builtin(const char *name, lk_builtin *found, lk_suggestion *suggestion);

/* elementwise.c: the builder of the rows that have `unary` or `binary`. */
LK_BUILTIN(lk_apply_elementwise);

/* Gives the operands one kind, and nodes that broadcast. Returns what their result is like, for
 * lk_elementwise_result to complete. Numbers alone give a number. */
lk_term lk_broadcast(lk_evaluation *e, const lk_term *operands, int count, lk_number_kind at_least,
                     lk_value *nodes);
lk_term lk_elementwise_result(lk_evaluation *e, lk_term like, lk_value y);

/* As booleans: whether it is not 0. */
lk_term lk_as_condition(lk_evaluation *e, lk_term x);

/* convolution.c */
LK_BUILTIN(lk_convolve);

/* fold.c: the value of a node that element-wise ops have made of constants. */
lk_number lk_fold(lk_graph *g, lk_value x);

/* normalization.c: `y`, or the same by lk_normalize if it is a normalization. */
lk_value lk_recognize_normalization(lk_graph *g, lk_value y);

/* operators.c: as Python's %, and as NumPy's fmod. */
lk_binary_formula lk_remainder, lk_truncated_remainder;

/* indices.c: the entries along an axis at an i64 index, and zeros where that is -1. */
lk_term lk_take(lk_evaluation *e, lk_term array, lk_term index, int axis);

/* shapes.c */
lk_term lk_flipped(lk_evaluation *e, lk_term array, int axis);
lk_term lk_flattened(lk_evaluation *e, lk_term array);

/* subscript.c: `x[index]`, which has no name. */
extern const lk_builtin lk_subscript;

#endif
