#include "io/results/netcdf_file.h"

#include "io/dataset/auxiliary.h"
#include "io/dataset/patch.h"
#include "io/dataset/variables.h"
#include "io/hdf5/attribute.h"
#include "io/results/netcdf_times.h"

#include <stdlib.h>
#include <string.h>

enum { STEPS = -1, CLASSES = -2 }; /* axes that are none of the target's rows */

/* The axes that the first result has in the file, after that of the examples. */
typedef struct layout {
    lk_shape shape;
    int in_target[LK_MAX_RANK]; /* of its table, or one of the above */
    int in_result[LK_MAX_RANK]; /* -1 for one of size 1 that the result lacks */
    int64_t steps;
} layout;

struct lk_netcdf_file {
    lk_netcdf nc;
    const lk_results *results;
    const lk_shard *shard; /* of the target, if the first result has its form */
    layout layout;
    const lk_netcdf_dimension *dimensions[1 + LK_MAX_RANK]; /* the examples, then the layout's */
    int *datasets; /* of each item; those of the first one's variables are consecutive */
    lk_channel_range *channels; /* of each of those, if the target has variables */
    int variable_count;
    lk_buffer buffers[2];
};

void lk_netcdf_file_free(lk_netcdf_file *f)
{
    if (!f)
        return;
    lk_netcdf_free(&f->nc);
    free(f->buffers[0].bytes);
    free(f->buffers[1].bytes);
    free(f);
}

static void add_axis(layout *l, int in_target, int64_t size)
{
    l->in_target[l->shape.rank] = in_target;
    l->in_result[l->shape.rank] = -1;
    l->shape.dims[l->shape.rank++] = size;
}

/* Axes of size 1 do not count, and the others pair up in order. Their sizes may differ, since a
 * model can run on another grid or for more steps. */
static bool find_layout(const lk_target *target, const lk_shard *shard, lk_shape result, layout *l)
{
    const lk_source *source = target->source;
    bool has_channels = lk_source_has_channels(source->spec);
    bool has_classes = target->is_of_classes && !has_channels;
    int rank = shard->shape.rank, sizes = lk_shape_without_ones(result).rank - has_classes;
    int leading = source->windowed && source->axis == 0; /* the axis that windows add */
    for (int axis = 1; axis < rank; axis++)
        sizes -= axis != source->axis && source->shape.dims[axis - 1 + leading] > 1;
    if (sizes < 0 || sizes > source->windowed)
        return false;
    for (int axis = 0; axis < rank; axis++)
        if (axis == source->axis && sizes > 0)
            add_axis(l, STEPS, 0);
        else if (axis != source->axis && axis > 0)
            add_axis(l, axis, source->shape.dims[axis - 1 + leading]);
    if (has_classes)
        add_axis(l, CLASSES, 0);
    for (int axis = 0, next = 0; axis < l->shape.rank; axis++) {
        while (l->shape.dims[axis] != 1 && result.dims[next] == 1)
            next++;
        if (l->shape.dims[axis] != 1)
            l->shape.dims[axis] = result.dims[l->in_result[axis] = next++];
        l->steps = l->in_target[axis] == STEPS ? l->shape.dims[axis] : l->steps;
    }
    return l->shape.rank < LK_MAX_RANK &&
           (!has_channels || l->shape.dims[l->shape.rank - 1] == shard->shape.dims[rank - 1]);
}

/* The shard of the first example, and what the results cover of that example. */
static const lk_shard *locate_first(const lk_results *r, const lk_source *source, lk_hyperslab *box)
{
    lk_example_ref ref = lk_split_locate(r->split, 0);
    const lk_shard *shard = lk_source_locate(source, &ref, box);
    if (!r->tiling)
        lk_patch_narrow(source, 0, box);
    return shard;
}

/* Whether all of a table's shards have the coordinates of one. Those of too long an axis are not
 * compared, so the job has them go by index. */
static bool are_shared(const lk_data_table *t, const lk_shard *leaf, int axis)
{
    const lk_dimension *d = lk_find_dimension(t, leaf->dimensions[axis]);
    return t->shard_count == 1 || (d && d->coordinates.count > 0 && !d->varies) ||
           (d && !d->origin && !lk_tree_get(t->spec, "patch") && leaf->shape.dims[axis] > 1 &&
            !strstr(d->name, "time"));
}

/* The axis of a source that has this name and size, if all examples have its coordinates. */
static lk_data_axis find_axis(const lk_source *source, const lk_shard *shard,
                              const lk_hyperslab *box, const char *name, int64_t size)
{
    const lk_shard *leaf = lk_shard_leaves(shard, &(int){0});
    for (int axis = 1 + (shard->offsets || source->padded_to); axis < shard->shape.rank; axis++) {
        int own = axis == source->axis ? -1 : lk_shard_leaf_axis(shard, axis);
        if (own >= 0 && leaf->dimensions[own] && strcmp(leaf->dimensions[own], name) == 0 &&
            box->shape.dims[axis] == size && are_shared(source->table, leaf, own))
            return (lk_data_axis){leaf, own, box->start[axis]};
    }
    return (lk_data_axis){0};
}

static lk_data_axis find_axis_in_split(const lk_results *r, const lk_source *source,
                                       const char *name, int64_t size)
{
    lk_hyperslab box;
    return find_axis(source, locate_first(r, source, &box), &box, name, size);
}

/* From the target, or else from an input. The training data's hold only if no input has moved. */
static lk_data_axis find_coordinates(const lk_netcdf_file *f, const char *name, int64_t size)
{
    const lk_results *r = f->results;
    const lk_source *target = r->target.source;
    lk_data_axis found = {0};
    bool has_moved = target->patch.rank > 0;
    if (r->target.is_in_split)
        found = find_axis_in_split(r, target, name, size);
    LK_EACH (source, r->split->sources, r->split->count)
        if (source->table && !found.leaf) {
            found = find_axis_in_split(r, source, name, size);
            has_moved |= source->table->has_other_grid;
        }
    if (!found.leaf && !has_moved && !r->target.is_in_split)
        found = find_axis(target, f->shard, &f->shard->kept, name, size);
    return found;
}

static lk_status add_labelled(lk_netcdf *nc, const char *name, const lk_names *labels, int64_t size,
                              const lk_netcdf_dimension **dimension)
{
    if (labels->count != size)
        return lk_netcdf_dimension_of(nc, name, size, (lk_data_axis){0}, dimension);
    LK_TRY(lk_row_file_add_strings(nc->file, name, labels));
    return lk_netcdf_adopt(nc, name, dimension);
}

static lk_status add_dimension(lk_netcdf_file *f, int axis)
{
    const lk_data_table *t = f->results->target.source->table;
    const lk_netcdf_dimension **dimension = &f->dimensions[1 + axis];
    int64_t size = f->layout.shape.dims[axis];
    int in_target = f->layout.in_target[axis];
    if (in_target == CLASSES)
        return add_labelled(&f->nc, "class", &f->results->classes, size, dimension);
    int own = in_target == STEPS ? -1 : lk_shard_leaf_axis(f->shard, in_target);
    if (own < 0)
        return LK_OK;
    const char *name = lk_shard_leaves(f->shard, &(int){0})->dimensions[own];
    if (!name && in_target == f->shard->shape.rank - 1 && t->column_names.count)
        return add_labelled(&f->nc, "column", &t->column_names, size, dimension);
    if (!name)
        return lk_netcdf_dimension_of(&f->nc, lk_text_format("dim_%d", axis).text, size,
                                      (lk_data_axis){0}, dimension);
    return lk_netcdf_dimension_of(&f->nc, name, size, find_coordinates(f, name, size), dimension);
}

/* The target if it has the results' examples, or else the first input that has them. */
static const lk_source *find_provider(const lk_results *r)
{
    if (r->target.is_in_split)
        return r->target.source;
    LK_EACH (source, r->split->sources, r->split->count)
        if (lk_source_has_examples(source))
            return source;
    return NULL;
}

/* A scalar of an input, such as its height, may not be the target's. */
static lk_status copy_auxiliary(lk_netcdf_file *f, const char *name, bool is_mapping,
                                bool *is_copied)
{
    const lk_results *r = f->results;
    const lk_source *source = find_provider(r);
    if (!source || (*is_copied = lk_hdf5_exists(f->nc.file->id, name)))
        return LK_OK;
    const lk_shard *leaf = lk_shard_leaves(locate_first(r, source, &(lk_hyperslab){0}), &(int){0});
    const lk_auxiliary *known = lk_find_auxiliary(source->table, name);
    lk_scoped_id dataset = H5I_INVALID_HID;
    LK_TRY(lk_array_open_dataset(&leaf->array, &dataset));
    lk_scoped_id variable = lk_open_beside(dataset, &leaf->array, name);
    bool is_targets = r->target.is_in_split || r->target.series;
    if (variable < 0 || (!is_targets && !is_mapping && lk_hdf5_shape(variable).rank == 0))
        return LK_OK;
    if (source->table->shard_count == 1 || (known && !known->varies))
        LK_TRY(lk_netcdf_copy_variable(&f->nc, variable, name, is_copied));
    bool has_same_rows = r->target.is_in_split || !source->windowed || source->axis > 0 ||
                         lk_hdf5_shape(variable).rank == 0;
    if (*is_copied || is_mapping || !has_same_rows)
        return LK_OK;
    return lk_netcdf_copy_by_example(&f->nc, r->split, source, name, f->dimensions[0], is_copied);
}

/* Copies the variables that an attribute lists, and adds those that the file has to `copied`. */
static lk_status copy_listed(lk_netcdf_file *f, hid_t from, const char *key, const char **copied)
{
    lk_names names = {0};
    LK_TRY(lk_read_variable_names(&f->nc.region, from, key, &names));
    LK_EACH (name, names.items, names.count) {
        bool is_copied = false;
        LK_TRY(copy_auxiliary(f, *name, strcmp(key, "grid_mapping") == 0, &is_copied));
        if (is_copied && !(*copied = lk_region_format(&f->nc.region, "%s %s", *copied, *name)))
            return LK_NO_MEMORY;
    }
    return LK_OK;
}

static lk_status set_list(hid_t to, const char *key, const char *names)
{
    return lk_netcdf_set_text(to, key, names + strspn(names, " "));
}

static lk_status describe_variable(lk_netcdf_file *f, const lk_shard *leaf, int dataset)
{
    static const char *const keys[] = {"units", "long_name", "standard_name", "cell_methods"};
    const lk_target *target = &f->results->target;
    hid_t to = f->nc.file->datasets[dataset];
    lk_scoped_id from = H5I_INVALID_HID;
    LK_TRY(lk_array_open_dataset(&leaf->array, &from));
    LK_EACH (key, &keys[0], target->has_its_units ? LK_COUNT(keys) : 0)
        LK_TRY(lk_netcdf_set_text(to, *key, lk_attribute_text(&f->nc.region, from, *key)));
    const char *coordinates = f->nc.coordinates, *mapping = "";
    LK_TRY(copy_listed(f, from, "coordinates", &coordinates));
    LK_TRY(copy_listed(f, from, "grid_mapping", &mapping));
    LK_TRY(set_list(to, "grid_mapping", mapping));
    return set_list(to, "coordinates", coordinates);
}

/* The position among the file's axes that a variable's channels have in its own file. */
static int place_channels(const lk_netcdf_file *f, const lk_shard *leaf)
{
    int position = 1, before = leaf->channel_axis + (f->shard->offsets != NULL);
    for (int axis = 0; axis < f->layout.shape.rank - 1; axis++) {
        int in_target = f->layout.in_target[axis];
        position += (in_target == STEPS ? f->results->target.source->axis : in_target) < before;
    }
    return position;
}

static lk_status add_stacked_variable(lk_netcdf_file *f, const lk_shard *leaf,
                                      lk_channel_range *range)
{
    const lk_netcdf_dimension *dimensions[1 + LK_MAX_RANK];
    int rank = f->layout.shape.rank, dataset = 0;
    memcpy(dimensions, f->dimensions, sizeof dimensions);
    range->count = lk_variable_channels(leaf);
    if (leaf->channel_axis) {
        const char *name = leaf->dimensions[leaf->channel_axis];
        range->axis = place_channels(f, leaf);
        for (int axis = rank++; axis > range->axis; axis--)
            dimensions[axis] = dimensions[axis - 1];
        LK_TRY(lk_netcdf_dimension_of(&f->nc, name ? name : "channel", range->count,
                                      (lk_data_axis){leaf, leaf->channel_axis, 0},
                                      &dimensions[range->axis]));
    }
    LK_TRY(lk_netcdf_add_variable(&f->nc, lk_variable_name(leaf), f->results->items->dtype,
                                  dimensions, rank, &dataset));
    return describe_variable(f, leaf, dataset);
}

static lk_status add_target(lk_netcdf_file *f)
{
    const lk_target *target = &f->results->target;
    const lk_shard *leaves = lk_shard_leaves(f->shard, &f->variable_count);
    for (int axis = 0; axis < f->layout.shape.rank; axis++)
        LK_TRY(add_dimension(f, axis));
    f->datasets[0] = f->nc.file->count;
    if (!lk_source_has_channels(target->source->spec)) {
        const char *name = target->is_of_classes                    ? f->results->items->name
                           : target->source->table->dimension_count ? lk_variable_name(leaves)
                                                                    : target->source->spec->key;
        LK_TRY(lk_netcdf_add_variable(&f->nc, name, f->results->items->dtype, f->dimensions,
                                      1 + f->layout.shape.rank, f->datasets));
        return describe_variable(f, leaves, f->datasets[0]);
    }
    if (!(f->channels = lk_region_alloc(&f->nc.region, f->variable_count, sizeof *f->channels)))
        return LK_NO_MEMORY;
    for (int i = 0; i < f->variable_count; i++) {
        f->channels[i].first = i ? f->channels[i - 1].first + f->channels[i - 1].count : 0;
        LK_TRY(add_stacked_variable(f, &leaves[i], &f->channels[i]));
    }
    return LK_OK;
}

/* Nothing tells what the axes of another layer mean, so it has dimensions of its own. */
static lk_status add_plain(lk_netcdf_file *f, const lk_result *item, int *dataset)
{
    const lk_netcdf_dimension *dimensions[1 + LK_MAX_RANK] = {f->dimensions[0]};
    lk_shape shape = lk_result_shape(f->results, item);
    for (int axis = 0; axis < shape.rank; axis++)
        LK_TRY(lk_netcdf_dimension_of(&f->nc, lk_text_format("%s_dim_%d", item->name, axis).text,
                                      shape.dims[axis], (lk_data_axis){0}, &dimensions[1 + axis]));
    LK_TRY(lk_netcdf_add_variable(&f->nc, item->name, item->dtype, dimensions, 1 + shape.rank,
                                  dataset));
    return set_list(f->nc.file->datasets[*dataset], "coordinates", " index");
}

lk_status lk_netcdf_file_begin(lk_row_file *rows, const lk_results *r, lk_netcdf_file **file,
                               int *index_dataset)
{
    lk_netcdf_file *f = *file = lk_alloc(1, sizeof *f);
    if (!f)
        return LK_NO_MEMORY;
    *f = (lk_netcdf_file){{.file = rows}, r, .layout.steps = 1};
    const lk_source *target = r->target.source;
    if (target)
        f->shard = r->target.is_in_split ? locate_first(r, target, &(lk_hyperslab){0})
                                         : lk_table_shard_at(target->table, 0);
    if (target && !find_layout(&r->target, f->shard, lk_result_shape(r, r->items), &f->layout))
        *f = (lk_netcdf_file){{.file = rows}, r, .layout.steps = 1};
    const lk_netcdf_dimension *step = NULL;
    LK_TRY(lk_netcdf_add_times(&f->nc, r, f->layout.steps, &f->dimensions[0], &step));
    for (int axis = 0; axis < f->layout.shape.rank; axis++)
        f->dimensions[1 + axis] = f->layout.in_target[axis] == STEPS ? step : NULL;
    LK_TRY(lk_netcdf_add_variable(&f->nc, "index", LK_I64, f->dimensions, 1, index_dataset));
    LK_TRY(lk_netcdf_note_coordinate(&f->nc, "index"));
    if (!(f->datasets = lk_region_alloc(&f->nc.region, r->count, sizeof *f->datasets)))
        return LK_NO_MEMORY;
    for (int i = 0; i < r->count; i++)
        LK_TRY(i == 0 && f->shard ? add_target(f) : add_plain(f, &r->items[i], &f->datasets[i]));
    return LK_OK;
}

/* The model has learned the target less the source's `subtract`. */
static lk_status restore_offset(lk_netcdf_file *f, int64_t count, const void **values)
{
    lk_dtype dtype = f->results->items->dtype;
    double subtract = f->results->target.source->table->subtract;
    if (subtract == 0 || !f->results->target.has_its_units)
        return LK_OK;
    LK_TRY(lk_buffer_reserve(&f->buffers[0], count * lk_dtypes[dtype].size));
    for (int64_t i = 0; i < count; i++)
        lk_write_real(f->buffers[0].bytes, dtype, i, lk_read_element(*values, dtype, i) + subtract);
    *values = f->buffers[0].bytes;
    return LK_OK;
}

lk_status lk_netcdf_file_write(lk_netcdf_file *f, int item, const lk_hyperslab *given,
                               const void *values)
{
    lk_row_file *rows = f->nc.file;
    if (item > 0 || !f->shard)
        return lk_row_file_write_box(rows, f->datasets[item], given->start, &given->shape, values);
    lk_hyperslab box = {lk_shape_batch(given->shape.dims[0], &f->layout.shape), {given->start[0]}};
    for (int axis = 0; axis < f->layout.shape.rank; axis++)
        if (f->layout.in_result[axis] >= 0) {
            box.start[1 + axis] = given->start[1 + f->layout.in_result[axis]];
            box.shape.dims[1 + axis] = given->shape.dims[1 + f->layout.in_result[axis]];
        }
    LK_TRY(restore_offset(f, lk_shape_size(&box.shape), &values));
    if (!f->channels)
        return lk_row_file_write_box(rows, f->datasets[0], box.start, &box.shape, values);
    int64_t size = lk_dtypes[f->results->items->dtype].size;
    for (int i = 0; i < f->variable_count; i++) {
        lk_hyperslab own = lk_variable_box(f->channels[i], &box);
        LK_TRY(lk_buffer_reserve(&f->buffers[1], lk_shape_size(&own.shape) * size));
        lk_variable_copy(f->channels[i], &box, size, values, f->buffers[1].bytes, false);
        LK_TRY(lk_row_file_write_box(rows, f->datasets[0] + i, own.start, &own.shape,
                                     f->buffers[1].bytes));
    }
    return LK_OK;
}

lk_status lk_netcdf_file_attach(lk_netcdf_file *f, const char *name)
{
    return lk_netcdf_attach(&f->nc, name, f->dimensions, 1);
}
