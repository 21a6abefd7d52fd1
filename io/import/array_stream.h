/* Streams that each hold a header and then one array, as idx and npy files do. */
#ifndef LK_IO_IMPORT_ARRAY_STREAM_H
#define LK_IO_IMPORT_ARRAY_STREAM_H

#include "io/import/importer.h"

typedef struct lk_array_header {
    lk_dtype dtype;
    lk_shape shape;
    bool is_big_endian, is_column_major;
    int64_t characters; /* of each string */
} lk_array_header;

/* Reverses the byte order of `count` elements of `size` bytes. */
void lk_swap_bytes(char *bytes, int64_t count, int64_t size);

/* Unlike other headers, this one may describe strings. */
lk_status lk_npy_read_header(lk_stream *stream, lk_array_header *header);

typedef lk_status lk_header_reader(lk_stream *stream, lk_array_header *header);

/* Joins the sources, or one member of each, into the dataset `name`. */
lk_status lk_import_join(lk_importer *im, lk_header_reader *read_header, const char *member,
                         const char *name);

#endif
