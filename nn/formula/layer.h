/* The formula layer. Each use has a row of its own, which says what its text does. */
#ifndef LK_NN_FORMULA_LAYER_H
#define LK_NN_FORMULA_LAYER_H

#include "nn/formula/parser.h"

/* The row that a job names; it ends with a row of zeros. */
extern const lk_layer_type lk_formula_layers[];

/* The keys of each entry of `parameters`. */
extern const lk_option lk_formula_parameter_options[];

/* Whether a layer is a formula that does not use `_`. */
bool lk_formula_names_its_inputs(const lk_layer *layer);

/* Parses the layer's text, and gives the layer its own row and the inputs that the text names.
 * Its first input is `_` beforehand. `prefix` is that of the names in its block. */
lk_status lk_formula_bind(lk_model *model, const char *prefix, lk_layer *layer);

#endif
