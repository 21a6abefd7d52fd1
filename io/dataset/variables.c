#include "io/dataset/variables.h"

#include "io/dataset/dimensions.h"
#include "io/dataset/labels.h"

#include <inttypes.h>
#include <string.h>

const char *lk_variable_name(const lk_shard *part)
{
    return strrchr(part->array.path, '/') + 1;
}

lk_hyperslab lk_variable_box(lk_channel_range range, const lk_hyperslab *box)
{
    int last = box->shape.rank - 1;
    int64_t from = lk_imax(box->start[last] - range.first, 0);
    int64_t to = lk_imin(box->start[last] + box->shape.dims[last] - range.first, range.count);
    lk_hyperslab own = {.shape.rank = last + (range.axis > 0)};
    for (int axis = 0, next = 0; axis < own.shape.rank; axis++) {
        bool is_channels = axis > 0 && axis == range.axis;
        own.start[axis] = is_channels ? from : box->start[next];
        own.shape.dims[axis] = is_channels ? to - from : box->shape.dims[next++];
    }
    if (to <= from)
        own.shape.dims[0] = 0;
    return own;
}

/* Constant sizes let the compiler turn each memcpy into a move. */
static inline void copy_strided(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                                int64_t count, int64_t size)
{
    for (int64_t i = 0; i < count; i++)
        if (size == sizeof(float))
            memcpy(to + i * to_stride, from + i * from_stride, sizeof(float));
        else if (size == sizeof(double))
            memcpy(to + i * to_stride, from + i * from_stride, sizeof(double));
        else
            memcpy(to + i * to_stride, from + i * from_stride, size);
}

/* The variable is [outer, channels, inner], and the stack is [outer, inner, all channels]. */
void lk_variable_copy(lk_channel_range range, const lk_hyperslab *box, int64_t size,
                      const char *from, char *to, bool to_stack)
{
    lk_hyperslab own = lk_variable_box(range, box);
    if (own.shape.dims[0] == 0)
        return;
    int last = box->shape.rank - 1;
    int64_t channels = range.axis ? own.shape.dims[range.axis] : 1, outer = 1;
    for (int axis = 0; axis < range.axis; axis++)
        outer *= own.shape.dims[axis];
    int64_t inner = lk_shape_size(&own.shape) / outer / channels;
    int64_t stride = box->shape.dims[last] * size,
            skipped = lk_imax(range.first - box->start[last], 0);
    for (int64_t line = 0; line < outer * channels; line++) {
        int64_t in_variable = line * inner * size;
        int64_t in_stack = line / channels * inner * stride + (skipped + line % channels) * size;
        if (to_stack)
            copy_strided(to + in_stack, stride, from + in_variable, size, inner, size);
        else
            copy_strided(to + in_variable, size, from + in_stack, stride, inner, size);
    }
}

static lk_status fetch(const lk_data_table *t, lk_reader *r, const lk_shard *s,
                       const lk_hyperslab *box, char *values)
{
    int64_t size = lk_dtypes[t->dtype].size;
    lk_channel_range range = {0};
    LK_EACH (part, s->parts, s->part_count) {
        range = (lk_channel_range){part->channel_axis, range.first + range.count,
                                   lk_variable_channels(part)};
        lk_hyperslab own = lk_variable_box(range, box);
        if (own.shape.dims[0] == 0)
            continue;
        LK_TRY(lk_buffer_reserve(&r->variable, lk_shape_size(&own.shape) * size));
        LK_TRY(lk_shard_fetch(t, r, part, &own, r->variable.bytes));
        lk_variable_copy(range, box, size, r->variable.bytes, values, true);
    }
    return LK_OK;
}

static int64_t cost(const lk_data_table *t, const lk_shard *s, lk_shape shape)
{
    int64_t most = lk_shape_size(&shape) * lk_dtypes[t->dtype].size;
    LK_EACH (part, s->parts, s->part_count) {
        lk_channel_range range = {part->channel_axis, 0, lk_variable_channels(part)};
        lk_hyperslab own = lk_variable_box(range, &(lk_hyperslab){.shape = shape});
        most = lk_imax(most, lk_shard_cost(t, part, own.shape));
    }
    return most;
}

static lk_shape without_channels(const lk_shard *part, lk_shape shape)
{
    lk_shape rest = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        if (axis == 0 || axis != part->channel_axis)
            rest.dims[rest.rank++] = shape.dims[axis];
    return rest;
}

static lk_shape read_unit(const lk_data_table *t, const lk_shard *s)
{
    lk_shape unit = lk_shape_reduced(s->shape, LK_FIRST_AXES(s->shape.rank - 1));
    LK_EACH (part, s->parts, s->part_count) {
        lk_shape own = without_channels(part, lk_shard_read_unit(t, part));
        for (int axis = 0; axis < own.rank; axis++)
            unit.dims[axis] = lk_imax(unit.dims[axis], own.dims[axis]);
    }
    return unit;
}

static const lk_shard_kind stack = {fetch, cost, read_unit};

static int rank_of(hid_t file, const char *path)
{
    lk_scoped_id dataset = H5Dopen2(file, path, H5P_DEFAULT);
    return dataset < 0 ? 0 : lk_hdf5_shape(dataset).rank;
}

/* An axis that is given by its index belongs to the variables with the most axes. */
static lk_status assign_axis(const lk_tree *spec, hid_t file, int64_t axis, lk_shard *s)
{
    int most = 0;
    LK_EACH (part, s->parts, s->part_count)
        most = (int)lk_imax(most, rank_of(file, part->array.path));
    int rank = most - !lk_source_has_one_row(spec);
    if (most > 0 && (axis >= rank || axis < -rank))
        return lk_fail(LK_INVALID, "`channels` names axis %" PRId64 ", but an example has %d axes",
                       axis, rank);
    LK_EACH (part, s->parts, s->part_count)
        if (rank_of(file, part->array.path) == most)
            part->channel_axis = 1 + (int)(axis < 0 ? axis + rank : axis);
    return LK_OK;
}

lk_status lk_variables_begin(lk_data_table *t, hid_t file, const char *path, lk_shard *s)
{
    lk_names names = {0};
    LK_TRY(lk_labels_from_tree(&t->region, lk_tree_get(t->spec, "variables"), &names));
    int count = names.count ? names.count : 1;
    if (!(s->parts = lk_region_alloc(&t->region, count, sizeof *s->parts)))
        return LK_NO_MEMORY;
    s->part_count = count;
    s->parts->array.path = path;
    const char *slash = path[strlen(path) - 1] == '/' ? "" : "/";
    for (int i = 0; i < names.count; i++) {
        if (lk_names_find(&names, names.items[i]) < i)
            return lk_fail(LK_INVALID, "`variables` has '%s' twice", names.items[i]);
        s->parts[i].array.path =
            lk_region_format(&t->region, "%s%s%s", path, slash, names.items[i]);
        if (!s->parts[i].array.path)
            return LK_NO_MEMORY;
    }
    int64_t axis = 0;
    return lk_parse_integer(lk_get_string(t->spec, "channels"), &axis)
               ? assign_axis(t->spec, file, axis, s)
               : LK_OK;
}

static lk_status check_part(const lk_shard *part, const lk_shard *first)
{
    lk_shape ours = without_channels(part, part->shape),
             theirs = without_channels(first, first->shape);
    const lk_array *a = &part->array, *b = &first->array;
    if (!lk_shape_equal(&ours, &theirs))
        return lk_fail(LK_INVALID,
                       "%s has shape %s, but %s has %s. Variables may differ only in the dimension "
                       "that `channels` names; give one that has no time a `static` field",
                       a->name, lk_shape_text(a->shape).text, b->name,
                       lk_shape_text(b->shape).text);
    if (a->list_count != b->list_count ||
        (a->offsets &&
         memcmp(a->offsets, b->offsets, (a->list_count + 1) * sizeof *a->offsets) != 0))
        return lk_fail(LK_INVALID, "the lists of %s and of %s differ in their lengths", a->name,
                       b->name);
    lk_time_span time = part->time;
    if (lk_time_span_convert(&time, &first->time) &&
        fabs(time.first - first->time.first) + fabs(time.last - first->time.last) >
            1e-6 * fabs(time.last - time.first))
        return lk_fail(LK_INVALID,
                       "%s has other times than %s; if that is meant, add `ignore: dimensions`",
                       a->name, b->name);
    return LK_OK;
}

static lk_status name_channels(lk_region *region, const lk_data_table *t, const lk_shard *s,
                               lk_names *names)
{
    const lk_dimension *d = lk_find_dimension(t, t->channel_dimension);
    LK_EACH (part, s->parts, s->part_count)
        for (int64_t i = 0; i < lk_variable_channels(part); i++) {
            bool is_labelled = d && d->coordinates.count == lk_variable_channels(part);
            lk_text index = lk_real_text((double)i);
            lk_text name = lk_text_format("%s_%s", lk_variable_name(part),
                                          is_labelled ? d->coordinates.items[i] : index.text);
            LK_TRY(lk_names_add(region, names,
                                part->channel_axis ? name.text : lk_variable_name(part)));
        }
    return LK_OK;
}

/* The part of a channel's name after its variable's. */
static const char *level_of(const lk_shard *s, int64_t channel, const char *name)
{
    const lk_shard *part = s->parts;
    for (; channel >= lk_variable_channels(part); part++)
        channel -= lk_variable_channels(part);
    return name + strlen(lk_variable_name(part));
}

static bool has_ending(const char *text, const char *ending)
{
    size_t length = strlen(text), size = strlen(ending);
    return length >= size && strcmp(text + length - size, ending) == 0;
}

/* A variable of another name may stand in for the training data's, but at the same levels. */
static lk_status match_channels(lk_data_table *t, const lk_shard *s)
{
    lk_scoped_region scratch = {0};
    lk_names own = {0};
    lk_label_search search;
    LK_TRY(name_channels(&scratch, t, s, &own));
    if (t->column_names.count == 0)
        return lk_names_extend(&t->region, &t->column_names, &own);
    if (lk_source_ignores(t->spec, LK_COLUMN_NAMES))
        return LK_OK;
    LK_TRY(lk_find_labels(&scratch, &t->column_names, &own, &search));
    for (int i = 0; i < t->column_names.count; i++)
        if (search.indices[i] >= 0 && search.indices[i] != i)
            return lk_fail(LK_INVALID,
                           "%s gives '%s' as channel %" PRId64 ", but the field has it as channel "
                           "%d; its channels are %s",
                           s->array.name, t->column_names.items[i], search.indices[i], i,
                           lk_names_text(&t->column_names).text);
    for (int i = 0; lk_tree_get(t->spec, "levels") && i < lk_imin(own.count, t->column_names.count);
         i++)
        if (!has_ending(t->column_names.items[i], level_of(s, i, own.items[i])))
            return lk_fail(LK_INVALID,
                           "%s gives '%s' where the field has '%s'; if that is meant, add "
                           "`ignore: column_names`",
                           s->array.name, own.items[i], t->column_names.items[i]);
    return LK_OK;
}

lk_status lk_variables_stack(lk_data_table *t, lk_shard *s)
{
    const lk_shard *first = s->parts;
    s->kind = &stack;
    s->array = first->array;
    s->time = first->time;
    s->axes[0] = first->axes[0];
    s->shape = without_channels(first, first->shape);
    if (s->shape.rank + 1 >= LK_MAX_RANK)
        return lk_fail(LK_INVALID, "%s has too many axes to gain one of channels", s->array.name);
    int64_t *channels = &s->shape.dims[s->shape.rank++];
    bool has_axis = false;
    LK_EACH (part, s->parts, s->part_count) {
        has_axis |= part->channel_axis > 0;
        *channels += lk_variable_channels(part);
        s->array.element.dtype = lk_dtype_joined(s->array.element.dtype, part->array.element.dtype);
    }
    if (s->shape.dims[0] > 0 && lk_tree_get(t->spec, "channels") && !has_axis)
        return lk_fail(LK_INVALID, "%s has no dimension '%s' for `channels`%s", s->array.name,
                       lk_get_string(t->spec, "channels"),
                       s->part_count > 1 ? ", and nor has any other of the variables" : "");
    LK_EACH (part, s->parts, s->part_count)
        LK_TRY(check_part(part, first));
    return s->shape.dims[0] > 0 ? match_channels(t, s) : LK_OK;
}
