#include "io/run/checkpoint_job.h"

#include "io/job/job_file.h"
#include "io/job/yaml.h"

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
    job->partition = progress->partition;
    LK_EACH (field, job->fields, job->field_count)
        LK_TRY(lk_checkpoint_read_shape(checkpoint, field));
    return lk_job_make_model(job);
}
