#include "dist/data/loader.h"

#include "dist/data/provenance.h"
#include "io/job/job_file.h"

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
        if (lk_tree_get(lk_job_split(job, "train"), given->key))
            continue;
        lk_suggestion guess = {.word = given->key};
        for (int f = 0; f < job->field_count; f++)
            lk_suggestion_offer(&guess, job->fields[f].name);
        return lk_tree_fail(given, "the job's training data has no field '%s'; %s", given->key,
                            lk_suggestion_hint(&guess).text);
    }
    return LK_OK;
}

static lk_status open_source(lk_loader *feed, int field, lk_tree *spec)
{
    lk_trainer *t = feed->trainer;
    const lk_data_split *others =
        t->train && feed->split->kind != LK_TREE_MAP ? &t->train->data : &feed->data;
    return lk_source_open(&t->region, spec, others->sources, others->count,
                          &feed->data.sources[field]);
}

/* A field that is not needed still limits the number of windows, if its data is there. */
static lk_status open_sources(lk_loader *feed, lk_tree *fields, const bool *needed)
{
    const lk_job *job = &feed->trainer->job;
    bool windowed = false;
    LK_EACH_CHILD (spec, fields)
        windowed |= lk_tree_get(spec, "window") != NULL;
    for (int f = 0; f < job->field_count; f++) {
        lk_tree *spec = lk_tree_get(fields, job->fields[f].name);
        if (!needed || needed[f])
            LK_TRY(spec ? open_source(feed, f, spec)
                        : lk_tree_fail(fields, "the field '%s' is needed, but not given",
                                       job->fields[f].name));
        else if (spec && windowed && open_source(feed, f, spec) != LK_OK)
            lk_source_close(&feed->data.sources[f]);
    }
    return lk_split_align(&feed->region, &feed->data);
}

lk_status lk_loader_open(lk_trainer *t, lk_tree *split, const bool *needed, lk_loader **opened)
{
    const lk_job *job = &t->job;
    lk_loader *feed = *opened = lk_alloc(1, sizeof *feed);
    if (!feed)
        return LK_NO_MEMORY;
    *feed = (lk_loader){.trainer = t, .split = split};
    feed->fields = lk_region_alloc(&feed->region, job->field_count, sizeof(lk_tensor));
    feed->data.sources = lk_region_alloc(&feed->region, job->field_count, sizeof(lk_source));
    if (!feed->fields || !feed->data.sources)
        return LK_NO_MEMORY;
    feed->data.count = job->field_count;
    LK_TRY(check_names(job, split));
    LK_TRY(lk_job_complete_split(&t->region, job->tree, split));

    lk_tree *train = lk_job_split(job, "train"),
            *fields = split->kind == LK_TREE_MAP ? split : train;
    double fraction = fields == train ? job->settings.validation_fraction : 0;
    LK_TRY(open_sources(feed, fields, needed));
    if (fraction > 0 &&
        lk_split_hold_out(&feed->data, fraction, job->partition, split == train) != LK_OK)
        return lk_tree_fail(lk_job_split(job, "validation"), "%s", lk_error_message());
    if (t->checkpoint_path && split == lk_job_split(job, "validation"))
        LK_TRY(lk_provenance_check_validation(feed));
    for (int f = 0; f < job->field_count; f++)
        if (needed && !needed[f])
            lk_source_close(&feed->data.sources[f]);
        else if (fields != train)
            LK_TRY(lk_source_check_names(&feed->data.sources[f],
                                         lk_tree_get(train, job->fields[f].name)));
    feed->examples = feed->data.examples;
    return LK_OK;
}

void lk_loader_close(lk_loader *feed)
{
    if (!feed)
        return;
    lk_prefetcher_stop(feed->ahead);
    for (int i = 0; i < feed->reader_count; i++)
        lk_reader_free(feed->readers[i]);
    for (const struct lk_cached_plan *cached = feed->plans; cached; cached = cached->next)
        lk_plan_free(cached->plan);
    for (int f = 0; f < feed->data.count; f++) {
        lk_source_close(&feed->data.sources[f]);
        if (feed->fields[f].data)
            lk_device_release(feed->trainer->device, feed->fields[f].data);
    }
    if (feed->is_given)
        lk_memory_loader_release(feed);
    lk_region_free(&feed->region);
    free(feed);
}

static bool same_but_for_ones(const lk_shape *a, const lk_shape *b)
{
    lk_shape first = lk_shape_without_ones(*a), second = lk_shape_without_ones(*b);
    return lk_shape_equal(&first, &second);
}

static lk_status prepare_field(lk_loader *feed, int f)
{
    const lk_source *source = &feed->data.sources[f];
    const lk_field *field = &feed->trainer->job.fields[f];
    if (!same_but_for_ones(&source->shape, &field->shape))
        return lk_tree_fail(source->spec,
                            "field '%s': %s has examples of shape %s, but the model takes %s",
                            field->name, source->name, lk_shape_text(source->shape).text,
                            lk_shape_text(field->shape).text);
    feed->fields[f].dtype = source->dtype;
    return lk_device_allocate(feed->trainer->device, feed->largest_piece * source->example_bytes,
                              &feed->fields[f].data);
}

lk_status lk_loader_prepare(lk_loader *feed)
{
    const lk_job *job = &feed->trainer->job;
    lk_local_batch largest =
        lk_loader_share(feed, lk_imin(job->settings.batch_size, feed->examples), 0);
    feed->largest_share = largest.count;
    feed->largest_piece = lk_local_batch_rows(&largest, 0);
    feed->indices = lk_region_alloc(&feed->region, largest.count, sizeof *feed->indices);
    if (!feed->indices)
        return LK_NO_MEMORY;
    for (int f = 0; f < job->field_count; f++)
        LK_TRY(feed->data.sources[f].table ? prepare_field(feed, f) : LK_OK);
    return LK_OK;
}

lk_local_batch lk_loader_share(const lk_loader *feed, int64_t examples, int rank)
{
    const lk_trainer *t = feed->trainer;
    return lk_local_batch_of(examples, t->job.settings.micro_batch_size, rank,
                             lk_world_size(t->world));
}

lk_status lk_loader_upload(lk_loader *feed, int64_t piece)
{
    if (feed->is_given)
        return lk_memory_loader_upload(feed, piece);
    for (int f = 0; piece != feed->piece_on_device && f < feed->trainer->job.field_count; f++) {
        if (!feed->data.sources[f].table)
            continue;
        int64_t bytes = feed->data.sources[f].example_bytes;
        LK_TRY(lk_device_upload(feed->trainer->device, feed->fields[f].data,
                                feed->staged->fields[f] + piece * feed->share.piece * bytes,
                                lk_local_batch_rows(&feed->share, piece) * bytes));
    }
    feed->piece_on_device = piece;
    return LK_OK;
}

static lk_graph empty_graph(const lk_loader *feed)
{
    const lk_device *device = feed->trainer->device;
    return (lk_graph){.attention = device->unfused ? NULL : &device->attention,
                      .alone = !device->collective.all_reduce};
}

/* Adds to the message of a plan that found no room how many rows would. */
static void suggest_rows(lk_loader *feed, struct lk_cached_plan trial, void *context)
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
        trial.rows = trial.rows > 1 ? lk_imax(1, (int64_t)((double)trial.rows * share)) : 0;
    }
    if (trial.rows > 0)
        lk_set_message("%s; train.micro_batch_size: %" PRId64 " would fit", cause.text, trial.rows);
    else
        lk_set_message("%s; not even one example fits", cause.text);
}

lk_status lk_loader_plan(lk_loader *feed, lk_graph_builder *build, int variant, int64_t rows,
                         void *context, lk_plan **plan)
{
    struct lk_cached_plan *cached = feed->plans;
    while (cached &&
           !(cached->build == build && cached->variant == variant && cached->rows == rows))
        cached = cached->next;
    if (!cached) {
        LK_TRY(lk_world_check_cancelled(feed->trainer->world));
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
