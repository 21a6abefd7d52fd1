#include "io/dataset/array.h"

#include "io/dataset/driver.h"
#include "io/dataset/fingerprint.h"
#include "io/dataset/storage.h"
#include "io/dataset/vlen.h"
#include "io/hdf5/attribute.h"

static lk_status read_shape(hid_t dataset, lk_array *a)
{
    /* An empty array of MATLAB holds its shape as its data. */
    a->shape = H5Aexists(dataset, "MATLAB_empty") > 0 ? LK_SHAPE(0) : lk_hdf5_shape(dataset);
    for (a->chunk.rank = 0; a->chunk.rank < a->shape.rank; a->chunk.rank++)
        a->chunk.dims[a->chunk.rank] = 1;
    if (a->shape.rank + a->element.shape.rank >= LK_MAX_RANK ||
        lk_shape_size(&a->shape) > LK_MAX_ELEMENTS / lk_shape_size(&a->element.shape))
        return lk_fail(LK_INVALID, "is too large: the limits are %d axes and 2^44 elements",
                       LK_MAX_RANK - 1);
    return LK_OK;
}

lk_status lk_array_read_chunking(hid_t creation, lk_array *a)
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
            return lk_fail(
                LK_INVALID,
                "needs HDF5's filter plugin %s; set HDF5_PLUGIN_PATH to a directory that "
                "has it, as Python's hdf5plugin does",
                lk_filter_name(a->filters.ids[i]).text);
    return LK_OK;
}

static lk_status choose_route(hid_t dataset, hid_t creation, lk_array *a)
{
    unsigned options = 0;
    H5D_layout_t layout = H5Pget_layout(creation);
    haddr_t address = layout == H5D_CONTIGUOUS && H5Dget_storage_size(dataset) > 0
                          ? H5Dget_offset(dataset)
                          : HADDR_UNDEF;
    LK_TRY(lk_array_read_chunking(creation, a));
    if (layout == H5D_CHUNKED)
        H5Pget_chunk_opts(creation, &options); /* it may leave the chunks at the edge unfiltered */
    a->address = (int64_t)address;
    a->route = a->element.has_pointers                               ? LK_BY_HDF5
               : address != HADDR_UNDEF                              ? LK_BY_PREAD
               : a->filters.count && a->filters.are_ours && !options ? LK_BY_CHUNK
                                                                     : LK_BY_HDF5;
    return LK_OK;
}

lk_status lk_array_hash_strings(lk_region *region, lk_array *a)
{
    lk_scoped_region scratch = {0};
    lk_scoped_id dataset = H5I_INVALID_HID;
    LK_TRY(lk_array_open_dataset(a, &dataset));
    lk_names strings = lk_hdf5_read_strings(&scratch, dataset);
    if (strings.count != lk_shape_size(&a->shape))
        return lk_fail(LK_INVALID, "cannot read the strings of %s", a->name);
    if (!(a->hashes = lk_region_alloc(region, strings.count, sizeof *a->hashes)))
        return LK_NO_MEMORY;
    for (int i = 0; i < strings.count; i++)
        a->hashes[i] = lk_hash_text(0, strings.items[i]) >> 1;
    return LK_OK;
}

lk_status lk_array_open(lk_region *region, hid_t dataset, const char *file, const char *path,
                        const lk_tree *spec, lk_array *a)
{
    lk_path home = {""};
    H5Fget_name(dataset, home.text, sizeof home.text);
    *a = (lk_array){lk_region_format(region, "%s:%s", file, path), file, path,
                    .is_from_matlab = H5Aexists(dataset, "MATLAB_class") > 0,
                    .home = lk_region_format(region, "%s", home.text)};
    LK_TRY(a->name && a->home ? lk_element_open(region, dataset, spec, &a->element) : LK_NO_MEMORY);
    LK_TRY(read_shape(dataset, a));
    lk_scoped_id creation = H5Dget_create_plist(dataset);
    LK_TRY(choose_route(dataset, creation, a));
    LK_TRY(lk_storage_open(region, dataset, a));
    return a->element.is_vlen ? lk_vlen_flatten(region, dataset, spec, a) : LK_OK;
}

lk_status lk_array_open_dataset(const lk_array *a, hid_t *dataset)
{
    lk_scoped_id file = H5I_INVALID_HID;
    LK_TRY(lk_hdf5_open_data(a->file, &file));
    LK_TRY(lk_hdf5_open_dataset(file, a->file, a->path, dataset));
    if (a->sources) /* only this makes HDF5 look for a pattern's sources */
        lk_hdf5_close(H5Dget_space(*dataset));
    return LK_OK;
}
