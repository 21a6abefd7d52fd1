#include "io/dataset/times.h"

#include "io/dataset/scales.h"
#include "io/hdf5/attribute.h"

#include <inttypes.h>

static lk_status read_scale(lk_region *region, hid_t scale, int64_t count, lk_times *times)
{
    if (scale <= 0 || lk_hdf5_length(scale) != count || H5Aexists(scale, "scale_factor") > 0)
        return LK_OK;
    if (!(times->values = lk_region_alloc(region, count, sizeof *times->values)))
        return LK_NO_MEMORY;
    if (H5Dread(scale, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, times->values) >= 0)
        times->count = count;
    times->units.units = lk_attribute_text(region, scale, "units");
    times->units.calendar = lk_attribute_text(region, scale, "calendar");
    return LK_OK;
}

lk_status lk_read_times(lk_region *region, const lk_source *source, const lk_shard *shard,
                        lk_times *times)
{
    const lk_shard *leaf = lk_shard_leaves(shard, &(int){0});
    int axis = shard->offsets ? -1 : lk_shard_leaf_axis(shard, source->axis);
    *times = (lk_times){0};
    if (axis < 0 || leaf->axes[axis] >= leaf->array.shape.rank)
        return LK_OK;
    lk_scoped_id dataset = H5I_INVALID_HID;
    lk_scoped_scales scales = {0};
    LK_TRY(lk_array_open_dataset(&leaf->array, &dataset));
    LK_TRY(lk_scales_open(region, dataset, leaf->array.shape.rank, &scales));
    times->name = scales.names[leaf->axes[axis]];
    return read_scale(region, scales.coordinates[leaf->axes[axis]], leaf->shape.dims[axis], times);
}

/* `origin` is where the step came from, and NULL while there is none. */
static lk_status check_shard(const lk_source *source, const lk_shard *shard, double *step,
                             const char **origin)
{
    lk_scoped_region region = {0};
    lk_times times;
    LK_TRY(lk_read_times(&region, source, shard, &times));
    if (times.count == 0 || !times.values)
        return LK_OK;
    double unit = lk_time_span_unit(&times.units);
    int64_t first = shard->kept.start[source->axis];
    for (int64_t row = first + 1; unit > 0 && row < first + shard->kept.shape.dims[source->axis];
         row++) {
        double own = (times.values[row] - times.values[row - 1]) * unit;
        if (!*origin) {
            *step = own;
            *origin = shard->array.name;
        }
        if (!lk_same_time_step(own, *step))
            return lk_fail(LK_INVALID,
                           "%s has %s s between its rows %" PRId64 " and %" PRId64
                           ", but the time step of %s is %s s. Windows need even steps: leave out "
                           "the gap with `rows`, or add `ignore: gaps`",
                           shard->array.name, lk_real_text(own).text, row - 1, row, *origin,
                           lk_real_text(*step).text);
    }
    return LK_OK;
}

lk_status lk_source_check_time_steps(const lk_source *source)
{
    lk_data_table *t = source->table;
    double step = lk_get_real(source->spec, "time_step");
    const char *origin = step > 0 ? "the training data" : NULL;
    if (source->shift + source->window == 1 || t->dimension_count == 0 ||
        lk_source_ignores(source->spec, LK_GAPS) || lk_source_ignores(source->spec, LK_DIMENSIONS))
        return LK_OK;
    LK_EACH (shard, t->shards, t->shard_count)
        if (shard->kept.shape.dims[0] > 0)
            LK_TRY(check_shard(source, shard, &step, &origin));
    t->time_step = step;
    return LK_OK;
}
