/* A job: its text, settings, fields and model. It knows no rank and no device. */
#ifndef LK_IO_JOB_JOB_H
#define LK_IO_JOB_JOB_H

#include "io/dataset/split.h"
#include "io/job/settings.h"
#include "lockstep/trainer.h"

/* It starts as zeros, and is given its `text`. It is then parsed, and its model is made. */
typedef struct lk_job {
    lk_region region;
    char *text;    /* as checkpoints store it: without defaults */
    lk_tree *tree; /* gains the defaults */
    lk_settings settings;
    bool is_embedded; /* its fields have shapes, and the calling program supplies the batches */
    lk_field *fields;
    int field_count;
    lk_model *model;
    lk_model *trained; /* if `model` was changed after training: the checkpoint's; or else NULL */
    bool *scored;      /* for each output: whether a loss or a metric depends on it */

    lk_partition partition; /* by which a fraction is held out */

    /* Known only to the process that reads the files. */
    lk_provenance provenance;
    const char *checkpoint_path; /* that it was read from, or NULL */
    bool has_changed_data;       /* its `data` is no longer the checkpoint's */
    bool is_migrated;            /* its file was read as one of version 1 */
} lk_job;

void lk_job_free(lk_job *job);

/* Reads the settings and the names of the fields, from the tree or else from the text. `origin`
 * names the text in messages. */
lk_status lk_job_parse(lk_job *job, const char *origin);

/* Refuses fields of other shapes than the job's key `shapes` allows. */
lk_status lk_job_check_shapes(const lk_job *job, const lk_field *fields);

/* For fields that have been given their shapes. */
lk_status lk_job_make_model(lk_job *job);

/* Gives a job that has its model the layers, losses and metrics of another text. */
lk_status lk_job_change_model(lk_job *job, const char *text);

/* For an embedded job, whose fields state their shapes. */
lk_status lk_job_make_embedded_model(lk_job *job);

/* Takes the shapes from the training data, and checks the model against that data. The names of
 * its classes, columns and dimensions go into the tree and the text. */
lk_status lk_job_make_model_for(lk_job *job, const lk_data_split *train);

/* Makes the fields of another split, which may be NULL, use the names of the training data. It
 * gains the static fields that it lacks. */
lk_status lk_job_impose_names(lk_job *job, lk_tree *split);

/* data.train, data.validation or data.test, or NULL. */
static inline lk_tree *lk_job_split(const lk_job *job, const char *name)
{
    return lk_tree_get(lk_tree_get(job->tree, "data"), name);
}

/* The type that matmuls take their operands in. */
static inline lk_dtype lk_job_matmul_type(const lk_job *job)
{
    return lk_is_half(job->model->autocast) ? job->model->autocast : job->model->dtype;
}

/* Gives the index of a score. NULL names the loss. */
lk_status lk_job_find_score(const lk_job *job, const lk_tree *name, int *score);

/* The score that ranks checkpoints, at the best step so far. */
lk_score lk_job_best_score(const lk_job *job, const lk_progress *progress);

/* What classes are called. None unless the output is a field with one list of them. */
lk_names lk_output_class_names(lk_region *region, const lk_job *job, lk_output_id output);

/* Those of the job's target; none if it has several sets of classes. */
lk_names lk_job_class_names(lk_region *region, const lk_job *job);

#endif
