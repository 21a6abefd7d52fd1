/* Joins arrays that lie in streams, a block of rows at a time. */
#include "io/import/array_stream.h"

#include <string.h>
#include <unistd.h>

static const char truncated[] =
    "is truncated: it ends before the last example that its header promises";

typedef struct joining {
    lk_importer *im;
    lk_region region;
    lk_header_reader *read_header;
    const char *member;
    lk_stream *streams;
    lk_array_header *headers;
    lk_row_writer writer;
    char *stored; /* a block as it is in its stream */
    int spool;
} joining;

static lk_status open_part(joining *j, int index)
{
    lk_stream *stream = &j->streams[index];
    lk_array_header *header = &j->headers[index];
    LK_TRY(lk_stream_open(&j->region, j->im->paths[index], j->member, stream));
    LK_TRY(j->read_header(stream, header));
    lk_shape example = lk_shape_example(&header->shape);
    if (lk_shape_size(&example) == 0 || lk_shape_size(&example) > INT32_MAX ||
        lk_shape_size(&header->shape) > LK_MAX_ELEMENTS)
        return lk_fail(LK_INVALID, "%s claims the shape %s, which cannot be", stream->name,
                       lk_shape_text(header->shape).text);
    enum { BEST_GZIP_RATIO = 1032 }; /* so a damaged header costs no memory and no disk */
    if (!j->member && stream->size > 0 &&
        lk_shape_size(&header->shape) > BEST_GZIP_RATIO * stream->size)
        return lk_fail(LK_INVALID, "%s %s", stream->name, truncated);
    if (header->shape.rank == 0 && j->im->count > 1)
        header->shape = LK_SHAPE(1);
    return LK_OK;
}

/* Only a pipe stays open, so that there can be any number of files. */
static lk_status measure(joining *j, lk_shape *joined)
{
    const lk_array_header *first = j->headers;
    for (int i = 0; i < j->im->count; i++) {
        const lk_array_header *header = &j->headers[i];
        LK_TRY(open_part(j, i));
        lk_shape ours = lk_shape_example(&header->shape), theirs = lk_shape_example(&first->shape);
        if (!lk_shape_equal(&ours, &theirs) || header->dtype != first->dtype)
            return lk_fail(LK_INVALID, "%s holds examples of %s %s, but %s holds %s %s",
                           j->streams[i].name, lk_dtypes[header->dtype].name,
                           lk_shape_text(ours).text, j->streams->name, lk_dtypes[first->dtype].name,
                           lk_shape_text(theirs).text);
        *joined = i ? lk_shape_batch(joined->dims[0] + header->shape.dims[0], &ours) : first->shape;
        if (j->streams[i].size >= 0)
            lk_stream_close(&j->streams[i]);
    }
    return LK_OK;
}

void lk_swap_bytes(char *bytes, int64_t count, int64_t size)
{
    for (int64_t at = 0; size > 1 && at < count * size; at += size)
        for (int64_t low = at, high = at + size - 1; low < high; low++, high--) {
            char byte = bytes[low];
            bytes[low] = bytes[high];
            bytes[high] = byte;
        }
}

/* A column-major array has each row strewn all over it, so it goes through a file that can seek. */
static lk_status fill_spool(joining *j, lk_stream *stream, int64_t bytes)
{
    int64_t room = j->writer.room * j->writer.row_bytes;
    lk_path directory = lk_path_directory(j->im->file_name);
    if (j->spool < 0)
        LK_TRY(lk_open_nameless(directory.text, &j->spool));
    for (int64_t at = 0; at < bytes; at += room) {
        LK_TRY(lk_stream_read_all(stream, j->stored, lk_imin(room, bytes - at), truncated));
        LK_TRY(lk_write_at(j->spool, at, j->stored, lk_imin(room, bytes - at), j->im->file_name));
    }
    return LK_OK;
}

static lk_status read_from_spool(joining *j, const lk_array_header *h, int64_t first, int64_t rows)
{
    lk_shape example = lk_shape_example(&h->shape);
    int64_t size = lk_dtypes[h->dtype].size, width = lk_shape_size(&example);
    char *column = lk_writer_next(&j->writer);
    for (int64_t stored = 0; stored < width; stored++) {
        int64_t index = 0; /* the same indices, taken in the other order */
        for (int64_t axis = 0, rest = stored; axis < example.rank; rest /= example.dims[axis++])
            index = index * example.dims[axis] + rest % example.dims[axis];
        LK_TRY(lk_read_at(j->spool, (stored * h->shape.dims[0] + first) * size, column, rows * size,
                          j->im->file_name));
        for (int64_t row = 0; row < rows; row++)
            memcpy(j->stored + (row * width + index) * size, column + row * size, size);
    }
    return LK_OK;
}

static lk_status copy_part(joining *j, int index)
{
    lk_stream *stream = &j->streams[index];
    const lk_array_header *h = &j->headers[index];
    lk_row_writer *w = &j->writer;
    if (stream->size >= 0)
        LK_TRY(open_part(j, index));
    lk_shape example = lk_shape_example(&h->shape);
    int64_t size = lk_dtypes[h->dtype].size, rows = h->shape.rank ? h->shape.dims[0] : 1, more = 0;
    bool is_transposed = h->is_column_major && h->shape.rank > 1;
    if (is_transposed)
        LK_TRY(fill_spool(j, stream, lk_shape_size(&h->shape) * size));
    for (int64_t row = 0, count = 0; row < rows; row += count) {
        count = lk_imin(rows - row, w->room - w->pending);
        int64_t elements = count * lk_shape_size(&example);
        LK_TRY(is_transposed ? read_from_spool(j, h, row, count)
                             : lk_stream_read_all(stream, j->stored, elements * size, truncated));
        if (h->is_big_endian != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__))
            lk_swap_bytes(j->stored, elements, size);
        memcpy(lk_writer_next(w), j->stored, elements * size);
        for (int64_t i = 0; h->dtype == LK_F16 && i < elements; i++)
            ((float *)lk_writer_next(w))[i] = (float)lk_read_element(j->stored, LK_F16, i);
        LK_TRY(lk_writer_advance(w, count));
        LK_TRY(lk_import_progress(j->im, w->written, w->rows));
    }
    LK_TRY(lk_stream_read(stream, &(char){0}, 1, &more)); /* which also checks a checksum */
    lk_stream_close(stream);
    return more ? lk_fail(LK_INVALID, "%s goes on after the last example that its header promises",
                          stream->name)
                : LK_OK;
}

static lk_status join(joining *j, const char *name)
{
    lk_shape shape = {0};
    LK_TRY(measure(j, &shape));
    lk_dtype dtype = j->headers->dtype == LK_F16 ? LK_F32 : j->headers->dtype;
    LK_TRY(lk_import_add(j->im, &j->region, name, dtype, shape, &j->writer));
    if (!(j->stored = lk_region_alloc(&j->region, j->writer.rows ? j->writer.room : 0,
                                      j->writer.row_bytes)))
        return LK_NO_MEMORY;
    for (int i = 0; i < j->im->count; i++)
        LK_TRY(copy_part(j, i));
    return LK_OK;
}

lk_status lk_import_join(lk_importer *im, lk_header_reader *read_header, const char *member,
                         const char *name)
{
    joining j = {im, .read_header = read_header, .member = member, .spool = -1};
    j.streams = lk_region_alloc(&j.region, im->count, sizeof *j.streams);
    j.headers = lk_region_alloc(&j.region, im->count, sizeof *j.headers);
    lk_status status = j.streams && j.headers ? join(&j, name) : LK_NO_MEMORY;
    for (int i = 0; j.streams && i < im->count; i++)
        lk_stream_close(&j.streams[i]);
    if (j.spool >= 0)
        close(j.spool);
    lk_region_free(&j.region);
    return status;
}
