/* A job that takes its parameters from a checkpoint must number classes, and order columns and
 * dimensions, as the checkpoint's job did. Each tree here is a job's data.train. */
#ifndef LK_IO_RUN_CHECKPOINT_NAMES_H
#define LK_IO_RUN_CHECKPOINT_NAMES_H

#include "core/config/tree.h"

/* Looks at the fields' data, and gives them the keys under which the names that they share with
 * the `earlier` fields keep their numbers. Keys that they have stay. With `may_grow`, `classes`
 * also keeps those that only the earlier fields have. Data that cannot be opened is left alone. */
lk_status lk_adopt_names(lk_region *region, lk_tree *fields, const lk_tree *earlier, bool may_grow);

/* Refuses a class or a column that both have, with different numbers. `path` is the checkpoint's.
 */
lk_status lk_check_names_kept(const lk_tree *fields, const lk_tree *earlier, const char *path);

#endif
