/* What `predict` and `eval --per-example` write: HDF5, or by the name's ending CSV or netCDF. It
 * appears only once it is whole, and replaces nothing but an earlier one. */
#ifndef LK_IO_RESULTS_RESULT_FILE_H
#define LK_IO_RESULTS_RESULT_FILE_H

#include "io/dataset/tiling.h"
#include "io/fs/file.h"
#include "lockstep/import.h"

typedef struct lk_result {
    const char *name;
    lk_dtype dtype;
    lk_shape shape;    /* of one example */
    const void *rows;  /* where each write finds its examples */
    lk_names headings; /* optional, for CSV: a name for each value, or one in place of `name` */
    lk_tile_axes tile_axes; /* if what is written are tiles */
} lk_result;

/* The field that the first result predicts, whose form netCDF gives it. */
typedef struct lk_target {
    const lk_source *source; /* NULL if there is none */
    bool is_in_split;        /* it has the results' examples; or else it is the training data */
    bool has_its_units;      /* the result does */
    bool is_of_classes;      /* the result has one more axis, of logits */

    /* If it is not in the split: an input whose windows start `lead` rows before its own, or NULL.
     */
    const lk_source *series;
    int64_t lead;
} lk_target;

/* What it points to must last as long as the file. */
typedef struct lk_results {
    int64_t examples;
    const int64_t *indices; /* as `rows` */
    const lk_result *items;
    int count;

    /* Optional. From them CSV has each example's class and its probability, and a image's file.
     */
    lk_result logits;
    lk_names classes;
    const lk_source *source;    /* whose rows the indices count */
    const lk_data_split *split; /* which has that source, and perhaps one with IDs */
    const lk_tiling *tiling;    /* optional: of that split; each write then brings tiles */
    lk_target target;
} lk_results;

static inline bool lk_is_netcdf_name(const char *path)
{
    return lk_has_extension(path, ".nc") || lk_has_extension(path, ".nc4");
}

/* The shape of all of an example, even if it comes in tiles. */
lk_shape lk_result_shape(const lk_results *results, const lk_result *item);

typedef struct lk_result_file lk_result_file;

/* It must be finished even on failure. */
lk_status lk_result_file_begin(const char *path, const lk_results *results, lk_result_file **file);

/* Appends so many examples. */
lk_status lk_result_file_write(lk_result_file *file, int64_t count);

/* How many examples have NaN in the first result, and the index of the first of them. */
int64_t lk_result_file_count_nan(const lk_result_file *file, int64_t *first);

/* Publishes the file if `status` is LK_OK, and frees it either way. Accepts NULL. */
lk_status lk_result_file_finish(lk_result_file *file, lk_status status);

#endif
