#include "io/dataset/vlen.h"

#include "io/dataset/source_keys.h"

#include <string.h>

enum { MOST_LISTS = 1024, MOST_BYTES = 16 << 20 }; /* that are read at once */

/* Lists from `first` on. HDF5 allocates their elements in the region. */
typedef struct lists {
    lk_region region;
    int64_t first, count;
    hvl_t items[MOST_LISTS];
} lists;

static void *allocate(size_t size, void *region)
{
    return lk_region_alloc(region, size, 1);
}

static void leave_to_region(void *memory, void *region)
{
    (void)memory, (void)region;
}

static void free_lists(lists *l)
{
    lk_region_free(&l->region);
}

static bool read_lists(hid_t dataset, const lk_array *a, lists *l)
{
    free_lists(l);
    lk_scoped_id transfer = H5Pcreate(H5P_DATASET_XFER), type = H5Tvlen_create(a->element.host);
    lk_scoped_id memory = lk_hdf5_space(&LK_SHAPE(l->count)), file = H5Dget_space(dataset);
    H5Pset_vlen_mem_manager(transfer, allocate, &l->region, leave_to_region, NULL);
    lk_hdf5_select(file, H5S_SELECT_SET, &l->first, &LK_SHAPE(l->count));
    memset(l->items, 0, l->count * sizeof *l->items);
    if (H5Dread(dataset, type, memory, file, transfer, l->items) >= 0)
        return true;
    return lk_hdf5_fail(false, "cannot read the lists of %s", a->name);
}

lk_status lk_vlen_flatten(lk_region *region, hid_t dataset, const lk_tree *spec, lk_array *a)
{
    if (a->shape.rank != 1 || a->sources || lk_source_has_one_row(spec) ||
        lk_tree_get(spec, "lengths") || lk_tree_get(spec, "patch"))
        return lk_fail(LK_INVALID, "holds variable-length lists, so each must be an example: it "
                                   "needs one axis, and cannot be virtual or have `lengths` or "
                                   "a `patch`");
    if (a->has_gaps && !lk_get_flag(spec, "sparse"))
        return lk_fail(LK_INVALID, "has lists that were never written; if they are empty, add "
                                   "`sparse: true`");
    a->list_count = a->shape.dims[0];
    if (!(a->offsets = lk_region_alloc(region, a->list_count + 1, sizeof *a->offsets)))
        return LK_NO_MEMORY;
    __attribute__((cleanup(free_lists))) lists l = {0};
    for (int64_t longest = MOST_BYTES; l.first < a->list_count; l.first += l.count) {
        l.count = lk_imin(lk_imin(MOST_BYTES / longest + 1, MOST_LISTS), a->list_count - l.first);
        if (!read_lists(dataset, a, &l))
            return lk_fail(LK_INVALID, "is damaged: %s", lk_error_message());
        longest = 1;
        for (int64_t i = 0; i < l.count; i++) {
            a->offsets[l.first + i + 1] = a->offsets[l.first + i] + (int64_t)l.items[i].len;
            longest = lk_imax(longest, (int64_t)l.items[i].len * a->element.bytes);
        }
    }
    a->shape.dims[0] = a->offsets[a->list_count];
    a->has_gaps = false;
    return LK_OK;
}

lk_status lk_vlen_read(hid_t dataset, const lk_array *a, int64_t first, int64_t count,
                       char *elements)
{
    int64_t end = first + count, bytes = a->element.bytes;
    int64_t end_list = lk_count_below(a->offsets, a->list_count, end);
    __attribute__((cleanup(free_lists)))
    lists l = {.first = lk_count_below(a->offsets, a->list_count, first + 1) - 1};
    for (; l.first < end_list; l.first += l.count) {
        l.count = lk_imin(MOST_LISTS, end_list - l.first);
        if (!read_lists(dataset, a, &l))
            return LK_INVALID;
        for (int64_t i = 0; i < l.count; i++) {
            const int64_t *bounds = a->offsets + l.first + i;
            int64_t from = lk_imax(bounds[0], first), to = lk_imin(bounds[1], end);
            if ((int64_t)l.items[i].len != bounds[1] - bounds[0])
                return lk_fail(LK_INVALID, "%s has changed since it was opened", a->name);
            if (to > from)
                memcpy(elements + (from - first) * bytes,
                       (char *)l.items[i].p + (from - bounds[0]) * bytes, (to - from) * bytes);
        }
    }
    return LK_OK;
}
