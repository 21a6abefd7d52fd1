/* Classes by name. Each file may number them in its own way. A table gives each name one number in
 * all its shards: that of its key `classes`, or else that of the first shard that has the name. */
#ifndef LK_IO_DATASET_CLASSES_H
#define LK_IO_DATASET_CLASSES_H

#include "io/dataset/table.h"

/* Compares a new shard's classes with its table's. `columns` are the dataset's names for those, and
 * `region` is for scratch. A failure's message reads on from the dataset's name. */
lk_status lk_classes_match(lk_region *region, lk_data_table *table, lk_shard *shard, hid_t dataset,
                           const lk_names *columns);

/* Refuses names that nothing relates to the plain numbers of some of the table's shards, or of
 * other data. */
lk_status lk_classes_check_named(const lk_data_table *table, bool others_are_plain);

/* Turns a box of values that were read from the shard into the table's numbers. */
lk_status lk_classes_renumber(const lk_data_table *table, const lk_shard *shard,
                              const lk_hyperslab *box, void *values);

/* Makes a null into the value of `classes`, if the table has one. */
lk_status lk_classes_list(lk_region *region, const lk_data_table *table, lk_tree *classes);

#endif
