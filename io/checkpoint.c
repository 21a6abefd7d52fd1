#include "io/checkpoint.h"

#include "io/hdf5.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { FORMAT_VERSION = 1 };
static const char format_name[] = "lockstep-checkpoint";

struct lk_checkpoint {
    hid_t file;
    lk_path path;
    bool is_ours; /* it has been read as a checkpoint, so its checksums count */
    bool is_damaged;
    void *image; /* of a new one */
};

#define MEMBER(name, dtype)                       \
    {                                             \
#name, offsetof(lk_progress, name), dtype \
    }

/* Each is an attribute of the root group. */
static const struct {
    const char *name;
    size_t offset;
    lk_dtype dtype;
} members[] = {
    MEMBER(step, LK_I64),
    MEMBER(epoch, LK_I64),
    MEMBER(position, LK_I64),
    MEMBER(examples, LK_I64),
    MEMBER(shuffle_version, LK_I64),
    MEMBER(updates, LK_I64),
    MEMBER(validated_step, LK_I64),
    MEMBER(best_step, LK_I64),
    MEMBER(stale_validations, LK_I64),
    MEMBER(best_score, LK_F64),
    MEMBER(stopping_score, LK_F64),
    MEMBER(seconds, LK_F64),
    MEMBER(loss_scale, LK_F64),
    MEMBER(steps_at_scale, LK_I64),
    MEMBER(loss, LK_F64),
    MEMBER(logged_step, LK_I64),
    MEMBER(validation_examples, LK_I64),
};

static lk_status array_path(lk_path *path, const char *moment, const char *name)
{
    return moment ? lk_path_format(path, "/optimizer/%s/%s", moment, name)
                  : lk_path_format(path, "/parameters/%s", name);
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

static bool is_scalar(hid_t space)
{
    bool scalar = space >= 0 && H5Sget_simple_extent_npoints(space) == 1;
    lk_hdf5_close(space);
    return scalar;
}

static bool read_attribute(hid_t file, const char *name, hid_t type, void *value)
{
    hid_t attribute = H5Aopen(file, name, H5P_DEFAULT);
    bool read = attribute >= 0 && is_scalar(H5Aget_space(attribute)) &&
                H5Aread(attribute, type, value) >= 0;
    lk_hdf5_close(attribute);
    return read;
}

static uint32_t checksum_of_header(const char *job, const lk_progress *progress)
{
    uLong sum = crc32_z(0, (const Bytef *)job, strlen(job));
    for (int i = 0; i < LK_COUNT(members); i++)
        sum = crc32_z(sum, (const Bytef *)progress + members[i].offset,
                      lk_dtypes[members[i].dtype].size);
    return (uint32_t)sum;
}

static uint32_t checksum_of(const lk_tensor *array)
{
    return (uint32_t)crc32_z(0, array->data,
                             lk_shape_size(&array->shape) * lk_dtypes[array->dtype].size);
}

/* An object without a checksum has been edited on purpose. */
static lk_status check_sum(const lk_checkpoint *c, hid_t object, const char *what, uint32_t actual)
{
    uint32_t stored = 0;
    if (H5Aexists(object, "crc32") == 0 ||
        (read_attribute(object, "crc32", H5T_NATIVE_UINT32, &stored) && stored == actual))
        return LK_OK;
    return lk_fail(LK_INVALID, "%s is damaged: %s does not match its attribute crc32", c->path.text,
                   what);
}

static lk_status check_format(lk_checkpoint *c)
{
    int64_t version = 0;
    if (H5Aexists(c->file, "format") <= 0 || !lk_hdf5_exists(c->file, "/job") ||
        !read_attribute(c->file, "format_version", H5T_NATIVE_INT64, &version))
        return lk_fail(LK_INVALID, "%s is not a Lockstep checkpoint", c->path.text);
    if (version == FORMAT_VERSION)
        return LK_OK;
    c->is_damaged = version < FORMAT_VERSION;
    return lk_fail(LK_INVALID,
                   "%s has format version %" PRId64 ", but this Lockstep reads version %d",
                   c->path.text, version, FORMAT_VERSION);
}

/* A job that was edited with h5py is of variable size. */
static lk_status read_job(const lk_checkpoint *c, lk_region *region, char **job)
{
    hid_t dataset = H5Dopen2(c->file, "/job", H5P_DEFAULT), type = H5Dget_type(dataset);
    bool is_variable = H5Tis_variable_str(type) > 0;
    char *text = NULL;
    *job = lk_region_alloc(region, H5Tget_size(type) + 1, 1);
    bool read = *job && H5Tget_class(type) == H5T_STRING && is_scalar(H5Dget_space(dataset)) &&
                H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT,
                        is_variable ? (void *)&text : *job) >= 0;
    if (text)
        *job = lk_region_format(region, "%s", text);
    H5free_memory(text);
    lk_hdf5_close(type);
    lk_hdf5_close(dataset);
    if (!*job)
        return LK_NO_MEMORY;
    return read ? LK_OK
                : lk_fail(LK_INVALID, "%s is damaged: its job cannot be read", c->path.text);
}

lk_status lk_checkpoint_read_header(lk_checkpoint *c, lk_region *region, char **job,
                                    lk_progress *progress)
{
    c->is_damaged = true;
    LK_TRY(check_format(c));
    LK_TRY(read_job(c, region, job));
    for (int i = 0; i < LK_COUNT(members); i++) {
        char *value = (char *)progress + members[i].offset;
        if (!read_attribute(c->file, members[i].name, lk_hdf5_native_type(members[i].dtype),
                            value) ||
            (members[i].dtype == LK_I64 &&
             (*(int64_t *)value < 0 || *(int64_t *)value > (int64_t)1 << 53)))
            return lk_fail(LK_INVALID,
                           "%s is damaged: its attribute '%s' is missing or out of range",
                           c->path.text, members[i].name);
    }
    if (progress->position >= progress->examples)
        return lk_fail(LK_INVALID, "%s is damaged: its position lies beyond its data",
                       c->path.text);
    c->is_ours = true;
    LK_TRY(check_sum(c, c->file, "its header", checksum_of_header(*job, progress)));
    c->is_damaged = false;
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
        return c->is_ours ? check_sum(c, dataset.id, path, checksum_of(array)) : LK_OK;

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

lk_status lk_checkpoint_read_shape(lk_checkpoint *c, const char *field, lk_shape *shape)
{
    lk_path path;
    lk_dataset dataset;
    LK_TRY(lk_path_format(&path, "/shapes/%s", field));
    c->is_damaged = true;
    LK_TRY(lk_dataset_open(c->file, c->path.text, path.text, &dataset));
    *shape = (lk_shape){(int)lk_least(dataset.shape.dims[0], LK_MAX_RANK - 1), {0}};
    LK_TRY(read_whole(
        c, path.text, &dataset,
        &(lk_tensor){.data = shape->dims, .dtype = LK_I64, .shape = LK_SHAPE(shape->rank)}));
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 1)
            return lk_fail(LK_INVALID, "%s is damaged: %s is no shape", c->path.text, path.text);
    c->is_damaged = false;
    return LK_OK;
}

bool lk_checkpoint_has(lk_checkpoint *c, const char *moment, const char *name)
{
    lk_path path;
    return array_path(&path, moment, name) == LK_OK && lk_hdf5_exists(c->file, path.text);
}

lk_status lk_checkpoint_read(lk_checkpoint *c, const char *moment, const char *name,
                             const lk_tensor *array)
{
    lk_path path;
    lk_dataset dataset;
    LK_TRY(array_path(&path, moment, name));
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

static bool write_attribute(hid_t object, const char *name, hid_t type, const void *value)
{
    hid_t scalar = H5Screate(H5S_SCALAR);
    hid_t attribute = H5Acreate2(object, name, type, scalar, H5P_DEFAULT, H5P_DEFAULT);
    bool written = attribute >= 0 && H5Awrite(attribute, type, value) >= 0;
    lk_hdf5_close(attribute);
    lk_hdf5_close(scalar);
    return written;
}

/* A string of variable size lies in a heap with no checksum, where one wrong bit makes HDF5 crash
 * or hang, so we read back nothing that we write so. */
static bool write_header(hid_t file, const char *job, const lk_progress *progress)
{
    const char *format = format_name;
    hid_t string = lk_hdf5_string_type(H5T_VARIABLE), sized = lk_hdf5_string_type(strlen(job) + 1);
    hid_t scalar = H5Screate(H5S_SCALAR);
    hid_t text = H5Dcreate2(file, "/job", sized, scalar, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    hid_t group = H5Gcreate2(file, "/parameters", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    bool written =
        text >= 0 && group >= 0 && H5Dwrite(text, sized, H5S_ALL, H5S_ALL, H5P_DEFAULT, job) >= 0 &&
        write_attribute(file, "format", string, &format) &&
        write_attribute(file, "format_version", H5T_NATIVE_INT64, &(int64_t){FORMAT_VERSION}) &&
        write_attribute(file, "crc32", H5T_NATIVE_UINT32,
                        &(uint32_t){checksum_of_header(job, progress)});
    for (int i = 0; written && i < LK_COUNT(members); i++)
        written = write_attribute(file, members[i].name, lk_hdf5_native_type(members[i].dtype),
                                  (const char *)progress + members[i].offset);
    lk_hdf5_close(group);
    lk_hdf5_close(text);
    lk_hdf5_close(scalar);
    lk_hdf5_close(sized);
    lk_hdf5_close(string);
    return written;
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

lk_status lk_checkpoint_create(const char *job, const lk_progress *progress,
                               lk_checkpoint **checkpoint)
{
    lk_checkpoint *c = *checkpoint = lk_alloc(1, sizeof *c);
    if (!c)
        return LK_NO_MEMORY;
    /* HDF5 tells files in memory apart by name, and looks whether one of that name is on disk. */
    static _Atomic unsigned created;
    LK_TRY(lk_path_format(&c->path, "/dev/null/checkpoint-%u", created++));
    hid_t access = access_in_memory(c);
    c->file = H5Fcreate(c->path.text, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    lk_hdf5_close(access);
    if (c->file < 0 || !write_header(c->file, job, progress))
        return lk_fail(LK_NO_MEMORY, "out of memory: cannot begin a checkpoint");
    return LK_OK;
}

static lk_status write_whole(const lk_checkpoint *c, const char *path, const lk_tensor *array)
{
    lk_dataset dataset;
    LK_TRY(lk_dataset_create(c->file, path, array->dtype, array->shape, &dataset));
    lk_status status = LK_OK;
    if (lk_dataset_write_rows(&dataset, 0, array->shape.dims[0], array->data) < 0 ||
        !write_attribute(dataset.id, "crc32", H5T_NATIVE_UINT32, &(uint32_t){checksum_of(array)}))
        status = lk_hdf5_fail(LK_FAILED, "cannot add %s to a checkpoint", path);
    lk_dataset_close(&dataset);
    return status;
}

lk_status lk_checkpoint_write_shape(lk_checkpoint *c, const char *field, const lk_shape *shape)
{
    lk_path path;
    LK_TRY(lk_path_format(&path, "/shapes/%s", field));
    return write_whole(
        c, path.text,
        &(lk_tensor){.data = (void *)shape->dims, .dtype = LK_I64, .shape = LK_SHAPE(shape->rank)});
}

lk_status lk_checkpoint_write(lk_checkpoint *c, const char *moment, const char *name,
                              const lk_tensor *array)
{
    lk_path path;
    LK_TRY(array_path(&path, moment, name));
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
    lk_draft draft;
    LK_TRY(lk_draft_begin(&draft, path));
    return lk_draft_finish(&draft, lk_draft_write(&draft, c->image, size));
}

bool lk_checkpoints_allow_threads(void)
{
    return lk_hdf5_is_threadsafe();
}
