#include "dist/data/splits.h"

#include "dist/data/file_loader.h"
#include "dist/data/provenance.h"
#include "dist/data/root_first.h"
#include "dist/data/tile_flags.h"
#include "io/dataset/groups.h"
#include "io/dataset/tiling.h"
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
static bool has_use_for_others(const lk_job *job, const lk_tree *fields, const bool *needed)
{
    bool windowed = false, all_static = true;
    for (int f = 0; needed && f < job->field_count; f++) {
        const lk_tree *spec = lk_tree_get(fields, job->fields[f].name);
        windowed |= lk_tree_get(spec, "window") != NULL;
        all_static &= !needed[f] || lk_get_flag(spec, "static");
    }
    return windowed || all_static;
}

static lk_status open_sources(const lk_splits *s, lk_loader *l, lk_tree *fields,
                              const lk_split_request *request, bool holds_out)
{
    const bool *needed = request->needed;
    bool opens_others = has_use_for_others(s->job, fields, needed);
    for (int f = 0; f < lk_job_split(s->job, "train")->count; f++) {
        const lk_field *field = &s->job->fields[f];
        lk_tree *spec = lk_tree_get(fields, field->name);
        bool is_needed = !needed || needed[f] || (field->lengths && needed[field->lengths]) ||
                         (holds_out && field->is_implied);
        if (is_needed && !spec)
            return lk_tree_fail(fields, "the field '%s' is needed, but not given", field->name);
        if (is_needed)
            LK_TRY(open_source(s, l, f, spec));
        else if (spec && (opens_others || field == request->target) &&
                 open_source(s, l, f, spec) != LK_OK)
            lk_source_close(&l->data.sources[f]);
    }
    if (request->tile.rank > 0)
        lk_split_shrink_patches(&l->data);
    return lk_split_align(&l->region, &l->data);
}

static lk_status hold_out(const lk_job *job, lk_loader *l, bool is_rest)
{
    lk_partition partition = job->partition;
    LK_EACH (source, l->data.sources, l->data.count)
        if (source->table && source->is_group)
            LK_TRY(lk_split_read_groups(&l->region, &l->data, source));
    if (job->has_changed_data)
        LK_TRY(lk_split_refit(&l->data, job->partition, &partition));
    return lk_split_hold_out(&l->data, job->settings.validation_fraction, partition, is_rest);
}

static lk_status check_test_groups(lk_job *job, const lk_tree *test)
{
    const char *name = job->settings.group ? job->settings.group->key : "";
    if (!lk_tree_get(test, name))
        return LK_OK;
    __attribute__((cleanup(lk_source_close))) lk_source trained = {.is_group = true},
                                                        own = {.is_group = true};
    LK_TRY(lk_source_open(&job->region, lk_tree_get(lk_job_split(job, "train"), name), NULL, 0,
                          &trained));
    LK_TRY(lk_source_open(&job->region, lk_tree_get(test, name), NULL, 0, &own));
    return lk_groups_check_apart(&trained, &own);
}

static lk_status keep_needed(const lk_job *job, lk_loader *l, const lk_split_request *request)
{
    const lk_tree *train = lk_job_split(job, "train");
    LK_EACH (field, job->fields, job->field_count) {
        ptrdiff_t f = field - job->fields;
        lk_source *source = &l->data.sources[f];
        if (source->table && field == request->target)
            l->target = lk_source_copy(source);
        if (request->needed && !request->needed[f])
            lk_source_close(source);
        else if (l->split != train && !lk_is_fraction(l->split) && !source->gives_lengths)
            LK_TRY(lk_source_check_names(source, lk_tree_get(train, field->name)));
    }
    return LK_OK;
}

/* Each rank takes one tile at a time, whatever the batch was in training. */
static lk_status tile(lk_loader *l, lk_shape overlap)
{
    l->format.batch_size = l->runtime->ranks;
    l->format.micro_batch_size = 1;
    return lk_split_tile(&l->region, &l->data, overlap);
}

static lk_status open_loader(lk_splits *s, lk_loader_kind kind, lk_tree *split,
                             lk_split_request request, lk_loader **loader)
{
    lk_job *job = s->job;
    LK_TRY(lk_loader_create(s->runtime, kind, lk_job_batch_format(job), loader));
    lk_loader *l = *loader;
    l->split = split;
    l->budget = &s->budget;
    lk_tree *train = lk_job_split(job, "train"), *validation = lk_job_split(job, "validation");
    lk_tree *fields = lk_is_fraction(split) ? train : split;
    bool holds_out = fields == train && job->settings.validation_fraction > 0;
    LK_TRY(lk_check_field_names(train, split));
    if (request.tile.rank > 0)
        LK_TRY(lk_cut_fields(&job->region, job, request.needed, request.tile, &request.overlap,
                             &fields));
    LK_TRY(open_sources(s, l, fields, &request, holds_out));
    if (holds_out && hold_out(job, l, split == train) != LK_OK)
        return lk_tree_fail(validation, "%s", lk_error_message());
    if (job->checkpoint_path && split == validation)
        LK_TRY(lk_provenance_check_validation(job, l));
    if (split == lk_job_split(job, "test") && s->runtime->is_root) {
        LK_TRY(lk_provenance_check_unseen(job, l));
        LK_TRY(check_test_groups(job, split));
    }
    LK_TRY(keep_needed(job, l, &request));
    return request.tile.rank > 0 ? tile(l, request.overlap) : LK_OK;
}

static lk_status open_for_training(void *splits)
{
    lk_splits *s = splits;
    lk_job *job = s->job;
    LK_TRY(open_loader(s, LK_LOADS_TRAINING_SET, lk_job_split(job, "train"), (lk_split_request){0},
                       &s->train));
    if (!job->model) {
        LK_TRY(lk_job_make_model_for(job, &s->train->data));
        s->train->format = lk_job_batch_format(job);
    }
    lk_tree *validation = lk_job_split(job, "validation");
    if (!validation)
        return LK_OK;
    return open_loader(s, LK_LOADS_VALIDATION_SET, validation,
                       (lk_split_request){.needed = job->scored}, &s->validation);
}

lk_status lk_splits_open(lk_splits *s)
{
    return lk_open_root_first(s->runtime->world, open_for_training, s);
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
    const char *name = data.split ? data.split : "validation";
    if (data.split && data.count > 0)
        return lk_fail(LK_INVALID, "--split and --data exclude each other");
    if (data.overlap.rank > 0 && data.tile.rank == 0)
        return lk_fail(LK_INVALID, "--overlap needs --tile");
    *split = lk_job_split(s->job, name);
    if (data.count > 0)
        LK_TRY(read_split(s->runtime, &s->job->region, data, split));
    if (!*split)
        return lk_fail(LK_INVALID, "the job has no %s set; name the data with --data FIELD=SOURCE",
                       name);
    LK_TRY(lk_job_complete_split(&s->job->region, s->job->tree, *split));
    return lk_job_impose_names(s->job, *split);
}

typedef struct single_use {
    lk_splits *splits;
    lk_tree *split;
    lk_split_request request;
    lk_loader **loader;
} single_use;

static lk_status open_for_single_use(void *use)
{
    const single_use *u = use;
    return open_loader(u->splits, LK_LOADS_FILES_ONCE, u->split, u->request, u->loader);
}

lk_status lk_splits_open_once(lk_splits *s, lk_tree *split, lk_split_request request,
                              lk_loader **loader)
{
    return lk_open_root_first(s->runtime->world, open_for_single_use,
                              &(single_use){s, split, request, loader});
}
