#include "io/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void close_handle(struct lk_handle *h)
{
    if (h->array && h->array->route == LK_BY_PREAD)
        close(h->descriptor);
    else if (h->array)
        lk_hdf5_close(h->dataset);
    h->array = NULL;
}

static lk_status open_handle(const lk_array *a, struct lk_handle *h)
{
    if (a->route == LK_BY_PREAD) {
        h->descriptor = open(a->home, O_RDONLY | O_CLOEXEC);
        return h->descriptor >= 0
                   ? LK_OK
                   : lk_fail(LK_INVALID, "cannot open %s: %s", a->home, strerror(errno));
    }
    hid_t file = H5I_INVALID_HID;
    LK_TRY(lk_hdf5_open(a->file, &file));
    lk_status status = lk_hdf5_open_dataset(file, a->file, a->path, &h->dataset);
    lk_hdf5_close(file); /* it stays open for as long as the dataset does */
    return status;
}

/* The one that was opened first makes room. */
static lk_status find_handle(lk_reader *r, const lk_array *a, struct lk_handle **found)
{
    for (*found = r->handles; *found < r->handles + LK_OPEN_ARRAYS; ++*found)
        if ((*found)->array == a)
            return LK_OK;
    *found = &r->handles[r->handles_opened++ % LK_OPEN_ARRAYS];
    close_handle(*found);
    LK_TRY(open_handle(a, *found));
    (*found)->array = a;
    return LK_OK;
}

lk_status lk_reader_create(lk_reader **reader)
{
    *reader = lk_alloc(1, sizeof **reader);
    return *reader ? LK_OK : LK_NO_MEMORY;
}

void lk_reader_free(lk_reader *r)
{
    for (int i = 0; i < LK_OPEN_ARRAYS; i++)
        close_handle(&r->handles[i]);
    for (int i = 0; i < LK_KEPT_BANDS; i++)
        free(r->bands[i].buffer.bytes);
    free(r->stored[0].bytes);
    free(r->stored[1].bytes);
    free(r->elements.bytes);
    free(r->values.bytes);
    free(r);
}

static void to_hdf5(const int64_t *numbers, hsize_t *sizes)
{
    for (int axis = 0; axis < LK_MAX_RANK; axis++)
        sizes[axis] = numbers[axis];
}

/* A dataspace of the box `whole`, in which `part` is selected. */
static hid_t select_part(const lk_box *part, const lk_box *whole)
{
    hsize_t start[LK_MAX_RANK], extents[LK_MAX_RANK];
    hid_t space = lk_hdf5_space(&whole->shape);
    to_hdf5(part->shape.dims, extents);
    for (int axis = 0; axis < part->shape.rank; axis++)
        start[axis] = part->start[axis] - whole->start[axis];
    if (part->shape.rank)
        H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, extents, NULL);
    return space;
}

static lk_status read_by_hdf5(hid_t dataset, const lk_array *a, const lk_box *part,
                              const lk_box *box, char *elements)
{
    hid_t memory = select_part(part, box), file = select_part(part, &(lk_box){.shape = a->shape});
    lk_status status = LK_OK;
    if (H5Dread(dataset, a->element.host, memory, file, H5P_DEFAULT, elements) < 0)
        status = lk_hdf5_fail(LK_INVALID, "cannot read rows %" PRId64 ":%" PRId64 " of %s",
                              part->start[0], part->start[0] + part->shape.dims[0], a->name);
    lk_hdf5_close(file);
    lk_hdf5_close(memory);
    return status;
}

static lk_status reserve_stored(lk_reader *r, const lk_element *e, int64_t count, int64_t at_least)
{
    enum { CHECKSUM_BYTES = 4 };
    int64_t size = lk_most(count * lk_most(e->bytes, e->stored_bytes), at_least) + CHECKSUM_BYTES;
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

static lk_status read_by_pread(lk_reader *r, int descriptor, const lk_array *a, const lk_box *box,
                               char *elements)
{
    const lk_element *e = &a->element;
    int64_t count = lk_shape_size(&box->shape), size = e->stored_bytes;
    LK_TRY(e->is_native ? LK_OK : reserve_stored(r, e, count, 0));
    char *stored = e->is_native ? elements : r->stored[0].bytes;
    lk_runs run = lk_first_run(box, &(lk_box){.shape = a->shape}, box);
    do
        LK_TRY(lk_read_at(descriptor, a->address + run.from * size, stored + run.to * size,
                          run.length * size, a->home));
    while (lk_next_run(&run));
    LK_TRY(convert(r, a, count));
    if (stored != elements)
        memcpy(elements, stored, count * e->bytes);
    return LK_OK;
}

/* A chunk that was never written, or that seems damaged, is left to HDF5 to judge. */
static lk_status read_chunk(lk_reader *r, hid_t dataset, const lk_array *a, const lk_box *cell,
                            const lk_box *box, char *elements)
{
    const lk_element *e = &a->element;
    int64_t count = lk_shape_size(&cell->shape), decoded = 0;
    hsize_t start[LK_MAX_RANK], size = 0;
    to_hdf5(cell->start, start);
    if (H5Dget_chunk_storage_size(dataset, start, &size) >= 0 && size > 0) {
        lk_stored_chunk chunk = {r->stored, (int64_t)size, .element_bytes = e->stored_bytes};
        LK_TRY(reserve_stored(r, e, count, chunk.size));
        if (H5Dread_chunk(dataset, H5P_DEFAULT, start, &chunk.skipped, r->stored[0].bytes) >= 0)
            decoded = lk_filters_undo(&a->filters, chunk);
    }
    lk_box part = lk_box_overlap(cell, box);
    if (decoded == 0)
        return read_by_hdf5(dataset, a, &part, box, elements);
    if (decoded != count * e->stored_bytes) /* which HDF5 would not notice */
        return lk_fail(LK_INVALID, "%s is damaged: a chunk at row %" PRId64 " has the wrong size",
                       a->name, cell->start[0]);
    LK_TRY(convert(r, a, count));
    lk_box_copy(cell, r->stored[0].bytes, box, elements, e->bytes);
    return LK_OK;
}

static int64_t most_open_sources(void)
{
    return lk_least(lk_most(sysconf(_SC_OPEN_MAX) / 4, 1), 256);
}

/* HDF5 keeps a virtual dataset's sources open until no thread has the dataset open. So one thread
 * at a time opens it anew for each few sources, supposing that they lie along its first axis. */
static lk_status read_many_sources(const lk_array *a, const lk_box *box, char *elements)
{
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    lk_status status = LK_OK;
    lk_shape few = a->shape;
    few.dims[0] = lk_ceil_div(few.dims[0] * most_open_sources(), a->sources);
    lk_box cell = lk_box_first_cell(box, &few);
    pthread_mutex_lock(&turn);
    do {
        struct lk_handle h = {a, .dataset = H5I_INVALID_HID};
        lk_box part = lk_box_overlap(&cell, box);
        status = open_handle(a, &h);
        status = status == LK_OK ? read_by_hdf5(h.dataset, a, &part, box, elements) : status;
        close_handle(&h);
    } while (status == LK_OK && lk_box_next_cell(box, &cell));
    pthread_mutex_unlock(&turn);
    return status;
}

lk_status lk_reader_read(lk_reader *r, const lk_array *a, const lk_box *box, char *elements)
{
    struct lk_handle *h = NULL;
    if (a->sources && a->sources > most_open_sources())
        return read_many_sources(a, box, elements);
    LK_TRY(find_handle(r, a, &h));
    if (a->route == LK_BY_PREAD)
        return read_by_pread(r, h->descriptor, a, box, elements);
    if (a->route == LK_BY_HDF5)
        return read_by_hdf5(h->dataset, a, box, box, elements);
    lk_box cell = lk_box_first_cell(box, &a->chunk);
    do
        LK_TRY(read_chunk(r, h->dataset, a, &cell, box, elements));
    while (lk_box_next_cell(box, &cell));
    return LK_OK;
}
