/* A source: the examples of one field, which are rows or windows of rows of an HDF5 dataset. */
#ifndef LK_IO_SOURCE_H
#define LK_IO_SOURCE_H

#include "core/options.h"
#include "core/tensor.h"

typedef struct lk_source {
    const char *name; /* FILE:/dataset */
    const char *file;
    lk_dtype dtype; /* examples come in the type that they are stored in */
    lk_shape shape; /* of one example */
    int64_t examples, example_bytes;

    bool windowed;
    int64_t window, stride, shift; /* in rows; 1, 1 and 0 unless it is windowed */
    int64_t rows, row_bytes;
    const char *cache; /* all rows, or NULL */
} lk_source;

static inline int64_t lk_source_first_row(const lk_source *source, int64_t example)
{
    return example * source->stride + source->shift;
}

extern const lk_option lk_source_options[];

/* The colon in FILE:/dataset, or NULL. A file's own path may have colons too. */
const char *lk_source_separator(const char *text);

/* Whether the source that `spec` describes is in the file at `path`. */
bool lk_source_reads(const lk_tree *spec, const char *path);

/* The first key in which two specs cut different windows, or NULL. */
const char *lk_source_changed_key(const lk_tree *before, const lk_tree *now);

/* `spec` is a field's entry in a split. Texts are kept in `region`. */
lk_status lk_source_open(lk_region *region, lk_tree *spec, lk_source **source);
void lk_source_close(lk_source *source);

/* Reads everything into memory, if that takes at most *budget bytes, and takes them off it. */
lk_status lk_source_cache(lk_source *source, int64_t *budget);
lk_status lk_source_read(lk_source *source, const int64_t *indices, int64_t count, void *examples);

#endif
