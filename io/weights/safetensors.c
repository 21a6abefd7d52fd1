#include "io/weights/safetensors.h"

#include "io/dataset/source_keys.h"
#include "io/fs/file.h"
#include "io/hdf5/file_kind.h"
#include "io/job/yaml.h"
#include "io/json/json.h"
#include "io/weights/safetensors_index.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100000000 /* by the format's rules */ };

static const char *const type_names[LK_DTYPE_COUNT] = {
    [LK_F64] = "F64", [LK_F32] = "F32", [LK_F16] = "F16", [LK_BF16] = "BF16"};

static lk_status truncated(const lk_safetensors *file, int64_t size, int64_t needed)
{
    return lk_fail(LK_INVALID,
                   "%s is truncated: it has %" PRId64 " bytes, but needs at least %" PRId64
                   "; if it was downloaded, try again",
                   file->path, size, needed);
}

static bool read_size(const json_t *value, int64_t *size)
{
    *size = json_integer_value(value);
    return json_is_integer(value) && *size >= 0 && *size < INT64_MAX / 8;
}

/* "fc.bias": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} */
static lk_status add_tensor(lk_safetensors *file, const char *name, json_t *entry)
{
    lk_safetensor *t = &file->tensors[file->count++];
    json_t *dims = NULL, *begin = NULL, *end = NULL;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{ss so s[oo!]}", "dtype", &t->type, "shape", &dims,
                       "data_offsets", &begin, &end) != 0)
        return lk_fail(LK_INVALID,
                       "%s is damaged: %s needs a dtype, a shape and two data_offsets: %s",
                       file->path, name, error.text);
    bool is_valid = json_is_array(dims) && read_size(begin, &t->begin) && read_size(end, &t->end);
    t->is_readable = json_array_size(dims) <= LK_MAX_RANK;
    t->elements = 1;
    for (size_t axis = 0; is_valid && axis < json_array_size(dims); axis++) {
        int64_t size = 0;
        is_valid = read_size(json_array_get(dims, axis), &size);
        t->elements = lk_shape_size(&LK_SHAPE(is_valid ? size : 0, t->elements));
        if (axis < LK_MAX_RANK)
            t->shape.dims[t->shape.rank++] = size;
    }
    if (!is_valid)
        return lk_fail(
            LK_INVALID,
            "%s is damaged: expected a whole number from 0 to 10^18 for each size and offset of %s",
            file->path, name);
    t->name = lk_region_format(&file->region, "%s", name);
    t->type = lk_region_format(&file->region, "%s", t->type);
    return t->name && t->type ? LK_OK : LK_NO_MEMORY;
}

/* A parsed value takes up to a hundred times its text, so their number is bounded beforehand. A
 * tensor has about eight. */
static lk_status check_header_size(const lk_safetensors *file, const char *text)
{
    enum { MOST_VALUES = 4000000 };
    int64_t values = 0;
    for (const char *c = text; *c; c++)
        values += *c == ',' || *c == '[' || *c == '{';
    if (values > MOST_VALUES)
        return lk_fail(LK_INVALID, "%s has more than %d values in its header", file->path,
                       MOST_VALUES);
    return LK_OK;
}

/* Lockstep 0.1 kept the channels last without saying so. It alone wrote a compact header with
 * spaces inside the shapes. */
static bool is_from_first_release(const char *text)
{
    static const char opening[] = "{\"__metadata__\":{\"format\":\"pt\"},\"", key[] = "\"shape\":[";
    if (strncmp(text, opening, strlen(opening)) != 0)
        return false;
    while ((text = strstr(text, key))) {
        text += strlen(key) + strspn(text + strlen(key), "0123456789");
        if (strncmp(text, ", ", 2) == 0)
            return true;
    }
    return false;
}

static lk_status parse_header(lk_safetensors *file, const char *text, size_t length)
{
    json_error_t error;
    LK_TRY(check_header_size(file, text));
    json_auto_t *header = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!header)
        return lk_fail(LK_INVALID, "%s is damaged: %s, at byte %d of its header", file->path,
                       error.text, error.position);
    const char *name = NULL, *order = "", *fields = NULL;
    json_t *entry = NULL;
    json_unpack(header, "{s{s?s s?s}}", "__metadata__", "flatten_order", &order, "lockstep_fields",
                &fields);
    file->fields = fields ? lk_region_format(&file->region, "%s", fields) : NULL;
    file->is_channels_last = strcmp(order, "channels_last") == 0 || is_from_first_release(text);
    file->tensors = lk_region_alloc(&file->region, json_object_size(header), sizeof *file->tensors);
    if (!file->tensors || (fields && !file->fields))
        return LK_NO_MEMORY;
    json_object_foreach (header, name, entry)
        if (strcmp(name, "__metadata__") != 0)
            LK_TRY(add_tensor(file, name, entry));
    return LK_OK;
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
    return parse_header(file, header, length);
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

static int by_offset(const void *a, const void *b)
{
    const lk_safetensor *x = a, *y = b;
    int64_t order = x->begin != y->begin ? x->begin - y->begin : x->end - y->end;
    return (order > 0) - (order < 0);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const lk_safetensor *)a)->name, ((const lk_safetensor *)b)->name);
}

/* Each byte after the header belongs to exactly one tensor. */
static lk_status check_layout(lk_safetensors *file, int64_t size)
{
    int64_t used = 0;
    qsort(file->tensors, file->count, sizeof *file->tensors, by_offset);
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
        return lk_file_error(LK_INVALID, "open", path);
    if (!(file->path = lk_region_format(&file->region, "%s", path)))
        return LK_NO_MEMORY;
    LK_TRY(read_header(file, status.st_size));
    LK_TRY(check_layout(file, status.st_size));
    qsort(file->tensors, file->count, sizeof *file->tensors, by_name);
    return LK_OK;
}

void lk_safetensors_close(lk_safetensors *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    lk_region_free(&file->region);
}

lk_status lk_safetensors_read_fields(lk_region *region, const char *path, lk_tree **fields)
{
    char start[16];
    lk_safetensors file;
    lk_safetensors_index index;
    *fields = NULL;
    LK_TRY(lk_safetensors_index_read(region, path, &index));
    if (index.shards.count > 0)
        path = *index.shards.items;
    if (!lk_is_safetensors(start, lk_read_start(path, start, sizeof start)))
        return LK_OK;
    const char *origin = lk_region_format(region, "%s", path);
    if (!origin)
        return LK_NO_MEMORY;
    lk_status status = lk_safetensors_open(path, &file);
    if (status == LK_OK && file.fields)
        status = lk_yaml_parse(region, file.fields, strlen(file.fields), origin, false, fields);
    lk_safetensors_close(&file);
    return status;
}

const lk_safetensor *lk_safetensors_find(const lk_safetensors *file, const char *name)
{
    const lk_safetensor *found = file->count
                                     ? bsearch(&(lk_safetensor){.name = name}, file->tensors,
                                               file->count, sizeof *found, by_name)
                                     : NULL;
    return found && found->is_readable ? found : NULL;
}

lk_status lk_safetensors_read(const lk_safetensors *file, const lk_safetensor *stored,
                              const lk_tensor *array)
{
    enum { BLOCK = 1 << 17 }; /* elements */
    if (!lk_shape_equal(&stored->shape, &array->shape))
        return lk_fail(LK_INVALID, "%s: %s has shape %s, but the model needs %s", file->path,
                       stored->name, lk_shape_text(stored->shape).text,
                       lk_shape_text(array->shape).text);
    int64_t start = file->data_start + stored->begin, size = lk_dtypes[stored->dtype].size;
    if (stored->dtype == array->dtype)
        return lk_read_at(file->descriptor, start, array->data, stored->elements * size,
                          file->path);
    lk_scoped_region region = {0};
    void *block = lk_region_alloc(&region, lk_imin(BLOCK, stored->elements), size);
    if (!block)
        return LK_NO_MEMORY;
    for (int64_t done = 0; done < stored->elements; done += BLOCK) {
        int64_t count = lk_imin(BLOCK, stored->elements - done);
        LK_TRY(lk_read_at(file->descriptor, start + done * size, block, count * size, file->path));
        for (int64_t i = 0; i < count; i++)
            lk_write_real(array->data, array->dtype, done + i,
                          lk_read_element(block, stored->dtype, i));
    }
    return LK_OK;
}

static bool is_wide(const lk_named_array *a)
{
    return a->parameter->dtype == LK_F64;
}

static int64_t bytes_of(const lk_named_array *a)
{
    return lk_shape_size(&a->parameter->shape) * lk_dtypes[a->parameter->dtype].size;
}

/* Leaves `text` NULL if no field has names. The sources' paths stay private. */
static lk_status format_names(lk_region *region, const lk_tree *fields, char **text)
{
    lk_tree *all = lk_tree_create(region, LK_TREE_MAP, "", fields);
    LK_EACH_CHILD (field, fields) {
        lk_tree *names = lk_tree_create(region, LK_TREE_MAP, "", field);
        if (!all || !names)
            return LK_NO_MEMORY;
        LK_EACH (key, &lk_name_keys[0], LK_COUNT(lk_name_keys))
            LK_TRY(lk_source_default(region, names, *key, lk_tree_get(field, *key)));
        if (names->count)
            lk_tree_append(all, field->key, names);
    }
    return all && all->count ? lk_yaml_write(region, all, text) : LK_OK;
}

/* The f64 tensors come first, so that each is aligned and a reader can map it. */
static json_t *make_header(const lk_named_array *arrays, int count, bool is_channels_last,
                           const char *names)
{
    int64_t wide = 0, narrow = 0;
    for (int i = 0; i < count; i++)
        narrow += is_wide(&arrays[i]) ? bytes_of(&arrays[i]) : 0;
    /* The transformers library asks for the format. */
    json_t *header = json_pack("{s{ss ss* ss*}}", "__metadata__", "format", "pt", "flatten_order",
                               is_channels_last ? "channels_last" : NULL, "lockstep_fields", names);
    LK_EACH (a, arrays, count) {
        int64_t *offset = is_wide(a) ? &wide : &narrow;
        int64_t range[2] = {*offset, *offset + bytes_of(a)};
        json_t *entry = json_pack("{ss so so}", "dtype", type_names[a->parameter->dtype], "shape",
                                  lk_json_shape(a->parameter->shape.dims, a->parameter->shape.rank),
                                  "data_offsets", lk_json_shape(range, 2));
        header = lk_json_set(header, a->name, entry);
        *offset = range[1];
    }
    return header;
}

/* Spaces pad it to a multiple of 8 bytes. */
static lk_status write_header(const lk_atomic_file *atomic, json_t *header)
{
    char *text = NULL;
    LK_TRY(lk_json_format(header, JSON_COMPACT, &text));
    size_t size = strlen(text), padding = -size & 7;
    lk_status status =
        lk_atomic_file_write(atomic, &(uint64_t){htole64(size + padding)}, LENGTH_BYTES);
    if (status == LK_OK)
        status = lk_atomic_file_write(atomic, text, size);
    free(text);
    LK_TRY(status);
    return lk_atomic_file_write(atomic, "       ", padding);
}

lk_status lk_safetensors_save(const char *path, const lk_named_array *arrays, int count,
                              lk_array_source source, bool is_channels_last, const lk_tree *fields)
{
    lk_scoped_region region = {0};
    char *names = NULL;
    lk_atomic_file atomic;
    LK_TRY(format_names(&region, fields, &names));
    LK_TRY(lk_atomic_file_begin(&atomic, path));
    lk_status status = write_header(&atomic, make_header(arrays, count, is_channels_last, names));
    for (int wide = 1; wide >= 0; wide--)
        for (const lk_named_array *a = arrays; status == LK_OK && a != arrays + count; a++)
            if (is_wide(a) == wide)
                status = lk_array_source_write(source, a->parameter, &atomic);
    return lk_atomic_file_finish(&atomic, status);
}
