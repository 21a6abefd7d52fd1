#include "io/run/checkpoint.h"

#include "io/run/checkpoint_header.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

struct lk_checkpoint {
    hid_t file;
    lk_path path;
    bool is_ours; /* it has been read as a checkpoint, so its checksums count */
    bool is_damaged;
    void *image; /* of a new one */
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
    free(checkpoint->image);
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

static uint32_t checksum_of(const lk_tensor *array)
{
    return (uint32_t)crc32_z(0, array->data,
                             lk_shape_size(&array->shape) * lk_dtypes[array->dtype].size);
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
        return c->is_ours ? lk_check_crc32(dataset.id, c->path.text, path, checksum_of(array))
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

typedef struct lister {
    lk_status (*visit)(void *context, const char *name);
    void *context;
} lister;

static const char parameters_group[] = "/parameters/";

static lk_status visit_parameter(void *context, const char *path)
{
    const lister *l = context;
    return l->visit(l->context, path + strlen(parameters_group));
}

lk_status lk_checkpoint_list(lk_checkpoint *c, lk_status (*visit)(void *context, const char *name),
                             void *context)
{
    return lk_hdf5_list(c->file, parameters_group, visit_parameter, &(lister){visit, context});
}

static void *grow_image(void *image, size_t size, H5FD_file_image_op_t op, void *checkpoint)
{
    (void)op;
    void *grown = realloc(image, size);
    if (grown)
        ((lk_checkpoint *)checkpoint)->image = grown;
    return grown;
}

static herr_t keep_image(void *image, H5FD_file_image_op_t op, void *checkpoint)
{
    (void)image, (void)op, (void)checkpoint;
    return 0;
}

static void *share(void *checkpoint)
{
    return checkpoint;
}

static herr_t let_go(void *checkpoint)
{
    (void)checkpoint;
    return 0;
}

/* We own the memory, to write it once the file is closed. H5Fget_file_image would copy it, and
 * spoil the checksum of its superblock. */
static hid_t access_in_memory(lk_checkpoint *c)
{
    enum { GROWTH = 1 << 20 };
    hid_t access = lk_hdf5_access();
    H5Pset_fapl_core(access, GROWTH, false);
    H5Pset_file_image_callbacks(access, &(H5FD_file_image_callbacks_t){.image_realloc = grow_image,
                                                                       .image_free = keep_image,
                                                                       .udata_copy = share,
                                                                       .udata_free = let_go,
                                                                       .udata = c});
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18); /* its metadata has checksums */
    return access;
}

lk_status lk_checkpoint_create(const lk_header *header, lk_checkpoint **checkpoint)
{
    lk_checkpoint *c = *checkpoint = lk_alloc(1, sizeof *c);
    if (!c)
        return LK_NO_MEMORY;
    /* HDF5 tells files in memory apart by name, and looks whether one of that name is on disk. */
    static _Atomic unsigned created;
    LK_TRY(lk_path_format(&c->path, "/dev/null/checkpoint-%u", created++));
    lk_scoped_id access = access_in_memory(c);
    c->file = H5Fcreate(c->path.text, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    if (c->file < 0 || !lk_header_write(c->file, header))
        return lk_fail(LK_NO_MEMORY, "out of memory: cannot begin a checkpoint");
    return LK_OK;
}

static lk_status write_whole(const lk_checkpoint *c, const char *path, const lk_tensor *array)
{
    lk_dataset dataset;
    LK_TRY(lk_dataset_create(c->file, path, array->dtype, array->shape, &dataset));
    lk_status status = LK_OK;
    if (lk_dataset_write_rows(&dataset, 0, array->shape.dims[0], array->data) < 0 ||
        !lk_write_crc32(dataset.id, checksum_of(array)))
        status = lk_hdf5_fail(LK_FAILED, "cannot add %s to a checkpoint", path);
    lk_dataset_close(&dataset);
    return status;
}

static lk_status add_flag(lk_checkpoint *c, const char *path, const char *name)
{
    lk_scoped_id empty = H5Screate(H5S_NULL);
    lk_scoped_id flag = H5Acreate_by_name(c->file, path, name, H5T_NATIVE_UINT8, empty, H5P_DEFAULT,
                                          H5P_DEFAULT, H5P_DEFAULT);
    return flag < 0 ? lk_hdf5_fail(LK_FAILED, "cannot add %s to a checkpoint", path) : LK_OK;
}

lk_status lk_checkpoint_write_shape(lk_checkpoint *c, const lk_field *field)
{
    const lk_shape *shape = &field->shape;
    lk_path path;
    LK_TRY(lk_path_format(&path, "/shapes/%s", field->name));
    LK_TRY(write_whole(c, path.text,
                       &(lk_tensor){.data = (void *)shape->dims,
                                    .dtype = LK_I64,
                                    .shape = LK_SHAPE(shape->rank)}));
    if (field->is_wide)
        LK_TRY(add_flag(c, path.text, "wide"));
    return field->is_integer ? add_flag(c, path.text, "integer") : LK_OK;
}

lk_status lk_checkpoint_write(lk_checkpoint *c, const char *group, const char *name,
                              const lk_tensor *array)
{
    lk_path path;
    LK_TRY(array_path(&path, group, name));
    return write_whole(c, path.text, array);
}

lk_status lk_checkpoint_publish(lk_checkpoint *c, const char *path)
{
    ssize_t size =
        H5Fflush(c->file, H5F_SCOPE_LOCAL) < 0 ? -1 : H5Fget_file_image(c->file, NULL, 0);
    bool closed = H5Fclose(c->file) >= 0;
    c->file = H5I_INVALID_HID;
    if (size < 0 || !closed)
        return lk_fail(LK_NO_MEMORY, "out of memory: cannot finish %s", path);
    lk_atomic_file atomic;
    LK_TRY(lk_atomic_file_begin(&atomic, path));
    return lk_atomic_file_finish(&atomic, lk_atomic_file_write(&atomic, c->image, size));
}

bool lk_checkpoints_allow_threads(void)
{
    return lk_hdf5_is_threadsafe();
}
