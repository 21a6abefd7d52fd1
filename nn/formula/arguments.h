/* A block's `$argument` in the text of a formula. */
#ifndef LK_NN_FORMULA_ARGUMENTS_H
#define LK_NN_FORMULA_ARGUMENTS_H

#include "core/config/tree.h"

/* Gives the value of an argument, or fails at `where`. */
typedef lk_status lk_argument_finder(const void *context, const lk_tree *where, const char *name,
                                     const lk_tree **value);

/* Writes each value into the text as Python would spell it. */
lk_status lk_formula_substitute(lk_region *region, lk_tree *formula, lk_argument_finder *find,
                                const void *context);

#endif
