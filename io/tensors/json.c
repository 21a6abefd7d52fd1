/* {"dtype": "f32", "shape": [2, 2], "data": [1, 2, 3, "nan"]} */
#include "io/json/json.h"
#include "io/fs/file.h"
#include "io/job/yaml.h"
#include "io/tensors/formats.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MOST_ELEMENTS = 900000 /* within what the parser takes */, MOST_BYTES = 1 << 30 };

void lk_print_element(const lk_tensor *x, int64_t index, FILE *file)
{
    const void *element = lk_tensor_element(x, index);
    const char *string = x->dtype == LK_UTF8 ? *(const char *const *)element : NULL;
    double value = x->dtype == LK_UTF8 ? 0 : lk_read_element(element, x->dtype, 0);
    if (x->dtype == LK_UTF8)
        lk_json_print(file, lk_json_string(string ? string : ""), "");
    else if (x->dtype == LK_BOOL)
        fputs(value != 0 ? "true" : "false", file);
    else if (x->dtype == LK_I64 || x->dtype == LK_U64)
        fprintf(file, x->dtype == LK_I64 ? "%" PRId64 : "%" PRIu64, *(const int64_t *)element);
    else if (!isfinite(value))
        fputs(isnan(value) ? "\"nan\"" : value < 0 ? "\"-inf\"" : "\"inf\"", file);
    else if (!lk_is_real(x->dtype))
        fprintf(file, "%.0f", value);
    else
        fputs(lk_real_text(x->dtype == LK_F64 ? value : lk_shortened((float)value)).text, file);
}

lk_status lk_json_write(FILE *file, const void *tensor)
{
    const lk_tensor *x = tensor;
    if (lk_shape_size(&x->shape) > MOST_ELEMENTS)
        return lk_fail(LK_INVALID, "JSON takes at most %d elements; save to .npy or HDF5",
                       MOST_ELEMENTS);
    fprintf(file, "{\"dtype\": \"%s\", \"shape\": %s, \"data\": [", lk_dtypes[x->dtype].name,
            lk_shape_text(x->shape).text);
    for (int64_t i = 0; i < lk_shape_size(&x->shape); i++) {
        fputs(i == 0 ? "" : i % 8 ? ", " : ",\n", file);
        lk_print_element(x, i, file);
    }
    fputs("]}\n", file);
    return LK_OK;
}

static bool parse_real(const char *text, double *value)
{
    const char *word = text + (*text == '-');
    *value = strcasecmp(word, "nan") == 0 ? NAN : word == text ? INFINITY : -INFINITY;
    return isnan(*value) || strcmp(word, "inf") == 0 || strcmp(word, "Infinity") == 0 ||
           lk_parse_real(text, value);
}

static bool parse_integer(const char *text, lk_dtype dtype, int64_t *value)
{
    bool flag = false;
    if (dtype == LK_BOOL && lk_parse_flag(text, &flag))
        return *value = flag, true;
    char *end = NULL;
    errno = 0;
    *value =
        lk_dtypes[dtype].is_signed ? strtoll(text, &end, 10) : (int64_t)strtoull(text, &end, 10);
    int bits = dtype == LK_BOOL ? 1 : 8 * (int)lk_dtypes[dtype].size - lk_dtypes[dtype].is_signed;
    bool fits =
        bits == 64 || (*value < 0 && lk_dtypes[dtype].is_signed ? ~*value : *value) >> bits == 0;
    return end != text && !*end && !errno && fits && (lk_dtypes[dtype].is_signed || *text != '-');
}

static lk_status read_form(const lk_tree *tree, lk_dtype *dtype, lk_shape *shape)
{
    const lk_tree *name = lk_tree_get(tree, "dtype"), *dims = lk_tree_get(tree, "shape"),
                  *data = lk_tree_get(tree, "data");
    while (name && *dtype <= LK_UTF8 && strcmp(lk_dtypes[*dtype].name, name->text) != 0)
        ++*dtype;
    bool is_valid = name && *dtype <= LK_UTF8 && dims && dims->kind == LK_TREE_LIST && data &&
                    data->kind == LK_TREE_LIST;
    LK_EACH_CHILD (dim, dims)
        is_valid = is_valid && shape->rank < LK_MAX_RANK &&
                   lk_parse_integer(dim->text, &shape->dims[shape->rank++]);
    if (!is_valid)
        return lk_tree_fail(
            tree,
            "a tensor is written {\"dtype\": \"f32\", \"shape\": [2, 2], \"data\": [1, 2, 3, 4]}");
    LK_TRY(lk_check_form(*dtype, shape));
    return data->count == lk_shape_size(shape)
               ? LK_OK
               : lk_tree_fail(data, "%d values do not fill the shape %s", data->count,
                              lk_shape_text(*shape).text);
}

lk_status lk_json_load(lk_workspace *w, const char *path, lk_tensor **x)
{
    lk_scoped_region region = {0};
    char *text = NULL;
    size_t size = 0;
    lk_tree *tree = NULL;
    lk_dtype dtype = 0;
    lk_shape shape = {0};
    LK_TRY(lk_read_file(&region, path, MOST_BYTES, &text, &size));
    LK_TRY(lk_yaml_parse(&region, text, size, path, true, &tree));
    LK_TRY(read_form(tree, &dtype, &shape));
    union {
        double real;
        int64_t integer;
        const char *string;
    } *values = lk_region_alloc(&region, lk_shape_size(&shape), sizeof *values), *next = values;
    if (!values)
        return LK_NO_MEMORY;
    LK_EACH_CHILD (item, lk_tree_get(tree, "data")) {
        next->string = item->text;
        if (item->kind != LK_TREE_SCALAR)
            return lk_tree_fail(item, "%s is no value of %s",
                                item->kind == LK_TREE_NULL ? "null" : "a list or a map",
                                lk_dtypes[dtype].name);
        if (dtype != LK_UTF8 &&
            !(lk_is_real(dtype) ? parse_real(item->text, &next->real)
                                : parse_integer(item->text, dtype, &next->integer)))
            return lk_tree_fail(item, "'%s' is no value of %s", item->text, lk_dtypes[dtype].name);
        next++;
    }
    *x = dtype == LK_UTF8
             ? lk_tensor_strings(w, &values->string, shape)
             : lk_tensor_cast(w,
                              lk_tensor_wrap(w, values, lk_is_real(dtype) ? LK_F64 : LK_I64, shape,
                                             LK_C_ORDER),
                              dtype);
    return *x ? LK_OK : LK_NO_MEMORY;
}
