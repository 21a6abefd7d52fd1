#include "io/dataset/coordinates.h"

#include "io/dataset/labels.h"
#include "io/hdf5/attribute.h"

#include <string.h>
#include <strings.h>

enum { MOST_COORDINATES = 1 << 16 }; /* a longer axis goes by index, since the job keeps them */

/* A number is NaN if its coordinate is a string. */
static lk_status parse_coordinates(lk_region *region, lk_dimension *d)
{
    if (!(d->numbers = lk_region_alloc(region, d->coordinates.count, sizeof *d->numbers)))
        return LK_NO_MEMORY;
    for (int64_t i = 0; i < d->coordinates.count; i++)
        if (!lk_parse_real(d->coordinates.items[i], &d->numbers[i]))
            d->numbers[i] = NAN;
    return LK_OK;
}

lk_status lk_dimensions_begin(lk_data_table *t)
{
    LK_EACH_CHILD (entry, lk_tree_get(t->spec, "dimensions")) {
        lk_dimension *d = &t->dimensions[t->dimension_count++];
        d->name = entry->key;
        LK_TRY(lk_labels_from_tree(&t->region, entry, &d->coordinates));
        LK_TRY(parse_coordinates(&t->region, d));
    }
    return LK_OK;
}

/* One axis of a shard that has coordinates. */
typedef struct shard_axis {
    lk_region *region;
    lk_data_table *table;
    lk_shard *shard;
    int axis;
    const char *name;
    hid_t scale;
    int64_t size; /* in the file */
    lk_dimension *dimension;
    bool is_patched; /* so each example may cover a region of its own */
} shard_axis;

/* The units of a time, which may be "", or NULL for any other coordinate. */
static const char *time_units(const shard_axis *a)
{
    const char *units = lk_attribute_text(a->region, a->scale, "units");
    return strstr(units, " since ") || strcasecmp(a->name, "time") == 0 ? units : NULL;
}

static lk_status note_time(const shard_axis *a, const char *units)
{
    lk_time_span *time = &a->shard->time;
    if (!lk_hdf5_read_number(a->scale, (int64_t[LK_MAX_RANK]){0}, &time->first) ||
        !lk_hdf5_read_number(a->scale, (int64_t[LK_MAX_RANK]){a->size - 1}, &time->last) ||
        !isfinite(time->first + time->last))
        return LK_OK;
    time->calendar = lk_attribute_text(&a->table->region, a->scale, "calendar");
    time->units = lk_region_format(&a->table->region, "%s", units);
    return time->units ? LK_OK : LK_NO_MEMORY;
}

static bool is_close(const lk_dimension *d, int64_t i, double number)
{
    const double *wanted = d->numbers;
    double spacing = d->coordinates.count > 1 ? fabs(wanted[i] - wanted[i ? i - 1 : 1]) : 0;
    return fabs(number - wanted[i]) <= 0.01 * spacing;
}

/* Whether the coordinates are the table's but for rounding. This spares most shards the labels. */
static lk_status compare_numbers(const shard_axis *a, bool *are_close)
{
    int64_t count = a->dimension->coordinates.count;
    double *own = lk_region_alloc(a->region, a->size, sizeof *own);
    if (!own)
        return LK_NO_MEMORY;
    *are_close = count == a->shard->shape.dims[a->axis] &&
                 H5Dread(a->scale, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, own) >= 0;
    for (int64_t i = 0; *are_close && i < count; i++)
        *are_close = is_close(a->dimension, i, own[lk_shard_index(a->shard, a->axis, i)]);
    return LK_OK;
}

static lk_status adopt_coordinates(const shard_axis *a, const lk_names *own)
{
    lk_names chosen = {0};
    LK_TRY(lk_chosen_labels(a->region, a->shard, a->axis, own, &chosen));
    a->dimension->coordinates = (lk_names){0};
    a->dimension->origin = a->shard->array.name;
    LK_TRY(lk_names_extend(&a->table->region, &a->dimension->coordinates, &chosen));
    return parse_coordinates(&a->table->region, a->dimension);
}

static bool has_chosen_columns(const shard_axis *a)
{
    return a->table->has_columns && a->axis == a->shard->shape.rank - 1;
}

/* The other table's dimension of that name. In one grid, it may be lat where this is latitude. */
static const lk_dimension *find_counterpart(const shard_axis *a, const lk_data_table *other,
                                            const lk_names *own)
{
    const lk_dimension *named = lk_find_dimension(other, a->name);
    LK_EACH (d, other->dimensions,
             !named && lk_are_one_grid(a->table, other) ? other->dimension_count : 0)
        if (d->coordinates.count == own->count && !lk_find_dimension(a->table, d->name) &&
            lk_names_find(&d->coordinates, own->items[0]) >= 0 &&
            lk_names_find(&d->coordinates, own->items[own->count - 1]) >= 0)
            return d;
    return named;
}

/* An input and its target on one grid must both run the same way. */
static lk_status follow_others(const shard_axis *a, const lk_names *own, const lk_source *others,
                               int count)
{
    LK_EACH (other, others, has_chosen_columns(a) ? 0 : count) {
        const lk_dimension *d = other->table ? find_counterpart(a, other->table, own) : NULL;
        lk_label_search search;
        if (!d || d->coordinates.count != own->count || lk_tree_get(other->spec, "columns"))
            continue;
        if (lk_same_labels(&d->coordinates, own))
            return LK_OK;
        LK_TRY(lk_find_labels(a->region, &d->coordinates, own, &search));
        if (!search.lacking)
            return lk_take_labels(a->region, a->table, a->shard, a->axis, &search, &d->coordinates,
                                  own);
    }
    return LK_OK;
}

/* A model may be given another region or grid than it was trained on, but not upside down. */
static lk_status take_other_grid(const shard_axis *a, const lk_names *own, const lk_names *chosen)
{
    const double *wanted = a->dimension->numbers;
    double wanted_span = wanted[a->dimension->coordinates.count - 1] - wanted[0];
    lk_label_search reversed = {.indices =
                                    lk_region_alloc(a->region, chosen->count, sizeof(int64_t))};
    if (!reversed.indices)
        return LK_NO_MEMORY;
    int64_t last = chosen->count - 1;
    double first_number = 0, last_number = 0;
    lk_parse_real(chosen->items[0], &first_number);
    lk_parse_real(chosen->items[last], &last_number);
    for (int64_t i = 0; i <= last; i++)
        reversed.indices[i] = lk_shard_index(a->shard, a->axis, last - i);
    a->table->has_other_grid = true;
    a->dimension->varies = a->dimension->origin;
    if ((last_number - first_number) * wanted_span < 0)
        LK_TRY(lk_take_labels(a->region, a->table, a->shard, a->axis, &reversed, chosen, chosen));
    return adopt_coordinates(a, own);
}

static lk_status reorder(const shard_axis *a, const lk_names *own)
{
    const lk_dimension *d = a->dimension;
    lk_names chosen = {0};
    lk_label_search search;
    LK_TRY(lk_chosen_labels(a->region, a->shard, a->axis, own, &chosen));
    bool may_differ = (!d->origin || a->is_patched) && !isnan(*d->numbers);
    if (chosen.count !=
        d->coordinates.count) /* whether that size fits is for the check of shapes */
        return may_differ && !has_chosen_columns(a) ? take_other_grid(a, own, &chosen) : LK_OK;
    if (lk_same_labels(&chosen, &d->coordinates))
        return LK_OK;
    LK_TRY(lk_find_labels(a->region, &d->coordinates, own, &search));
    if (!search.lacking)
        return lk_take_labels(a->region, a->table, a->shard, a->axis, &search, &d->coordinates,
                              &chosen);
    if (may_differ && (search.found == 0 || a->is_patched))
        return take_other_grid(a, own, &chosen);
    return lk_fail(LK_INVALID,
                   "has other coordinates along its dimension '%s' than %s: it lacks %s. To take "
                   "it as it is stored, add `ignore: dimensions`",
                   a->name, d->origin ? d->origin : "the training data", search.lacking);
}

static lk_status adopt_levels(const shard_axis *a, const lk_tree *levels)
{
    lk_dimension *d = a->dimension;
    d->coordinates = (lk_names){0};
    for (int i = 0; i < lk_imax(levels->count, 1); i++) {
        const lk_tree *level = lk_tree_at(levels, i);
        double number = 0;
        bool is_number = !level->quoted && lk_parse_real(level->text, &number);
        LK_TRY(lk_names_add(&a->table->region, &d->coordinates,
                            is_number ? lk_real_text(number).text : level->text));
    }
    return parse_coordinates(&a->table->region, d);
}

/* A channel is one level, so another cannot stand in for it. Extra ones are left out. */
static lk_status match_channels(const shard_axis *a)
{
    lk_dimension *d = a->dimension;
    const lk_tree *levels = lk_tree_get(a->table->spec, "levels");
    lk_names own = {0};
    lk_label_search search;
    LK_TRY(lk_read_labels(a->region, a->scale, &own));
    if (levels && !d->origin)
        LK_TRY(adopt_levels(a, levels));
    if (d->coordinates.count == 0)
        return own.count == a->size ? adopt_coordinates(a, &own) : LK_OK;
    LK_TRY(lk_find_labels(a->region, &d->coordinates, &own, &search));
    if (search.lacking && !lk_same_labels(&own, &d->coordinates))
        return lk_fail(LK_INVALID, "lacks %s along its dimension '%s', which %s has; it has %s",
                       search.lacking, a->name,
                       levels      ? "`levels`"
                       : d->origin ? d->origin
                                   : "the training data",
                       lk_names_text(&own).text);
    d->origin = d->origin ? d->origin : a->shard->array.name;
    return lk_same_labels(&own, &d->coordinates)
               ? LK_OK
               : lk_take_labels(a->region, a->table, a->shard, a->axis, &search, &d->coordinates,
                                &own);
}

static lk_status match_axis(const shard_axis *a, const lk_source *others, int count)
{
    lk_names own = {0};
    bool are_close = false, is_first = a->dimension->coordinates.count == 0;
    if (!is_first)
        LK_TRY(compare_numbers(a, &are_close));
    if (!are_close)
        LK_TRY(lk_read_labels(a->region, a->scale, &own));
    if (own.count == a->size && is_first) {
        LK_TRY(follow_others(a, &own, others, count));
        LK_TRY(adopt_coordinates(a, &own));
    } else if (own.count == a->size) {
        LK_TRY(reorder(a, &own));
    }
    if (!a->dimension->origin)
        a->dimension->origin = a->shard->array.name;
    return LK_OK;
}

lk_axis_use lk_axis_use_of(const lk_tree *spec, const lk_shard *s, int axis)
{
    bool is_cut = lk_tree_get(spec, "lengths") || s->array.offsets;
    int rank = s->shape.rank + is_cut + (lk_source_has_channels(spec) && !s->channel_axis);
    int window_axis = lk_source_window_axis(spec, rank), patch_rank = lk_source_patch(spec).rank;
    axis += is_cut - (s->channel_axis && axis > s->channel_axis);
    if (axis == window_axis || (axis == 1 && lk_tree_get(spec, "max_length")))
        return LK_IN_PART;
    return patch_rank && axis <= lk_patch_axis(patch_rank - 1, window_axis) ? LK_IN_PATCHES
                                                                            : LK_IN_FULL;
}

/* Shards are expected to differ in time, and along an axis of one entry, such as a station. */
lk_status lk_dimensions_match(lk_region *region, lk_data_table *t, lk_shard *s,
                              const lk_scales *scales, const lk_source *others, int count)
{
    bool lacks_levels = s->channel_axis && lk_tree_get(t->spec, "levels");
    for (int axis = 0; axis < s->shape.rank && t->dimension_count; axis++) {
        int own = s->axes[axis], index = lk_dimension_at(scales, s, axis);
        s->dimensions[axis] = index < 0 ? NULL : t->dimensions[index].name;
        if (index < 0 || scales->coordinates[own] <= 0 ||
            lk_source_ignores(t->spec, LK_DIMENSIONS) ||
            lk_hdf5_length(scales->coordinates[own]) != s->array.shape.dims[own])
            continue;
        lk_axis_use use = lk_axis_use_of(t->spec, s, axis);
        shard_axis a = {region,
                        t,
                        s,
                        axis,
                        scales->names[own],
                        scales->coordinates[own],
                        s->array.shape.dims[own],
                        &t->dimensions[index],
                        use == LK_IN_PATCHES};
        const char *units = time_units(&a);
        bool is_named =
            t->column_names.count && axis == s->shape.rank - 1 && !lk_source_has_channels(t->spec);
        bool is_channels = axis > 0 && axis == s->channel_axis;
        lacks_levels &= !is_channels;
        if (is_channels)
            LK_TRY(match_channels(&a));
        else if (axis == 0 && units)
            LK_TRY(note_time(&a, units));
        else if (axis > 0 && !units && !is_named && a.size > 1 && a.size <= MOST_COORDINATES &&
                 use != LK_IN_PART)
            LK_TRY(match_axis(&a, others, count));
    }
    return lacks_levels ? lk_fail(LK_INVALID, "has no coordinates to find its `levels` by") : LK_OK;
}

/* The first coordinate in which two dimensions of one size differ, or -1. */
static int64_t find_difference(const lk_dimension *a, const lk_dimension *b)
{
    for (int64_t i = 0; a->coordinates.count == b->coordinates.count && i < a->coordinates.count;
         i++)
        if (strcmp(a->coordinates.items[i], b->coordinates.items[i]) != 0 &&
            !is_close(a, i, b->numbers[i]))
            return i;
    return -1;
}

static bool is_of_channels(const lk_data_table *t, const lk_dimension *d)
{
    return d == lk_find_dimension(t, t->channel_dimension) ||
           (t->has_columns && d == &t->dimensions[t->dimension_count - 1]);
}

lk_status lk_dimensions_check_same_grid(const lk_data_table *a, const lk_data_table *b)
{
    LK_EACH (ours, a->dimensions, lk_are_one_grid(a, b) ? a->dimension_count : 0) {
        const lk_dimension *theirs = lk_find_dimension(b, ours->name);
        if (!theirs || !ours->origin || !theirs->origin || is_of_channels(a, ours) ||
            is_of_channels(b, theirs))
            continue;
        int64_t i = find_difference(ours, theirs);
        if (i >= 0)
            return lk_tree_fail(
                b->spec,
                "fields '%s' and '%s' lie on different grids: along '%s', %s has %s "
                "where %s has %s. If that is meant, add `ignore: dimensions`",
                a->spec->key, b->spec->key, ours->name, ours->origin, ours->coordinates.items[i],
                theirs->origin, theirs->coordinates.items[i]);
    }
    return LK_OK;
}

lk_status lk_dimensions_list(lk_region *region, const lk_data_table *t, lk_tree *map)
{
    LK_EACH (d, t->dimensions, t->dimension_count) {
        const char *name = lk_region_format(region, "%s", d->name);
        lk_tree *list = lk_tree_create(region, LK_TREE_LIST, "", map);
        LK_TRY(name && list ? lk_labels_to_tree(region, &d->coordinates, list) : LK_NO_MEMORY);
        map->kind = LK_TREE_MAP;
        lk_tree_append(map, name, list);
    }
    return LK_OK;
}
