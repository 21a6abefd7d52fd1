/* Printing tensors, and choosing the format to save or load one in. */
#include "io/fs/file.h"
#include "io/hdf5/pattern.h"
#include "io/tensors/formats.h"

#include <string.h>

enum { MOST_PRINTED = 1000, SHOWN_AT_AN_END = 3 };

static void print_from(const lk_tensor *x, int axis, int64_t index, FILE *stream)
{
    if (axis == x->shape.rank) {
        lk_print_element(x, index, stream);
        return;
    }
    int64_t size = x->shape.dims[axis];
    fputc('[', stream);
    for (int64_t i = 0; i < size; i++) {
        if (i > 0)
            fprintf(stream, axis + 1 < x->shape.rank ? ",\n%*s" : ",%*s",
                    axis + 1 < x->shape.rank ? axis + 1 : 1, "");
        if (lk_shape_size(&x->shape) > MOST_PRINTED && i == SHOWN_AT_AN_END && size > 2 * i) {
            fputs("...", stream);
            i = size - SHOWN_AT_AN_END - 1;
        } else {
            print_from(x, axis + 1, index * size + i, stream);
        }
    }
    fputc(']', stream);
}

lk_status lk_tensor_print(lk_workspace *w, const lk_tensor *x, FILE *stream)
{
    LK_TRY(lk_workspace_note(w, __func__, stream ? lk_check_values(w, x) : LK_REQUIRE(stream)));
    fprintf(stream, "%s %s\n", lk_dtypes[x->dtype].name, lk_shape_text(x->shape).text);
    if (lk_shape_size(&x->shape) > 0) {
        print_from(x, 0, 0, stream);
        fputc('\n', stream);
    }
    return lk_workspace_note(w, __func__,
                             ferror(stream) ? lk_fail(LK_FAILED, "cannot write") : LK_OK);
}

typedef struct location {
    enum { NPY, JSON, HDF5 } format;
    lk_path file;
    const char *dataset;
} location;

static lk_status locate(const char *path, location *at)
{
    LK_TRY(LK_REQUIRE(path));
    const char *colon = lk_source_separator(path);
    at->format = lk_has_extension(path, ".npy")    ? NPY
                 : lk_has_extension(path, ".json") ? JSON
                                                   : HDF5;
    if (at->format != HDF5)
        return lk_path_format(&at->file, "%s", path);
    if (!colon)
        return lk_fail(LK_INVALID, "'%s' must be FILE.npy, FILE.json or FILE:/dataset", path);
    at->dataset = colon + 1;
    return lk_path_format(&at->file, "%.*s", (int)(colon - path), path);
}

static const lk_tensor *contiguous(lk_workspace *w, const lk_tensor *x)
{
    if (lk_strides_are_contiguous(&x->shape, x->strides))
        return x;
    lk_tensor *copy = lk_handle_allocate(w, x->dtype, x->shape);
    int64_t size = lk_dtypes[x->dtype].size;
    for (int64_t i = 0; copy && i < lk_shape_size(&x->shape); i++)
        memcpy((char *)copy->data + i * size, lk_tensor_element(x, i), size);
    return copy;
}

static lk_status save(const lk_tensor *x, const location *at)
{
    if (at->format == HDF5)
        return lk_hdf5_save(x, at->file.text, at->dataset);
    return lk_write_file(at->file.text, at->format == NPY ? lk_npy_write : lk_json_write, x);
}

lk_status lk_tensor_save(lk_workspace *w, const lk_tensor *x, const char *path)
{
    location at;
    LK_TRY(lk_workspace_note(w, __func__, lk_check_values(w, x)));
    LK_TRY(lk_workspace_note(w, __func__, locate(path, &at)));
    LK_TRY(lk_workspace_enter(w));
    x = contiguous(w, x);
    lk_status status = x ? save(x, &at) : LK_NO_MEMORY;
    lk_workspace_leave(w);
    return lk_workspace_note(w, __func__, status);
}

static lk_status load(lk_workspace *w, const char *path, lk_tensor **x)
{
    location at;
    LK_TRY(w && w->cpu ? locate(path, &at)
                       : lk_fail(LK_INVALID, "the workspace is NULL, or a layer's"));
    return at.format == HDF5 ? lk_hdf5_load(w, at.file.text, at.dataset, x)
                             : (at.format == NPY ? lk_npy_load : lk_json_load)(w, path, x);
}

lk_tensor *lk_tensor_load(lk_workspace *w, const char *path)
{
    lk_tensor *x = NULL;
    return lk_workspace_note(w, __func__, load(w, path, &x)) == LK_OK ? x : NULL;
}
