/* Running a formula's code, which builds its nodes. */
#ifndef LK_NN_FORMULA_EVALUATE_H
#define LK_NN_FORMULA_EVALUATE_H

#include "nn/formula/parser.h"

/* `variables` has a place for each, and the free ones are set. Returns the output as an array. */
lk_term lk_formula_evaluate(lk_evaluation *e, const lk_parsed_formula *formula, lk_term *variables);

/* `x` as something that `grad` can differentiate by. It becomes an array for each example, since a
 * derivative by what all examples share would be their sum. */
lk_term lk_differentiable(lk_evaluation *e, lk_term x);

#endif
