#include "io/results/netcdf_times.h"

#include <stdlib.h>
#include <string.h>

/* A source's coordinates along its rows or its window axis, for one shard at a time. */
typedef struct time_series {
    const lk_source *source;
    int64_t offset; /* from the start of its window to the row that is wanted */
    const lk_shard *shard;
    lk_buffer values;
    int64_t count;  /* 0 if the shard has none, or they cannot be compared with the first ones */
    double spacing; /* NaN unless they are evenly spaced */
} time_series;

typedef struct timeline {
    lk_netcdf *nc;
    const lk_results *results;
    int64_t steps;
    const char *name;
    lk_time_span units; /* of the first coordinates that were read */
    time_series initial, valid, trained;
} timeline;

static void free_timeline(timeline *t)
{
    free(t->initial.values.bytes);
    free(t->valid.values.bytes);
    free(t->trained.values.bytes);
}

static double find_spacing(const double *values, int64_t count)
{
    double spacing = count > 1 ? (values[count - 1] - values[0]) / (double)(count - 1) : NAN;
    for (int64_t i = 1; i < count; i++)
        if (fabs(values[i] - values[i - 1] - spacing) > 1e-3 * fabs(spacing))
            return NAN;
    return spacing;
}

static lk_status read_series(timeline *t, time_series *s, const lk_shard *shard)
{
    const lk_shard *leaf = lk_shard_leaves(shard, &(int){0});
    int axis = shard->offsets ? -1 : lk_shard_leaf_axis(shard, s->source->axis);
    *s = (time_series){s->source, s->offset, shard, s->values, .spacing = NAN};
    if (axis < 0 || leaf->axes[axis] >= leaf->array.shape.rank)
        return LK_OK;
    lk_scoped_array data = {0};
    LK_TRY(lk_open_array_with_scales(&leaf->array, &data));
    hid_t scale = data.scales.coordinates[leaf->axes[axis]];
    int64_t count = leaf->shape.dims[axis];
    if (scale <= 0 || lk_hdf5_length(scale) != count || H5Aexists(scale, "scale_factor") > 0)
        return LK_OK;
    LK_TRY(lk_buffer_reserve(&s->values, count * (int64_t)sizeof(double)));
    double *values = (double *)s->values.bytes;
    if (H5Dread(scale, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) < 0)
        return LK_OK;
    lk_region *region = t->name ? &data.region : &t->nc->region;
    const char *units = lk_netcdf_get_text(region, scale, "units"),
               *calendar = lk_netcdf_get_text(region, scale, "calendar");
    lk_time_span own = {units ? units : "", calendar ? calendar : "", 0, 0};
    if (!t->name) {
        t->units = own;
        if (!(t->name = lk_region_format(region, "%s", data.scales.names[leaf->axes[axis]])))
            return LK_NO_MEMORY;
    }
    for (; s->count < count; s->count++) {
        lk_time_span time = {own.units, own.calendar, values[s->count], 0};
        if (!lk_time_span_convert(&time, &t->units))
            return LK_OK;
        values[s->count] = time.first;
    }
    s->spacing = find_spacing(values, count);
    return LK_OK;
}

/* NaN where they are unknown. Beyond a shard's end they are known if it is evenly spaced. One with
 * a single time, such as an initial condition, has the spacing of the training data. */
static lk_status look_up(timeline *t, time_series *s, int64_t example, int64_t count, double *times)
{
    for (int64_t i = 0; i < count; i++)
        times[i] = NAN;
    if (!s->source)
        return LK_OK;
    lk_example_ref ref = lk_split_locate(t->results->split, example);
    lk_hyperslab box;
    const lk_shard *shard = lk_source_locate(s->source, &ref, &box);
    if (shard != s->shard)
        LK_TRY(read_series(t, s, shard));
    if (s->count == 1 && t->trained.source && !t->trained.shard)
        LK_TRY(read_series(t, &t->trained, lk_table_shard_at(t->trained.source->table, 0)));
    const double *values = (const double *)s->values.bytes;
    double spacing = s->count == 1 ? t->trained.spacing : s->spacing;
    for (int64_t i = 0; s->count > 0 && i < count; i++) {
        int64_t row = box.start[s->source->axis] + s->offset + i;
        int64_t known = lk_imax(lk_imin(row, s->count - 1), 0);
        times[i] = row == known ? values[row] : values[known] + (double)(row - known) * spacing;
    }
    return LK_OK;
}

/* The input that ends first. Others, such as a rollout's forcing, reach into the forecast. */
static const lk_source *find_initial(const lk_data_split *split)
{
    const lk_source *found = NULL;
    LK_EACH (source, split->sources, split->count)
        if (lk_source_has_examples(source) &&
            (!found ||
             (source->windowed &&
              (!found->windowed || source->shift + source->window < found->shift + found->window))))
            found = source;
    return found;
}

static lk_status set_units(const timeline *t, int dataset, const char *standard_name)
{
    hid_t id = lk_row_file_dataset_id(t->nc->file, dataset);
    LK_TRY(lk_netcdf_set_text(id, "units", t->units.units));
    LK_TRY(lk_netcdf_set_text(id, "calendar", t->units.calendar));
    return lk_netcdf_set_text(id, "standard_name",
                              strstr(t->units.units, " since ") ? standard_name : NULL);
}

static lk_status write_list(lk_netcdf *nc, const char *name, const double *values, int64_t count,
                            int *dataset)
{
    *dataset = lk_row_file_count(nc->file);
    LK_TRY(lk_row_file_add(nc->file, name, LK_F64, LK_SHAPE(count)));
    return lk_row_file_write(nc->file, *dataset, 0, count, values);
}

/* Times that repeat, as in an ensemble, cannot be a dimension. */
static lk_status add_examples(timeline *t, time_series *s, const lk_netcdf_dimension **dimension)
{
    lk_scoped_region region = {0};
    int64_t count = t->results->examples;
    double first = NAN, *times = NULL;
    bool rises = true, falls = true, is_known = true;
    LK_TRY(look_up(t, s, 0, 1, &first));
    if (!isnan(first) && !(times = lk_region_alloc(&region, count, sizeof *times)))
        return LK_NO_MEMORY;
    for (int64_t i = 0; times && i < count; i++) {
        LK_TRY(look_up(t, s, i, 1, &times[i]));
        is_known &= !isnan(times[i]);
        rises &= i == 0 || times[i] > times[i - 1];
        falls &= i == 0 || times[i] < times[i - 1];
    }
    int dataset = 0;
    if (times) {
        LK_TRY(write_list(t->nc, t->name, times, count, &dataset));
        LK_TRY(set_units(t, dataset,
                         s == &t->initial && s->source->windowed ? "forecast_reference_time"
                                                                 : "time"));
    }
    if (times && is_known && (rises || falls))
        return lk_netcdf_adopt(t->nc, t->name, dimension);
    LK_TRY(lk_netcdf_dimension_of(t->nc, "example", count, (lk_data_axis){0}, dimension));
    if (!times)
        return LK_OK;
    LK_TRY(lk_netcdf_attach(t->nc, t->name, dimension, 1));
    return lk_netcdf_note_coordinate(t->nc, t->name);
}

/* Writes `valid_time`, and leaves NaN in `leads` unless all examples have the same. */
static lk_status write_valid_times(timeline *t, int dataset, double *leads, double *times)
{
    for (int64_t example = 0; example < t->results->examples; example++) {
        double initial = NAN;
        LK_TRY(look_up(t, &t->initial, example, 1, &initial));
        LK_TRY(look_up(t, &t->valid, example, t->steps, times));
        LK_TRY(lk_row_file_write(t->nc->file, dataset, example, 1, times));
        for (int64_t i = 0; i < t->steps; i++)
            if (example == 0)
                leads[i] = times[i] - initial;
            else if (!(fabs(times[i] - initial - leads[i]) <= 1e-3 * fabs(leads[1] - leads[0])))
                leads[0] = NAN;
    }
    for (int64_t i = 0; i < t->steps; i++)
        leads[0] = isnan(leads[i]) ? NAN : leads[0];
    return LK_OK;
}

static lk_status add_steps(timeline *t, const lk_netcdf_dimension *examples,
                           const lk_netcdf_dimension **step)
{
    lk_netcdf *nc = t->nc;
    double *leads = lk_region_alloc(&nc->region, 2 * t->steps, sizeof *leads);
    int valid = lk_row_file_count(nc->file), dataset = 0;
    LK_TRY(leads ? look_up(t, &t->valid, 0, 1, leads) : LK_NO_MEMORY);
    if (isnan(*leads))
        return lk_netcdf_dimension_of(nc, "step", t->steps, (lk_data_axis){0}, step);
    const char *name = strcmp(t->name, "valid_time") == 0 ? "step_time" : "valid_time";
    LK_TRY(lk_row_file_add(nc->file, name, LK_F64, LK_SHAPE(examples->size, t->steps)));
    LK_TRY(set_units(t, valid, "time"));
    LK_TRY(write_valid_times(t, valid, leads, leads + t->steps));
    if (isnan(*leads)) {
        LK_TRY(lk_netcdf_dimension_of(nc, "step", t->steps, (lk_data_axis){0}, step));
    } else {
        const char *units = t->units.units, *since = strstr(units, " since ");
        lk_text unit =
            lk_text_format("%.*s", (int)(since ? (size_t)(since - units) : strlen(units)), units);
        LK_TRY(write_list(nc, "step", leads, t->steps, &dataset));
        LK_TRY(lk_netcdf_set_text(lk_row_file_dataset_id(nc->file, dataset), "units", unit.text));
        LK_TRY(lk_netcdf_adopt(nc, "step", step));
    }
    LK_TRY(lk_netcdf_attach(nc, name, (const lk_netcdf_dimension *[]){examples, *step}, 2));
    return lk_netcdf_note_coordinate(nc, name);
}

lk_status lk_netcdf_add_times(lk_netcdf *nc, const lk_results *r, int64_t steps,
                              const lk_netcdf_dimension **examples,
                              const lk_netcdf_dimension **step)
{
    const lk_target *target = &r->target;
    __attribute__((cleanup(free_timeline))) timeline t = {nc, r, steps, .trained.spacing = NAN};
    if ((t.initial.source = find_initial(r->split)))
        t.initial.offset = t.initial.source->window - 1;
    if (target->is_in_split) {
        t.valid.source = target->source;
    } else {
        t.valid = (time_series){target->series, .offset = target->lead};
        t.trained.source = target->source;
    }
    double first = NAN;
    LK_TRY(look_up(&t, &t.valid, 0, 1, &first));
    LK_TRY(add_examples(&t, steps == 1 && !isnan(first) ? &t.valid : &t.initial, examples));
    return steps > 1 ? add_steps(&t, *examples, step) : LK_OK;
}
