#include "dist/data/provenance.h"

#include <inttypes.h>

static bool is_fraction(const lk_loader *loader)
{
    return lk_is_fraction(loader->split);
}

/* With `lengths`, of no more values than those were taken of. */
static lk_status take_fingerprints(lk_region *region, const lk_loader *loader,
                                   const lk_fingerprints *lengths, bool must_read,
                                   lk_fingerprints *all)
{
    const lk_data_split *split = &loader->data;
    *all = (lk_fingerprints){lk_region_alloc(region, split->count, sizeof *all->items), 0};
    if (!all->items)
        return LK_NO_MEMORY;
    LK_EACH (source, split->sources, split->count) {
        if (!source->table)
            continue;
        const lk_fingerprint *old =
            lengths ? lk_fingerprints_find(lengths, source->spec->key) : NULL;
        lk_status status =
            lk_source_fingerprint(source, old ? old->values : INT64_MAX, &all->items[all->count]);
        if (status != LK_INVALID || must_read)
            LK_TRY(status);
        all->count += status == LK_OK;
    }
    return LK_OK;
}

lk_status lk_provenance_fingerprint(const lk_splits *s, bool must_read)
{
    lk_provenance *p = &s->job->provenance;
    *p = (lk_provenance){0};
    LK_TRY(take_fingerprints(&s->job->region, s->train, NULL, must_read, &p->train));
    return s->validation && !is_fraction(s->validation)
               ? take_fingerprints(&s->job->region, s->validation, NULL, must_read, &p->validation)
               : LK_OK;
}

const lk_source *lk_find_changed_source(const lk_loader *loader, const lk_fingerprints *before,
                                        const lk_fingerprints *now)
{
    LK_EACH (source, loader->data.sources, loader->data.count) {
        if (!source->table)
            continue;
        const lk_fingerprint *old = lk_fingerprints_find(before, source->spec->key),
                             *own = lk_fingerprints_find(now, source->spec->key);
        if (old && own && !lk_same_values(old, own))
            return source;
    }
    return NULL;
}

/* A validation field that is exactly a training field is meant to be. One without a fingerprint
 * cannot be read, which is the error to report. */
static bool is_exempt(const lk_provenance *p, const char *field)
{
    const lk_fingerprint *own = lk_fingerprints_find(&p->validation, field);
    LK_EACH (trained, p->train.items, p->train.count)
        if (own && lk_same_values(own, trained))
            return true;
    return !own;
}

static lk_status find_leak(lk_job *job, const lk_loader *validation, lk_leak *leak)
{
    bool has_exemptions =
        !is_fraction(validation) && validation->split != lk_job_split(job, "test");
    const lk_model *model = job->model;
    bool *is_input = lk_region_alloc(&job->region, lk_model_output_count(model), 1);
    lk_field_role *roles = lk_region_alloc(&job->region, model->field_count, sizeof *roles);
    if (!is_input || !roles)
        return LK_NO_MEMORY;
    LK_EACH (loss, model->losses, model->loss_count)
        lk_model_mark_origins(model, loss->input, is_input);
    for (int f = 0; f < model->field_count; f++)
        if (!has_exemptions || !is_exempt(&job->provenance, model->fields[f].name))
            roles[f] = is_input[f] ? LK_FIELD_INPUT : LK_FIELD_OTHER;
    return lk_find_leak(&job->provenance.trained, &validation->data, roles, leak);
}

static lk_status refuse_leak(const lk_loader *validation, const lk_leak *leak, const char *remedy)
{
    return lk_tree_fail(
        validation->split, "data.%s, field '%s': %s%s row %" PRId64 " %s. %s",
        validation->split->key, leak->source->spec->key, leak->shard,
        leak->has_moved ? " has been edited, and may hold any training row anywhere:" : ":",
        leak->row,
        leak->is_inherited ? "is one that the checkpoint's weights were trained on"
                           : "is read for training too",
        remedy);
}

static const char *remedy_in_job(const lk_loader *validation)
{
    return is_fraction(validation)
               ? "Name each dataset once in data.train, remove any shard that is a copy of "
                 "another, "
                 "and lag a field with `window` and `shift` instead of `rows`"
               : "Keep the two splits apart, with `rows` or with narrower wildcards";
}

static lk_status list_trained(const lk_splits *s, const lk_trained_shards *earlier,
                              bool was_trained)
{
    lk_trained_shards *trained = &s->job->provenance.trained;
    LK_TRY(lk_trained_list(&s->job->region, &s->train->data, trained));
    return lk_trained_inherit(&s->job->region, trained, earlier, was_trained);
}

/* What an earlier run would have read, if its training fields were these. */
static lk_status list_rows_of(const lk_splits *s, const lk_tree *fields, const lk_ancestor *earlier,
                              lk_trained_shards *trained, int64_t *examples)
{
    double fraction = earlier->job->settings.validation_fraction;
    lk_data_split split = {.sources =
                               lk_region_alloc(&s->job->region, fields->count, sizeof(lk_source))};
    lk_status status = split.sources ? LK_OK : LK_NO_MEMORY;
    for (lk_tree *spec = fields->first; spec && status == LK_OK; spec = spec->next, split.count++)
        status = lk_source_open(&s->job->region, spec, split.sources, split.count,
                                &split.sources[split.count]);
    status = status == LK_OK ? lk_split_align(&s->job->region, &split) : status;
    if (status == LK_OK && fraction > 0)
        status = lk_split_hold_out(&split, fraction, earlier->progress->partition, true);
    status = status == LK_OK ? lk_trained_list(&s->job->region, &split, trained) : status;
    *examples = split.examples;
    LK_EACH (source, split.sources, split.count)
        lk_source_close(source);
    return status;
}

/* For a checkpoint that records no rows, we look at the files that its job names. If they are gone,
 * and this job's data divides just as they did, we take it that they were moved. */
static lk_status recall_rows(const lk_splits *s, const lk_ancestor *earlier,
                             lk_trained_shards *trained)
{
    int64_t examples = 0;
    *trained = earlier->job->provenance.trained;
    if (trained->count > 0 || earlier->job->is_embedded)
        return LK_OK;
    lk_status status =
        list_rows_of(s, lk_job_split(earlier->job, "train"), earlier, trained, &examples);
    if (status == LK_INVALID && earlier->job->settings.validation_fraction > 0) {
        status = list_rows_of(s, s->train->split, earlier, trained, &examples);
        trained->count = examples == earlier->progress->examples ? trained->count : 0;
    }
    return status == LK_INVALID ? LK_OK : status;
}

lk_status lk_provenance_hold_out(const lk_splits *s, lk_partition partition)
{
    double fraction = s->job->settings.validation_fraction;
    LK_TRY(lk_split_hold_out(&s->train->data, fraction, partition, true));
    return lk_split_hold_out(&s->validation->data, fraction, partition, false);
}

/* Tries the earlier hold-out as it was, and then its seed, which gives the same trajectories under
 * other windows. One at the end of a series is never kept: rows that follow it would go unused. */
static lk_status keep_hold_out(const lk_splits *s, const lk_ancestor *earlier,
                               const lk_trained_shards *inherited, bool *kept)
{
    const lk_partition *old = &earlier->progress->partition,
                       choices[] = {*old, {.seed = old->seed}};
    if (!s->train->data.sequences.held ||
        s->job->settings.validation_fraction != earlier->job->settings.validation_fraction)
        return LK_OK;
    for (int i = 0; i < LK_COUNT(choices) && !*kept; i++) {
        lk_leak leak;
        if (lk_provenance_hold_out(s, choices[i]) != LK_OK)
            continue;
        LK_TRY(list_trained(s, inherited, earlier->progress->step > 0));
        LK_TRY(find_leak(s->job, s->validation, &leak));
        *kept = !leak.source && !leak.rewritten;
    }
    return LK_OK;
}

static const char *remedy_for_inherited(const lk_job *job, const lk_job *earlier)
{
    LK_EACH_CHILD (field, lk_job_split(earlier, "train")) {
        const lk_tree *own = lk_tree_get(lk_job_split(job, "train"), field->key);
        if (own && lk_get_is(field, "order", "bytewise") && !lk_get_is(own, "order", "bytewise"))
            return "Hold out what its run held out, for which each field of data.train needs that "
                   "run's `order: bytewise`, or give data.validation sources that the weights have "
                   "not seen";
    }
    return "Hold out what its run held out, or give data.validation sources that the weights have "
           "not seen";
}

lk_status lk_provenance_start(const lk_splits *s, const lk_ancestor *earlier)
{
    lk_trained_shards inherited = {0};
    lk_leak leak = {0};
    bool was_trained = earlier && earlier->progress->step > 0, kept = false;
    if (earlier)
        LK_TRY(recall_rows(s, earlier, &inherited));
    LK_TRY(list_trained(s, &inherited, was_trained));
    if (!s->validation)
        return LK_OK;
    LK_TRY(find_leak(s->job, s->validation, &leak));
    if (leak.source && !leak.is_inherited)
        return refuse_leak(s->validation, &leak, remedy_in_job(s->validation));
    if (!earlier || (!leak.source && !leak.rewritten))
        return LK_OK;

    lk_partition own = s->train->data.partition;
    LK_TRY(keep_hold_out(s, earlier, &inherited, &kept));
    if (kept) {
        lk_inform(s->runtime,
                  "keeping the %" PRId64
                  " validation examples of %s, which its weights have not seen",
                  s->validation->data.examples, earlier->path);
        return LK_OK;
    }
    if (leak.source)
        return refuse_leak(s->validation, &leak, remedy_for_inherited(s->job, earlier->job));
    lk_warn(s->runtime,
            "%s has changed since the weights of %s were trained on it; if it still holds the "
            "same examples, validation uses some that they have seen",
            leak.rewritten, earlier->path);
    if (s->job->settings.validation_fraction > 0)
        LK_TRY(lk_provenance_hold_out(s, own));
    return list_trained(s, &inherited, was_trained);
}

lk_status lk_provenance_continue(const lk_splits *s, const lk_provenance *before,
                                 bool is_new_validation)
{
    lk_provenance *p = &s->job->provenance;
    lk_leak leak = {0};
    if (!s->validation && before->validation.count) { /* by which the best was chosen */
        p->validation = before->validation;
        p->validation.items = lk_region_copy(&s->job->region, p->validation.items,
                                             p->validation.count, sizeof *p->validation.items);
        if (!p->validation.items)
            return LK_NO_MEMORY;
    }
    if (before->trained.count > 0 && !is_new_validation) {
        p->trained = before->trained;
        p->trained.items = lk_region_copy(&s->job->region, p->trained.items, p->trained.count,
                                          sizeof *p->trained.items);
        return p->trained.items ? LK_OK : LK_NO_MEMORY;
    }
    LK_TRY(list_trained(s, &before->trained, false));
    if (!s->validation || !is_new_validation)
        return LK_OK;
    LK_TRY(find_leak(s->job, s->validation, &leak));
    return leak.source ? refuse_leak(s->validation, &leak, remedy_in_job(s->validation)) : LK_OK;
}

static const char use_data_flag[] = "Name the examples with --data";

lk_status lk_provenance_check_unseen(lk_job *job, const lk_loader *loader)
{
    lk_leak leak = {0};
    LK_EACH (shard, job->provenance.trained.items, job->provenance.trained.count)
        shard->is_inherited = true; /* its files may have changed too */
    LK_TRY(job->provenance.trained.count ? find_leak(job, loader, &leak) : LK_OK);
    return leak.source ? refuse_leak(loader, &leak, use_data_flag) : LK_OK;
}

lk_status lk_provenance_check_validation(lk_job *job, const lk_loader *loader)
{
    lk_provenance *recorded = &job->provenance;
    const lk_fingerprints *before = is_fraction(loader) ? &recorded->train : &recorded->validation;
    lk_fingerprints now;
    if (!recorded->trained.count)
        return LK_OK;
    LK_TRY(
        take_fingerprints(&job->region, loader, is_fraction(loader) ? before : NULL, true, &now));
    const lk_source *changed = lk_find_changed_source(loader, before, &now);
    if (changed && is_fraction(loader))
        return lk_tree_fail(changed->spec,
                            "field '%s': %s has changed since the validation set was held out of "
                            "it, so those examples cannot be found. %s",
                            changed->spec->key, changed->name, use_data_flag);
    return changed || job->has_changed_data ? lk_provenance_check_unseen(job, loader) : LK_OK;
}
