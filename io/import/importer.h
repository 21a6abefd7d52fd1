/* What the formats of `lockstep import` have in common. */
#ifndef LK_IO_IMPORT_IMPORTER_H
#define LK_IO_IMPORT_IMPORTER_H

#include "core/base/warning.h"
#include "io/fs/file.h"
#include "io/fs/strings.h"
#include "io/hdf5/row_file.h"
#include "lockstep/import.h"

enum { LK_IMPORT_BLOCK_BYTES = 4 << 20 };

typedef struct lk_importer {
    const lk_import_options *options;
    const char *const *paths;
    int count;
    lk_region region;
    const char *file_name, *path;
    lk_row_file *file;
    bool has_waited;
    int datasets;
    double stage_start, stage_share; /* of the whole work */
} lk_importer;

lk_status lk_import_idx(lk_importer *im);
lk_status lk_import_npy(lk_importer *im);
lk_status lk_import_csv(lk_importer *im);
lk_status lk_import_text(lk_importer *im);
lk_status lk_import_images(lk_importer *im);

/* A warning, and a report of progress. */
#define lk_import_warn(im, ...) \
    lk_report_line((im)->options->notice, (im)->options->context, __VA_ARGS__)
#define lk_import_inform(im, ...) ((im)->options->quiet ? (void)0 : lk_import_warn(im, __VA_ARGS__))

/* The next stage takes this share of the whole work. Progress is the share done of the stage. */
void lk_import_begin_stage(lk_importer *im, double share);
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
lk_status lk_import_add(lk_importer *im, lk_region *region, const char *name, lk_dtype dtype,
                        lk_shape shape, lk_row_writer *writer);

/* There is room for `room - pending` rows at the first one's address. */
char *lk_writer_next(const lk_row_writer *writer);
lk_status lk_writer_advance(lk_row_writer *writer, int64_t rows);

/* Gives sorted `classes` the numbers that they have in an attribute of this name anywhere in the
 * destination, so that a test set agrees with its training set. New ones follow. */
lk_status lk_import_number_classes(lk_importer *im, const char *attribute, const lk_names *classes,
                                   lk_names *numbered, int64_t **numbers);

/* io/import/stream.c: a file, gzipped or not, or a member of a zip archive. */
typedef struct lk_stream {
    const char *name;
    struct gzFile_s *file;
    struct zip *archive;
    struct zip_file *member;
    int64_t size; /* on the disk; -1 for a pipe */
} lk_stream;

/* `member` may be NULL. Closing accepts a stream that has failed to open, or is closed. */
lk_status lk_stream_open(lk_region *region, const char *path, const char *member,
                         lk_stream *stream);
void lk_stream_close(lk_stream *stream);

/* For formats that are read twice. */
lk_status lk_stream_open_file(const char *path, lk_stream *stream);

/* Gives fewer bytes only at the end. */
lk_status lk_stream_read(lk_stream *stream, void *bytes, int64_t size, int64_t *got);

/* Fails with the stream's name and `otherwise` if it ends early. */
lk_status lk_stream_read_all(lk_stream *stream, void *bytes, int64_t size, const char *otherwise);

/* How far the file on the disk has been read. */
int64_t lk_stream_offset(const lk_stream *stream);

/* None if the file is no zip archive. */
lk_status lk_stream_list_members(lk_region *region, const char *path, lk_names *members);

/* io/import/join.c: streams that each hold a header and then one array. */
typedef struct lk_array_header {
    lk_dtype dtype;
    lk_shape shape;
    bool is_big_endian, is_column_major;
    int64_t characters; /* of each string */
} lk_array_header;

/* Reverses the byte order of `count` elements of `size` bytes. */
void lk_swap_bytes(char *bytes, int64_t count, int64_t size);

/* io/import/npy.c. It alone gives strings. */
lk_status lk_npy_read_header(lk_stream *stream, lk_array_header *header);

typedef lk_status lk_header_reader(lk_stream *stream, lk_array_header *header);

/* Joins the sources, or one member of each, into the dataset `name`. */
lk_status lk_import_join(lk_importer *im, lk_header_reader *read_header, const char *member,
                         const char *name);

#endif
