/* How a table was imported, as KEY=VALUE strings that its dataset and then a checkpoint keep, and
 * importing another CSV file in the same way. */
#ifndef LK_IO_IMPORT_CSV_OPTIONS_H
#define LK_IO_IMPORT_CSV_OPTIONS_H

#include "io/import/importer.h"

/* What an import knows from an earlier one, beyond its flags. */
typedef struct lk_csv_template {
    bool is_recorded; /* otherwise only the names of the columns may be known */
    bool by_name;     /* the header is the line that has the options' `columns` */
    bool has_row_names;
    char delimiter, decimal; /* or 0 */
    int64_t width;           /* of a table without a header, or 0 */
    lk_string_map *text;     /* the columns that held classes without --label */
} lk_csv_template;

struct csv_table;
lk_status lk_csv_record_options(struct csv_table *c, lk_names *recorded);

/* `options` has the source, the destination and the callbacks. If it lists `columns`, they are
 * found by name, and the file may have any others. `recorded` may be empty. */
lk_status lk_import_csv_like(lk_import_options options, lk_names recorded);

#endif
