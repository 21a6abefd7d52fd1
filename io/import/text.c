/* Text: each byte is a token. A gzipped file does not tell its length, so each is read twice. */
#include "io/import/importer.h"

static lk_status count_bytes(lk_stream *stream, char *block, int64_t *size)
{
    for (int64_t got = 1; got > 0; *size += got)
        LK_TRY(lk_stream_read(stream, block, LK_IMPORT_BLOCK_BYTES, &got));
    return LK_OK;
}

static lk_status copy_bytes(const lk_importer *im, lk_stream *stream, int64_t size,
                            lk_row_writer *w)
{
    for (int64_t done = 0, count = 0; done < size; done += count) {
        count = lk_imin(size - done, w->room - w->pending);
        LK_TRY(lk_stream_read_all(stream, lk_writer_next(w), count, "changed while it was read"));
        LK_TRY(lk_writer_advance(w, count));
        LK_TRY(lk_import_progress(im, w->written, w->rows));
    }
    return LK_OK;
}

lk_status lk_import_text(lk_importer *im)
{
    int64_t *sizes = lk_region_alloc(&im->region, im->count, sizeof *sizes), total = 0;
    char *block = lk_region_alloc(&im->region, LK_IMPORT_BLOCK_BYTES, 1);
    lk_status status = sizes && block ? LK_OK : LK_NO_MEMORY;
    lk_row_writer writer;
    lk_stream stream;
    lk_import_begin_stage(im, 1);
    for (int i = 0; status == LK_OK && i < im->count; total += sizes[i++]) {
        status = lk_stream_open_file(im->paths[i], &stream);
        status = status == LK_OK ? count_bytes(&stream, block, &sizes[i]) : status;
        lk_stream_close(&stream);
    }
    LK_TRY(status);
    if (total == 0)
        return lk_fail(LK_INVALID, "%s is empty", *im->paths);
    LK_TRY(lk_import_add(im, &im->region, NULL, LK_U8, LK_SHAPE(total), &writer));
    for (int i = 0; status == LK_OK && i < im->count; i++) {
        status = lk_stream_open_file(im->paths[i], &stream);
        status = status == LK_OK ? copy_bytes(im, &stream, sizes[i], &writer) : status;
        lk_stream_close(&stream);
    }
    return status;
}
