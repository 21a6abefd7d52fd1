/* Reads a file, gzipped or not, or a member of a zip archive. */
#ifndef LK_IO_IMPORT_STREAM_H
#define LK_IO_IMPORT_STREAM_H

#include "io/fs/file.h"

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
/* The type of a local stream that is closed when it goes out of scope. */
#define lk_scoped_stream __attribute__((cleanup(lk_stream_close))) lk_stream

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

#endif
