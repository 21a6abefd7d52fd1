#include "io/dataset/reader.h"

#include "io/dataset/storage.h"
#include "io/dataset/vlen.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OPEN_SOURCES = 256 }; /* of one virtual dataset */

static void close_handle(struct lk_open_dataset *h)
{
    if (!h->array)
        return;
    if (h->array->route == LK_BY_PREAD)
        lk_data_file_close(h->file);
    else
        lk_hdf5_close(h->dataset);
    *h = (struct lk_open_dataset){0};
}

static lk_status check_unchanged(const lk_array *a)
{
    return lk_storage_check_unchanged(a, &(lk_hyperslab){.shape = a->shape});
}

static lk_status open_handle(const lk_array *a, struct lk_open_dataset *h)
{
    lk_status status = a->route == LK_BY_PREAD ? lk_data_file_open(a->home, &h->file)
                                               : lk_array_open_dataset(a, &h->dataset);
    if (status != LK_OK) {
        LK_TRY(check_unchanged(a)); /* the better explanation */
        return status;
    }
    h->array = a;
    return LK_OK;
}

static lk_status check_handle(struct lk_open_dataset *h)
{
    if (h->is_unchecked)
        LK_TRY(check_unchanged(h->array));
    h->is_unchecked = false;
    return LK_OK;
}

/* HDF5 takes half a megabyte for each open file, and one of many is seldom read again soon. */
static lk_status close_other_files(lk_reader *r, const lk_array *a)
{
    LK_EACH (h, r->handles, LK_OPEN_ARRAYS)
        if (h->array && h->array->is_one_of_many && h->array->route != LK_BY_PREAD &&
            strcmp(h->array->file, a->file) != 0) {
            LK_TRY(check_handle(h));
            close_handle(h);
        }
    return LK_OK;
}

/* Those that were opened first make room. */
static lk_status find_handle(lk_reader *r, const lk_array *a, struct lk_open_dataset **found)
{
    for (*found = r->handles; *found < r->handles + LK_OPEN_ARRAYS; ++*found)
        if ((*found)->array == a)
            return LK_OK;
    LK_TRY(close_other_files(r, a));
    *found = &r->handles[r->handles_opened++ % LK_OPEN_ARRAYS];
    LK_TRY(check_handle(*found));
    close_handle(*found);
    return open_handle(a, *found);
}

lk_status lk_reader_create(lk_reader **reader)
{
    if (!(*reader = lk_alloc(1, sizeof **reader)))
        return LK_NO_MEMORY;
    lk_data_files_keep();
    return LK_OK;
}

lk_status lk_reader_finish(lk_reader *r, lk_status status)
{
    LK_EACH (h, r->handles, LK_OPEN_ARRAYS)
        LK_TRY(check_handle(h));
    return status;
}

void lk_reader_free(lk_reader *const *reader)
{
    lk_reader *r = *reader;
    if (!r)
        return;
    for (int i = 0; i < LK_OPEN_ARRAYS; i++)
        close_handle(&r->handles[i]);
    lk_data_files_release();
    for (int i = 0; i < LK_KEPT_BANDS; i++)
        free(r->bands[i].buffer.bytes);
    free(r->stored[0].bytes);
    free(r->stored[1].bytes);
    free(r->elements.bytes);
    free(r->values.bytes);
    free(r->variable.bytes);
    free(r->ragged_rows.bytes);
    free(r);
}

/* A dataspace of the box `whole`, in which `part` is selected. */
static hid_t select_part(const lk_hyperslab *part, const lk_hyperslab *whole)
{
    int64_t start[LK_MAX_RANK];
    hid_t space = lk_hdf5_space(&whole->shape);
    for (int axis = 0; axis < part->shape.rank; axis++)
        start[axis] = part->start[axis] - whole->start[axis];
    lk_hdf5_select(space, H5S_SELECT_SET, start, &part->shape);
    return space;
}

static lk_status read_by_hdf5(hid_t dataset, const lk_array *a, const lk_hyperslab *part,
                              const lk_hyperslab *box, char *elements)
{
    if (a->offsets)
        return lk_vlen_read(dataset, a, box->start[0], box->shape.dims[0], elements);
    lk_scoped_id memory = select_part(part, box),
                 file = select_part(part, &(lk_hyperslab){.shape = a->shape});
    if (H5Dread(dataset, a->element.host, memory, file, H5P_DEFAULT, elements) < 0)
        return lk_hdf5_fail(LK_INVALID, "cannot read rows %" PRId64 ":%" PRId64 " of %s",
                            part->start[0], part->start[0] + part->shape.dims[0], a->name);
    return LK_OK;
}

static lk_status reserve_stored(lk_reader *r, const lk_element *e, int64_t count, int64_t at_least)
{
    enum { CHECKSUM_BYTES = 4 };
    int64_t size = lk_imax(count * lk_imax(e->bytes, e->stored_bytes), at_least) + CHECKSUM_BYTES;
    LK_TRY(lk_buffer_reserve(&r->stored[0], size));
    return lk_buffer_reserve(&r->stored[1], size);
}

/* In place, in the first buffer. */
static lk_status convert(lk_reader *r, const lk_array *a, int64_t count)
{
    const lk_element *e = &a->element;
    if (e->is_native || H5Tconvert(e->stored, e->host, count, r->stored[0].bytes,
                                   r->stored[1].bytes, H5P_DEFAULT) >= 0)
        return LK_OK;
    return lk_hdf5_fail(LK_INVALID, "cannot convert the numbers of %s", a->name);
}

static lk_status read_by_pread(lk_reader *r, lk_data_file *file, const lk_array *a,
                               const lk_hyperslab *box, char *elements)
{
    const lk_element *e = &a->element;
    int64_t count = lk_shape_size(&box->shape), size = e->stored_bytes;
    if (!e->is_native)
        LK_TRY(reserve_stored(r, e, count, 0));
    char *stored = e->is_native ? elements : r->stored[0].bytes;
    lk_runs run = lk_first_run(box, &(lk_hyperslab){.shape = a->shape}, box);
    do
        LK_TRY(lk_data_file_read(file, a->address + run.from * size, stored + run.to * size,
                                 run.length * size));
    while (lk_next_run(&run));
    LK_TRY(convert(r, a, count));
    if (stored != elements)
        memcpy(elements, stored, count * e->bytes);
    return LK_OK;
}

/* A chunk that was never written, or that seems damaged, is left to HDF5 to judge. */
static lk_status read_chunk(lk_reader *r, hid_t dataset, const lk_array *a,
                            const lk_hyperslab *cell, const lk_hyperslab *box, char *elements)
{
    const lk_element *e = &a->element;
    int64_t count = lk_shape_size(&cell->shape), decoded = 0;
    hsize_t start[LK_MAX_RANK], size = 0;
    for (int axis = 0; axis < cell->shape.rank; axis++)
        start[axis] = cell->start[axis];
    if (H5Dget_chunk_storage_size(dataset, start, &size) >= 0 && size > 0) {
        lk_stored_chunk chunk = {r->stored, (int64_t)size, .element_bytes = e->stored_bytes};
        LK_TRY(reserve_stored(r, e, count, chunk.size));
        if (lk_hdf5_read_chunk(dataset, start, &chunk.skipped, r->stored[0].bytes, size))
            decoded = lk_filters_undo(&a->filters, chunk);
    }
    lk_hyperslab part = lk_hyperslab_overlap(cell, box);
    if (decoded == 0)
        return read_by_hdf5(dataset, a, &part, box, elements);
    if (decoded != count * e->stored_bytes) /* which HDF5 would not notice */
        return lk_fail(LK_INVALID, "%s is damaged: a chunk at row %" PRId64 " has the wrong size",
                       a->name, cell->start[0]);
    LK_TRY(convert(r, a, count));
    lk_hyperslab_copy(cell, r->stored[0].bytes, box, elements, e->bytes);
    return LK_OK;
}

/* HDF5 reads a source that it cannot open as fill values, so running out of descriptors shows only
 * in errno. */
static lk_status read_virtual(hid_t dataset, const lk_array *a, const lk_hyperslab *part,
                              const lk_hyperslab *box, char *elements)
{
    errno = 0;
    lk_status status = read_by_hdf5(dataset, a, part, box, elements);
    if (errno == EMFILE || errno == ENFILE)
        return lk_fail(LK_FAILED, "cannot open the sources of %s: %s; raise `ulimit -n`", a->name,
                       strerror(errno));
    LK_TRY(lk_storage_check_unchanged(a, part));
    return status;
}

static lk_hyperslab half_of(lk_hyperslab box, int axis, bool is_second)
{
    int64_t first = box.shape.dims[axis] / 2;
    box.start[axis] += is_second ? first : 0;
    box.shape.dims[axis] = is_second ? box.shape.dims[axis] - first : first;
    return box;
}

/* The axis whose halves lie in the fewest files together, which it counts. -1 for one element. */
static int choose_cut(const lk_array *a, const lk_hyperslab *part, int64_t *files)
{
    int best = -1;
    *files = INT64_MAX;
    for (int axis = 0; axis < part->shape.rank; axis++) {
        lk_hyperslab first = half_of(*part, axis, false), second = half_of(*part, axis, true);
        int64_t count = lk_storage_count_files(a, &first) + lk_storage_count_files(a, &second);
        bool is_longer = best >= 0 && part->shape.dims[axis] > part->shape.dims[best];
        if (part->shape.dims[axis] > 1 && (count < *files || (count == *files && is_longer)))
            best = axis, *files = count;
    }
    return best;
}

/* HDF5 keeps a virtual dataset's sources open until no thread has the dataset open. So it is opened
 * anew for each part that lies in a few files. */
static lk_status read_in_parts(const lk_array *a, const lk_hyperslab *part, const lk_hyperslab *box,
                               char *elements)
{
    int64_t files = lk_storage_count_files(a, part), files_of_halves = 0;
    int axis = choose_cut(a, part, &files_of_halves);
    if (files <= MOST_OPEN_SOURCES || axis < 0 || files_of_halves >= 2 * files) {
        struct lk_open_dataset h = {0};
        LK_TRY(open_handle(a, &h));
        lk_status status = read_virtual(h.dataset, a, part, box, elements);
        close_handle(&h);
        return status;
    }
    lk_hyperslab first = half_of(*part, axis, false), second = half_of(*part, axis, true);
    LK_TRY(read_in_parts(a, &first, box, elements));
    return read_in_parts(a, &second, box, elements);
}

lk_status lk_reader_read(lk_reader *r, const lk_array *a, const lk_hyperslab *box, char *elements)
{
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    struct lk_open_dataset *h = NULL;
    if (a->hashes) {
        lk_hyperslab_copy(&(lk_hyperslab){.shape = a->shape}, a->hashes, box, elements,
                          sizeof *a->hashes);
        return LK_OK;
    }
    if (a->has_gaps) /* which HDF5 may leave untouched */
        memset(elements, 0, lk_shape_size(&box->shape) * a->element.bytes);
    if (a->sources && a->file_count > MOST_OPEN_SOURCES) {
        pthread_mutex_lock(&turn);
        lk_status status = read_in_parts(a, box, box, elements);
        pthread_mutex_unlock(&turn);
        return status;
    }
    LK_TRY(find_handle(r, a, &h));
    if (a->sources)
        return read_virtual(h->dataset, a, box, box, elements);
    h->is_unchecked = true;
    if (a->route == LK_BY_PREAD)
        return read_by_pread(r, h->file, a, box, elements);
    if (a->route == LK_BY_HDF5)
        return read_by_hdf5(h->dataset, a, box, box, elements);
    lk_hyperslab cell = lk_hyperslab_first_cell(box, &a->chunk);
    do
        LK_TRY(read_chunk(r, h->dataset, a, &cell, box, elements));
    while (lk_hyperslab_next_cell(box, &cell));
    return LK_OK;
}
