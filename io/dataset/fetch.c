/* Turns boxes of a shard's array into boxes of its table: read, unpack, then put in order. */
#include "io/dataset/classes.h"

#include <string.h>

enum {
    PAGE_BYTES = 4096,     /* reading less saves nothing */
    BAND_BYTES = 64 << 20, /* kept by a reader, of a table that has no copy */
};

/* Widens entries `low` to `high` of an axis to the stored ones that hold them. */
static void span_entries(const lk_shard *s, int axis, int64_t *low, int64_t *high)
{
    int64_t first = *low, last = *high;
    *low = lk_imin(lk_shard_index(s, axis, first), lk_shard_index(s, axis, last));
    *high = lk_imax(lk_shard_index(s, axis, first), lk_shard_index(s, axis, last));
    for (int64_t i = first; s->picks[axis] && i < last; i++) {
        *low = lk_imin(*low, s->picks[axis][i]);
        *high = lk_imax(*high, s->picks[axis][i]);
    }
}

/* Whether its values lie in another order than the array's. */
static bool is_rearranged(const lk_shard *s)
{
    for (int axis = 0; axis < s->shape.rank; axis++)
        if (s->picks[axis] ||
            (axis > 0 && s->axes[axis - 1] != LK_NO_AXIS && s->axes[axis] < s->axes[axis - 1]))
            return true;
    return false;
}

/* It has whole elements, and short lines whole too, since a gap in each would take a call to pread.
 */
lk_hyperslab lk_shard_array_hyperslab(const lk_shard *s, const lk_hyperslab *box)
{
    const lk_array *a = &s->array;
    lk_hyperslab held = {.shape = a->shape};
    for (int axis = 0; axis < box->shape.rank; axis++) {
        int own = s->axes[axis];
        bool is_columns = axis > 0 && axis == box->shape.rank - 1;
        if (own >= a->shape.rank ||
            (is_columns && own == a->shape.rank - 1 && a->route == LK_BY_PREAD &&
             a->shape.dims[own] * a->element.bytes <= PAGE_BYTES))
            continue;
        int64_t low = box->start[axis], high = low + box->shape.dims[axis] - 1;
        span_entries(s, axis, &low, &high);
        held.start[own] = low;
        held.shape.dims[own] = high - low + 1;
    }
    return held;
}

typedef struct gathering {
    const lk_shard *shard;
    const lk_hyperslab *box;
    int64_t strides[LK_MAX_RANK], starts[LK_MAX_RANK]; /* of what was read, by the shard's axes */
    int64_t size;
} gathering;

static char *gather(const gathering *g, int axis, const char *from, char *to)
{
    int64_t first = g->box->start[axis], count = g->box->shape.dims[axis];
    bool is_last = axis == g->box->shape.rank - 1;
    bool is_run = is_last && !g->shard->picks[axis] && g->strides[axis] == 1;
    for (int64_t i = first; i < first + (is_run ? 1 : count); i++) {
        int64_t at = lk_shard_index(g->shard, axis, i) - g->starts[axis];
        const char *next = from + at * g->strides[axis] * g->size;
        to = is_last ? mempcpy(to, next, (is_run ? count : 1) * g->size)
                     : gather(g, axis + 1, next, to);
    }
    return to;
}

static void put_in_order(const lk_data_table *t, const lk_shard *s, lk_hyperslab held,
                         const char *from, const lk_hyperslab *box, char *to)
{
    const lk_shape *element = &s->array.element.shape;
    gathering g = {s, box, .size = lk_dtypes[t->dtype].size};
    int64_t strides[LK_NO_AXIS + 1] = {0};
    for (int axis = 0; axis < element->rank; axis++)
        held.shape.dims[held.shape.rank++] = element->dims[axis];
    lk_contiguous_strides(&held.shape, strides);
    for (int axis = 0; axis < box->shape.rank; axis++) {
        int own = s->axes[axis];
        g.strides[axis] = strides[own];
        g.starts[axis] = own == LK_NO_AXIS ? 0 : held.start[own];
    }
    gather(&g, 0, from, to);
}

lk_status lk_shard_fetch(const lk_data_table *t, lk_reader *r, const lk_shard *s,
                         const lk_hyperslab *box, char *values)
{
    if (s->kind)
        return s->kind->fetch(t, r, s, box, values);
    const lk_element *e = &s->array.element;
    lk_hyperslab held = lk_shard_array_hyperslab(s, box);
    int64_t elements = lk_shape_size(&held.shape), count = elements * lk_shape_size(&e->shape);
    bool unpacks = !lk_element_is(e, t->dtype) || t->subtract != 0;
    bool moves = is_rearranged(s) || count != lk_shape_size(&box->shape);
    if (unpacks)
        LK_TRY(lk_buffer_reserve(&r->elements, elements * e->bytes));
    if (moves)
        LK_TRY(lk_buffer_reserve(&r->values, count * lk_dtypes[t->dtype].size));
    char *unpacked = moves ? r->values.bytes : values;
    LK_TRY(lk_reader_read(r, &s->array, &held, unpacks ? r->elements.bytes : unpacked));
    if (unpacks &&
        !lk_element_unpack(e, r->elements.bytes, elements, t->subtract, t->dtype, unpacked))
        return lk_fail(LK_INVALID, "%s has a value that does not fit a signed 64-bit integer",
                       s->array.name);
    if (moves)
        put_in_order(t, s, held, unpacked, box, values);
    return lk_classes_renumber(t, s, box, values);
}

int64_t lk_shard_cost(const lk_data_table *t, const lk_shard *s, lk_shape shape)
{
    if (s->kind)
        return s->kind->cost(t, s, shape);
    const lk_element *e = &s->array.element;
    lk_hyperslab held = lk_shard_array_hyperslab(s, &(lk_hyperslab){.shape = shape});
    int64_t value_bytes = lk_shape_size(&e->shape) * lk_dtypes[t->dtype].size;
    return lk_shape_size(&held.shape) * lk_imax(e->stored_bytes, lk_imax(e->bytes, value_bytes));
}

lk_shape lk_shard_read_unit(const lk_data_table *t, const lk_shard *s)
{
    if (s->kind)
        return s->kind->read_unit(t, s);
    const lk_array *a = &s->array;
    lk_shape unit = s->shape;
    for (int axis = 0; axis < unit.rank - (t->has_columns && unit.rank > 1); axis++) {
        int own = s->axes[axis];
        if (own < a->shape.rank)
            unit.dims[axis] = lk_imin(unit.dims[axis], a->chunk.dims[own]);
    }
    if (lk_shard_is_transposed(s) && !a->filters.count)
        unit.dims[0] = lk_imax(unit.dims[0], lk_imin(s->shape.dims[0], PAGE_BYTES));
    return unit;
}

static bool is_slow(const lk_data_table *t, const lk_shard *s)
{
    const lk_array *a = &s->array;
    LK_EACH (part, s->parts, s->part_count)
        if (is_slow(t, part))
            return true;
    if (s->parts)
        return false;
    if (lk_shard_is_transposed(s) || a->filters.count || a->sources || a->offsets)
        return true;
    bool has_whole_rows = true;
    for (int axis = 0; axis < a->shape.rank; axis++)
        has_whole_rows &= axis == s->axes[0] || a->chunk.dims[axis] >= a->shape.dims[axis];
    return a->route != LK_BY_PREAD && (!has_whole_rows || a->is_one_of_many);
}

/* Whether the chunks that a patch touches hold, on average, only a few times its values. */
static bool suits_patches(const lk_data_table *t, const lk_shard *s)
{
    enum { MOST_OVERHEAD = 8 };
    lk_shape patch = lk_source_patch(t->spec), unit = lk_shard_read_unit(t, s);
    int window_axis = lk_source_window_axis(t->spec, unit.rank);
    double overhead = (double)unit.dims[0] * (window_axis ? (double)unit.dims[window_axis] : 1);
    for (int i = 0; i < patch.rank; i++) {
        int axis = lk_patch_axis(i, window_axis);
        int64_t touched = lk_imin(patch.dims[i] + unit.dims[axis] - 1, s->shape.dims[axis]);
        overhead *= (double)touched / (double)patch.dims[i];
    }
    return patch.rank > 0 && !s->array.sources && overhead <= MOST_OVERHEAD;
}

const lk_shard *lk_table_find_slow(const lk_data_table *t)
{
    for (const lk_shard *s = t->shards; s < t->shards + t->shard_count; s++)
        if (lk_shape_size(&s->kept.shape) > 0 && is_slow(t, s) && !suits_patches(t, s))
            return s;
    return NULL;
}

bool lk_table_needs_hdf5(const lk_data_table *t)
{
    LK_EACH (s, t->shards, t->shard_count) {
        int count = 0;
        const lk_shard *leaves = lk_shard_leaves(s, &count);
        LK_EACH (leaf, leaves, count)
            if (leaf->array.route != LK_BY_PREAD || !leaf->array.element.is_native)
                return true;
    }
    return false;
}

/* The grains that a box touches, which the examples after it in the file are likely to lie in. */
static lk_hyperslab band_around(const lk_data_table *t, const lk_shard *s, const lk_hyperslab *box)
{
    lk_shape unit = lk_shard_read_unit(t, s);
    lk_hyperslab band = *box;
    for (int axis = unit.rank - 1; axis >= 0; axis--) {
        int64_t step = unit.dims[axis], end = box->start[axis] + box->shape.dims[axis];
        band.shape.dims[axis] = 1;
        if (axis == 0)
            step = lk_imin(step, lk_imax(BAND_BYTES / lk_shard_cost(t, s, band.shape), 1));
        band.start[axis] -= band.start[axis] % step;
        band.shape.dims[axis] =
            lk_imin(lk_round_up(end, step), s->shape.dims[axis]) - band.start[axis];
    }
    return band;
}

static lk_status read_through_band(const lk_data_table *t, lk_reader *r, const lk_shard *s,
                                   const lk_hyperslab *box, char *values)
{
    int64_t size = lk_dtypes[t->dtype].size;
    struct lk_band *band = r->bands;
    while (band->table && band->table != t && band < r->bands + LK_KEPT_BANDS - 1)
        band++;
    lk_hyperslab at_hand = lk_hyperslab_overlap(box, &band->box);
    if (band->shard != s || !lk_shape_equal(&at_hand.shape, &box->shape)) {
        *band = (struct lk_band){t, NULL, band_around(t, s, box), band->buffer};
        LK_TRY(lk_buffer_reserve(&band->buffer, lk_shape_size(&band->box.shape) * size));
        LK_TRY(lk_shard_fetch(t, r, s, &band->box, band->buffer.bytes));
        band->shard = s;
    }
    lk_hyperslab_copy(&band->box, band->buffer.bytes, box, values, size);
    return LK_OK;
}

lk_status lk_table_read(const lk_data_table *t, lk_reader *r, const lk_shard *s,
                        const lk_hyperslab *box, char *values)
{
    int64_t size = lk_dtypes[t->dtype].size;
    if (t->memory) {
        lk_hyperslab_copy(&s->kept, t->memory + s->offset, box, values, size);
        return LK_OK;
    }
    if (t->scratch < 0)
        return is_slow(t, s) ? read_through_band(t, r, s, box, values)
                             : lk_shard_fetch(t, r, s, box, values);
    lk_runs run = lk_first_run(box, &s->kept, box);
    do
        LK_TRY(lk_read_at(t->scratch, s->offset + run.from * size, values + run.to * size,
                          run.length * size, "the scratch file"));
    while (lk_next_run(&run));
    return LK_OK;
}
