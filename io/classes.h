/* Classes by name. `lockstep import` numbers them anew for each file, and keeps their names in an
 * attribute. A table gives each name one number in all its shards: that of its key `classes`. */
#ifndef LK_IO_CLASSES_H
#define LK_IO_CLASSES_H

#include "io/table.h"
#include "lockstep/import.h"

/* The classes that a dataset's attributes name. */
lk_status lk_classes_read(lk_region *region, hid_t dataset, lk_class_names **found, int *count);

/* Compares a new shard's classes with its table's. `columns` are the dataset's names for those. A
 * failure's message reads on from the dataset's name. */
lk_status lk_classes_match(lk_data_table *table, lk_shard *shard, hid_t dataset,
                           const lk_words *columns);

/* Refuses names that nothing relates to the plain numbers of some of the table's shards, or of
 * other data. */
lk_status lk_classes_check_named(const lk_data_table *table, bool others_are_plain);

/* Turns a box of values that were read from the shard into the table's numbers. */
lk_status lk_classes_renumber(const lk_data_table *table, const lk_shard *shard, const lk_box *box,
                              void *values);

#endif
