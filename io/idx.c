/* Imports the idx format of MNIST: two zero bytes, a type, a rank, the sizes as 32-bit numbers, and
 * then the elements, all big-endian. zlib reads gzipped and plain files alike. */
#include "lockstep/import.h"

#include "core/memory.h"
#include "io/row_file.h"
#include "io/source.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <zlib.h>

enum { BLOCK_BYTES = 4 << 20 };

typedef struct idx_file {
    const char *path;
    gzFile stream;
    lk_dtype dtype;
    lk_shape shape;
} idx_file;

static lk_status stream_fault(const idx_file *idx, const char *otherwise)
{
    int code = Z_OK;
    gzerror(idx->stream, &code);
    return lk_fail(LK_INVALID, "%s %s%s", idx->path,
                   code == Z_ERRNO        ? "cannot be read: "
                   : code == Z_DATA_ERROR ? "is damaged: its gzip data do not check"
                                          : otherwise,
                   code == Z_ERRNO ? strerror(errno) : "");
}

static bool read_exactly(const idx_file *idx, void *bytes, int64_t size)
{
    return gzfread(bytes, 1, size, idx->stream) == (size_t)size;
}

static lk_status read_header(idx_file *idx)
{
    static const struct {
        unsigned char code;
        lk_dtype dtype;
    } types[] = {{8, LK_U8}, {9, LK_I8}, {11, LK_I16}, {12, LK_I32}, {13, LK_F32}, {14, LK_F64}};
    unsigned char b[4];
    int type = 0;
    bool sound =
        read_exactly(idx, b, sizeof b) && b[0] == 0 && b[1] == 0 && b[3] > 0 && b[3] < LK_MAX_RANK;
    while (sound && type < LK_COUNT(types) && types[type].code != b[2])
        type++;
    if (!sound || type == LK_COUNT(types))
        return stream_fault(idx, "is not an idx file");
    idx->dtype = types[type].dtype;
    idx->shape.rank = b[3];
    for (int axis = 0; axis < idx->shape.rank; axis++) {
        if (!read_exactly(idx, b, sizeof b))
            return stream_fault(idx, "is truncated within its header");
        idx->shape.dims[axis] = (int64_t)b[0] << 24 | b[1] << 16 | b[2] << 8 | b[3];
    }
    lk_shape example = lk_shape_example(&idx->shape);
    if (lk_shape_size(&example) == 0 || lk_shape_size(&example) > INT32_MAX ||
        lk_shape_size(&idx->shape) > LK_MAX_ELEMENTS)
        return lk_fail(LK_INVALID, "%s claims the shape %s, which cannot be", idx->path,
                       lk_shape_text(idx->shape).text);
    return LK_OK;
}

static void to_host_order(unsigned char *bytes, int64_t count, int64_t size)
{
    for (int64_t at = 0; __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && size > 1 && at < count;
         at += size)
        for (int64_t low = at, high = at + size - 1; low < high; low++, high--) {
            unsigned char byte = bytes[low];
            bytes[low] = bytes[high];
            bytes[high] = byte;
        }
}

static lk_status copy_rows(const idx_file *idx, lk_row_file *file, int64_t first,
                           unsigned char *block, int64_t row_bytes)
{
    int64_t rows = idx->shape.dims[0], step = lk_most(1, BLOCK_BYTES / row_bytes);
    for (int64_t row = 0; row < rows; row += step) {
        int64_t count = lk_least(step, rows - row);
        if (!read_exactly(idx, block, count * row_bytes))
            return stream_fault(
                idx, "is truncated: it ends before the last example that its header promises");
        to_host_order(block, count * row_bytes, lk_dtypes[idx->dtype].size);
        LK_TRY(lk_row_file_write(file, 0, first + row, count, block));
    }
    int code = Z_OK;
    bool more = gzgetc(idx->stream) != -1; /* which also checks the gzip trailer */
    gzerror(idx->stream, &code);
    if (more || code != Z_OK)
        return stream_fault(idx, more ? "goes on after the last example that its header promises"
                                      : "is truncated");
    return LK_OK;
}

static lk_status open_all(idx_file *files, const char *const *paths, int count, lk_shape *joined)
{
    for (int i = 0; i < count; i++) {
        files[i] = (idx_file){.path = paths[i], .stream = gzopen(paths[i], "rbe")};
        if (!files[i].stream)
            return lk_fail(LK_INVALID, "cannot open %s: %s", paths[i], strerror(errno));
        LK_TRY(read_header(&files[i]));
        lk_shape ours = lk_shape_example(&files[i].shape),
                 first = lk_shape_example(&files[0].shape);
        if (!lk_shape_equal(&ours, &first) || files[i].dtype != files[0].dtype)
            return lk_fail(LK_INVALID, "%s holds examples of %s %s, but %s holds %s %s", paths[i],
                           lk_dtypes[files[i].dtype].name, lk_shape_text(ours).text, paths[0],
                           lk_dtypes[files[0].dtype].name, lk_shape_text(first).text);
        *joined = lk_shape_batch(joined->dims[0] + files[i].shape.dims[0], &first);
    }
    return LK_OK;
}

static lk_status import(lk_region *region, idx_file *files, const char *const *paths, int count,
                        const char *to, lk_row_file **file)
{
    const char *separator = lk_source_separator(to);
    if (!separator || separator == to || !separator[2])
        return lk_fail(LK_INVALID, "the destination is written FILE:/dataset, not '%s'", to);
    lk_shape shape = {0};
    LK_TRY(open_all(files, paths, count, &shape));
    lk_shape example = lk_shape_example(&shape);
    int64_t row_bytes = lk_shape_size(&example) * lk_dtypes[files[0].dtype].size;
    const char *path = lk_region_format(region, "%.*s", (int)(separator - to), to);
    unsigned char *block = lk_region_alloc(region, lk_most(row_bytes, BLOCK_BYTES), 1);
    if (!path || !block)
        return LK_NO_MEMORY;
    LK_TRY(lk_row_file_begin(path, true, file));
    LK_TRY(lk_row_file_add(*file, separator + 1, files[0].dtype, shape));
    for (int64_t i = 0, first = 0; i < count; first += files[i++].shape.dims[0])
        LK_TRY(copy_rows(&files[i], *file, first, block, row_bytes));
    return LK_OK;
}

lk_status lk_import_idx(const char *const *paths, int count, const char *to)
{
    if (!paths || count < 1 || !to)
        return lk_fail(LK_INVALID, "importing needs a file to read and a destination");
    lk_region region = {0};
    lk_row_file *file = NULL;
    idx_file *files = lk_region_alloc(&region, count, sizeof *files);
    lk_status status = files ? import(&region, files, paths, count, to, &file) : LK_NO_MEMORY;
    for (int i = 0; files && i < count; i++)
        if (files[i].stream)
            gzclose(files[i].stream);
    lk_region_free(&region);
    return lk_row_file_finish(file, status);
}
