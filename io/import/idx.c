/* The idx format of MNIST: two zero bytes, a type, a rank, the sizes as 32-bit numbers, and then
 * the elements, all big-endian. */
#include "io/import/array_stream.h"

static lk_status read_header(lk_stream *stream, lk_array_header *header)
{
    static const char foreign[] = "is not an idx file";
    static const struct {
        unsigned char code;
        lk_dtype dtype;
    } types[] = {{8, LK_U8}, {9, LK_I8}, {11, LK_I16}, {12, LK_I32}, {13, LK_F32}, {14, LK_F64}};
    unsigned char b[4];
    int type = 0;
    LK_TRY(lk_stream_read_all(stream, b, sizeof b, foreign));
    while (type < LK_COUNT(types) && types[type].code != b[2])
        type++;
    if (b[0] || b[1] || type == LK_COUNT(types) || b[3] == 0 || b[3] >= LK_MAX_RANK)
        return lk_fail(LK_INVALID, "%s %s", stream->name, foreign);
    *header = (lk_array_header){types[type].dtype, .shape.rank = b[3], .is_big_endian = true};
    for (int axis = 0; axis < header->shape.rank; axis++) {
        LK_TRY(lk_stream_read_all(stream, b, sizeof b, "is truncated within its header"));
        header->shape.dims[axis] = (int64_t)b[0] << 24 | b[1] << 16 | b[2] << 8 | b[3];
    }
    return LK_OK;
}

lk_status lk_import_idx(lk_importer *im)
{
    lk_import_begin_stage(im, 1);
    return lk_import_join(im, read_header, NULL, NULL);
}
