#include "io/run/checkpoint_job.h"

#include "io/job/job_file.h"
#include "io/job/yaml.h"

/* The hold-out was drawn in training, and another would have rows that the model has seen. */
static lk_status check_hold_out(lk_job *job, const char *trained_text)
{
    lk_tree *tree = NULL;
    lk_settings trained;
    LK_TRY(lk_job_read(&job->region, NULL, trained_text, NULL, 0, &tree));
    LK_TRY(lk_settings_read(&job->region, tree, &trained));
    if (job->settings.validation_fraction == 0 ||
        lk_settings_hold_out_alike(&trained, &job->settings))
        return LK_OK;
    return lk_fail(LK_INVALID, "--set cannot change what training held out; name other examples "
                               "with --data");
}

lk_status lk_job_from_checkpoint(lk_checkpoint *checkpoint, const char *path, lk_names changes,
                                 lk_job *job, lk_progress *progress)
{
    lk_header header;
    if (!(job->checkpoint_path = lk_region_format(&job->region, "%s", path)))
        return LK_NO_MEMORY;
    LK_TRY(lk_checkpoint_read_header(checkpoint, &job->region, &header));
    job->text = header.job;
    job->provenance = header.provenance;
    *progress = header.progress;
    if (changes.count > 0) {
        LK_TRY(
            lk_job_read(&job->region, NULL, job->text, changes.items, changes.count, &job->tree));
        LK_TRY(lk_yaml_write(&job->region, job->tree, &job->text));
    }
    LK_TRY(lk_job_parse(job, path));
    if (changes.count > 0)
        LK_TRY(check_hold_out(job, header.job));
    job->partition = progress->partition;
    LK_EACH (field, job->fields, job->field_count)
        LK_TRY(lk_checkpoint_read_shape(checkpoint, field));
    return lk_job_make_model(job);
}
