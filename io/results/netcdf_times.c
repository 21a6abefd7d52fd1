#include "io/results/netcdf_times.h"

#include "io/dataset/times.h"

#include <string.h>

/* A source's times, for one shard at a time. */
typedef struct time_series {
    const lk_source *source;
    int64_t offset; /* from the start of its window to the row that is wanted */
    const lk_shard *shard;
    lk_region region;
    lk_times times; /* in the timeline's units; none if they cannot be converted */
    double spacing; /* NaN unless they are evenly spaced */
} time_series;

typedef struct timeline {
    lk_netcdf *nc;
    const lk_results *results;
    int64_t steps;
    const char *name;
    lk_time_span units;  /* of the first times that were read */
    double trained_step; /* in seconds, if the target is not there to show its own; or else 0 */
    time_series initial, valid;
} timeline;

static void free_timeline(timeline *t)
{
    lk_region_free(&t->initial.region);
    lk_region_free(&t->valid.region);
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
    lk_times *times = &s->times;
    lk_region_free(&s->region);
    s->shard = shard;
    LK_TRY(lk_read_times(t->name ? &s->region : &t->nc->region, s->source, shard, times));
    if (!t->name && times->count) {
        t->name = times->name;
        t->units = times->units;
    }
    for (int64_t i = 0; i < times->count; i++) {
        lk_time_span time = {times->units.units, times->units.calendar, times->values[i], 0};
        times->count = lk_time_span_convert(&time, &t->units) ? times->count : 0;
        times->values[i] = time.first;
    }
    s->spacing = find_spacing(times->values, times->count);
    return LK_OK;
}

/* Beyond a shard's end, times go on by months or by even steps. */
static double time_at(const timeline *t, const time_series *s, int64_t row)
{
    const double *values = s->times.values;
    int64_t last = s->times.count - 1;
    if (row >= 0 && row <= last)
        return values[row];
    lk_time_span end = {t->units.units, t->units.calendar, values[last - (last > 0)], values[last]};
    bool is_monthly =
        lk_same_time_step((end.last - end.first) * lk_time_span_unit(&end), 30 * 86400.0);
    double monthly =
        is_monthly && row > last ? lk_time_span_add_months(&end, (int)(row - last)) : NAN;
    return isnan(monthly) ? values[last] + (double)(row - last) * s->spacing : monthly;
}

/* NaN where they are unknown. A model's step stays that of its training data, whatever lies between
 * the initial conditions in a file. Months have no fixed length to go by. */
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
    int64_t start = box.start[s->source->axis], last = start + s->source->window - 1;
    double unit = s->times.count ? lk_time_span_unit(&t->units) : 0;
    bool has_fixed_step = t->trained_step > 0 && t->trained_step < 27 * 86400.0 && unit > 0;
    for (int64_t i = 0, row = start + s->offset; s->times.count > 0 && i < count; i++, row++)
        times[i] = has_fixed_step
                       ? s->times.values[last] + (double)(row - last) * t->trained_step / unit
                       : time_at(t, s, row);
    return LK_OK;
}

/* xarray cannot open a file with missing times of a model's calendar, so it gets all or none. */
static lk_status drop_unless_known(timeline *t, time_series *s, int64_t count)
{
    double *times = lk_region_alloc(&t->nc->region, count, sizeof *times);
    for (int64_t example = 0; times && s->source && example < t->results->examples; example++) {
        LK_TRY(look_up(t, s, example, count, times));
        for (int64_t i = 0; i < count; i++)
            s->source = isnan(times[i]) ? NULL : s->source;
    }
    return times ? LK_OK : LK_NO_MEMORY;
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
    hid_t id = t->nc->file->datasets[dataset];
    LK_TRY(lk_netcdf_set_text(id, "units", t->units.units));
    LK_TRY(lk_netcdf_set_text(id, "calendar", t->units.calendar));
    return lk_netcdf_set_text(id, "standard_name",
                              strstr(t->units.units, " since ") ? standard_name : NULL);
}

static lk_status write_list(lk_netcdf *nc, const char *name, const double *values, int64_t count,
                            int *dataset)
{
    *dataset = nc->file->count;
    LK_TRY(lk_row_file_add(nc->file, name, LK_F64, LK_SHAPE(count)));
    return lk_row_file_write(nc->file, *dataset, 0, count, values);
}

/* Times that repeat, as in an ensemble, cannot be a dimension. */
static lk_status add_examples(timeline *t, time_series *s, const lk_netcdf_dimension **dimension)
{
    int64_t count = t->results->examples;
    if (!s->source || !t->name)
        return lk_netcdf_dimension_of(t->nc, "example", count, (lk_data_axis){0}, dimension);
    lk_scoped_region region = {0};
    double *times = lk_region_alloc(&region, count, sizeof *times);
    bool rises = true, falls = true, is_initial = s == &t->initial && s->source->windowed;
    for (int64_t i = 0; times && i < count; i++) {
        LK_TRY(look_up(t, s, i, 1, &times[i]));
        rises &= i == 0 || times[i] > times[i - 1];
        falls &= i == 0 || times[i] < times[i - 1];
    }
    const char *name = is_initial && strcmp(t->name, "valid_time") == 0 ? "time" : t->name;
    int dataset = 0;
    LK_TRY(times ? write_list(t->nc, name, times, count, &dataset) : LK_NO_MEMORY);
    LK_TRY(set_units(t, dataset, is_initial ? "forecast_reference_time" : "time"));
    if (rises || falls)
        return lk_netcdf_adopt(t->nc, name, dimension);
    LK_TRY(lk_netcdf_dimension_of(t->nc, "example", count, (lk_data_axis){0}, dimension));
    LK_TRY(lk_netcdf_attach(t->nc, name, dimension, 1));
    return lk_netcdf_note_coordinate(t->nc, name);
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
    return LK_OK;
}

static lk_status add_steps(timeline *t, const lk_netcdf_dimension *examples,
                           const lk_netcdf_dimension **step)
{
    lk_netcdf *nc = t->nc;
    double *leads = lk_region_alloc(&nc->region, 2 * t->steps, sizeof *leads);
    int valid = nc->file->count, dataset = 0;
    if (!leads)
        return LK_NO_MEMORY;
    if (!t->valid.source || !t->name)
        return lk_netcdf_dimension_of(nc, "step", t->steps, (lk_data_axis){0}, step);
    const char *name = "valid_time";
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
        LK_TRY(lk_netcdf_set_text(nc->file->datasets[dataset], "units", unit.text));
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
    __attribute__((cleanup(free_timeline))) timeline t = {nc, r, steps, .units = {"", "", 0, 0}};
    if ((t.initial.source = find_initial(r->split)))
        t.initial.offset = t.initial.source->window - 1;
    t.valid.source = target->is_in_split ? target->source : target->series;
    t.valid.offset = target->lead;
    if (target->source && !target->is_in_split)
        t.trained_step = lk_get_real(target->source->spec, "time_step");
    LK_TRY(drop_unless_known(&t, &t.valid, steps));
    LK_TRY(drop_unless_known(&t, &t.initial, 1));
    LK_TRY(add_examples(&t, steps == 1 && t.valid.source ? &t.valid : &t.initial, examples));
    return steps > 1 ? add_steps(&t, *examples, step) : LK_OK;
}
