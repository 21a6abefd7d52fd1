/* A source: the examples of one field, along the first axis of an HDF5 dataset. */
#ifndef LK_IO_SOURCE_H
#define LK_IO_SOURCE_H

#include "core/tensor.h"
#include "core/tree.h"

typedef struct lk_source {
    const char *name; /* FILE:/dataset */
    const char *file;
    lk_dtype dtype; /* examples come in the type that they are stored in */
    lk_shape shape; /* of one example */
    int64_t examples, example_bytes;
    const void *cache; /* all of them, or NULL */
} lk_source;

/* The colon in FILE:/dataset, or NULL. A file's own path may have colons too. */
const char *lk_source_separator(const char *text);

/* Whether the source that `spec` describes is in the file at `path`. */
bool lk_source_reads(const lk_tree *spec, const char *path);

/* `spec` is a field's entry in a split. Texts are kept in `region`. */
lk_status lk_source_open(lk_region *region, lk_tree *spec, lk_source **source);
void lk_source_close(lk_source *source);

/* Reads everything into memory, if that takes at most *budget bytes, and takes them off it. */
lk_status lk_source_cache(lk_source *source, int64_t *budget);
lk_status lk_source_read(lk_source *source, const int64_t *indices, int64_t count, void *examples);

#endif
