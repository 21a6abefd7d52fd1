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

static lk_status read_as(const lk_checkpoint *c, const char *path, lk_dataset dataset,
                         const lk_tensor *array)
{
    bool as_stored = array->dtype == dataset.dtype;
    dataset.memory_type = lk_hdf5_native_type(array->dtype);
    if (lk_dataset_read_rows(&dataset, 0, array->shape.dims[0], array->data) < 0)
        return lk_hdf5_fail(LK_INVALID, "cannot read %s:%s", c->path.text, path);
    if (!c->is_ours || as_stored)
        return c->is_ours ? lk_check_crc32(dataset.id, c->path.text, path, lk_crc32_of(array))
                          : LK_OK;

    lk_tensor stored = {.data =
                            lk_alloc(lk_shape_size(&array->shape), lk_dtypes[dataset.dtype].size),
                        .dtype = dataset.dtype,
                        .shape = array->shape};
    lk_status status = stored.data ? read_as(c, path, dataset, &stored) : LK_NO_MEMORY;
    free(stored.data);
    return status;
}

static lk_status read_whole(const lk_checkpoint *c, const char *path, lk_dataset *dataset,
                            const lk_tensor *array)
{
    lk_status status =
        lk_shape_equal(&dataset->shape, &array->shape)
            ? read_as(c, path, *dataset, array)
            : lk_fail(LK_INVALID, "%s:%s has shape %s, but the model needs %s", c->path.text, path,
                      lk_shape_text(dataset->shape).text, lk_shape_text(array->shape).text);
    lk_dataset_close(dataset);
    return status;
}

lk_status lk_checkpoint_read_shape(lk_checkpoint *c, lk_field *field)
{
    lk_shape *shape = &field->shape;
    lk_path path;
    lk_dataset dataset;
    LK_TRY(lk_path_format(&path, "/shapes/%s", field->name));
    c->is_damaged = true;
    LK_TRY(lk_dataset_open(c->file, c->path.text, path.text, &dataset));
    field->is_wide = H5Aexists(dataset.id, "wide") > 0;
    field->is_integer = H5Aexists(dataset.id, "integer") > 0;
    *shape = (lk_shape){(int)lk_imin(dataset.shape.dims[0], LK_MAX_RANK - 1), {0}};
    LK_TRY(read_whole(
        c, path.text, &dataset,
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
    lk_dataset dataset;
    if (array_path(&path, NULL, name) != LK_OK ||
        lk_dataset_open(c->file, c->path.text, path.text, &dataset) != LK_OK)
        return false;
    *shape = dataset.shape;
    lk_dataset_close(&dataset);
    return true;
}

lk_status lk_checkpoint_read(lk_checkpoint *c, const char *group, const char *name,
                             const lk_tensor *array)
{
    lk_path path;
    lk_dataset dataset;
    LK_TRY(array_path(&path, group, name));
    LK_TRY(lk_dataset_open(c->file, c->path.text, path.text, &dataset));
    return read_whole(c, path.text, &dataset, array);
}

lk_status lk_checkpoint_list(lk_checkpoint *c, lk_region *region, lk_names *names)
{
    static const char group[] = "/parameters/";
    LK_TRY(lk_hdf5_list(region, c->file, group, names));
    LK_EACH (name, lk_names_mutable(names), names->count)
        *name += strlen(group);
    return LK_OK;
}
