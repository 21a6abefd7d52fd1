#include "dist/data/tile_flags.h"

#include "nn/model/layer.h"

#include <inttypes.h>

static const lk_tree *trained_spec(const lk_job *job, int field)
{
    return lk_tree_get(lk_job_split(job, "train"), job->fields[field].name);
}

/* The axes of the job's patches, or 0. */
static int count_patch_axes(const lk_job *job)
{
    int axes = 0;
    LK_EACH_CHILD (spec, lk_job_split(job, "train"))
        axes = (int)lk_imax(axes, lk_source_patch(spec).rank);
    return axes;
}

/* The spatial axes of the first layer that has a fixed number of them, or 0. */
static int count_layer_axes(const lk_model *model, const bool *needed)
{
    LK_EACH (layer, model->layers, model->layer_count)
        if (needed[lk_model_output_of(model, layer)] && layer->type->axes > 1)
            return layer->type->axes - 1;
    return 0;
}

/* The sizes that a patch would cover of a field in training. It has no axes if it is too small. */
static lk_shape grid_of(const lk_job *job, int field, int axes)
{
    const lk_tree *spec = trained_spec(job, field);
    lk_shape shape = job->fields[field].shape, grid = {axes, {0}};
    if (!lk_tree_get(spec, "window") || lk_tree_get(spec, "window_axis"))
        shape = lk_shape_batch(1, &shape);
    int window_axis = lk_source_window_axis(spec, shape.rank);
    if (!spec || job->fields[field].lengths || lk_patch_axis(axes - 1, window_axis) >= shape.rank)
        return (lk_shape){0};
    for (int i = 0; i < axes; i++)
        grid.dims[i] = shape.dims[lk_patch_axis(i, window_axis)];
    return grid;
}

static lk_status set_patch(lk_region *region, lk_tree *spec, const lk_shape *tile)
{
    lk_tree *sizes = lk_tree_create(region, LK_TREE_LIST, "", spec);
    for (int i = 0; sizes && i < tile->rank; i++) {
        const char *text = lk_region_format(region, "%" PRId64, tile->dims[i]);
        lk_tree *size = text ? lk_tree_create(region, LK_TREE_SCALAR, text, spec) : NULL;
        if (!size)
            return LK_NO_MEMORY;
        lk_tree_append(sizes, NULL, size);
    }
    if (lk_tree_get(spec, "patch"))
        lk_tree_remove(spec, lk_tree_get(spec, "patch"));
    return sizes ? lk_source_default(region, spec, "patch", sizes) : LK_NO_MEMORY;
}

static lk_status spell_out(const char *flag, int axes, lk_shape *sizes)
{
    if (sizes->rank != 1 && sizes->rank != axes)
        return lk_fail(LK_INVALID, "%s has %d sizes, but the tiles have %d axes", flag, sizes->rank,
                       axes);
    while (sizes->rank < axes)
        sizes->dims[sizes->rank++] = sizes->dims[0];
    return LK_OK;
}

static lk_status read_flags(int axes, lk_shape *tile, lk_shape *overlap)
{
    if (axes == 0)
        axes = tile->rank;
    LK_TRY(spell_out("--tile", axes, tile));
    if (overlap->rank > 0)
        LK_TRY(spell_out("--overlap", axes, overlap));
    for (int i = 0; i < axes; i++)
        if (overlap->dims[i] < 0 || overlap->dims[i] >= tile->dims[i])
            return lk_fail(LK_INVALID, "--tile %s must be larger than --overlap %s",
                           lk_shape_text(*tile).text, lk_shape_text(*overlap).text);
    return LK_OK;
}

lk_status lk_cut_fields(lk_region *region, const lk_job *job, const bool *needed, lk_shape tile,
                        lk_shape *overlap, lk_tree **fields)
{
    int patch_axes = count_patch_axes(job);
    int layer_axes = tile.rank == 1 ? count_layer_axes(job->model, needed) : 0;
    LK_TRY(read_flags(patch_axes ? patch_axes : layer_axes, &tile, overlap));
    if (!(*fields = lk_tree_copy(region, *fields)))
        return LK_NO_MEMORY;
    lk_shape grid = {0};
    for (int f = 0; f < job->field_count && grid.rank == 0; f++)
        grid = needed[f] ? grid_of(job, f, tile.rank) : grid;
    for (int f = 0; f < job->field_count; f++) {
        lk_tree *spec = lk_tree_get(*fields, job->fields[f].name);
        lk_shape own = grid_of(job, f, tile.rank);
        bool is_cut = patch_axes ? lk_tree_get(trained_spec(job, f), "patch") != NULL
                                 : grid.rank > 0 && lk_shape_equal(&own, &grid);
        if (spec && is_cut)
            LK_TRY(set_patch(region, spec, &tile));
    }
    return LK_OK;
}
