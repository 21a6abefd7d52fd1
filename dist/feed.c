#include "dist/feed.h"

#include "dist/trainer.h"
#include "io/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct lk_cached_plan {
    lk_graph_builder *build;
    int variant;
    int64_t rows;
    lk_plan *plan;
    struct lk_cached_plan *next;
};

static lk_status check_names(const lk_job *job, const lk_tree *split)
{
    LK_EACH_CHILD (given, split) {
        lk_guess guess = {.word = given->key};
        for (int f = 0; f < job->field_count; f++)
            lk_guess_offer(&guess, job->fields[f].name);
        if (!lk_tree_get(lk_job_split(job, "train"), given->key))
            return lk_tree_fail(given, "the job's training data has no field '%s'; %s", given->key,
                                lk_guess_hint(&guess).text);
    }
    return LK_OK;
}

/* With windows, the split has as many examples as fit all its fields. The others must agree. */
static lk_status count_examples(lk_feed *feed)
{
    const lk_job *job = &feed->trainer->job;
    for (int f = 0, plain = -1; f < job->field_count; f++) {
        const lk_source *source = feed->sources[f];
        if (!source)
            continue;
        if (!feed->examples || source->examples < feed->examples)
            feed->examples = source->examples;
        if (source->windowed)
            continue;
        plain = plain < 0 ? f : plain;
        if (source->examples != feed->sources[plain]->examples)
            return lk_tree_fail(lk_tree_get(feed->split, job->fields[f].name),
                                "field '%s' has %" PRId64 " examples, but field '%s' has %" PRId64,
                                job->fields[f].name, source->examples, job->fields[plain].name,
                                feed->sources[plain]->examples);
    }
    return LK_OK;
}

lk_status lk_feed_open(lk_trainer *t, lk_tree *split, const bool *needed, lk_feed **opened)
{
    const lk_job *job = &t->job;
    lk_feed *feed = *opened = lk_alloc(1, sizeof *feed);
    if (!feed)
        return LK_NO_MEMORY;
    *feed = (lk_feed){.trainer = t, .split = split};
    feed->staged = lk_region_alloc(&feed->region, job->field_count, sizeof(char *));
    feed->fields = lk_region_alloc(&feed->region, job->field_count, sizeof(lk_tensor));
    if (!feed->staged || !feed->fields ||
        !(feed->sources = lk_region_alloc(&feed->region, job->field_count, sizeof(lk_source *))))
        return LK_NO_MEMORY;
    LK_TRY(check_names(job, split));
    LK_TRY(lk_job_complete_split(&t->region, job->tree, split));

    for (int f = 0; f < job->field_count; f++) {
        lk_tree *spec = lk_tree_get(split, job->fields[f].name);
        if (needed && !needed[f])
            continue;
        if (!spec)
            return lk_tree_fail(split, "the field '%s' is needed, but not given",
                                job->fields[f].name);
        LK_TRY(lk_source_open(&t->region, spec, &feed->sources[f]));
    }
    return count_examples(feed);
}

void lk_feed_close(lk_feed *feed)
{
    if (!feed)
        return;
    for (const struct lk_cached_plan *cached = feed->plans; cached; cached = cached->next)
        lk_plan_free(cached->plan);
    for (int f = 0; feed->sources && f < feed->trainer->job.field_count; f++) {
        lk_source_close(feed->sources[f]);
        if (feed->fields[f].data)
            lk_device_release(feed->trainer->device, feed->fields[f].data);
    }
    lk_region_free(&feed->region);
    free(feed);
}

/* `rows` holds `count` rows of the field's source, from row `first` on. */
static lk_status check_classes(const lk_feed *feed, int field, const void *rows, int64_t first,
                               int64_t count)
{
    const lk_model *model = feed->trainer->job.model;
    const lk_source *source = feed->sources[field];
    int64_t size = source->row_bytes / lk_dtypes[source->dtype].size;
    for (const lk_class_rule *rule = model->class_rules;
         rule < model->class_rules + model->class_rule_count; rule++)
        for (int64_t i = 0; rule->field == field && i < count * size; i++) {
            double value = lk_read_element(rows, source->dtype, i);
            if ((value >= 0 && value < (double)rule->classes && value == floor(value)) ||
                value == (double)rule->ignored)
                continue;
            return lk_fail(
                LK_INVALID,
                "%s: row %" PRId64
                " holds the class %s, but field '%s' must hold whole numbers from 0 to %" PRId64,
                source->name, first + i / size, lk_real_text(value).text, model->fields[field].name,
                rule->classes - 1);
        }
    return LK_OK;
}

/* Checks each row once, and only those that some example has. */
static lk_status check_cache(const lk_feed *feed, int field)
{
    const lk_source *source = feed->sources[field];
    for (int64_t example = 0, end = 0; source->cache && example < feed->examples; example++) {
        int64_t first = lk_most(end, lk_source_first_row(source, example));
        end = lk_source_first_row(source, example) + source->window;
        LK_TRY(check_classes(feed, field, source->cache + first * source->row_bytes, first,
                             end - first));
    }
    return LK_OK;
}

static lk_status read_field(lk_feed *feed, int field)
{
    lk_source *source = feed->sources[field];
    LK_TRY(lk_source_read(source, feed->indices, feed->share.count, feed->staged[field]));
    for (int64_t i = 0; !source->cache && i < feed->share.count; i++)
        LK_TRY(check_classes(feed, field, feed->staged[field] + i * source->example_bytes,
                             lk_source_first_row(source, feed->indices[i]), source->window));
    return LK_OK;
}

static bool same_but_for_ones(const lk_shape *a, const lk_shape *b)
{
    lk_shape first = lk_shape_without_ones(*a), second = lk_shape_without_ones(*b);
    return lk_shape_equal(&first, &second);
}

static lk_status prepare_field(lk_feed *feed, int f, int64_t *cache_bytes)
{
    lk_trainer *t = feed->trainer;
    lk_source *source = feed->sources[f];
    const lk_field *field = &t->job.fields[f];
    if (!same_but_for_ones(&source->shape, &field->shape))
        return lk_tree_fail(lk_tree_get(feed->split, field->name),
                            "field '%s': %s has examples of shape %s, but the model takes %s",
                            field->name, source->name, lk_shape_text(source->shape).text,
                            lk_shape_text(field->shape).text);
    LK_TRY(cache_bytes ? lk_source_cache(source, cache_bytes) : LK_OK);
    LK_TRY(check_cache(feed, f));
    feed->fields[f].dtype = source->dtype;
    feed->staged[f] = lk_region_alloc(&feed->region, feed->largest_share, source->example_bytes);
    if (!feed->staged[f])
        return LK_NO_MEMORY;
    return lk_device_allocate(t->device, feed->largest_piece * source->example_bytes,
                              &feed->fields[f].data);
}

lk_status lk_feed_prepare(lk_feed *feed, int64_t *cache_bytes)
{
    const lk_job *job = &feed->trainer->job;
    lk_share largest = lk_feed_share(feed, lk_least(job->settings.batch_size, feed->examples), 0);
    feed->largest_share = largest.count;
    feed->largest_piece = lk_share_rows(&largest, 0);
    feed->indices = lk_region_alloc(&feed->region, largest.count, sizeof *feed->indices);
    if (!feed->indices)
        return LK_NO_MEMORY;
    for (int f = 0; f < job->field_count; f++)
        LK_TRY(feed->sources[f] ? prepare_field(feed, f, cache_bytes) : LK_OK);
    return LK_OK;
}

lk_share lk_feed_share(const lk_feed *feed, int64_t examples, int rank)
{
    const lk_trainer *t = feed->trainer;
    return lk_share_of(examples, t->job.settings.micro_batch_size, rank, lk_world_size(t->world));
}

lk_status lk_feed_read(lk_feed *feed, const lk_order *order, int64_t position, int64_t examples)
{
    feed->share = lk_feed_share(feed, examples, lk_world_rank(feed->trainer->world));
    feed->piece_on_device = -1;
    for (int64_t i = 0; i < feed->share.count; i++)
        feed->indices[i] = lk_order_at(order, position + feed->share.first + i);
    for (int f = 0; f < feed->trainer->job.field_count; f++)
        LK_TRY(feed->sources[f] ? read_field(feed, f) : LK_OK);
    return LK_OK;
}

lk_status lk_feed_upload(lk_feed *feed, int64_t piece)
{
    for (int f = 0; piece != feed->piece_on_device && f < feed->trainer->job.field_count; f++) {
        if (!feed->sources[f])
            continue;
        int64_t bytes = feed->sources[f]->example_bytes;
        LK_TRY(lk_device_upload(feed->trainer->device, feed->fields[f].data,
                                feed->staged[f] + piece * feed->share.piece * bytes,
                                lk_share_rows(&feed->share, piece) * bytes));
    }
    feed->piece_on_device = piece;
    return LK_OK;
}

static lk_graph empty_graph(const lk_feed *feed)
{
    const lk_device *device = feed->trainer->device;
    return (lk_graph){.attention = device->unfused ? NULL : &device->attention,
                      .alone = !device->collective.sum};
}

/* Adds to the message of a plan that found no room how many rows would. */
static void suggest_rows(lk_feed *feed, struct lk_cached_plan trial, void *context)
{
    lk_device *device = feed->trainer->device;
    lk_text cause;
    snprintf(cause.text, sizeof cause.text, "%s for %" PRId64 " examples at once",
             lk_error_message(), trial.rows);
    double room = 0.9 * (double)device->backend->free_bytes(device); /* libraries take some later */
    for (int64_t wanted = trial.rows; trial.rows > 0;) {
        lk_graph g = empty_graph(feed);
        int64_t bytes = 0;
        trial.build(&g, &(lk_batch){trial.rows, feed->fields}, trial.variant, context);
        lk_status status = lk_plan_measure(device, &g, &bytes);
        lk_graph_free(&g);
        if (status == LK_OK && (double)bytes <= room && trial.rows < wanted)
            break;
        double share =
            status == LK_OK && (double)bytes > room ? fmin(room / (double)bytes, 0.9) : 0.5;
        trial.rows = trial.rows > 1 ? lk_most(1, (int64_t)((double)trial.rows * share)) : 0;
    }
    if (trial.rows > 0)
        lk_set_message("%s; train.micro_batch_size: %" PRId64 " would fit", cause.text, trial.rows);
    else
        lk_set_message("%s; not even one example fits", cause.text);
}

lk_status lk_feed_plan(lk_feed *feed, lk_graph_builder *build, int variant, int64_t rows,
                       void *context, lk_plan **plan)
{
    struct lk_cached_plan *cached = feed->plans;
    while (cached &&
           !(cached->build == build && cached->variant == variant && cached->rows == rows))
        cached = cached->next;
    if (!cached) {
        cached = lk_region_alloc(&feed->region, 1, sizeof *cached);
        if (!cached)
            return LK_NO_MEMORY;
        *cached = (struct lk_cached_plan){build, variant, rows, NULL, feed->plans};
        lk_graph g = empty_graph(feed);
        bool needed = build(&g, &(lk_batch){rows, feed->fields}, variant, context);
        lk_status status =
            needed ? lk_plan_create(feed->trainer->device, &g, &cached->plan) : g.status;
        lk_graph_free(&g);
        if (status == LK_NO_MEMORY && rows > 0)
            suggest_rows(feed, *cached, context);
        LK_TRY(status);
        feed->plans = cached;
    }
    *plan = cached->plan;
    return LK_OK;
}
