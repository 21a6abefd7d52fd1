#include "dist/data/splits.h"

#include "dist/data/file_loader.h"
#include "dist/data/provenance.h"
#include "io/dataset/groups.h"
#include "io/job/job_file.h"
#include "io/job/yaml.h"

#include <string.h>

lk_splits lk_splits_of(const lk_runtime *runtime, lk_job *job)
{
    return (lk_splits){runtime, job, .budget.settings = &job->settings};
}

void lk_splits_close(lk_splits *s)
{
    lk_loader_close(s->validation);
    lk_loader_close(s->train);
    s->train = s->validation = NULL;
}

lk_batch_format lk_job_batch_format(const lk_job *job)
{
    lk_batch_format format = {job->fields, job->field_count, job->settings.batch_size,
                              .micro_batch_size = job->settings.micro_batch_size};
    if (job->model) {
        format.label_rules = job->model->class_rules;
        format.label_rule_count = job->model->class_rule_count;
    }
    return format;
}

/* A fraction of the training data shares the tables of that. */
static lk_status open_source(const lk_splits *s, lk_loader *l, int field, lk_tree *spec)
{
    const lk_loader *others = s->train && lk_is_fraction(l->split) ? s->train : l;
    lk_source *sources = l->data.sources;
    sources[field].is_group = s->job->fields[field].is_implied;
    LK_TRY(lk_source_open(&s->job->region, spec, others->data.sources, others->data.count,
                          &sources[field]));
    int lengths = s->job->fields[field].lengths;
    if (!lengths != !sources[field].padded_to)
        return lk_tree_fail(
            spec, "field '%s' %s padded to a `max_length` in training, so it must %s", spec->key,
            lengths ? "was" : "was not", lengths ? "have no `window` here" : "not be here");
    if (lengths)
        sources[lengths] = lk_source_of_lengths(&sources[field]);
    return LK_OK;
}

/* A field that is not needed still limits the number of windows, if its data is there. It also
 * counts the examples if all that are needed are static. */
static lk_status open_sources(const lk_splits *s, lk_loader *l, lk_tree *fields, const bool *needed)
{
    bool windowed = false, all_static = true;
    for (int f = 0; f < s->job->field_count; f++) {
        const lk_tree *spec = lk_tree_get(fields, s->job->fields[f].name);
        windowed |= lk_tree_get(spec, "window") != NULL;
        all_static &= (needed && !needed[f]) || lk_get_flag(spec, "static");
    }
    for (int f = 0; f < lk_job_split(s->job, "train")->count; f++) {
        const lk_field *field = &s->job->fields[f];
        const char *name = field->name;
        lk_tree *spec = lk_tree_get(fields, name);
        bool is_needed = !needed || needed[f] || (field->lengths && needed[field->lengths]) ||
                         (spec && spec == s->job->settings.group);
        if (is_needed && !spec)
            return lk_tree_fail(fields, "the field '%s' is needed, but not given", name);
        if (is_needed)
            LK_TRY(open_source(s, l, f, spec));
        else if (spec && (windowed || all_static) && open_source(s, l, f, spec) != LK_OK)
            lk_source_close(&l->data.sources[f]);
    }
    return lk_split_align(&l->region, &l->data);
}

static lk_status hold_out(const lk_job *job, lk_loader *l, bool is_rest)
{
    LK_EACH (source, l->data.sources, job->settings.group ? l->data.count : 0)
        if (source->spec == job->settings.group)
            LK_TRY(lk_split_read_groups(&l->region, &l->data, source));
    return lk_split_hold_out(&l->data, job->settings.validation_fraction, job->partition, is_rest);
}

/* If `needed` is NULL, all fields are. */
static lk_status open_loader(lk_splits *s, lk_loader_kind kind, lk_tree *split, const bool *needed,
                             lk_loader **loader)
{
    lk_job *job = s->job;
    LK_TRY(lk_loader_create(s->runtime, kind, lk_job_batch_format(job), loader));
    lk_loader *l = *loader;
    l->split = split;
    l->budget = &s->budget;
    lk_tree *train = lk_job_split(job, "train"), *validation = lk_job_split(job, "validation");
    lk_tree *fields = lk_is_fraction(split) ? train : split;
    LK_TRY(lk_check_field_names(train, split));
    LK_TRY(lk_job_complete_split(&job->region, job->tree, split));
    LK_TRY(open_sources(s, l, fields, needed));
    if (fields == train && job->settings.validation_fraction > 0 &&
        hold_out(job, l, split == train) != LK_OK)
        return lk_tree_fail(validation, "%s", lk_error_message());
    if (job->checkpoint_path && split == validation)
        LK_TRY(lk_provenance_check_validation(job, l));
    for (int f = 0; f < job->field_count; f++)
        if (needed && !needed[f])
            lk_source_close(&l->data.sources[f]);
        else if (fields != train && !l->data.sources[f].gives_lengths)
            LK_TRY(lk_source_check_names(&l->data.sources[f],
                                         lk_tree_get(train, job->fields[f].name)));
    return LK_OK;
}

lk_status lk_splits_open(lk_splits *s)
{
    lk_job *job = s->job;
    LK_TRY(open_loader(s, LK_LOADS_TRAINING_SET, lk_job_split(job, "train"), NULL, &s->train));
    if (!job->model) {
        LK_TRY(lk_job_make_model_for(job, &s->train->data));
        s->train->format = lk_job_batch_format(job);
    }
    lk_tree *validation = lk_job_split(job, "validation");
    if (!validation)
        return LK_OK;
    return open_loader(s, LK_LOADS_VALIDATION_SET, validation, job->scored, &s->validation);
}

lk_status lk_splits_prepare(lk_splits *s)
{
    LK_TRY(lk_loader_prepare(s->train));
    return s->validation ? lk_loader_prepare(s->validation) : LK_OK;
}

lk_status lk_splits_reopen(lk_splits *s, lk_partition partition)
{
    lk_splits_close(s);
    s->job->partition = partition;
    LK_TRY(lk_splits_open(s));
    return lk_splits_prepare(s);
}

/* As with a job, paths are relative to the directory of rank 0. */
static lk_status read_split(const lk_runtime *rt, lk_region *region, lk_data data, lk_tree **split)
{
    char *text = NULL;
    lk_status status =
        rt->is_root ? lk_job_read_split(region, data.fields, data.count, split) : LK_OK;
    if (rt->ranks == 1)
        return status;
    if (rt->is_root && status == LK_OK)
        status = lk_yaml_write(region, *split, &text);
    LK_TRY(lk_world_agree(rt->world, status));
    LK_TRY(lk_world_broadcast_text(rt->world, region, &text));
    return rt->is_root ? LK_OK : lk_yaml_parse(region, text, strlen(text), "--data", false, split);
}

lk_status lk_splits_choose(lk_splits *s, lk_data data, lk_tree **split)
{
    *split = lk_job_split(s->job, "validation");
    if (data.count > 0)
        LK_TRY(read_split(s->runtime, &s->job->region, data, split));
    if (!*split)
        return lk_fail(LK_INVALID,
                       "the job has no validation set; name the data with --data FIELD=SOURCE");
    LK_TRY(lk_job_complete_split(&s->job->region, s->job->tree, *split));
    return lk_job_impose_names(s->job, *split);
}

lk_status lk_splits_open_once(lk_splits *s, lk_tree *split, const bool *needed, lk_loader **loader)
{
    return open_loader(s, LK_LOADS_FILES_ONCE, split, needed, loader);
}
