#include "io/dataset/auxiliary.h"

#include "io/dataset/coordinates.h"
#include "io/hdf5/attribute.h"

#include <string.h>

const lk_auxiliary *lk_find_auxiliary(const lk_data_table *t, const char *name)
{
    LK_EACH (known, t->auxiliaries, t->auxiliary_count)
        if (strcmp(known->name, name) == 0)
            return known;
    return NULL;
}

lk_status lk_read_variable_names(lk_region *region, hid_t dataset, const char *attribute,
                                 lk_names *names)
{
    lk_names text = lk_attribute_strings(region, dataset, attribute);
    char *rest = text.count == 1 ? (char *)*text.items : NULL;
    for (const char *name = strsep(&rest, " "); name; name = strsep(&rest, " "))
        if (*name && !strchr(name, '/'))
            LK_TRY(lk_names_add(region, names, name));
    return LK_OK;
}

hid_t lk_open_beside(hid_t dataset, const lk_array *array, const char *name)
{
    lk_path path;
    lk_status status = lk_path_format(&path, "%s/%s", lk_path_directory(array->path).text, name);
    return status == LK_OK ? H5Dopen2(dataset, path.text, H5P_DEFAULT) : H5I_INVALID_HID;
}

static void summarize(lk_auxiliary *a, double value)
{
    a->summary[0] += isnan(value) ? 0 : fabs(value);
    a->summary[1] += isnan(value) ? 0 : value;
}

static void summarize_corners(hid_t variable, const lk_shape *shape, lk_auxiliary *a)
{
    for (lk_axes corner = 0; corner < LK_AXIS(shape->rank); corner++) {
        int64_t at[LK_MAX_RANK] = {0};
        double value = 0;
        for (int axis = 0; axis < shape->rank; axis++)
            at[axis] = corner & LK_AXIS(axis) ? shape->dims[axis] - 1 : 0;
        if (lk_hdf5_read_number(variable, at, &value))
            summarize(a, value);
    }
    lk_scoped_region region = {0};
    lk_names strings = shape->rank == 0 ? lk_hdf5_read_strings(&region, variable) : (lk_names){0};
    if (strings.count == 1)
        summarize(a, (double)(lk_hash_key(*strings.items) >> 48));
}

static herr_t summarize_attribute(hid_t variable, const char *name, const H5A_info_t *info, void *a)
{
    double values[2] = {0};
    int64_t count = lk_attribute_size(variable, name);
    (void)info;
    if (*name != '_' && count <= LK_COUNT(values) &&
        lk_attribute_read(variable, name, H5T_NATIVE_DOUBLE, count, values))
        summarize(a, asinh(values[0]) + asinh(values[1])); /* or the Earth's radius hides all */
    return 0;
}

/* What the examples take of the least fully used of a variable's dimensions. */
static lk_status find_use(const lk_data_table *t, const lk_shard *leaf, const lk_scales *scales,
                          hid_t variable, int rank, lk_axis_use *use)
{
    lk_scoped_region region = {0};
    lk_scoped_scales own = {0};
    LK_TRY(lk_scales_open(&region, variable, rank, &own));
    for (int i = 0; i < rank; i++) {
        int axis = own.names[i] ? lk_find_axis(scales, leaf, own.names[i]) : -1;
        bool is_grid = axis > 0 && axis != leaf->channel_axis && !strstr(own.names[i], "time");
        *use = lk_imax(*use, is_grid ? lk_axis_use_of(t->spec, leaf, axis) : LK_IN_PART);
    }
    return LK_OK;
}

static bool differ(const lk_auxiliary *a, const lk_auxiliary *b)
{
    return a->size != b->size ||
           fabs(a->summary[0] - b->summary[0]) + fabs(a->summary[1] - b->summary[1]) >
               1e-6 * a->summary[0];
}

static lk_status match(lk_data_table *t, const lk_shard *leaf, hid_t dataset,
                       const lk_scales *scales, const char *name, bool is_mapping)
{
    lk_scoped_id variable = lk_open_beside(dataset, &leaf->array, name);
    lk_shape shape = variable < 0 ? LK_SHAPE(0) : lk_hdf5_shape(variable);
    lk_auxiliary own = {name, leaf->array.name, .size = lk_shape_size(&shape)};
    lk_axis_use use = is_mapping && lk_tree_get(t->spec, "patch") ? LK_IN_PATCHES : LK_IN_FULL;
    if (own.size == 0)
        return LK_OK;
    LK_TRY(find_use(t, leaf, scales, variable, shape.rank, &use));
    if (is_mapping)
        H5Aiterate2(variable, H5_INDEX_NAME, H5_ITER_INC, NULL, summarize_attribute, &own);
    else if (use != LK_IN_PART)
        summarize_corners(variable, &shape, &own);
    own.is_grid = use == LK_IN_FULL && (is_mapping || own.size > 1);
    own.varies = use == LK_IN_PART && t->shard_count > 1;
    lk_auxiliary *known = (lk_auxiliary *)lk_find_auxiliary(t, name);
    if (known && own.is_grid && known->size == own.size && differ(known, &own))
        return lk_fail(LK_INVALID,
                       "lies on another grid than %s: their '%s' differs. To take it as it is "
                       "stored, add `ignore: dimensions`",
                       known->origin, name);
    if (known) {
        known->varies |= own.varies || differ(known, &own);
        return LK_OK;
    }
    own.name = lk_region_format(&t->region, "%s", name);
    return own.name ? LK_APPEND(&t->region, t->auxiliaries, t->auxiliary_count, own) : LK_NO_MEMORY;
}

lk_status lk_auxiliaries_match(lk_data_table *t, const lk_shard *leaf, hid_t dataset,
                               const lk_scales *scales)
{
    lk_scoped_region region = {0};
    lk_names names = {0};
    if (lk_source_ignores(t->spec, LK_DIMENSIONS))
        return LK_OK;
    LK_TRY(lk_read_variable_names(&region, dataset, "coordinates", &names));
    int coordinates = names.count;
    LK_TRY(lk_read_variable_names(&region, dataset, "grid_mapping", &names));
    for (int i = 0; i < names.count; i++)
        LK_TRY(match(t, leaf, dataset, scales, names.items[i], i >= coordinates));
    return LK_OK;
}

lk_status lk_auxiliaries_check_same_grid(const lk_data_table *a, const lk_data_table *b)
{
    LK_EACH (ours, a->auxiliaries, lk_are_one_grid(a, b) ? a->auxiliary_count : 0) {
        const lk_auxiliary *theirs = lk_find_auxiliary(b, ours->name);
        if (theirs && ours->is_grid && theirs->is_grid && ours->size == theirs->size &&
            differ(ours, theirs))
            return lk_tree_fail(b->spec,
                                "fields '%s' and '%s' lie on different grids: '%s' differs between "
                                "%s and %s. If that is meant, add `ignore: dimensions`",
                                a->spec->key, b->spec->key, ours->name, ours->origin,
                                theirs->origin);
    }
    return LK_OK;
}
