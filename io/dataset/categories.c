#include "io/dataset/categories.h"

#include "io/dataset/labels.h"
#include "io/hdf5/attribute.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct category_listing {
    lk_region *region;
    lk_categories *found;
    int count;
} category_listing;

/* Without codes, the names are numbered from 0. */
static lk_status add(category_listing *l, lk_categories c)
{
    if (c.names.count == 0)
        return LK_OK;
    if (!c.codes && (c.codes = lk_region_alloc(l->region, c.names.count, sizeof *c.codes)))
        for (int64_t i = 0; i < c.names.count; i++)
            c.codes[i] = i;
    if (!c.codes || (c.column && !(c.column = lk_as_utf8(l->region, c.column, NULL))))
        return LK_NO_MEMORY;
    LK_TRY(LK_APPEND(l->region, l->found, l->count, c));
    return lk_names_make_utf8(l->region, &c.names);
}

static herr_t read_attribute(hid_t dataset, const char *name, const H5A_info_t *info, void *context)
{
    static const char prefix[] = "classes of ";
    category_listing *l = context;
    bool is_of_column = strncmp(name, prefix, strlen(prefix)) == 0;
    (void)info;
    if (!is_of_column && strcmp(name, "classes") != 0)
        return 0;
    lk_categories c = {is_of_column ? name + strlen(prefix) : NULL, LK_IMPORTED,
                       .names = lk_attribute_strings(l->region, dataset, name)};
    return add(l, c) != LK_OK;
}

typedef struct enum_member {
    int64_t code; /* first, to sort by */
    const char *name;
} enum_member;

static bool is_bool(const lk_categories *c)
{
    return c->names.count == 2 && c->codes[0] == 0 && c->codes[1] == 1 &&
           strcasecmp(c->names.items[0], "false") == 0 &&
           strcasecmp(c->names.items[1], "true") == 0;
}

static lk_status read_enum(category_listing *l, hid_t type, hid_t base, const char *column)
{
    int count = H5Tget_size(base) <= sizeof(int64_t) ? (int)lk_imax(H5Tget_nmembers(type), 0) : 0;
    enum_member *members = lk_region_alloc(l->region, count, sizeof *members);
    lk_categories c = {column, LK_ENUM, .is_ordered = true,
                       .codes = lk_region_alloc(l->region, count, sizeof *c.codes)};
    lk_names names = {0};
    LK_TRY(members && c.codes ? lk_hdf5_member_names(l->region, type, &names) : LK_NO_MEMORY);
    for (int i = 0; i < count; i++) {
        members[i].name = names.items[i];
        H5Tget_member_value(type, i, &members[i].code);
        H5Tconvert(base, H5T_NATIVE_INT64, 1, &members[i].code, NULL, H5P_DEFAULT);
    }
    qsort(members, count, sizeof *members, lk_compare_integers);
    for (int i = 0; i < count; i++) {
        LK_TRY(lk_names_add(l->region, &c.names, members[i].name));
        c.codes[i] = members[i].code;
    }
    return is_bool(&c) ? LK_OK : add(l, c);
}

static lk_status read_type(category_listing *l, hid_t type, const char *column)
{
    H5T_class_t class = H5Tget_class(type);
    if (class == H5T_ENUM || class == H5T_ARRAY) {
        lk_scoped_id base = H5Tget_super(type);
        return class == H5T_ENUM ? read_enum(l, type, base, column) : read_type(l, base, column);
    }
    lk_names members = {0};
    if (class == H5T_COMPOUND && !column)
        LK_TRY(lk_hdf5_member_names(l->region, type, &members));
    for (int i = 0; i < members.count; i++) {
        lk_scoped_id member = H5Tget_member_type(type, i);
        LK_TRY(read_type(l, member, members.items[i]));
    }
    return LK_OK;
}

/* AnnData has GROUP/codes beside GROUP/categories. Before version 0.8 an attribute led to those. */
static lk_status read_categorical(category_listing *l, hid_t dataset, const char *path)
{
    hobj_ref_t reference = 0;
    lk_scoped_id list = H5I_INVALID_HID, group = H5I_INVALID_HID;
    const char *slash = strrchr(path, '/');
    if (slash && strcmp(slash, "/codes") == 0) {
        group = H5Gopen2(dataset, lk_path_directory(path).text, H5P_DEFAULT);
        list = H5Dopen2(group, "categories", H5P_DEFAULT);
    } else if (lk_attribute_read(dataset, "categories", H5T_STD_REF_OBJ, 1, &reference)) {
        list = H5Rdereference2(dataset, H5P_DEFAULT, H5R_OBJECT, &reference);
    }
    if (list < 0)
        return LK_OK;
    int is_ordered = 0;
    lk_attribute_read(group >= 0 ? group : list, "ordered", H5T_NATIVE_INT, 1, &is_ordered);
    lk_categories c = {.kind = LK_CATEGORICAL, .is_ordered = is_ordered};
    LK_TRY(lk_read_labels(l->region, list, &c.names));
    return add(l, c);
}

lk_status lk_categories_read(lk_region *region, hid_t dataset, const char *path,
                             lk_categories **found, int *count)
{
    category_listing l = {.region = region};
    if (H5Aiterate2(dataset, H5_INDEX_NAME, H5_ITER_INC, NULL, read_attribute, &l) > 0)
        return LK_NO_MEMORY;
    lk_scoped_id type = H5Dget_type(dataset);
    if (!l.count)
        LK_TRY(read_type(&l, type, NULL));
    if (!l.count)
        LK_TRY(read_categorical(&l, dataset, path));
    *found = l.found;
    *count = l.count;
    return LK_OK;
}

const char *lk_categories_find_codes(lk_region *region, hid_t file, const char *path)
{
    lk_scoped_id group = H5Gopen2(file, path, H5P_DEFAULT);
    bool is = group >= 0 && lk_hdf5_exists(group, "codes") && lk_hdf5_exists(group, "categories");
    return is ? lk_region_format(region, "%s/codes", path) : path;
}
