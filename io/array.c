#include "io/array.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static lk_status read_shape(hid_t dataset, lk_array *a)
{
    hsize_t dims[H5S_MAX_RANK] = {0};
    hid_t space = H5Dget_space(dataset);
    bool is_null = H5Sget_simple_extent_type(space) == H5S_NULL ||
                   H5Aexists(dataset, "MATLAB_empty") > 0; /* which holds its shape as its data */
    int rank = is_null ? 1 : H5Sget_simple_extent_dims(space, dims, NULL);
    lk_hdf5_close(space);
    a->shape.rank = a->chunk.rank = (int)lk_least(rank, LK_MAX_RANK);
    for (int axis = 0; axis < a->shape.rank; axis++) {
        a->shape.dims[axis] = (int64_t)dims[axis];
        a->chunk.dims[axis] = 1;
    }
    if (rank + a->element.shape.rank >= LK_MAX_RANK ||
        lk_shape_size(&a->shape) > LK_MAX_ELEMENTS / lk_shape_size(&a->element.shape))
        return lk_fail(LK_INVALID, "is too large: the limits are %d axes and 2^44 elements",
                       LK_MAX_RANK - 1);
    return LK_OK;
}

static lk_status read_chunking(hid_t creation, lk_array *a)
{
    hsize_t dims[H5S_MAX_RANK];
    if (H5Pget_layout(creation) != H5D_CHUNKED)
        return LK_OK;
    if (H5Pget_chunk(creation, H5S_MAX_RANK, dims) == a->chunk.rank)
        for (int axis = 0; axis < a->chunk.rank; axis++)
            a->chunk.dims[axis] = (int64_t)dims[axis];
    a->filters = lk_filters_of(creation);
    for (int i = 0; i < a->filters.count; i++)
        if (H5Zfilter_avail(a->filters.ids[i]) <= 0)
            return lk_fail(LK_INVALID,
                           "needs HDF5's filter plugin %s; set HDF5_PLUGIN_PATH to a folder that "
                           "has it, as Python's hdf5plugin does",
                           lk_filter_name(a->filters.ids[i]).text);
    return LK_OK;
}

/* Where HDF5 looks: at the name itself, and beside the virtual dataset's own file. */
static lk_path find_source(const char *home, const char *name)
{
    lk_path found, real;
    const char *slash = strrchr(name, '/'), *relative = *name == '/' ? slash + 1 : name;
    lk_path_format(&found, "%s", strcmp(name, ".") == 0 ? home : name);
    if (strcmp(name, ".") == 0 || (*name == '/' && access(name, F_OK) == 0))
        return found;
    lk_path_format(&found, "%s/%s", lk_path_folder(home).text, relative);
    if (access(found.text, F_OK) != 0 && realpath(home, real.text))
        lk_path_format(&found, "%s/%s", lk_path_folder(real.text).text, relative);
    if (access(found.text, F_OK) != 0 && access(name, F_OK) == 0)
        lk_path_format(&found, "%s", name);
    return found;
}

/* HDF5 would read a missing source as fill values, in silence. A source's chunks are the best guess
 * at what to read at once. */
static lk_status check_source(hid_t creation, int64_t index, lk_array *a)
{
    lk_path name, path;
    H5Pget_virtual_filename(creation, index, name.text, sizeof name.text);
    H5Pget_virtual_dsetname(creation, index, path.text, sizeof path.text);
    if (strchr(name.text, '%') || strchr(path.text, '%') || getenv("HDF5_VDS_PREFIX"))
        return LK_OK; /* a pattern, or a search that only HDF5 can make */
    hid_t file = H5I_INVALID_HID, dataset = H5I_INVALID_HID;
    lk_path found = find_source(a->home, name.text);
    lk_status status = lk_hdf5_open(found.text, &file);
    if (status == LK_OK)
        status = lk_hdf5_open_dataset(file, found.text, path.text, &dataset);
    lk_hdf5_close(file);
    if (status != LK_OK)
        return lk_fail(status, "is virtual, and lacks a source: %s", lk_error_message());
    hid_t source_creation = H5Dget_create_plist(dataset);
    status = read_chunking(source_creation, a);
    lk_hdf5_close(source_creation);
    lk_hdf5_close(dataset);
    return status;
}

static lk_status choose_route(hid_t dataset, hid_t creation, lk_array *a)
{
    size_t sources = 0;
    unsigned options = 0;
    H5D_layout_t layout = H5Pget_layout(creation);
    haddr_t address = layout == H5D_CONTIGUOUS && H5Dget_storage_size(dataset) > 0
                          ? H5Dget_offset(dataset)
                          : HADDR_UNDEF;
    LK_TRY(read_chunking(creation, a));
    if (layout == H5D_CHUNKED)
        H5Pget_chunk_opts(creation, &options); /* it may leave the chunks at the edge unfiltered */
    a->address = (int64_t)address;
    a->route = a->element.has_pointers                               ? LK_BY_HDF5
               : address != HADDR_UNDEF                              ? LK_BY_PREAD
               : a->filters.count && a->filters.are_ours && !options ? LK_BY_CHUNK
                                                                     : LK_BY_HDF5;
    if (layout == H5D_VIRTUAL)
        H5Pget_virtual_count(creation, &sources);
    for (; a->sources < (int64_t)sources; a->sources++)
        LK_TRY(check_source(creation, a->sources, a));
    return LK_OK;
}

lk_status lk_array_open(lk_region *region, hid_t dataset, const char *file, const char *path,
                        const lk_tree *members, lk_array *a)
{
    lk_path home = {""};
    H5Fget_name(dataset, home.text, sizeof home.text);
    *a = (lk_array){lk_region_format(region, "%s:%s", file, path), file, path,
                    .is_from_matlab = H5Aexists(dataset, "MATLAB_class") > 0,
                    .home = lk_region_format(region, "%s", home.text)};
    LK_TRY(a->name && a->home ? lk_element_open(region, dataset, members, &a->element)
                              : LK_NO_MEMORY);
    LK_TRY(read_shape(dataset, a));
    hid_t creation = H5Dget_create_plist(dataset);
    lk_status status = choose_route(dataset, creation, a);
    lk_hdf5_close(creation);
    return status;
}

void lk_array_close(lk_array *array)
{
    lk_element_close(&array->element);
}
