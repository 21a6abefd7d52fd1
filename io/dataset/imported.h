/* What `lockstep import` notes about a dataset, beside its names, and a job must heed. */
#ifndef LK_IO_DATASET_IMPORTED_H
#define LK_IO_DATASET_IMPORTED_H

#include "io/dataset/table.h"

/* Attributes: the rows of a CSV file that its dataset lacks, in rising order, and an image's bits.
 */
#define LK_SKIPPED_ROWS "skipped rows"
#define LK_IMAGE_DEPTH "image depth"

/* Of a CSV file: how it was read, as io/import/csv_options.h has it; the name of its column of IDs,
 * and each row's ID. A temporary dataset also names the file that it stands for in messages. */
#define LK_IMPORT_OPTIONS "import options"
#define LK_ID_COLUMN "id column"
#define LK_IDS "ids"
#define LK_STANDS_FOR "stands for"

/* Reads all but the IDs into a new shard. A failure's message reads on from the dataset's name. */
lk_status lk_imported_read(lk_data_table *table, lk_shard *shard, hid_t dataset);

/* The ID of each row of all the shards, and their column's name. It leaves both alone if no shard
 * has IDs, and gives "" to the rows of one that has none. */
lk_status lk_imported_list_ids(lk_region *region, const lk_data_table *table, const char **column,
                               lk_names *ids);

/* Fails if rows were skipped between the table's own, which windows would hide. */
lk_status lk_imported_check_no_gaps(const lk_data_table *table);

/* For each row that was skipped, the next one that was not, counted through all the shards. */
lk_status lk_imported_list_gaps(lk_region *region, const lk_data_table *table, int64_t **gaps,
                                int64_t *count);

/* Fails if two tables of one length have each skipped rows, but not the same ones. */
lk_status lk_imported_check_same_gaps(const lk_data_table *a, const lk_data_table *b);

#endif
