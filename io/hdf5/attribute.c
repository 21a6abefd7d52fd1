#include "io/hdf5/attribute.h"

#include <strings.h>

int64_t lk_attribute_size(hid_t object, const char *name)
{
    if (H5Aexists(object, name) <= 0)
        return 0;
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT), space = H5Aget_space(attribute);
    int64_t count = lk_imax(H5Sget_simple_extent_npoints(space), 0);
    lk_hdf5_close(space);
    lk_hdf5_close(attribute);
    return count;
}

bool lk_attribute_read(hid_t object, const char *name, hid_t type, int64_t count, void *values)
{
    if (count == 0 || lk_attribute_size(object, name) != count)
        return false;
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT);
    bool is_read = H5Aread(attribute, type, values) >= 0;
    lk_hdf5_close(attribute);
    return is_read;
}

bool lk_attribute_write(hid_t object, const char *name, hid_t type, lk_shape shape,
                        const void *values)
{
    hid_t space = lk_hdf5_space(&shape);
    hid_t attribute = H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    bool is_written =
        attribute >= 0 && (lk_shape_size(&shape) == 0 || H5Awrite(attribute, type, values) >= 0);
    if (!is_written)
        (void)lk_hdf5_fail(LK_FAILED, "HDF5 refuses the attribute");
    lk_hdf5_close(attribute);
    lk_hdf5_close(space);
    return is_written;
}

/* `object` is an attribute or a dataset. This closes its type and its space. */
static lk_names read_strings(lk_region *region, hid_t object, hid_t type, hid_t space)
{
    lk_names strings = {0};
    int64_t count = H5Tget_class(type) == H5T_STRING ? H5Sget_simple_extent_npoints(space) : 0;
    size_t size = H5Tget_size(type);
    bool are_pointers = H5Tis_variable_str(type) > 0;
    char *items = count > 0 ? lk_region_alloc(region, count, size) : NULL;
    if (items && (H5Iget_type(object) == H5I_ATTR
                      ? H5Aread(object, type, items)
                      : H5Dread(object, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, items)) >= 0)
        for (int64_t i = 0; i < count; i++) {
            char *string = are_pointers
                               ? ((char **)items)[i]
                               : lk_region_format(region, "%.*s", (int)size, items + i * size);
            lk_names_add(region, &strings, string ? string : "");
            if (are_pointers)
                H5free_memory(string);
        }
    lk_hdf5_close(space);
    lk_hdf5_close(type);
    return strings;
}

lk_names lk_attribute_strings(lk_region *region, hid_t object, const char *name)
{
    if (H5Aexists(object, name) <= 0)
        return (lk_names){0};
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT);
    lk_names strings =
        read_strings(region, attribute, H5Aget_type(attribute), H5Aget_space(attribute));
    lk_hdf5_close(attribute);
    return strings;
}

lk_names lk_hdf5_read_strings(lk_region *region, hid_t dataset)
{
    return read_strings(region, dataset, H5Dget_type(dataset), H5Dget_space(dataset));
}

bool lk_attribute_is(hid_t object, const char *name, const char *string)
{
    lk_region region = {0};
    lk_names strings = lk_attribute_strings(&region, object, name);
    bool same = strings.count == 1 && strcasecmp(strings.items[0], string) == 0;
    lk_region_free(&region);
    return same;
}
