#include "io/job/job.h"

#include "io/dataset/labels.h"
#include "io/job/field_lint.h"
#include "io/job/job_file.h"
#include "io/job/yaml.h"
#include "nn/builder/change.h"
#include "nn/builder/create.h"
#include "nn/builder/lint.h"
#include "nn/metrics/score.h"

#include <string.h>

void lk_job_free(lk_job *job)
{
    lk_model_free(job->model);
    lk_model_free(job->trained);
    lk_region_free(&job->region);
}

static lk_status parse_text(const lk_job *job, lk_region *region, const char *origin,
                            lk_tree **tree)
{
    if (!(origin = lk_region_format(region, "%s", origin)))
        return LK_NO_MEMORY;
    return lk_yaml_parse(region, job->text, strlen(job->text), origin, false, tree);
}

/* After the job's own fields come the lengths of those that are padded. */
static lk_status list_fields(lk_job *job)
{
    const lk_tree *split = lk_job_split(job, "train");
    if (!(job->fields =
              lk_region_alloc(&job->region, 2 * (size_t)split->count, sizeof *job->fields)))
        return LK_NO_MEMORY;
    lk_field *field = job->fields;
    job->field_count = split->count;
    LK_EACH_CHILD (spec, split) {
        *field = (lk_field){spec->key, .is_implied = spec == job->settings.group};
        if (lk_source_is_padded(spec) && !job->is_embedded) {
            const char *name = lk_region_format(&job->region, "%s.lengths", spec->key);
            if (!name)
                return LK_NO_MEMORY;
            field->lengths = job->field_count;
            job->fields[job->field_count++] = (lk_field){name, .is_implied = true};
        }
        field++;
    }
    return LK_OK;
}

lk_status lk_job_parse(lk_job *job, const char *origin)
{
    if (!job->tree)
        LK_TRY(parse_text(job, &job->region, origin, &job->tree));
    LK_TRY(lk_settings_read(&job->region, job->tree, &job->settings));
    job->is_embedded = lk_job_is_embedded(job->tree);
    job->partition = (lk_partition){.seed = job->settings.validation_seed};
    return list_fields(job);
}

/* Once the schedule has its defaults. */
static lk_status find_plateau_score(lk_job *job)
{
    const lk_tree *schedule = lk_tree_get(job->model->train, "schedule");
    job->settings.plateau = lk_tree_get(schedule, "metric");
    if (job->settings.plateau && job->is_embedded)
        return lk_tree_fail(schedule, "the schedule plateau follows validation, which "
                                      "lk_trainer_step does not run");
    if (job->settings.plateau && !lk_job_split(job, "validation"))
        return lk_tree_fail(schedule, "the schedule plateau needs data.validation");
    return lk_job_find_score(job, job->settings.plateau, &(int){0});
}

/* One more than the highest number in a list of names, or in a map from names to numbers. */
static int64_t end_of_classes(const lk_tree *classes)
{
    int64_t end = classes->kind == LK_TREE_LIST ? classes->count : 0;
    LK_EACH_CHILD (number, classes->kind == LK_TREE_MAP ? classes : NULL)
        end = lk_imax(end, lk_imin(lk_as_integer(number), INT32_MAX) + 1);
    return end;
}

/* From the job's `classes`, which a checkpoint keeps. */
static void count_classes(const lk_tree *spec, lk_field *field)
{
    const lk_tree *classes = lk_tree_get(spec, "classes");
    if (!classes)
        return;
    int64_t end = end_of_classes(classes);
    if (lk_classes_are_by_column(classes)) {
        int64_t columns = field->shape.rank ? field->shape.dims[field->shape.rank - 1] : 1;
        end = 0;
        LK_EACH_CHILD (column, classes->count == columns ? classes : NULL)
            end = lk_imax(end, end_of_classes(column));
        field->has_class_columns = classes->count > 1;
    }
    double shifted = (double)end - lk_get_real(spec, "subtract");
    field->classes = end > 0 && shifted >= 1 && shifted <= INT32_MAX ? (int64_t)shifted : 0;
}

static lk_status mark_scored(lk_job *job)
{
    if (!(job->scored =
              lk_region_alloc(&job->region, lk_model_output_count(job->model), sizeof(bool))))
        return LK_NO_MEMORY;
    lk_model_mark_criterion_inputs(job->model, job->scored);
    lk_model_needs(job->model, job->scored);
    return LK_OK;
}

lk_status lk_job_check_shapes(const lk_job *job, const lk_field *fields)
{
    LK_EACH (field, fields, job->field_count) {
        const lk_tree *sizes = lk_tree_get(lk_tree_get(job->tree, "shapes"), field->name);
        lk_shape shape = {0};
        if (sizes && (sizes->kind != LK_TREE_LIST || sizes->count >= LK_MAX_RANK))
            return lk_tree_fail(sizes, "shapes: '%s' must list at most %d sizes", field->name,
                                LK_MAX_RANK - 1);
        LK_EACH_CHILD (size, sizes)
            shape.dims[shape.rank++] = lk_as_integer(size);
        if (sizes && !lk_shape_equal(&shape, &field->shape))
            return lk_fail(LK_INVALID,
                           "field '%s' has examples of shape %s, but the model's `shapes` allows "
                           "only %s. If it came from PyTorch, convert it again for this shape",
                           field->name, lk_shape_text(field->shape).text,
                           lk_shape_text(shape).text);
    }
    return LK_OK;
}

lk_status lk_job_make_model(lk_job *job)
{
    LK_TRY(lk_job_check_shapes(job, job->fields));
    LK_EACH (field, job->fields, job->field_count)
        count_classes(lk_tree_get(lk_job_split(job, "train"), field->name), field);
    LK_TRY(lk_model_create(job->tree, job->fields, job->field_count, &job->model));
    LK_TRY(lk_job_find_score(job, job->settings.best, &(int){0}));
    LK_TRY(lk_job_find_score(job, job->settings.stopping, &(int){0}));
    LK_TRY(find_plateau_score(job));
    return mark_scored(job);
}

lk_status lk_job_change_model(lk_job *job, const char *text)
{
    lk_tree *tree = NULL;
    LK_TRY(lk_job_read(&job->region, NULL, text, NULL, 0, &tree));
    LK_TRY(lk_settings_read(&job->region, tree, &(lk_settings){0}));
    job->trained = job->model;
    LK_TRY(lk_model_change(job->trained, tree, &job->model));
    return mark_scored(job);
}

static lk_status read_shape(lk_region *region, lk_tree *spec, lk_shape *shape)
{
    static const lk_option options[] = {{"shape", LK_INTEGERS, .required = true, .min = 1}, {0}};
    const lk_tree *dims = lk_tree_get(spec, "shape");
    if (!dims)
        return lk_tree_fail(spec, "field '%s' needs a 'shape', as another field has one",
                            spec->key);
    if (dims->kind != LK_TREE_LIST || dims->count >= LK_MAX_RANK)
        return lk_tree_fail(dims, "'shape' must list at most %d sizes", LK_MAX_RANK - 1);
    if (dims->count > 0)
        LK_TRY(lk_options_check(region, spec, spec->key, options, NULL));
    LK_EACH_CHILD (dim, dims)
        shape->dims[shape->rank++] = lk_as_integer(dim);
    return LK_OK;
}

lk_status lk_job_make_embedded_model(lk_job *job)
{
    lk_field *field = job->fields;
    LK_EACH_CHILD (spec, lk_job_split(job, "train"))
        LK_TRY(read_shape(&job->region, spec, &field++->shape));
    return lk_job_make_model(job);
}

static lk_status record_names(lk_region *region, lk_tree *tree, const lk_data_split *train,
                              bool *has_names)
{
    const lk_tree *fields = lk_tree_get(lk_tree_get(tree, "data"), "train");
    LK_EACH (source, train->sources, train->count)
        LK_TRY(lk_source_record_names(region, source, lk_tree_get(fields, source->spec->key),
                                      has_names));
    return LK_OK;
}

/* The text is parsed anew, since the job's own tree has gained defaults. */
static lk_status record_names_in_text(lk_job *job, const lk_data_split *train)
{
    lk_scoped_region scratch = {0};
    lk_tree *tree = NULL;
    LK_TRY(parse_text(job, &scratch, "the job", &tree));
    LK_TRY(record_names(&scratch, tree, train, &(bool){false}));
    LK_TRY(lk_yaml_write(&job->region, tree, &job->text));
    /* If this fails, no checkpoint could be opened. */
    return parse_text(job, &scratch, "the job, with the names of its classes and columns", &tree);
}

lk_status lk_job_make_model_for(lk_job *job, const lk_data_split *train)
{
    if (job->settings.drop_last && job->settings.batch_size > train->examples)
        return lk_tree_fail(
            lk_tree_get(job->tree, "train"),
            "drop_last leaves no batch: batch_size is above the number of examples");
    for (int f = 0; f < job->field_count; f++) {
        const lk_source *source = &train->sources[f];
        job->fields[f].shape = source->shape;
        job->fields[f].is_wide = source->dtype != LK_F32 && lk_dtypes[source->dtype].size >= 4;
        job->fields[f].is_integer = !lk_is_real(source->dtype);
    }
    bool has_names = false;
    LK_TRY(record_names(&job->region, job->tree, train, &has_names));
    if (has_names)
        LK_TRY(record_names_in_text(job, train));
    LK_TRY(lk_job_impose_names(job, lk_job_split(job, "validation")));
    LK_TRY(lk_job_make_model(job));
    LK_TRY(lk_lbfgs_check_batch(job->model, train->examples));
    LK_TRY(lk_lint_fields(job->model, train));
    return lk_model_lint_batch(job->model, lk_imin(job->settings.batch_size, train->examples));
}

lk_status lk_job_impose_names(lk_job *job, lk_tree *split)
{
    if (!split || lk_is_fraction(split))
        return LK_OK;
    LK_EACH_CHILD (field, lk_job_split(job, "train")) {
        if (lk_get_flag(field, "static"))
            LK_TRY(lk_source_default(&job->region, split, field->key, field));
        LK_TRY(lk_source_inherit(&job->region, lk_tree_get(split, field->key), field));
    }
    return LK_OK;
}

lk_status lk_job_find_score(const lk_job *job, const lk_tree *name, int *score)
{
    lk_suggestion guess = {.word = name ? name->text : "loss"};
    for (*score = 0; *score < lk_model_score_count(job->model); ++*score) {
        const char *known = *score ? lk_model_criterion_of(job->model, *score)->log_key : "loss";
        if (!name || strcmp(known, guess.word) == 0)
            return lk_model_score_is_number(job->model, *score)
                       ? LK_OK
                       : lk_tree_fail(name, "metric '%s' is a table, so it cannot rank checkpoints",
                                      known);
        lk_suggestion_offer(&guess, known);
    }
    return lk_tree_fail(name, "the job has no metric '%s'; %s", guess.word,
                        lk_suggestion_hint(&guess).text);
}

lk_score lk_job_best_score(const lk_job *job, const lk_progress *progress)
{
    return (lk_score){job->settings.best ? job->settings.best->text : "loss",
                      .value = progress->best_step ? progress->best_score : NAN};
}

lk_names lk_output_class_names(lk_region *region, const lk_job *job, lk_output_id output)
{
    if (output < 0 || output >= job->field_count)
        return (lk_names){0};
    const lk_tree *spec = lk_tree_get(lk_job_split(job, "train"), job->fields[output].name),
                  *classes = lk_tree_get(spec, "classes");
    if (!classes || classes->kind != LK_TREE_LIST || lk_get_real(spec, "subtract") != 0)
        return (lk_names){0};
    lk_names names = {0};
    return lk_labels_from_tree(region, classes, &names) == LK_OK ? names : (lk_names){0};
}

static bool have_other_classes(const lk_criterion *criteria, int count, lk_output_id target)
{
    LK_EACH (m, criteria, count)
        if (m->classifies && m->target >= 0 && m->target != target)
            return true;
    return false;
}

lk_names lk_job_class_names(lk_region *region, const lk_job *job)
{
    const lk_model *model = job->model;
    const lk_criterion *m = model->classifier;
    if (!m || have_other_classes(model->losses, model->loss_count, m->target) ||
        have_other_classes(model->metrics, model->metric_count, m->target))
        return (lk_names){0};
    return lk_output_class_names(region, job, m->target);
}
