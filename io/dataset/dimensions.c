#include "io/dataset/dimensions.h"

#include <string.h>

/* A name that two axes have, as in a covariance, tells them apart no better than none. */
static int drop_useless_names(lk_scales *scales)
{
    const lk_scales all = *scales;
    int left = 0;
    for (int a = 0; a < LK_MAX_RANK; a++) {
        for (int b = 0; all.names[a] && b < LK_MAX_RANK; b++)
            if (!*all.names[a] || (a != b && all.names[b] && !strcmp(all.names[a], all.names[b])))
                scales->names[a] = NULL;
        left += scales->names[a] != NULL;
    }
    return left;
}

const lk_dimension *lk_find_dimension(const lk_data_table *t, const char *name)
{
    LK_EACH (d, t->dimensions, name ? t->dimension_count : 0)
        if (strcmp(d->name, name) == 0)
            return d;
    return NULL;
}

static const char *name_at(const lk_scales *scales, const lk_shard *s, int axis)
{
    return s->axes[axis] == LK_NO_AXIS ? NULL : scales->names[s->axes[axis]];
}

/* With equally many, the names that only one side has pair up in order, as lat with latitude. */
static void identify(const lk_data_table *t, const lk_shard *s, lk_scales *scales, int named)
{
    lk_axes taken = 0;
    for (int own = 0; own < LK_MAX_RANK; own++) {
        const lk_dimension *d = lk_find_dimension(t, scales->names[own]);
        scales->dimensions[own] = d ? (int)(d - t->dimensions) : -1;
        taken |= d ? LK_AXIS(scales->dimensions[own]) : 0;
    }
    const lk_dimension *channels = lk_find_dimension(t, t->channel_dimension);
    if (channels && !(taken & LK_AXIS(channels - t->dimensions))) { /* a variable may lack it */
        taken |= LK_AXIS(channels - t->dimensions);
        named++;
    }
    for (int axis = 0, next = 0; named == t->dimension_count && axis < s->shape.rank; axis++)
        if (name_at(scales, s, axis) && scales->dimensions[s->axes[axis]] < 0) {
            while (taken & LK_AXIS(next))
                next++;
            scales->dimensions[s->axes[axis]] = next++;
        }
}

int lk_dimension_at(const lk_scales *scales, const lk_shard *s, int axis)
{
    return name_at(scales, s, axis) ? scales->dimensions[s->axes[axis]] : -1;
}

static lk_status adopt_names(lk_data_table *t, const lk_shard *s, const lk_scales *scales)
{
    for (int axis = 0; axis < s->shape.rank; axis++) {
        const char *name = name_at(scales, s, axis);
        if (name &&
            !(t->dimensions[t->dimension_count++].name = lk_region_format(&t->region, "%s", name)))
            return LK_NO_MEMORY;
    }
    return LK_OK;
}

bool lk_are_one_grid(const lk_data_table *a, const lk_data_table *b)
{
    bool are = false;
    const lk_tree *specs[] = {a->spec, b->spec};
    LK_EACH (spec, &specs[0], LK_COUNT(specs)) {
        if (lk_source_ignores(*spec, LK_DIMENSIONS))
            return false;
        are |= lk_get_flag(*spec, "static") || lk_source_has_channels(*spec) ||
               lk_tree_get(*spec, "patch");
    }
    return are;
}

/* A mask that is stored as [lon, lat] follows a field that is [time, lat, lon]. */
static void follow_order(lk_data_table *t, const lk_data_table *other)
{
    lk_dimension *end = t->dimensions + t->dimension_count;
    for (lk_dimension *a = t->dimensions + !lk_source_has_one_row(t->spec); a < end; a++)
        for (lk_dimension *b = a + 1; b < end; b++) {
            const lk_dimension *first = lk_find_dimension(other, a->name),
                               *second = lk_find_dimension(other, b->name);
            if (first && second && second < first) {
                lk_dimension moved = *a;
                *a = *b;
                *b = moved;
            }
        }
}

int lk_find_axis(const lk_scales *scales, const lk_shard *s, const char *name)
{
    for (int axis = 0; axis < s->shape.rank; axis++)
        if (name_at(scales, s, axis) && strcmp(name_at(scales, s, axis), name) == 0)
            return axis;
    return -1;
}

/* The first variables may lack the dimension of the channels. It goes where this one has it, which
 * spares this one a transposition. */
static lk_status adopt_channels(lk_data_table *t, const lk_shard *s, const lk_scales *scales)
{
    const char *name =
        s->channel_axis ? name_at(scales, s, s->channel_axis) : lk_get_string(t->spec, "channels");
    int axis = name ? lk_find_axis(scales, s, name) : -1;
    if (axis < 0 || t->channel_dimension)
        return LK_OK;
    if (!(t->channel_dimension = lk_region_format(&t->region, "%s", name)))
        return LK_NO_MEMORY;
    if (lk_find_dimension(t, name) || t->dimension_count == LK_MAX_RANK - 1)
        return LK_OK;
    int at = (int)lk_imin(axis - (s->axes[0] == LK_NO_AXIS), t->dimension_count);
    memmove(&t->dimensions[at + 1], &t->dimensions[at],
            (t->dimension_count++ - at) * sizeof *t->dimensions);
    t->dimensions[at] = (lk_dimension){.name = t->channel_dimension};
    return LK_OK;
}

static lk_status sort_axes(lk_data_table *t, lk_shard *s, lk_scales *scales,
                           const lk_source *others, int count)
{
    int named = drop_useless_names(scales);
    if (!t->dimension_count) {
        LK_TRY(adopt_names(t, s, scales));
        LK_EACH (other, others, count)
            if (other->table && lk_are_one_grid(t, other->table))
                follow_order(t, other->table);
    }
    LK_TRY(adopt_channels(t, s, scales));
    identify(t, s, scales, named);
    for (int a = 0; a < s->shape.rank; a++)
        for (int b = a + 1; b < s->shape.rank; b++)
            if (lk_dimension_at(scales, s, b) >= 0 &&
                lk_dimension_at(scales, s, b) < lk_dimension_at(scales, s, a)) {
                int first = s->axes[a];
                s->axes[a] = s->axes[b];
                s->axes[b] = first;
            }
    return LK_OK;
}

lk_status lk_dimensions_orient(lk_region *region, lk_data_table *t, lk_shard *s, hid_t dataset,
                               lk_scales *scales, const lk_source *others, int count)
{
    bool is_sorted = !lk_source_ignores(t->spec, LK_DIMENSIONS);
    const char *channels = lk_get_string(t->spec, "channels");
    if (is_sorted || *channels)
        LK_TRY(lk_scales_open(region, dataset, s->array.shape.rank, scales));
    if (is_sorted)
        LK_TRY(sort_axes(t, s, scales, others, count));
    int axis = *channels ? lk_find_axis(scales, s,
                                        is_sorted && t->channel_dimension ? t->channel_dimension
                                                                          : channels)
                         : -1;
    if (axis == 0)
        return lk_fail(LK_INVALID,
                       "has its examples along '%s', which `channels` names; choose "
                       "another `example_axis`",
                       name_at(scales, s, 0));
    s->channel_axis = axis > 0 ? axis : s->channel_axis;
    return LK_OK;
}
