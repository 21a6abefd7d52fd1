#include "io/results/netcdf_dimensions.h"

#include "io/dataset/auxiliary.h"
#include "io/hdf5/attribute.h"

#include <hdf5_hl.h>
#include <inttypes.h>
#include <string.h>

void lk_netcdf_free(lk_netcdf *nc)
{
    for (const lk_netcdf_dimension *d = nc->dimensions; d; d = d->next)
        lk_hdf5_close(d->scale);
    lk_region_free(&nc->region);
}

static lk_status cannot_write(const char *name)
{
    return lk_hdf5_fail(LK_FAILED, "cannot write '%s' to the netCDF file", name);
}

lk_status lk_netcdf_set_text(hid_t object, const char *name, const char *text)
{
    if (!text || !*text)
        return LK_OK;
    lk_scoped_id type = lk_hdf5_string_type(strlen(text) + 1);
    return lk_attribute_write(object, name, type, LK_SCALAR, text) ? LK_OK : LK_FAILED;
}

/* The values of a dataset or an attribute in their own type, which HDF5 must release. */
typedef struct raw_values {
    hid_t type, space;
    char *bytes;
} raw_values;

static void release(raw_values *v)
{
    if (v->bytes)
        H5Dvlen_reclaim(v->type, v->space, H5P_DEFAULT, v->bytes);
    lk_hdf5_close(v->type);
    lk_hdf5_close(v->space);
}

#define scoped_values __attribute__((cleanup(release))) raw_values

static raw_values read_raw(lk_region *region, hid_t object)
{
    bool is_attribute = H5Iget_type(object) == H5I_ATTR;
    lk_scoped_id stored = is_attribute ? H5Aget_type(object) : H5Dget_type(object);
    raw_values v = {H5Tcopy(stored), is_attribute ? H5Aget_space(object) : H5Dget_space(object),
                    NULL};
    v.bytes = lk_region_alloc(region, H5Sget_simple_extent_npoints(v.space), H5Tget_size(v.type));
    if (v.bytes &&
        (is_attribute ? H5Aread(object, v.type, v.bytes)
                      : H5Dread(object, v.type, H5S_ALL, H5S_ALL, H5P_DEFAULT, v.bytes)) < 0)
        v.bytes = NULL;
    return v;
}

/* The ones that are left out point at objects of the old file. */
static herr_t copy_attribute(hid_t from, const char *name, const H5A_info_t *info, void *to)
{
    static const char *const own[] = {"CLASS",          "NAME",          "REFERENCE_LIST",
                                      "DIMENSION_LIST", "_Netcdf4Dimid", "_Netcdf4Coordinates",
                                      "bounds",         "coordinates"};
    (void)info;
    if (lk_names_find(&(lk_names){own, LK_COUNT(own)}, name) >= 0)
        return 0;
    lk_scoped_region region = {0};
    lk_scoped_id attribute = H5Aopen(from, name, H5P_DEFAULT);
    scoped_values v = read_raw(&region, attribute);
    lk_scoped_id copy = H5Acreate2(*(hid_t *)to, name, v.type, v.space, H5P_DEFAULT, H5P_DEFAULT);
    return v.bytes && copy >= 0 ? H5Awrite(copy, v.type, v.bytes) : -1;
}

/* A new dataset with the attributes of `from`. `to` must be closed even on failure. */
static lk_status create_like(const lk_netcdf *nc, hid_t from, const char *name, hid_t type,
                             lk_shape shape, hid_t *to)
{
    *to = lk_hdf5_create(nc->file->id, name, type, shape, H5D_ALLOC_TIME_DEFAULT);
    if (*to < 0 || H5Aiterate2(from, H5_INDEX_NAME, H5_ITER_INC, NULL, copy_attribute, to) < 0)
        return cannot_write(name);
    return LK_OK;
}

/* Copies a dataset of any type, with the entries that the dimensions have of its axes. */
static lk_status copy_dataset(const lk_netcdf *nc, hid_t from, const char *name,
                              const lk_netcdf_dimension *const *dimensions, int rank)
{
    lk_scoped_region region = {0};
    scoped_values v = read_raw(&region, from);
    lk_shape stored = lk_hdf5_shape(from), shape = {rank, {0}};
    for (int axis = 0; axis < rank; axis++)
        shape.dims[axis] = dimensions[axis]->size;
    int64_t strides[LK_MAX_RANK];
    lk_contiguous_strides(&shape, strides);
    size_t size = H5Tget_size(v.type);
    char *taken = lk_region_alloc(&region, lk_shape_size(&shape), size);
    if (!v.bytes || !taken)
        return taken ? lk_hdf5_fail(LK_INVALID, "cannot read the coordinate '%s'", name)
                     : LK_NO_MEMORY;
    for (int64_t i = 0; i < lk_shape_size(&shape); i++) {
        int64_t at = 0;
        for (int axis = 0; axis < rank; axis++) {
            lk_data_axis o = dimensions[axis]->origin;
            int64_t entry = o.first + i / strides[axis] % dimensions[axis]->size;
            at = at * stored.dims[axis] + lk_shard_index(o.leaf, o.axis, entry);
        }
        memcpy(taken + i * size, v.bytes + at * size, size);
    }
    lk_scoped_id to = H5I_INVALID_HID;
    LK_TRY(create_like(nc, from, name, v.type, shape, &to));
    return H5Dwrite(to, v.type, H5S_ALL, H5S_ALL, H5P_DEFAULT, taken) < 0 ? cannot_write(name)
                                                                          : LK_OK;
}

/* `label` is its name, or netCDF's mark of a dimension without coordinates. */
static lk_status add_scale(lk_netcdf *nc, lk_netcdf_dimension d, const char *label,
                           const lk_netcdf_dimension **added)
{
    d.name = lk_region_format(&nc->region, "%s", d.name);
    d.next = nc->dimensions;
    lk_netcdf_dimension *own = lk_region_copy(&nc->region, &d, 1, sizeof d);
    if (!own || !d.name)
        return LK_NO_MEMORY;
    own->scale = H5Dopen2(nc->file->id, d.name, H5P_DEFAULT);
    own->size = lk_hdf5_length(own->scale);
    *added = nc->dimensions = own;
    return H5DSset_scale(own->scale, label) < 0 ? cannot_write(d.name) : LK_OK;
}

lk_status lk_netcdf_adopt(lk_netcdf *nc, const char *name, const lk_netcdf_dimension **dimension)
{
    return add_scale(nc, (lk_netcdf_dimension){.name = name}, name, dimension);
}

lk_status lk_netcdf_dimension_of(lk_netcdf *nc, const char *name, int64_t size, lk_data_axis origin,
                                 const lk_netcdf_dimension **dimension)
{
    for (*dimension = nc->dimensions; *dimension; *dimension = (*dimension)->next)
        if (strcmp((*dimension)->name, name) == 0 && (*dimension)->size == size)
            return LK_OK;
    if (lk_hdf5_exists(nc->file->id, name))
        return lk_netcdf_dimension_of(nc, lk_text_format("%s_", name).text, size, origin,
                                      dimension);
    lk_netcdf_dimension d = {name, size, .origin = origin};
    lk_scoped_region region = {0};
    lk_scoped_id dataset = H5I_INVALID_HID;
    lk_scoped_scales scales = {0};
    if (origin.leaf) {
        LK_TRY(lk_array_open_dataset(&origin.leaf->array, &dataset));
        LK_TRY(lk_scales_open(&region, dataset, origin.leaf->array.shape.rank, &scales));
    }
    int own = origin.leaf ? origin.leaf->axes[origin.axis] : 0;
    hid_t coordinates = scales.coordinates[own];
    if (origin.leaf && coordinates > 0 &&
        lk_hdf5_length(coordinates) == origin.leaf->array.shape.dims[own]) {
        LK_TRY(copy_dataset(nc, coordinates, name, (const lk_netcdf_dimension *[]){&d}, 1));
        return add_scale(nc, d, name, dimension);
    }
    lk_scoped_id bare = lk_hdf5_create(nc->file->id, name, H5T_NATIVE_FLOAT, LK_SHAPE(size),
                                       H5D_ALLOC_TIME_DEFAULT);
    if (bare < 0)
        return lk_hdf5_fail(LK_FAILED, "cannot create the dataset %s", name);
    return add_scale(nc, d, lk_text_format(LK_BARE_DIMENSION ".%10" PRId64, size).text, dimension);
}

lk_status lk_netcdf_attach(const lk_netcdf *nc, const char *name,
                           const lk_netcdf_dimension *const *dimensions, int rank)
{
    lk_scoped_id dataset = H5Dopen2(nc->file->id, name, H5P_DEFAULT);
    for (int axis = 0; axis < rank; axis++)
        if (H5DSattach_scale(dataset, dimensions[axis]->scale, axis) < 0)
            return cannot_write(name);
    return LK_OK;
}

lk_status lk_netcdf_add_variable(lk_netcdf *nc, const char *name, lk_dtype dtype,
                                 const lk_netcdf_dimension *const *dimensions, int rank,
                                 int *dataset)
{
    lk_shape shape = {rank, {0}};
    for (int axis = 0; axis < rank; axis++)
        shape.dims[axis] = dimensions[axis]->size;
    *dataset = nc->file->count;
    LK_TRY(lk_row_file_add(nc->file, name, dtype, shape));
    return lk_netcdf_attach(nc, name, dimensions, rank);
}

lk_status lk_netcdf_note_coordinate(lk_netcdf *nc, const char *name)
{
    nc->coordinates =
        lk_region_format(&nc->region, "%s %s", nc->coordinates ? nc->coordinates : "", name);
    return nc->coordinates ? LK_OK : LK_NO_MEMORY;
}

/* The dimension that was taken from a stored axis of that name and size, or NULL. */
static const lk_netcdf_dimension *find_taken(const lk_netcdf *nc, const char *name, int64_t stored)
{
    for (const lk_netcdf_dimension *d = nc->dimensions; name && d; d = d->next) {
        const lk_shard *leaf = d->origin.leaf;
        if (leaf && strcmp(d->name, name) == 0 &&
            leaf->array.shape.dims[leaf->axes[d->origin.axis]] == stored)
            return d;
    }
    return NULL;
}

lk_status lk_netcdf_copy_variable(lk_netcdf *nc, hid_t variable, const char *name, bool *is_copied)
{
    lk_scoped_region region = {0};
    lk_scoped_scales scales = {0};
    lk_shape shape = lk_hdf5_shape(variable);
    const lk_netcdf_dimension *dimensions[LK_MAX_RANK] = {0};
    LK_TRY(lk_scales_open(&region, variable, shape.rank, &scales));
    for (int axis = 0; axis < shape.rank; axis++)
        if (!(dimensions[axis] = find_taken(nc, scales.names[axis], shape.dims[axis])))
            return LK_OK;
    *is_copied = true;
    LK_TRY(copy_dataset(nc, variable, name, dimensions, shape.rank));
    return lk_netcdf_attach(nc, name, dimensions, shape.rank);
}

typedef struct example_copy {
    const lk_data_split *split;
    const lk_source *source;
    const char *name;
    hid_t to, type;
    const char *units; /* of the first shard; all must have them */
    int64_t done;      /* -1 once a shard has not fitted */
} example_copy;

/* Whether it is a scalar, or lies along the shard's rows. */
static lk_status has_example_values(const lk_shard *leaf, hid_t dataset, hid_t variable, bool *has)
{
    lk_scoped_region region = {0};
    lk_scoped_scales scales = {0}, own = {0};
    int rank = lk_hdf5_shape(variable).rank;
    LK_TRY(lk_scales_open(&region, dataset, leaf->array.shape.rank, &scales));
    LK_TRY(lk_scales_open(&region, variable, rank, &own));
    const char *rows = leaf->axes[0] == LK_NO_AXIS ? NULL : scales.names[leaf->axes[0]];
    *has = rank == 0 || (rank == 1 && rows && own.names[0] && !strcmp(own.names[0], rows));
    return LK_OK;
}

static const lk_shard *locate_next(const example_copy *c, int64_t *row)
{
    lk_example_ref ref = lk_split_locate(c->split, c->done);
    lk_hyperslab box;
    const lk_shard *shard = lk_source_locate(c->source, &ref, &box);
    *row = box.start[0];
    return shard;
}

/* For the next examples, as long as they lie in one shard. */
static lk_status copy_from_shard(lk_netcdf *nc, example_copy *c)
{
    int64_t row = 0;
    const lk_shard *shard = locate_next(c, &row), *leaf = lk_shard_leaves(shard, &(int){0});
    lk_scoped_region region = {0};
    lk_scoped_id dataset = H5I_INVALID_HID;
    LK_TRY(lk_array_open_dataset(&leaf->array, &dataset));
    lk_scoped_id variable = lk_open_beside(dataset, &leaf->array, c->name);
    bool fits = variable >= 0 && H5Aexists(variable, "scale_factor") <= 0;
    if (fits)
        LK_TRY(has_example_values(leaf, dataset, variable, &fits));
    bool is_scalar = fits && lk_hdf5_shape(variable).rank == 0;
    fits &= is_scalar || (!shard->offsets && (c->source->axis > 0 || c->source->window == 1));
    scoped_values v = fits ? read_raw(&region, variable) : (raw_values){-1, -1, NULL};
    if (v.bytes && c->to < 0) {
        c->units = lk_attribute_text(&nc->region, variable, "units");
        c->type = H5Tcopy(v.type);
        LK_TRY(create_like(nc, variable, c->name, v.type, LK_SHAPE(c->split->examples), &c->to));
    }
    if (!v.bytes || H5Tequal(v.type, c->type) <= 0 ||
        strcmp(lk_attribute_text(&region, variable, "units"), c->units) != 0) {
        c->done = -1;
        return LK_OK;
    }
    lk_text what = lk_text_format("'%s' to the netCDF file", c->name);
    for (; c->done < c->split->examples && locate_next(c, &row) == shard; c->done++)
        LK_TRY(lk_hdf5_write_box(c->to, &c->done, &LK_SHAPE(1),
                                 v.bytes + (is_scalar ? 0 : row) * H5Tget_size(v.type), what.text));
    return LK_OK;
}

lk_status lk_netcdf_copy_by_example(lk_netcdf *nc, const lk_data_split *split,
                                    const lk_source *source, const char *name,
                                    const lk_netcdf_dimension *examples, bool *is_copied)
{
    example_copy c = {split, source, name, H5I_INVALID_HID, .type = H5I_INVALID_HID};
    lk_status status = LK_OK;
    while (status == LK_OK && c.done >= 0 && c.done < split->examples)
        status = copy_from_shard(nc, &c);
    lk_hdf5_close(c.type);
    lk_hdf5_close(c.to);
    LK_TRY(status);
    if ((*is_copied = c.done >= 0))
        return lk_netcdf_attach(nc, name, &examples, 1);
    return c.to < 0 || H5Ldelete(nc->file->id, name, H5P_DEFAULT) >= 0 ? LK_OK : cannot_write(name);
}
