#include "io/dataset/storage.h"

#include "io/dataset/driver.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_LEVELS = 8 }; /* of virtual datasets over virtual datasets */

/* Where a dataset's values go in the array that is being opened. */
typedef struct destination {
    lk_hyperslab box;
    bool is_shifted; /* they keep their arrangement, and move by `shift` */
    int64_t shift[LK_MAX_RANK];
    int level;
} destination;

/* A visit to a dataset and, if it is virtual, to its sources. */
typedef struct storage_walk {
    lk_array *array; /* which is told of their files, unless it is NULL */
    lk_region *region;
    destination to; /* of the dataset at hand */
    lk_text gap;    /* the first one; "" if there is none */
} storage_walk;

static lk_status add_file(storage_walk *w, const char *path)
{
    lk_array *a = w->array;
    if (!a)
        return LK_OK;
    lk_array_file file = {lk_region_format(w->region, "%s", path), lk_file_stamp_of(path),
                          w->to.box};
    return file.path ? LK_APPEND(w->region, a->files, a->file_count, file) : LK_NO_MEMORY;
}

static bool is_empty(lk_hyperslab box)
{
    return lk_shape_size(&box.shape) == 0;
}

static lk_hyperslab extent_of(hid_t dataset)
{
    return (lk_hyperslab){.shape = lk_hdf5_shape(dataset)};
}

/* The axis along which a selection has no end, or -1. Sets its first index and its stride there. */
static int find_unlimited(hid_t space, int64_t *first, int64_t *step)
{
    hsize_t start[H5S_MAX_RANK], stride[H5S_MAX_RANK], count[H5S_MAX_RANK], block[H5S_MAX_RANK];
    if (H5Sget_select_type(space) != H5S_SEL_HYPERSLABS || H5Sis_regular_hyperslab(space) <= 0 ||
        H5Sget_regular_hyperslab(space, start, stride, count, block) < 0)
        return -1;
    for (int axis = 0; axis < H5Sget_simple_extent_ndims(space); axis++)
        if (count[axis] == H5S_UNLIMITED || block[axis] == H5S_UNLIMITED) {
            *first = (int64_t)start[axis];
            *step = (int64_t)stride[axis];
            return axis;
        }
    return -1;
}

static bool is_finite_hyperslab(hid_t space)
{
    return H5Sget_select_type(space) == H5S_SEL_HYPERSLABS &&
           find_unlimited(space, &(int64_t){0}, &(int64_t){0}) < 0;
}

/* The bounds of a selection in a dataset. */
static lk_hyperslab bounds_of(hid_t space, lk_hyperslab extent)
{
    hsize_t low[H5S_MAX_RANK], high[H5S_MAX_RANK];
    if (!is_finite_hyperslab(space) || H5Sget_simple_extent_ndims(space) != extent.shape.rank ||
        H5Sget_select_bounds(space, low, high) < 0)
        return extent;
    for (int axis = 0; axis < extent.shape.rank; axis++) {
        extent.start[axis] = (int64_t)low[axis];
        extent.shape.dims[axis] = (int64_t)(high[axis] - low[axis] + 1);
    }
    return extent;
}

/* How many elements of a box a selection has. It narrows the selection to them. */
static int64_t count_within(hid_t space, const lk_hyperslab *box)
{
    if (!is_finite_hyperslab(space))
        return H5Sget_select_type(space) == H5S_SEL_NONE ? 0 : lk_shape_size(&box->shape);
    lk_hdf5_select(space, H5S_SELECT_AND, box->start, &box->shape);
    return H5Sget_select_npoints(space);
}

/* In the order in which HDF5 looks for a source's file. */
static lk_path find_source(const char *home, const char *name)
{
    static const char origin[] = "${ORIGIN}";
    lk_path found, real, directory = lk_path_directory(home);
    const char *relative = *name == '/' ? strrchr(name, '/') + 1 : name;
    lk_path_format(&found, "%s", strcmp(name, ".") == 0 ? home : name);
    if (strcmp(name, ".") == 0 || (*name == '/' && access(name, F_OK) == 0))
        return found;
    for (const char *next = getenv("HDF5_VDS_PREFIX"); next && *next; next += strspn(next, ":")) {
        bool is_at_origin = strncmp(next, origin, strlen(origin)) == 0;
        next += is_at_origin ? strlen(origin) : 0;
        int length = (int)strcspn(next, ":");
        lk_path_format(&found, "%s/%.*s/%s",
                       is_at_origin   ? directory.text
                       : *next == '/' ? ""
                                      : ".",
                       length, next, relative);
        if (access(found.text, F_OK) == 0)
            return found;
        next += length;
    }
    lk_path_format(&found, "%s/%s", directory.text, relative);
    if (access(found.text, F_OK) != 0 && access(relative, F_OK) == 0)
        lk_path_format(&found, "%s", relative);
    else if (access(found.text, F_OK) != 0 && realpath(home, real.text))
        lk_path_format(&found, "%s/%s", lk_path_directory(real.text).text, relative);
    return found;
}

/* A source's name has %b for the number of its block, and %% for a percent sign. */
static lk_path expand(const char *pattern, int64_t block)
{
    lk_path name;
    size_t length = 0;
    for (const char *c = pattern; *c && length < sizeof name.text - 32; c++)
        if (*c == '%' && c[1] && *++c == 'b')
            length += snprintf(name.text + length, 32, "%" PRId64, block);
        else
            name.text[length++] = *c;
    name.text[length] = '\0';
    return name;
}

typedef struct mapping {
    const char *home; /* of the virtual dataset */
    lk_path file, path;
    hid_t source_space;
    lk_hyperslab box; /* the bounds of its values in the virtual dataset */
    bool is_full;     /* it has all values within those */
} mapping;

/* The destination of a mapping's source, which has the values in `wanted`. */
static destination descend(destination to, const mapping *m, const lk_hyperslab *wanted)
{
    lk_hyperslab moved = m->box;
    for (int axis = 0; axis < moved.shape.rank; axis++) {
        moved.start[axis] += to.shift[axis];
        to.shift[axis] = moved.start[axis] - wanted->start[axis];
    }
    to.box = to.is_shifted ? lk_hyperslab_overlap(&to.box, &moved) : to.box;
    to.is_shifted &= m->is_full && lk_shape_equal(&m->box.shape, &wanted->shape);
    to.level++;
    return to;
}

static lk_status open_source(const mapping *m, int64_t block, hid_t *dataset)
{
    lk_scoped_id file = H5I_INVALID_HID;
    lk_path found = find_source(m->home, expand(m->file.text, block).text);
    LK_TRY(lk_hdf5_open_data(found.text, &file));
    return lk_hdf5_open_dataset(file, found.text, expand(m->path.text, block).text, dataset);
}

static lk_status visit(storage_walk *w, hid_t dataset, const lk_hyperslab *box);

static lk_status visit_source(storage_walk *w, const mapping *m, int64_t block)
{
    lk_scoped_id dataset = H5I_INVALID_HID;
    lk_status status = open_source(m, block, &dataset);
    if (status != LK_OK)
        return lk_fail(status, "is virtual, and lacks a source: %s", lk_error_message());
    lk_hyperslab extent = extent_of(dataset), wanted = bounds_of(m->source_space, extent),
                 present = lk_hyperslab_overlap(&wanted, &extent);
    destination outer = w->to;
    w->to = descend(outer, m, &wanted);
    if (w->to.level > MOST_LEVELS)
        status = lk_fail(LK_INVALID, "is virtual, and its sources nest more than %d deep at %s",
                         MOST_LEVELS, m->file.text);
    else if (!lk_shape_equal(&present.shape, &wanted.shape))
        status = lk_fail(LK_INVALID, "is virtual, and reaches past the end of its source %s:%s",
                         m->file.text, m->path.text);
    else
        status = visit(w, dataset, &wanted);
    w->to = outer;
    return status;
}

/* A pattern of names has a source for each block of its selection. */
static lk_status visit_blocks(storage_walk *w, mapping *m, hid_t space, const lk_hyperslab *extent)
{
    int64_t first = 0, step = 1, blocks = 1;
    int axis = find_unlimited(space, &first, &step);
    bool is_pattern = axis >= 0 && axis < extent->shape.rank &&
                      (strstr(m->file.text, "%b") || strstr(m->path.text, "%b"));
    if (is_pattern) {
        lk_scoped_id later = H5I_INVALID_HID;
        blocks = lk_ceil_div(lk_imax(extent->shape.dims[axis] - first, 0), step);
        blocks += open_source(m, blocks + 1, &later) == LK_OK; /* HDF5 stops at a missing one */
    }
    for (int64_t block = 0; block < blocks; block++) {
        if (is_pattern) {
            m->box.start[axis] = first + block * step;
            m->box.shape.dims[axis] = step;
        }
        LK_TRY(visit_source(w, m, block));
    }
    return LK_OK;
}

static lk_status visit_mappings(storage_walk *w, hid_t dataset, hid_t creation, const char *home,
                                const lk_hyperslab *box, int64_t *mapped)
{
    size_t mappings = 0;
    mapping m = {.home = home};
    lk_hyperslab extent = extent_of(dataset);
    H5Pget_virtual_count(creation, &mappings);
    for (size_t i = 0; i < mappings; i++) {
        H5Pget_virtual_filename(creation, i, m.file.text, sizeof m.file.text);
        H5Pget_virtual_dsetname(creation, i, m.path.text, sizeof m.path.text);
        lk_scoped_id space = H5Pget_virtual_vspace(creation, i),
                     source_space = H5Pget_virtual_srcspace(creation, i);
        m.source_space = source_space;
        m.box = bounds_of(space, extent);
        m.is_full = H5Sget_select_npoints(space) == lk_shape_size(&m.box.shape);
        int64_t count = count_within(space, box);
        if (count > 0)
            LK_TRY(visit_blocks(w, &m, space, &extent));
        *mapped = lk_imin(*mapped + count, lk_shape_size(&box->shape));
    }
    return LK_OK;
}

/* The first row of a box's first chunk that was never written, or -1. */
static int64_t find_unwritten_chunk(hid_t dataset, hid_t creation, const lk_hyperslab *box)
{
    hsize_t dims[H5S_MAX_RANK], written = 0, size = 0;
    lk_shape chunk = extent_of(dataset).shape, chunks = chunk;
    if (H5Pget_chunk(creation, H5S_MAX_RANK, dims) != chunk.rank)
        return -1;
    for (int axis = 0; axis < chunk.rank; axis++) {
        chunk.dims[axis] = (int64_t)dims[axis];
        chunks.dims[axis] = lk_ceil_div(chunks.dims[axis], chunk.dims[axis]);
    }
#if H5_VERSION_GE(1, 10, 5) /* this only saves time */
    lk_scoped_id space = H5Dget_space(dataset);
    H5Dget_num_chunks(dataset, space, &written);
#endif
    if ((int64_t)written >= lk_shape_size(&chunks))
        return -1;
    lk_hyperslab cell = lk_hyperslab_first_cell(box, &chunk);
    do {
        for (int axis = 0; axis < chunk.rank; axis++)
            dims[axis] = cell.start[axis];
        if (H5Dget_chunk_storage_size(dataset, dims, &size) < 0 || size == 0)
            return lk_imax(cell.start[0], box->start[0]);
    } while (lk_hyperslab_next_cell(box, &cell));
    return -1;
}

/* Where HDF5 looks for a file of external storage. */
static lk_path find_external(const char *home, const char *name)
{
    static const char origin[] = "${ORIGIN}";
    lk_path found;
    const char *prefix = getenv("HDF5_EXTFILE_PREFIX");
    if (*name == '/' || !prefix || !*prefix)
        lk_path_format(&found, "%s", name);
    else if (strncmp(prefix, origin, strlen(origin)) == 0)
        lk_path_format(&found, "%s/%s/%s", lk_path_directory(home).text, prefix + strlen(origin),
                       name);
    else
        lk_path_format(&found, "%s/%s", prefix, name);
    return found;
}

/* HDF5 reads zeros beyond the end of such a file, whatever the fill value. */
static lk_status visit_external_files(storage_walk *w, hid_t dataset, hid_t creation,
                                      const char *home, const lk_hyperslab *box)
{
    int count = H5Pget_external_count(creation);
    if (count <= 0)
        return LK_OK;
    lk_scoped_id type = H5Dget_type(dataset);
    lk_shape shape = lk_hdf5_shape(dataset);
    double first = 0, last = 0, element = (double)H5Tget_size(type); /* the box's, in the files */
    for (int axis = 0; axis < shape.rank; axis++) {
        first = first * (double)shape.dims[axis] + (double)box->start[axis];
        last = last * (double)shape.dims[axis] +
               (double)(box->start[axis] + box->shape.dims[axis] - 1);
    }
    double before = 0; /* the bytes in earlier files */
    for (int i = 0; i < count; i++) {
        lk_path name = {""};
        off_t offset = 0;
        hsize_t size = 0;
        H5Pget_external(creation, i, sizeof name.text - 1, name.text, &offset, &size);
        name = find_external(home, name.text);
        LK_TRY(add_file(w, name.text));
        double present = fmax((double)(lk_file_stamp_of(name.text).size - offset), 0);
        if (!is_empty(*box) && !*w->gap.text &&
            fmax(first * element, before + present) <
                fmin((last + 1) * element, before + (double)size))
            w->gap = lk_text_format("its external file %.400s is missing or too short", name.text);
        before += (double)size;
    }
    return LK_OK;
}

static lk_status visit(storage_walk *w, hid_t dataset, const lk_hyperslab *box)
{
    lk_scoped_id creation = H5Dget_create_plist(dataset);
    lk_path home = {""};
    H5Fget_name(dataset, home.text, sizeof home.text);
    LK_TRY(add_file(w, home.text));
    LK_TRY(visit_external_files(w, dataset, creation, home.text, box));
    if (w->array && w->to.level > 0) {
        w->array->sources++;
        LK_TRY(lk_array_read_chunking(creation, w->array));
    }
    if (is_empty(*box))
        return LK_OK;
    int64_t mapped = 0, row = -1;
    H5D_layout_t layout = H5Pget_layout(creation);
    if (layout == H5D_VIRTUAL)
        LK_TRY(visit_mappings(w, dataset, creation, home.text, box, &mapped));
    if (*w->gap.text || lk_hdf5_has_fill_value(dataset))
        return LK_OK;
    if (layout == H5D_VIRTUAL && mapped < lk_shape_size(&box->shape))
        w->gap = lk_text_format("no source is mapped to a part of it");
    if (layout == H5D_CONTIGUOUS && H5Dget_storage_size(dataset) == 0)
        w->gap = lk_text_format("it has no storage");
    if (layout == H5D_CHUNKED && (row = find_unwritten_chunk(dataset, creation, box)) >= 0)
        w->gap = lk_text_format("the first such chunk is at row %" PRId64, row);
    if (*w->gap.text && w->to.level > 0)
        w->gap = lk_text_format("they belong in its source %.400s", home.text);
    return LK_OK;
}

lk_status lk_storage_open(lk_region *region, hid_t dataset, lk_array *a)
{
    lk_hyperslab whole = {.shape = a->shape};
    storage_walk w = {a, region, .to = {whole, .is_shifted = true}};
    if (strcmp(a->file, a->home) != 0)
        LK_TRY(add_file(&w, a->file)); /* it has the link */
    LK_TRY(visit(&w, dataset, &whole));
    a->has_gaps = *w.gap.text;
    return LK_OK;
}

lk_status lk_storage_check_written(const lk_array *a, const lk_hyperslab *box)
{
    if (!a->has_gaps || is_empty(*box))
        return LK_OK;
    storage_walk w = {0};
    lk_scoped_id dataset = H5I_INVALID_HID;
    LK_TRY(lk_array_open_dataset(a, &dataset));
    LK_TRY(visit(&w, dataset, box));
    if (!*w.gap.text)
        return LK_OK;
    return lk_fail(LK_INVALID,
                   "%s has values that were never written, and no fill value: %s. Leave them out "
                   "with `rows`, or if they are zeros, add `sparse: true`",
                   a->name, w.gap.text);
}

int64_t lk_storage_count_files(const lk_array *a, const lk_hyperslab *box)
{
    int64_t count = 0;
    LK_EACH (file, a->files, a->file_count)
        count += !is_empty(lk_hyperslab_overlap(&file->box, box));
    return count;
}

lk_status lk_storage_check_unchanged(const lk_array *a, const lk_hyperslab *box)
{
    LK_EACH (file, a->files, a->file_count) {
        if (is_empty(lk_hyperslab_overlap(&file->box, box)))
            continue;
        lk_file_stamp now = lk_file_stamp_of(file->path);
        if (memcmp(&now, &file->stamp, sizeof now) != 0)
            return lk_fail(LK_INVALID, "%s was %s while %s was being read", file->path,
                           now.size < 0                     ? "removed"
                           : now.inode != file->stamp.inode ? "replaced"
                                                            : "changed",
                           a->name);
    }
    return LK_OK;
}
