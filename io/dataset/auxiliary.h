/* The variables that CF's attributes `coordinates` and `grid_mapping` name, such as the latitudes
 * of a curvilinear grid. They are compared by their corners, or a mapping by its attributes, so the
 * cost does not grow with the grid and a flip changes nothing. */
#ifndef LK_IO_DATASET_AUXILIARY_H
#define LK_IO_DATASET_AUXILIARY_H

#include "io/dataset/dimensions.h"

/* Refuses a new shard on another grid than the earlier ones, and notes what else `varies`. A
 * failure's message reads on from the dataset's name. */
lk_status lk_auxiliaries_match(lk_data_table *table, const lk_shard *leaf, hid_t dataset,
                               const lk_scales *scales);

/* Refuses two fields that are meant to be one grid, and are not. */
lk_status lk_auxiliaries_check_same_grid(const lk_data_table *a, const lk_data_table *b);

/* NULL if the table has none of that name. */
const lk_auxiliary *lk_find_auxiliary(const lk_data_table *table, const char *name);

/* The words of one of those attributes. */
lk_status lk_read_variable_names(lk_region *region, hid_t dataset, const char *attribute,
                                 lk_names *names);

/* The variable of that name in the group of an array, or a negative id. */
hid_t lk_open_beside(hid_t dataset, const lk_array *array, const char *name);

#endif
