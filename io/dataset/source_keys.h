/* The keys of a source. A spec is a field's entry in a split: FILE:/dataset, a list of those, or a
 * map of these keys. */
#ifndef LK_IO_DATASET_SOURCE_KEYS_H
#define LK_IO_DATASET_SOURCE_KEYS_H

#include "core/config/options.h"
#include "lockstep/shape.h"

extern const lk_option lk_source_options[];

/* The keys that say what a field's values are called. Checkpoints and exports record them. */
extern const char *const lk_name_keys[3];

/* The words of the key `ignore`. */
typedef enum lk_ignorable {
    LK_SHARD_NAMES,
    LK_LENGTHS,
    LK_COLUMN_NAMES,
    LK_DIMENSIONS,
    LK_ENUM_NAMES,
    LK_INTEGER_FILL,
    LK_VALID_RANGE,
    LK_UNUSABLE_ATTRIBUTES,
    LK_GAPS,
    LK_UNITS,
} lk_ignorable;

/* `spec` may be NULL. */
bool lk_source_ignores(const lk_tree *spec, lk_ignorable what);

/* What the option table cannot check. */
lk_status lk_source_check_keys(const lk_tree *spec);

/* The name, or the list of names, in a spec. */
const lk_tree *lk_table_names(const lk_tree *spec);
int64_t lk_source_stride(const lk_tree *spec);

/* Whether each dataset is one row. */
bool lk_source_has_one_row(const lk_tree *spec);

/* Whether it has `variables` or `channels`. */
bool lk_source_has_channels(const lk_tree *spec);

/* Whether its examples arrive padded to `max_length`, and masked. */
bool lk_source_is_padded(const lk_tree *spec);

/* The axis that windows slide along, in a table of `rank` axes. */
int lk_source_window_axis(const lk_tree *spec, int rank);

/* It has no axes if there is no `patch`. */
lk_shape lk_source_patch(const lk_tree *spec);

/* A patch covers a row's first axes, other than that of windows. This gives the table's axis. */
static inline int lk_patch_axis(int index, int window_axis)
{
    return 1 + index + (window_axis > 0 && 1 + index >= window_axis);
}

/* Whether `columns`, which may be NULL, goes by names rather than by indices. */
bool lk_columns_are_named(const lk_tree *columns);
bool lk_column_is_name(const lk_tree *column);
bool lk_columns_are_range(const lk_tree *columns);

/* Whether `classes` has an entry for each column, rather than one for all. */
bool lk_classes_are_by_column(const lk_tree *classes);

bool lk_is_list_of_scalars(const lk_tree *list);
bool lk_source_same_key(const lk_tree *a, const lk_tree *b, const char *key);
bool lk_source_same_names(const lk_tree *a, const lk_tree *b);

/* Whether two specs differ in their windows at most. */
bool lk_source_same_table(const lk_tree *a, const lk_tree *b);

/* The first key, its location aside, in which two specs make different examples, or NULL. */
const char *lk_source_changed_key(const lk_tree *before, const lk_tree *now);

/* Gives a spec a copy of `value` as `key`, unless it has that key. Either may be NULL. */
lk_status lk_source_default(lk_region *region, lk_tree *spec, const char *key,
                            const lk_tree *value);

/* Makes other data of a field, which may be NULL, be read as its training data is. */
lk_status lk_source_inherit(lk_region *region, lk_tree *spec, const lk_tree *trained);

#endif
