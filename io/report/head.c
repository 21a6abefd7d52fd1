#include "io/report/head.h"

#include "io/json/json.h"
#include "io/report/picture.h"

#include <math.h>
#include <stdlib.h>

enum {
    TABLE_EXAMPLES = 2000, /* which is also the most points in a scatter plot */
    TABLE_COLUMNS = 16,
    FIELD_EXAMPLES = 32,
    FIELD_CHANNELS = 8,
    MOST_STEPS = 256,
};

/* No shape says whether its last axis is one of positions, so a long one without names is. */
static bool ends_in_channels(const lk_head *h, int axes, int64_t last)
{
    return h->columns.count == last || last <= (axes == 2 ? 6 : TABLE_COLUMNS) ||
           (axes > 2 && h->has_channels);
}

lk_head_layout lk_lay_out_head(const lk_head *h)
{
    lk_shape axes = h->shape;
    int64_t last = axes.dims[--axes.rank];
    axes = lk_shape_without_ones(axes);
    lk_head_layout l = {.height = 1, .width = 1, .channels = last};
    if (!ends_in_channels(h, axes.rank + 1 - h->has_steps, last)) {
        axes.dims[axes.rank++] = last;
        l.channels = 1;
    }
    l.positions = lk_shape_size(&axes);
    l.picture_rank = (int)lk_imin(axes.rank > 1 ? axes.rank - h->has_steps : axes.rank, 2);
    if (l.picture_rank > 0)
        l.width = axes.dims[--axes.rank];
    if (l.picture_rank > 1)
        l.height = axes.dims[--axes.rank];
    l.leading = axes;
    return l;
}

/* Of the values whose truth counts. The error of a class is 1 if it is wrong. */
typedef struct error_sums {
    double count, error, absolute, squared;
    double mean, spread; /* of the truth, by Welford's method */
} error_sums;

typedef struct column {
    int64_t channel;
    error_sums all, *steps;
    json_t *truth, *errors; /* of the scatter plot */
} column;

typedef struct ranked_example {
    double error;
    int64_t position;
} ranked_example;

typedef struct head_sample {
    const lk_head *head;
    lk_head_layout layout;
    int64_t examples, steps;
    column columns[TABLE_COLUMNS];
    int column_count;
    json_t *indices;
    ranked_example ranking[FIELD_EXAMPLES];
    int ranked;
} head_sample;

static void add_error(error_sums *s, const lk_head *h, const lk_prediction *p, int64_t at)
{
    double truth = p->truth[at], error = p->predicted[at] - truth, distance = truth - s->mean;
    if (!isfinite(truth))
        return;
    error = h->class_count ? error != 0 : error;
    s->count++;
    s->error += error;
    s->absolute += fabs(error);
    s->squared += error * error;
    s->mean += distance / s->count;
    s->spread += distance * (truth - s->mean);
}

static double error_of(const lk_head *h, const error_sums *s)
{
    return h->class_count ? s->error / s->count : sqrt(s->squared / s->count);
}

/* The golden ratio's multiples spread evenly, and never fall in step with a grid. */
static void add_points(head_sample *s, const lk_prediction *p, int64_t position)
{
    const lk_head_layout *l = &s->layout;
    int64_t count = lk_imin(TABLE_EXAMPLES / s->examples, l->positions);
    for (int64_t i = 0; i < count; i++) {
        double turn = fmod((double)(position * count + i) * 0.6180339887498949, 1);
        int64_t point = count < l->positions ? (int64_t)(turn * (double)l->positions) : i;
        s->indices = lk_json_append(s->indices, json_integer(p->index));
        LK_EACH (c, &s->columns[0], s->column_count) {
            int64_t at = point * l->channels + c->channel;
            c->truth = lk_json_append(c->truth, lk_json_rounded(p->truth[at], 9));
            c->errors =
                lk_json_append(c->errors, lk_json_rounded(p->predicted[at] - p->truth[at], 6));
        }
    }
}

static void add_example(head_sample *s, const lk_prediction *p, int64_t position)
{
    const lk_head_layout *l = &s->layout;
    error_sums own = {0};
    for (int64_t i = 0; i < l->positions; i++)
        LK_EACH (c, &s->columns[0], s->column_count) {
            add_error(&c->all, s->head, p, i * l->channels + c->channel);
            add_error(&own, s->head, p, i * l->channels + c->channel);
        }
    int64_t shown = lk_imin(s->steps, MOST_STEPS), size = l->positions / lk_imax(s->steps, 1);
    for (int64_t step = 0; step < shown; step++)
        for (int64_t i = 0, first = lk_spaced_index(step, shown, s->steps) * size; i < size; i++)
            LK_EACH (c, &s->columns[0], s->column_count)
                add_error(&c->steps[step], s->head, p, (first + i) * l->channels + c->channel);
    if (!s->head->class_count)
        add_points(s, p, position);
    double error = error_of(s->head, &own);
    if (l->picture_rank > 0 && own.count > 0)
        s->ranking[s->ranked++] = (ranked_example){isnan(error) ? INFINITY : error, position};
}

static json_t *column_as_json(const head_sample *s, const column *c)
{
    const lk_head *h = s->head;
    const error_sums *all = &c->all;
    int64_t shown = lk_imin(s->steps, MOST_STEPS);
    json_t *steps = json_array();
    for (int64_t i = 0; i < shown; i++)
        steps = lk_json_append(steps, json_pack("[Io]",
                                                (json_int_t)lk_spaced_index(i, shown, s->steps) + 1,
                                                lk_json_rounded(error_of(h, &c->steps[i]), 6)));
    json_t *o = json_pack("{sI sO sO so}", "channel", (json_int_t)c->channel, "truth", c->truth,
                          "errors", c->errors, "steps", steps);
    o = lk_json_set(o, "error", lk_json_number(error_of(h, all)));
    o = lk_json_set(o, "mae", lk_json_number(all->absolute / all->count));
    o = lk_json_set(o, "bias", lk_json_number(all->error / all->count));
    return lk_json_set(o, "r2", lk_json_number(1 - all->squared / all->spread));
}

static int by_error(const void *left, const void *right)
{
    const ranked_example *a = left, *b = right;
    return a->error != b->error ? (a->error > b->error ? 1 : -1) : (int)(a->position - b->position);
}

/* Those with the lowest, the median and the highest error. */
static lk_status add_pictures(head_sample *s, int64_t cells, json_t **examples)
{
    int shown = (int)lk_imin(s->ranked, 3);
    qsort(s->ranking, s->ranked, sizeof *s->ranking, by_error);
    for (int i = 0; i < shown; i++) {
        const ranked_example *e = &s->ranking[lk_spaced_index(i, shown, s->ranked)];
        lk_prediction p;
        LK_TRY(s->head->predict(s->head->context, e->position, &p));
        json_t *pictures = json_array();
        LK_EACH (c, &s->columns[0], s->column_count)
            pictures =
                lk_json_append(pictures, lk_pictures_as_json(s->head, &p, c->channel,
                                                             cells / shown / s->column_count));
        *examples =
            lk_json_append(*examples, json_pack("{sI so so}", "index", (json_int_t)p.index, "error",
                                                lk_json_number(e->error), "pictures", pictures));
    }
    return LK_OK;
}

static lk_status take_sample(head_sample *s, lk_region *region)
{
    for (int i = 0; i < s->column_count; i++) {
        column *c = &s->columns[i];
        *c = (column){lk_spaced_index(i, s->column_count, s->layout.channels),
                      .steps = lk_region_alloc(region, MOST_STEPS, sizeof *c->steps),
                      .truth = json_array(), .errors = json_array()};
        if (!c->steps)
            return LK_NO_MEMORY;
    }
    for (int64_t position = 0; position < s->examples; position++) {
        lk_prediction p;
        LK_TRY(s->head->predict(s->head->context, position, &p));
        add_example(s, &p, position);
    }
    return LK_OK;
}

static json_t *sample_as_json(const head_sample *s, json_t *examples)
{
    const lk_head *h = s->head;
    json_t *columns = json_array();
    LK_EACH (c, &s->columns[0], s->column_count)
        columns = lk_json_append(columns, column_as_json(s, c));
    json_t *o = json_pack("{so so so sO so}", "input", lk_json_string(h->input), "target",
                          lk_json_string(h->target), "columns", columns, "indices", s->indices,
                          "examples", examples);
    o = lk_json_set(o, "leading", lk_json_shape(s->layout.leading.dims, s->layout.leading.rank));
    o = lk_json_set(o, "picture_rank", json_integer(s->layout.picture_rank));
    o = lk_json_set(o, "channels", json_integer(s->layout.channels));
    o = lk_json_set(
        o, "names",
        lk_json_strings(h->columns.count == s->layout.channels ? h->columns : (lk_names){0}));
    o = lk_json_set(o, "has_steps", json_boolean(h->has_steps));
    o = lk_json_set(o, "class_count", json_integer(h->class_count));
    o = lk_json_set(o, "classes", lk_json_strings(h->classes));
    o = lk_json_set(o, "step", json_integer(h->step));
    o = lk_json_set(o, "sampled", json_integer(s->examples));
    return lk_json_set(o, "of", json_integer(h->examples));
}

lk_status lk_head_as_json(const lk_head *h, int64_t cells, json_t **json)
{
    lk_scoped_region region = {0};
    head_sample s = {h, lk_lay_out_head(h), .steps = h->has_steps ? h->shape.dims[0] : 0,
                     .indices = json_array()};
    bool is_table = s.layout.picture_rank == 0;
    s.examples =
        lk_imin(lk_imin(h->examples, h->affordable), is_table ? TABLE_EXAMPLES : FIELD_EXAMPLES);
    s.column_count = (int)lk_imin(s.layout.channels, is_table ? TABLE_COLUMNS : FIELD_CHANNELS);
    json_t *examples = json_array();
    lk_status status = take_sample(&s, &region);
    if (status == LK_OK)
        status = add_pictures(&s, cells, &examples);
    *json = status == LK_OK ? sample_as_json(&s, json_incref(examples)) : NULL;
    json_decref(examples);
    json_decref(s.indices);
    LK_EACH (c, &s.columns[0], s.column_count) {
        json_decref(c->truth);
        json_decref(c->errors);
    }
    return status == LK_OK && !*json ? lk_fail(LK_NO_MEMORY, "out of memory") : status;
}
