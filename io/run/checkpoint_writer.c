#include "io/run/checkpoint_writer.h"

#include "io/run/checkpoint_header.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* An array's place in the file. */
typedef struct extent {
    int64_t offset, size; /* the offset is first, to sort by */
    void *data;           /* until it is written */
} extent;

struct lk_checkpoint_writer {
    lk_region region;
    lk_atomic_file atomic;
    int descriptor;
    hid_t file;
    char *image; /* of the file, as far as HDF5 has written to it */
    int64_t image_size, file_size;
    extent *extents;
    int count, written;
    int64_t room; /* for further bytes to wait in memory */
};

static void *grow_image(void *image, size_t size, H5FD_file_image_op_t op, void *writer)
{
    lk_checkpoint_writer *w = writer;
    (void)op;
    void *grown = realloc(image, size);
    if (grown) {
        w->image = grown;
        w->image_size = (int64_t)size;
    }
    return grown;
}

static herr_t keep_image(void *image, H5FD_file_image_op_t op, void *writer)
{
    (void)image, (void)op, (void)writer;
    return 0;
}

static void *share(void *writer)
{
    return writer;
}

static herr_t let_go(void *writer)
{
    (void)writer;
    return 0;
}

/* The image reaches as far as the last metadata, so that gets a block before all arrays. Where the
 * block would be much of the file, the file is small enough for memory. */
static int64_t metadata_block_size(const lk_header *header, lk_checkpoint_size size)
{
    enum { FOR_THE_FILE = 32 << 10, FOR_AN_ARRAY = 512, HDF5S_OWN = 2 << 10 };
    const lk_provenance *p = &header->provenance;
    size_t records = (p->train.count + p->validation.count) * sizeof *p->train.items +
                     p->trained.count * sizeof *p->trained.items;
    int64_t ample =
        FOR_THE_FILE + FOR_AN_ARRAY * size.arrays + 3 * (size.name_bytes + (int64_t)records);
    return ample < size.bytes / 8 ? ample : HDF5S_OWN;
}

/* We own the memory, to write it once the file is closed. H5Fget_file_image would copy it, and
 * spoil the checksum of its superblock. */
static hid_t access_in_memory(lk_checkpoint_writer *w, int64_t metadata_bytes)
{
    enum { GROWTH = 4 << 10 };
    hid_t access = lk_hdf5_access();
    H5Pset_fapl_core(access, GROWTH, false);
    H5Pset_file_image_callbacks(access, &(H5FD_file_image_callbacks_t){.image_realloc = grow_image,
                                                                       .image_free = keep_image,
                                                                       .udata_copy = share,
                                                                       .udata_free = let_go,
                                                                       .udata = w});
    H5Pset_meta_block_size(access, metadata_bytes);
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18); /* its metadata has checksums */
    return access;
}

lk_status lk_checkpoint_begin(const char *path, const lk_header *header, lk_checkpoint_size size,
                              lk_checkpoint_writer **writer)
{
    lk_checkpoint_writer *w = *writer = lk_alloc(1, sizeof *w);
    if (!w)
        return LK_NO_MEMORY;
    *w = (lk_checkpoint_writer){
        .descriptor = -1, .file = H5I_INVALID_HID, .room = size.deferred_bytes};
    LK_TRY(lk_atomic_file_begin(&w->atomic, path));
    if ((w->descriptor = open(w->atomic.path.text, O_WRONLY | O_CLOEXEC)) < 0)
        return lk_file_error(LK_FAILED, "write", path);

    /* HDF5 tells files in memory apart by name, and looks whether one of that name is on disk. */
    static _Atomic unsigned created;
    lk_scoped_id access = access_in_memory(w, metadata_block_size(header, size));
    w->file = H5Fcreate(lk_text_format("/dev/null/checkpoint-%u", created++).text, H5F_ACC_TRUNC,
                        H5P_DEFAULT, access);
    if (w->file < 0 || !lk_header_write(w->file, header))
        return lk_fail(LK_NO_MEMORY, "out of memory: cannot begin a checkpoint");
    return LK_OK;
}

/* Gives the offset of room that HDF5 has set aside for the array, and left alone. */
static lk_status add_dataset(hid_t file, const char *path, const lk_tensor *array, int64_t *offset)
{
    lk_scoped_id dataset = lk_hdf5_create(file, path, lk_hdf5_native_type(array->dtype),
                                          array->shape, H5D_ALLOC_TIME_EARLY);
    bool added = dataset >= 0 && lk_write_crc32(dataset, lk_crc32_of(array));
    *offset = added && lk_tensor_bytes(array) ? (int64_t)H5Dget_offset(dataset) : 0;
    return added && *offset >= 0 ? LK_OK
                                 : lk_hdf5_fail(LK_FAILED, "cannot add %s to a checkpoint", path);
}

static lk_status write_at(const lk_checkpoint_writer *w, int64_t offset, const void *bytes,
                          int64_t size)
{
    return lk_write_at(w->descriptor, offset, bytes, size, w->atomic.final.text);
}

static lk_status write_oldest(lk_checkpoint_writer *w)
{
    extent *e = &w->extents[w->written];
    LK_TRY(write_at(w, e->offset, e->data, e->size));
    free(e->data);
    w->written++;
    w->room += e->size;
    return LK_OK;
}

lk_status lk_checkpoint_write(lk_checkpoint_writer *w, const char *group, const char *name,
                              const lk_tensor *array)
{
    extent new = {.size = lk_tensor_bytes(array), .data = array->data};
    if (LK_APPEND(&w->region, w->extents, w->count, new) != LK_OK) {
        free(array->data);
        return LK_NO_MEMORY;
    }
    extent *e = &w->extents[w->count - 1];
    lk_path path;
    LK_TRY(lk_path_format(&path, "/%s/%s", group, name));
    LK_TRY(add_dataset(w->file, path.text, array, &e->offset));
    for (w->room -= e->size; w->room < 0;)
        LK_TRY(write_oldest(w));
    return LK_OK;
}

static lk_status add_flag(hid_t file, const lk_field *field, const char *name)
{
    lk_scoped_id shapes = H5Gopen2(file, "/shapes", H5P_DEFAULT), empty = H5Screate(H5S_NULL);
    lk_scoped_id flag = H5Acreate_by_name(shapes, field->name, name, H5T_NATIVE_UINT8, empty,
                                          H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    return flag < 0 ? lk_hdf5_fail(LK_FAILED, "cannot add /shapes/%s to a checkpoint", field->name)
                    : LK_OK;
}

lk_status lk_checkpoint_write_shape(lk_checkpoint_writer *w, const lk_field *field)
{
    lk_tensor dims = {.data = lk_alloc(1, sizeof field->shape.dims),
                      .dtype = LK_I64,
                      .shape = LK_SHAPE(field->shape.rank)};
    if (!dims.data)
        return LK_NO_MEMORY;
    memcpy(dims.data, field->shape.dims, sizeof field->shape.dims);
    LK_TRY(lk_checkpoint_write(w, "shapes", field->name, &dims));
    if (field->is_wide)
        LK_TRY(add_flag(w->file, field, "wide"));
    return field->is_integer ? add_flag(w->file, field, "integer") : LK_OK;
}

/* A flush would extend the image over all arrays, but closing does not. */
lk_status lk_checkpoint_seal(lk_checkpoint_writer *w)
{
    hsize_t end = 0;
    bool is_sealed = H5Fget_filesize(w->file, &end) >= 0;
    is_sealed &= H5Fclose(w->file) >= 0;
    w->file = H5I_INVALID_HID;
    w->file_size = lk_imax((int64_t)end, w->image_size);
    return is_sealed
               ? LK_OK
               : lk_fail(LK_NO_MEMORY, "out of memory: cannot finish %s", w->atomic.final.text);
}

/* The arrays that are left, and then the image around them. */
static lk_status write_rest(lk_checkpoint_writer *w)
{
    while (w->written < w->count)
        LK_TRY(write_oldest(w));
    if (w->count > 0)
        qsort(w->extents, w->count, sizeof *w->extents, lk_compare_integers);
    for (int64_t i = 0, start = 0; i <= w->count && start < w->image_size; i++) {
        extent next = i < w->count ? w->extents[i] : (extent){.offset = w->image_size};
        LK_TRY(write_at(w, start, w->image + start, lk_imin(next.offset, w->image_size) - start));
        start = next.offset + next.size;
    }
    return ftruncate(w->descriptor, w->file_size) == 0
               ? LK_OK
               : lk_file_error(LK_FAILED, "write", w->atomic.final.text);
}

lk_status lk_checkpoint_finish(lk_checkpoint_writer *w, lk_status status)
{
    if (!w)
        return status;
    status = status == LK_OK ? write_rest(w) : status;
    if (w->descriptor >= 0 && close(w->descriptor) != 0 && status == LK_OK)
        status = lk_file_error(LK_FAILED, "write", w->atomic.final.text);
    status = lk_atomic_file_finish(&w->atomic, status);
    if (w->file >= 0)
        lk_hdf5_close(w->file);
    while (w->written < w->count)
        free(w->extents[w->written++].data);
    free(w->image);
    lk_region_free(&w->region);
    free(w);
    return status;
}
