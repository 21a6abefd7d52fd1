/* What the formats of `lockstep import` have in common. */
#ifndef LK_IO_IMPORT_IMPORTER_H
#define LK_IO_IMPORT_IMPORTER_H

#include "core/base/warning.h"
#include "io/hdf5/row_file.h"
#include "io/import/stream.h"

enum { LK_IMPORT_BLOCK_BYTES = 4 << 20 };

typedef struct lk_importer {
    const lk_import_options *options;
    const char *const *paths;
    int count;
    const struct lk_csv_template *like; /* optional */
    lk_region region;
    const char *file_name, *path;
    lk_row_file *file;
    bool has_waited;
    double stage_start, stage_fraction; /* of the whole work */
} lk_importer;

lk_status lk_import_idx(lk_importer *im);
lk_status lk_import_npy(lk_importer *im);
lk_status lk_import_csv(lk_importer *im);
lk_status lk_import_text(lk_importer *im);
lk_status lk_import_images(lk_importer *im);

lk_status lk_import_run(const lk_import_options *options, const struct lk_csv_template *like,
                        lk_status (*import)(lk_importer *));

/* A warning, and a report of progress. */
#define lk_import_warn(im, ...) \
    lk_report_line((im)->options->notice, (im)->options->context, __VA_ARGS__)
#define lk_import_inform(im, ...) \
    lk_report_line((im)->options->inform, (im)->options->context, __VA_ARGS__)

/* The next stage takes this fraction of the whole work. Progress is the fraction done of the stage.
 */
void lk_import_begin_stage(lk_importer *im, double fraction);
lk_status lk_import_progress(const lk_importer *im, int64_t done, int64_t total);

/* Gathers rows into blocks, and appends them to a new dataset. */
typedef struct lk_row_writer {
    lk_row_file *file;
    int dataset;
    int64_t rows, row_bytes;
    char *block;
    int64_t room, written, pending; /* in rows */
} lk_row_writer;

/* The dataset is the destination itself if `name` is NULL, and otherwise lies in that group. */
lk_status lk_import_path(const lk_importer *im, const char *name, lk_path *path);

/* Refuses a dataset that exists, or removes it under --replace. Adding one does this too, but a
 * format calls it early if the old dataset's classes must not count. */
lk_status lk_import_make_room(lk_importer *im, const char *name);
lk_status lk_import_add(lk_importer *im, lk_region *region, const char *name, lk_dtype dtype,
                        lk_shape shape, lk_row_writer *writer);

/* There is room for `room - pending` rows at the first one's address. */
char *lk_writer_next(const lk_row_writer *writer);
lk_status lk_writer_advance(lk_row_writer *writer, int64_t rows);

/* Gives sorted `classes` the numbers that they have in an attribute of this name anywhere in the
 * destination, so that a test set agrees with its training set. New ones follow. A class may be
 * given twice. */
lk_status lk_import_number_classes(lk_importer *im, const char *attribute, const lk_names *classes,
                                   lk_names *numbered, lk_string_map **numbers);

#endif
