/* Text: each byte is a token. A gzipped file does not tell its length, so each is read twice. */
#include "io/import/importer.h"

static lk_status count_bytes(const char *path, char *block, int64_t *size)
{
    lk_scoped_stream stream = {0};
    LK_TRY(lk_stream_open_file(path, &stream));
    for (int64_t got = 1; got > 0; *size += got)
        LK_TRY(lk_stream_read(&stream, block, LK_IMPORT_BLOCK_BYTES, &got));
    return LK_OK;
}

static lk_status copy_bytes(const lk_importer *im, const char *path, int64_t size, lk_row_writer *w)
{
    lk_scoped_stream stream = {0};
    LK_TRY(lk_stream_open_file(path, &stream));
    for (int64_t done = 0, count = 0; done < size; done += count) {
        count = lk_imin(size - done, w->room - w->pending);
        LK_TRY(lk_stream_read_all(&stream, lk_writer_next(w), count, "changed while it was read"));
        LK_TRY(lk_writer_advance(w, count));
        LK_TRY(lk_import_progress(im, w->written, w->rows));
    }
    return LK_OK;
}

lk_status lk_import_text(lk_importer *im)
{
    int64_t *sizes = lk_region_alloc(&im->region, im->count, sizeof *sizes), total = 0;
    char *block = lk_region_alloc(&im->region, LK_IMPORT_BLOCK_BYTES, 1);
    if (!sizes || !block)
        return LK_NO_MEMORY;
    lk_import_begin_stage(im, 1);
    for (int i = 0; i < im->count; total += sizes[i++])
        LK_TRY(count_bytes(im->paths[i], block, &sizes[i]));
    if (total == 0)
        return lk_fail(LK_INVALID, "%s is empty", *im->paths);
    lk_row_writer writer;
    LK_TRY(lk_import_add(im, &im->region, NULL, LK_U8, LK_SHAPE(total), &writer));
    for (int i = 0; i < im->count; i++)
        LK_TRY(copy_bytes(im, im->paths[i], sizes[i], &writer));
    return LK_OK;
}
