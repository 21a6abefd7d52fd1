#include "io/weights/safetensors.h"

#include "io/fs/file.h"
#include "io/json/put.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100000000 /* by the format's rules */ };

static const char order_entry[] = "\"flatten_order\":\"channels_last\"";

static const char *const type_names[LK_DTYPE_COUNT] = {
    [LK_F64] = "F64", [LK_F32] = "F32", [LK_F16] = "F16", [LK_BF16] = "BF16"};

bool lk_is_safetensors(const char *start, size_t size)
{
    return size > LENGTH_BYTES && memcmp(start + 4, "\0\0\0\0{", 5) == 0;
}

static lk_status truncated(const lk_safetensors *file, int64_t size, int64_t needed)
{
    return lk_fail(LK_INVALID,
                   "%s is truncated: it has %" PRId64 " bytes, but needs at least %" PRId64
                   "; if it was downloaded, try again",
                   file->path, size, needed);
}

static lk_status read_header(lk_safetensors *file, int64_t size)
{
    uint64_t length = 0;
    LK_TRY(lk_read_at(file->descriptor, 0, &length, LENGTH_BYTES, file->path));
    length = le64toh(length);
    if (length > LONGEST_HEADER)
        return lk_fail(LK_INVALID, "%s is damaged: it claims a header of %" PRIu64 " bytes",
                       file->path, length);
    file->data_start = LENGTH_BYTES + (int64_t)length;
    if (file->data_start > size)
        return truncated(file, size, file->data_start);
    char *header = lk_region_alloc(&file->region, length + 1, 1);
    if (!header)
        return LK_NO_MEMORY;
    LK_TRY(lk_read_at(file->descriptor, LENGTH_BYTES, header, (int64_t)length, file->path));
    file->is_channels_last = strstr(header, order_entry);
    return lk_safetensors_parse(file, header, (int64_t)length);
}

static lk_status check_tensor(const lk_safetensors *file, lk_safetensor *t)
{
    int type = 0;
    while (type < LK_DTYPE_COUNT && !(type_names[type] && strcmp(type_names[type], t->type) == 0))
        type++;
    t->is_readable &= type < LK_DTYPE_COUNT;
    t->dtype = t->is_readable ? (lk_dtype)type : LK_U8;
    if (t->end < t->begin ||
        (t->is_readable && t->end - t->begin != t->elements * lk_dtypes[t->dtype].size))
        return lk_fail(
            LK_INVALID,
            "%s is damaged: the offsets %" PRId64 " to %" PRId64 " of %s do not fit %s %s",
            file->path, t->begin, t->end, t->name, t->type, lk_shape_text(t->shape).text);
    return LK_OK;
}

static int by_place(const void *a, const void *b)
{
    const lk_safetensor *x = a, *y = b;
    int64_t order = x->begin != y->begin ? x->begin - y->begin : x->end - y->end;
    return (order > 0) - (order < 0);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const lk_safetensor *)a)->name, ((const lk_safetensor *)b)->name);
}

static void sort_tensors(lk_safetensors *file, int (*order)(const void *, const void *))
{
    if (file->count > 0)
        qsort(file->tensors, file->count, sizeof *file->tensors, order);
}

/* Each byte after the header belongs to exactly one tensor. */
static lk_status check_layout(lk_safetensors *file, int64_t size)
{
    int64_t used = 0;
    sort_tensors(file, by_place);
    for (int i = 0; i < file->count; i++) {
        lk_safetensor *t = &file->tensors[i];
        LK_TRY(check_tensor(file, t));
        if (t->begin < used)
            return lk_fail(LK_INVALID, "%s is damaged: %s overlaps %s", file->path, t->name,
                           t[-1].name);
        if (t->begin > used)
            return lk_fail(LK_INVALID,
                           "%s is damaged: %s has the offset %" PRId64
                           ", but the tensors before it end at %" PRId64,
                           file->path, t->name, t->begin, used);
        used = t->end;
    }
    int64_t spare = size - file->data_start - used;
    if (spare < 0)
        return truncated(file, size, size - spare);
    return spare ? lk_fail(LK_INVALID, "%s is damaged: %" PRId64 " bytes follow its last tensor",
                           file->path, spare)
                 : LK_OK;
}

lk_status lk_safetensors_open(const char *path, lk_safetensors *file)
{
    struct stat status;
    *file = (lk_safetensors){.descriptor = open(path, O_RDONLY | O_CLOEXEC)};
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0)
        return lk_fail(LK_INVALID, "cannot open %s: %s", path, strerror(errno));
    if (!(file->path = lk_region_format(&file->region, "%s", path)))
        return LK_NO_MEMORY;
    LK_TRY(read_header(file, status.st_size));
    LK_TRY(check_layout(file, status.st_size));
    sort_tensors(file, by_name);
    for (int i = 1; i < file->count; i++)
        if (by_name(&file->tensors[i - 1], &file->tensors[i]) == 0)
            return lk_fail(LK_INVALID, "%s is damaged: it has two tensors called %s", path,
                           file->tensors[i].name);
    return LK_OK;
}

void lk_safetensors_close(lk_safetensors *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    lk_region_free(&file->region);
}

const lk_safetensor *lk_safetensors_find(const lk_safetensors *file, const char *name)
{
    const lk_safetensor *found = file->count
                                     ? bsearch(&(lk_safetensor){.name = name}, file->tensors,
                                               file->count, sizeof *found, by_name)
                                     : NULL;
    return found && found->is_readable ? found : NULL;
}

static void convert(const void *from, lk_dtype dtype, int64_t count, const lk_tensor *to,
                    int64_t first)
{
    for (int64_t i = 0; i < count; i++)
        if (to->dtype == LK_F64)
            ((double *)to->data)[first + i] = lk_read_element(from, dtype, i);
        else
            ((float *)to->data)[first + i] = (float)lk_read_element(from, dtype, i);
}

lk_status lk_safetensors_read(const lk_safetensors *file, const lk_safetensor *stored,
                              const lk_tensor *array)
{
    enum { PIECE = 1 << 17 }; /* elements */
    if (!lk_shape_equal(&stored->shape, &array->shape))
        return lk_fail(LK_INVALID, "%s: %s has shape %s, but the model needs %s", file->path,
                       stored->name, lk_shape_text(stored->shape).text,
                       lk_shape_text(array->shape).text);
    int64_t start = file->data_start + stored->begin, size = lk_dtypes[stored->dtype].size;
    if (stored->dtype == array->dtype)
        return lk_read_at(file->descriptor, start, array->data, stored->elements * size,
                          file->path);
    void *piece = lk_alloc(lk_imin(PIECE, stored->elements), size);
    lk_status status = piece ? LK_OK : LK_NO_MEMORY;
    for (int64_t done = 0; status == LK_OK && done < stored->elements; done += PIECE) {
        int64_t count = lk_imin(PIECE, stored->elements - done);
        status = lk_read_at(file->descriptor, start + done * size, piece, count * size, file->path);
        convert(piece, stored->dtype, count, array, done);
    }
    free(piece);
    return status;
}

static bool is_wide(const lk_named_array *a)
{
    return a->array.dtype == LK_F64;
}

/* The tensors start on a multiple of 8 and the f64 ones come first, so that a reader can map them.
 */
static void print_header(const lk_named_array *arrays, int count, bool is_channels_last,
                         FILE *stream)
{
    int64_t wide = 0, narrow = 0;
    for (int i = 0; i < count; i++)
        narrow += is_wide(&arrays[i]) ? lk_tensor_bytes(&arrays[i].array) : 0;
    fputs("{\"__metadata__\":{\"format\":\"pt\"", stream); /* transformers asks for that */
    if (is_channels_last)
        fprintf(stream, ",%s", order_entry);
    fputc('}', stream);
    for (const lk_named_array *a = arrays; a != arrays + count; a++) {
        int64_t *offset = is_wide(a) ? &wide : &narrow, end = *offset + lk_tensor_bytes(&a->array);
        lk_json_put_text(stream, ",", a->name);
        fprintf(stream,
                ":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%" PRId64 ",%" PRId64 "]}",
                type_names[a->array.dtype], lk_shape_text(a->array.shape).text, *offset, end);
        *offset = end;
    }
    fputc('}', stream);
    fprintf(stream, "%*s", (int)(-ftell(stream) & 7), "");
}

static lk_status write_header(const lk_atomic_file *draft, const lk_named_array *arrays, int count,
                              bool is_channels_last)
{
    char *header = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&header, &size);
    if (stream)
        print_header(arrays, count, is_channels_last, stream);
    bool printed = stream && !ferror(stream);
    printed &= stream && fclose(stream) == 0 && header;
    lk_status status =
        printed ? lk_atomic_file_write(draft, &(uint64_t){htole64(size)}, LENGTH_BYTES)
                : lk_fail(LK_NO_MEMORY, "out of memory: cannot begin %s", draft->final.text);
    if (status == LK_OK)
        status = lk_atomic_file_write(draft, header, size);
    free(header);
    return status;
}

lk_status lk_safetensors_save(const char *path, const lk_named_array *arrays, int count,
                              bool is_channels_last)
{
    lk_atomic_file draft;
    LK_TRY(lk_atomic_file_begin(&draft, path));
    lk_status status = write_header(&draft, arrays, count, is_channels_last);
    for (int wide = 1; wide >= 0; wide--)
        for (const lk_named_array *a = arrays; status == LK_OK && a != arrays + count; a++)
            if (is_wide(a) == wide)
                status = lk_atomic_file_write(&draft, a->array.data, lk_tensor_bytes(&a->array));
    return lk_atomic_file_finish(&draft, status);
}
