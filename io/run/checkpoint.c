#include "io/run/checkpoint.h"

#include "io/run/checkpoint_header.h"

#include <stdlib.h>
#include <string.h>

struct lk_checkpoint {
    hid_t file;
    lk_path path;
    bool is_ours; /* it has been read as a checkpoint, so its checksums count */
    bool is_damaged;
};

static lk_status array_path(lk_path *path, const char *group, const char *name)
{
    return lk_path_format(path, "/%s/%s", group ? group : "parameters", name);
}

void lk_checkpoint_close(lk_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    lk_hdf5_close(checkpoint->file);
    free(checkpoint);
}

lk_status lk_checkpoint_open(const char *path, lk_checkpoint **checkpoint)
{
    lk_checkpoint opened = {0};
    LK_TRY(lk_path_format(&opened.path, "%s", path));
    LK_TRY(lk_hdf5_open(path, &opened.file));
    *checkpoint = lk_alloc(1, sizeof opened);
    if (!*checkpoint) {
        lk_hdf5_close(opened.file);
        return LK_NO_MEMORY;
    }
    **checkpoint = opened;
    return LK_OK;
}

lk_status lk_checkpoint_read_header(lk_checkpoint *c, lk_region *region, lk_header *header)
{
    LK_TRY(lk_header_read(c->file, c->path.text, region, header, &c->is_damaged));
    c->is_ours = true;
    return LK_OK;
}

bool lk_checkpoint_is_damaged(const lk_checkpoint *c)
{
    return !c || c->is_damaged;
}

/* Opens a dataset of numbers, and gives its shape and the narrowest type that holds them. */
static lk_status open_array(const lk_checkpoint *c, const char *path, hid_t *dataset,
                            lk_tensor *stored)
{
    LK_TRY(lk_hdf5_open_dataset(c->file, c->path.text, path, dataset));
    lk_scoped_id type = H5Dget_type(*dataset);
    *stored = (lk_tensor){.shape = lk_hdf5_shape(*dataset)};
    const char *content = lk_hdf5_choose_dtype(type, &stored->dtype);
    if (content)
        return lk_fail(LK_INVALID, "%s:%s holds %s, not numbers", c->path.text, path, content);
    if (stored->shape.rank >= LK_MAX_RANK || lk_shape_size(&stored->shape) > LK_MAX_ELEMENTS)
        return lk_fail(LK_INVALID, "%s:%s is too large: the limits are %d axes and 2^44 elements",
                       c->path.text, path, LK_MAX_RANK - 1);
    return LK_OK;
}

/* The checksum is of the stored type, so an array that is converted is read twice. */
static lk_status read_array(const lk_checkpoint *c, const char *path, hid_t dataset,
                            lk_tensor stored, const lk_tensor *array)
{
    if (!lk_shape_equal(&stored.shape, &array->shape))
        return lk_fail(LK_INVALID, "%s:%s has shape %s, but the model needs %s", c->path.text, path,
                       lk_shape_text(stored.shape).text, lk_shape_text(array->shape).text);
    if (H5Dread(dataset, lk_hdf5_native_type(array->dtype), H5S_ALL, H5S_ALL, H5P_DEFAULT,
                array->data) < 0)
        return lk_hdf5_fail(LK_INVALID, "cannot read %s:%s", c->path.text, path);
    if (!c->is_ours)
        return LK_OK;
    if (array->dtype == stored.dtype)
        return lk_check_crc32(dataset, c->path.text, path, lk_crc32_of(array));

    stored.data = lk_alloc(lk_tensor_bytes(&stored), 1);
    lk_status status = stored.data ? read_array(c, path, dataset, stored, &stored) : LK_NO_MEMORY;
    free(stored.data);
    return status;
}

lk_status lk_checkpoint_read_shape(lk_checkpoint *c, lk_field *field)
{
    lk_shape *shape = &field->shape;
    lk_path path;
    lk_tensor stored;
    lk_scoped_id dataset = H5I_INVALID_HID;
    LK_TRY(lk_path_format(&path, "/shapes/%s", field->name));
    c->is_damaged = true;
    LK_TRY(open_array(c, path.text, &dataset, &stored));
    field->is_wide = H5Aexists(dataset, "wide") > 0;
    field->is_integer = H5Aexists(dataset, "integer") > 0;
    *shape = (lk_shape){(int)lk_imin(stored.shape.dims[0], LK_MAX_RANK - 1), {0}};
    LK_TRY(read_array(
        c, path.text, dataset, stored,
        &(lk_tensor){.data = shape->dims, .dtype = LK_I64, .shape = LK_SHAPE(shape->rank)}));
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 1)
            return lk_fail(LK_INVALID, "%s is damaged: %s is no shape", c->path.text, path.text);
    c->is_damaged = false;
    return LK_OK;
}

bool lk_checkpoint_has(lk_checkpoint *c, const char *group, const char *name)
{
    lk_path path;
    return array_path(&path, group, name) == LK_OK && lk_hdf5_exists(c->file, path.text);
}

bool lk_checkpoint_find_parameter(lk_checkpoint *c, const char *name, lk_shape *shape)
{
    lk_path path;
    lk_tensor stored;
    lk_scoped_id dataset = H5I_INVALID_HID;
    if (array_path(&path, NULL, name) != LK_OK ||
        open_array(c, path.text, &dataset, &stored) != LK_OK)
        return false;
    *shape = stored.shape;
    return true;
}

lk_status lk_checkpoint_read(lk_checkpoint *c, const char *group, const char *name,
                             const lk_tensor *array)
{
    lk_path path;
    lk_tensor stored;
    lk_scoped_id dataset = H5I_INVALID_HID;
    LK_TRY(array_path(&path, group, name));
    LK_TRY(open_array(c, path.text, &dataset, &stored));
    return read_array(c, path.text, dataset, stored, array);
}

lk_status lk_checkpoint_list(lk_checkpoint *c, lk_region *region, lk_names *names)
{
    static const char group[] = "/parameters/";
    LK_TRY(lk_hdf5_list(region, c->file, group, names));
    LK_EACH (name, lk_names_mutable(names), names->count)
        *name += strlen(group);
    return LK_OK;
}
