/* What a formula does with each column of its inputs, for the lints that follow a column. */
#ifndef LK_NN_FORMULA_USES_H
#define LK_NN_FORMULA_USES_H

#include "nn/model/layer.h"

/* For each input, from the nodes from `first` on that lead to the output `y`. NULL if the graph has
 * failed. */
const lk_input_uses *lk_find_input_uses(lk_call *c, int first, lk_value y);

#endif
