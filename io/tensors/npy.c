/* NumPy's format, whose strings are UTF-32, padded with zeros to one length. */
#include "io/import/array_stream.h"
#include "io/tensors/formats.h"

#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* `to` is zeroed, and has `size` bytes. */
static bool recode(const char *target, void *to, size_t size, const char *source, const void *from,
                   size_t length)
{
    iconv_t converter = iconv_open(target, source);
    if ((intptr_t)converter == -1)
        return false;
    bool done = iconv(converter, (char **)&from, &length, (char **)&to, &size) != (size_t)-1;
    iconv_close(converter);
    return done;
}

static void write_header(const lk_tensor *x, char kind, int64_t size, FILE *file)
{
    char dict[512];
    int length =
        snprintf(dict, sizeof dict,
                 "{'descr': '<%c%" PRId64 "', 'fortran_order': False, 'shape': (", kind, size);
    for (int axis = 0; axis < x->shape.rank; axis++)
        length +=
            snprintf(dict + length, sizeof dict - length, "%" PRId64 ",", x->shape.dims[axis]);
    int padded = (int)lk_round_up(10 + length + 3, 64) - 10;
    fprintf(file, "\x93NUMPY%c%c%c%c%s%-*s\n", 1, 0, padded & 0xFF, padded >> 8, dict,
            padded - length - 1, ")}");
}

static lk_status write_strings(const lk_tensor *x, FILE *file)
{
    const char *const *strings = x->data;
    int64_t count = lk_shape_size(&x->shape), longest = 1;
    for (int64_t i = 0; i < count; i++)
        longest = lk_imax(longest, strings[i] ? (int64_t)strlen(strings[i]) : 0);
    write_header(x, 'U', longest, file);
    void *wide = lk_alloc(longest, 4);
    lk_status status = wide ? LK_OK : LK_NO_MEMORY;
    for (int64_t i = 0; i < count && status == LK_OK; i++) {
        memset(wide, 0, 4 * longest);
        if (strings[i] &&
            !recode("UTF-32LE", wide, 4 * longest, "UTF-8", strings[i], strlen(strings[i])))
            status = lk_fail(LK_INVALID, "string %" PRId64 " is not UTF-8", i);
        fwrite(wide, 4, longest, file);
    }
    free(wide);
    return status;
}

lk_status lk_npy_write(FILE *file, const void *tensor)
{
    const lk_tensor *x = tensor;
    if (x->dtype == LK_BF16)
        return lk_fail(LK_INVALID, "NumPy has no bf16; cast to f32 first");
    if (x->dtype == LK_UTF8)
        return write_strings(x, file);
    write_header(x, *lk_dtypes[x->dtype].name, lk_dtypes[x->dtype].size, file);
    fwrite(x->data, 1, lk_tensor_bytes(x), file);
    return LK_OK;
}

static lk_status read_strings(lk_workspace *w, lk_stream *stream, const lk_array_header *header,
                              lk_tensor *x)
{
    int64_t bytes = 4 * header->characters;
    void *wide = lk_workspace_alloc(w, bytes);
    for (int64_t i = 0; i < lk_shape_size(&x->shape); i++) {
        char *string = ((char **)x->data)[i] = lk_workspace_alloc(w, bytes + 1);
        if (!wide || !string)
            return LK_NO_MEMORY;
        LK_TRY(lk_stream_read_all(stream, wide, bytes, "is truncated"));
        if (!recode("UTF-8", memset(string, 0, bytes + 1), bytes,
                    header->is_big_endian ? "UTF-32BE" : "UTF-32LE", wide, bytes))
            return lk_fail(LK_INVALID, "%s: string %" PRId64 " is not Unicode", stream->name, i);
    }
    return LK_OK;
}

lk_status lk_npy_load(lk_workspace *w, const char *path, lk_tensor **x)
{
    lk_scoped_stream stream = {0};
    lk_array_header header;
    LK_TRY(lk_stream_open(NULL, path, NULL, &stream));
    LK_TRY(lk_npy_read_header(&stream, &header));
    LK_TRY(lk_check_form(header.dtype, &header.shape));
    if (!(*x = lk_handle_allocate(w, header.dtype, header.shape)))
        return LK_NO_MEMORY;
    LK_TRY(header.dtype == LK_UTF8
               ? read_strings(w, &stream, &header, *x)
               : lk_stream_read_all(&stream, (*x)->data, lk_tensor_bytes(*x), "is truncated"));
    if (header.is_big_endian && header.dtype != LK_UTF8)
        lk_swap_bytes((*x)->data, lk_shape_size(&header.shape), lk_dtypes[header.dtype].size);
    if (header.is_column_major)
        *x = lk_tensor_wrap(w, (*x)->data, header.dtype, header.shape, LK_FORTRAN_ORDER);
    return *x ? LK_OK : LK_NO_MEMORY;
}
