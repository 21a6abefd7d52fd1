#include "io/hdf5/attribute.h"

#include <strings.h>

int64_t lk_attribute_size(hid_t object, const char *name)
{
    if (H5Aexists(object, name) <= 0)
        return 0;
    lk_scoped_id attribute = H5Aopen(object, name, H5P_DEFAULT), space = H5Aget_space(attribute);
    return lk_imax(H5Sget_simple_extent_npoints(space), 0);
}

bool lk_attribute_read(hid_t object, const char *name, hid_t type, int64_t count, void *values)
{
    if (count == 0 || lk_attribute_size(object, name) != count)
        return false;
    lk_scoped_id attribute = H5Aopen(object, name, H5P_DEFAULT);
    return H5Aread(attribute, type, values) >= 0;
}

bool lk_attribute_write(hid_t object, const char *name, hid_t type, lk_shape shape,
                        const void *values)
{
    lk_scoped_id space = lk_hdf5_space(&shape);
    lk_scoped_id attribute = H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    bool is_written =
        attribute >= 0 && (lk_shape_size(&shape) == 0 || H5Awrite(attribute, type, values) >= 0);
    if (!is_written)
        (void)lk_hdf5_fail(LK_FAILED, "HDF5 refuses the attribute");
    return is_written;
}

lk_names lk_hdf5_read_strings(lk_region *region, hid_t object)
{
    bool is_attribute = H5Iget_type(object) == H5I_ATTR;
    lk_scoped_id type = is_attribute ? H5Aget_type(object) : H5Dget_type(object);
    lk_scoped_id space = is_attribute ? H5Aget_space(object) : H5Dget_space(object);
    lk_names strings = {0};
    int64_t count = H5Tget_class(type) == H5T_STRING ? H5Sget_simple_extent_npoints(space) : 0;
    size_t size = H5Tget_size(type);
    bool are_pointers = H5Tis_variable_str(type) > 0;
    char *items = count > 0 ? lk_region_alloc(region, count, size) : NULL;
    if (count > 0 && !items)
        lk_defer_error(LK_NO_MEMORY);
    if (items && (is_attribute ? H5Aread(object, type, items)
                               : H5Dread(object, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, items)) >= 0)
        for (int64_t i = 0; i < count; i++) {
            char *string = are_pointers
                               ? ((char **)items)[i]
                               : lk_region_format(region, "%.*s", (int)size, items + i * size);
            lk_defer_error(string || are_pointers
                               ? lk_names_add(region, &strings, string ? string : "")
                               : LK_NO_MEMORY);
            if (are_pointers)
                H5free_memory(string);
        }
    return strings;
}

lk_names lk_attribute_strings(lk_region *region, hid_t object, const char *name)
{
    if (H5Aexists(object, name) <= 0)
        return (lk_names){0};
    lk_scoped_id attribute = H5Aopen(object, name, H5P_DEFAULT);
    return lk_hdf5_read_strings(region, attribute);
}

const char *lk_attribute_text(lk_region *region, hid_t object, const char *name)
{
    lk_names strings = lk_attribute_strings(region, object, name);
    return strings.count == 1 ? *strings.items : "";
}

bool lk_attribute_is(hid_t object, const char *name, const char *string)
{
    lk_scoped_region region = {0};
    return strcasecmp(lk_attribute_text(&region, object, name), string) == 0;
}
