/* Checks of one example on the host, whose messages say where the example came from. */
#ifndef LK_DIST_DATA_EXAMPLE_CHECK_H
#define LK_DIST_DATA_EXAMPLE_CHECK_H

#include "dist/data/loader.h"

/* "FILE:/dataset: row 7" for the value at `index`, or for all values if that is -1. An example
 * from memory is "example 7". */
const char *lk_describe_example(lk_region *region, const lk_loader *loader, int field,
                                const lk_example_ref *example, int64_t index);

/* Checks the labels among an example's `values`, from the one at `first` on. */
lk_status lk_check_labels(const lk_loader *loader, const lk_class_rule *rule,
                          const lk_example_ref *example, const char *values, int64_t first);

/* Refuses NaN or infinity in the flagged `fields` of a row of the local batch, read from files. */
lk_status lk_check_finite(const lk_loader *loader, const bool *fields, int64_t row,
                          bool allows_nan);

#endif
