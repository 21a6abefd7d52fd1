#include "dist/data/memory_loader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int64_t example_bytes(const lk_memory_loader *given, int field)
{
    return lk_shape_size(&given->feed.trainer->job.fields[field].shape) *
           lk_dtypes[given->feed.fields[field].dtype].size;
}

void lk_memory_loader_release(lk_loader *feed)
{
    const lk_memory_loader *given = (const lk_memory_loader *)feed;
    lk_trainer *t = feed->trainer;
    for (int f = 0; feed->fields && f < t->job.field_count; f++)
        lk_device_release(t->device, feed->fields[f].data);
    for (int s = 0; given->outputs && s < t->job.field_count + t->job.model->layer_count; s++)
        lk_device_release(t->device, given->outputs[s].piece);
    lk_device_release(t->device, given->offenders);
}

static lk_status create(lk_trainer *t, int64_t rows, lk_memory_loader **made)
{
    const lk_model *model = t->job.model;
    int signals = model->field_count + model->layer_count;
    lk_memory_loader *given = *made = lk_alloc(1, sizeof *given);
    if (!given)
        return LK_NO_MEMORY;
    given->feed = (lk_loader){.trainer = t, .is_given = true};
    lk_region *region = &given->feed.region;
    int64_t checks = rows * model->class_check_count;
    if (!(given->feed.fields = lk_region_alloc(region, model->field_count, sizeof(lk_tensor))) ||
        !(given->values = lk_region_alloc(region, model->field_count, sizeof(lk_tensor *))) ||
        !(given->needed = lk_region_alloc(region, signals, sizeof(bool))) ||
        !(given->outputs = lk_region_alloc(region, signals, sizeof *given->outputs)) ||
        !(given->checked = lk_region_alloc(region, model->class_check_count, sizeof(bool))) ||
        !(given->offenders_on_host = lk_region_alloc(region, checks, sizeof(double))))
        return LK_NO_MEMORY;
    LK_TRY(lk_device_allocate(t->device, checks * (int64_t)sizeof(double),
                              (void **)&given->offenders));
    given->feed.largest_piece = rows;
    return LK_OK;
}

static lk_status find_field(const lk_job *job, const lk_examples *examples, int *field)
{
    LK_TRY(LK_REQUIRE(examples->field));
    for (*field = 0; *field < job->field_count; ++*field)
        if (strcmp(job->fields[*field].name, examples->field) == 0)
            return LK_OK;
    lk_suggestion guess = {.word = examples->field};
    for (int f = 0; f < job->field_count; f++)
        lk_suggestion_offer(&guess, job->fields[f].name);
    return lk_fail(LK_INVALID, "the job has no field '%s'; %s", guess.word,
                   lk_suggestion_hint(&guess).text);
}

static lk_status check_examples(const lk_field *field, const lk_tensor *x, const lk_examples *first)
{
    if (!x || lk_handle_of(x)->symbol || x->dtype == LK_UTF8)
        return lk_fail(LK_INVALID, "field '%s' needs a tensor of numbers, not %s", field->name,
                       !x                    ? "NULL"
                       : x->dtype == LK_UTF8 ? "strings"
                                             : "a symbol");
    lk_shape own = lk_shape_without_ones(lk_shape_example(&x->shape)),
             wanted = lk_shape_without_ones(field->shape);
    if (x->shape.rank == 0 || !lk_shape_equal(&own, &wanted))
        return lk_fail(
            LK_INVALID,
            "field '%s' needs an axis of examples, each of shape %s, but all it has is %s",
            field->name, lk_shape_text(field->shape).text, lk_shape_text(x->shape).text);
    if (*x->shape.dims != *first->values->shape.dims)
        return lk_fail(LK_INVALID,
                       "field '%s' has %" PRId64 " examples, but field '%s' has %" PRId64,
                       field->name, *x->shape.dims, first->field, *first->values->shape.dims);
    return LK_OK;
}

/* Plans are bound to a feed's buffers and their types, so others need another feed. */
static lk_status make_room(lk_trainer *t, const lk_examples *batch, int count, int64_t piece,
                           lk_memory_loader **given)
{
    bool fits = *given && piece <= (*given)->feed.largest_piece;
    for (int i = 0, f = 0; i < count; i++) {
        LK_TRY(find_field(&t->job, &batch[i], &f));
        LK_TRY(check_examples(&t->job.fields[f], batch[i].values, batch));
        fits = fits && (!(*given)->feed.fields[f].data ||
                        (*given)->feed.fields[f].dtype == batch[i].values->dtype);
    }
    if (fits)
        return LK_OK;
    int64_t before = *given ? (*given)->feed.largest_piece : 0;
    lk_loader_close((lk_loader *)*given);
    return create(t, piece > before ? lk_imax(piece, before + before / 2) : before, given);
}

static lk_status check_rule(const lk_memory_loader *given, const lk_class_rule *rule)
{
    const lk_tensor *x = given->values[rule->field];
    for (int64_t i = 0, size = x ? lk_shape_size(&x->shape) : 0; i < size; i++) {
        double value = lk_read_element(x->data, x->dtype, i);
        if (!lk_is_class(rule, value))
            return lk_fail(
                LK_INVALID, "example %" PRId64 " holds the class %s, but field '%s' must hold %s",
                i / (size / *x->shape.dims), lk_real_text(value).text,
                given->feed.trainer->job.fields[rule->field].name, lk_class_rule_text(rule).text);
    }
    return LK_OK;
}

/* Whether the device can take it from where it is. The host has to see classes. */
static bool is_at_hand(const lk_trainer *t, int field, const lk_tensor *x)
{
    const lk_device *gpu = lk_handle_of(x)->gpu;
    for (int r = 0; gpu && r < t->job.model->class_rule_count; r++)
        if (t->job.model->class_rules[r].field == field)
            return false;
    return gpu ? memcmp(gpu->identity, t->device->identity, sizeof gpu->identity) == 0
               : lk_strides_are_contiguous(&x->shape, x->strides);
}

static lk_status take_fields(lk_memory_loader *given, lk_workspace *w, const lk_examples *batch,
                             int count)
{
    lk_trainer *t = given->feed.trainer;
    memset((void *)given->values, 0, t->job.field_count * sizeof(lk_tensor *));
    for (int i = 0, f = 0; i < count; i++) {
        LK_TRY(find_field(&t->job, &batch[i], &f));
        const lk_tensor *x = batch[i].values;
        lk_tensor *on_device = &given->feed.fields[f];
        if (given->values[f])
            return lk_fail(LK_INVALID, "field '%s' is given twice", batch[i].field);
        if (!given->needed[f])
            continue;
        if (!(given->values[f] = is_at_hand(t, f, x) ? x : lk_tensor_copy(w, x)))
            return w->status;
        on_device->dtype = x->dtype;
        if (!on_device->data)
            LK_TRY(lk_device_allocate(
                t->device, given->feed.largest_piece * example_bytes(given, f), &on_device->data));
    }
    for (int f = 0; count > 0 && f < t->job.field_count; f++)
        if (given->needed[f] && !given->values[f])
            return lk_fail(LK_INVALID, "the field '%s' is needed, but not given",
                           t->job.fields[f].name);
    for (int r = 0; r < t->job.model->class_rule_count; r++)
        LK_TRY(check_rule(given, &t->job.model->class_rules[r]));
    return LK_OK;
}

lk_status lk_memory_loader_upload(lk_loader *feed, int64_t piece)
{
    const lk_memory_loader *given = (const lk_memory_loader *)feed;
    lk_device *device = feed->trainer->device;
    for (int f = 0; piece != feed->piece_on_device && f < feed->trainer->job.field_count; f++) {
        const lk_tensor *x = given->values[f];
        int64_t size = example_bytes(given, f),
                bytes = lk_local_batch_rows(&feed->share, piece) * size;
        if (x && bytes > 0)
            LK_TRY((lk_handle_of(x)->gpu ? device->backend->copy : device->backend->upload)(
                device, feed->fields[f].data,
                (const char *)x->data + piece * feed->share.piece * size, bytes));
    }
    feed->piece_on_device = piece;
    return LK_OK;
}

static bool build_checks(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    lk_memory_loader *given = context;
    lk_trainer *t = given->feed.trainer;
    (void)variant;
    lk_build_class_checks(g, &t->layout, &t->memory, batch, given->checked, given->offenders);
    return true;
}

static lk_status check_piece(lk_memory_loader *given, lk_output_id signal, int64_t piece)
{
    lk_loader *feed = &given->feed;
    const lk_model *model = feed->trainer->job.model;
    int64_t rows = lk_local_batch_rows(&feed->share, piece), checks = model->class_check_count;
    lk_plan *plan = NULL;
    LK_TRY(lk_loader_plan(feed, build_checks, signal, rows, given, &plan));
    LK_TRY(lk_memory_loader_upload(feed, piece));
    LK_TRY(lk_plan_run(plan));
    LK_TRY(lk_device_download(feed->trainer->device, given->offenders_on_host, given->offenders,
                              rows * checks * (int64_t)sizeof(double)));
    for (int64_t i = 0; i < rows * checks; i++) {
        const lk_class_check *check = &model->class_checks[i % checks];
        if (given->checked[i % checks] && given->offenders_on_host[i] != -INFINITY)
            return lk_fail(LK_INVALID, "example %" PRId64 " holds the class %s, but '%s' takes %s",
                           piece * feed->share.piece + i / checks,
                           lk_real_text(given->offenders_on_host[i]).text, check->user,
                           lk_class_rule_text(&check->rule).text);
    }
    return LK_OK;
}

static lk_status check_on_device(lk_memory_loader *given, lk_output_id signal)
{
    const lk_model *model = given->feed.trainer->job.model;
    bool any = false;
    for (int i = 0; i < model->class_check_count; i++)
        any |= given->checked[i] = i < model->layer_check_count
                                       ? given->needed[model->class_checks[i].output]
                                       : signal < 0;
    for (int64_t piece = 0; any && piece * given->feed.share.piece < given->feed.share.count;
         piece++)
        LK_TRY(check_piece(given, signal, piece));
    return LK_OK;
}

lk_status lk_check_measured(const lk_trainer *t, const bool *needed)
{
    const lk_model *model = t->job.model;
    for (int i = 0; i < model->parameter_count; i++) {
        const lk_parameter *p = &model->parameters[i];
        if (p->role == LK_DATASET_STAT && t->fresh[i] &&
            (!needed || needed[model->field_count + (p->layer - model->layers)]))
            return lk_fail(LK_INVALID,
                           "there is no training set to measure '%s' on; set that parameter first",
                           p->name);
    }
    return LK_OK;
}

lk_status lk_memory_loader_take(lk_trainer *t, lk_workspace *w, const lk_examples *batch, int count,
                                lk_output_id signal, lk_memory_loader **made)
{
    const lk_model *model = t->job.model;
    const lk_settings *settings = &t->job.settings;
    if (count < 0 || (count > 0 && !batch))
        return lk_fail(LK_INVALID, "the batch is NULL, or its count is negative");
    int64_t rows = count > 0 && batch->values ? *batch->values->shape.dims : 0;
    int64_t piece = settings->micro_batch_size ? settings->micro_batch_size
                    : signal < 0               ? lk_imax(rows, 1)
                                               : settings->batch_size;
    LK_TRY(make_room(t, batch, count, lk_imax(lk_imin(piece, rows), 1), made));
    lk_memory_loader *given = *made;
    given->feed.share = (lk_local_batch){0, rows, piece};
    given->feed.piece_on_device = -1;
    for (int s = 0; s < model->field_count + model->layer_count; s++)
        given->needed[s] = signal < 0 ? t->scored[s] : s == signal;
    lk_model_needs(model, given->needed);
    LK_TRY(take_fields(given, w, batch, count));
    return check_on_device(given, signal);
}
