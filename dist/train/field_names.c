#include "dist/train/field_names.h"

#include "io/job/yaml.h"
#include "io/run/checkpoint_names.h"

#include <string.h>

static lk_status parse_fields(lk_region *region, const char *text, const char *origin,
                              lk_tree **job, lk_tree **fields)
{
    LK_TRY(lk_yaml_parse(region, text, strlen(text), origin, false, job));
    *fields = lk_tree_get(lk_tree_get(*job, "data"), "train");
    return LK_OK;
}

/* The text is parsed anew, since the job's own tree has gained defaults. */
static lk_status record_in_text(lk_trainer *t, lk_region *scratch)
{
    lk_job *job = &t->job;
    lk_tree *stored = NULL, *fields = NULL;
    LK_TRY(parse_fields(scratch, job->text, "the job", &stored, &fields));
    for (int f = 0; f < job->field_count; f++)
        LK_TRY(lk_source_record_names(scratch, &t->train->data.sources[f],
                                      lk_tree_get(fields, job->fields[f].name), &(bool){false}));
    LK_TRY(lk_yaml_write(&t->region, stored, &job->text));
    /* If this fails, no checkpoint could be opened. */
    return parse_fields(scratch, job->text, "the job, with the names of its classes and columns",
                        &stored, &fields);
}

lk_status lk_job_record_names(lk_trainer *t)
{
    const lk_job *job = &t->job;
    bool has_names = false;
    for (int f = 0; f < job->field_count; f++)
        LK_TRY(lk_source_record_names(&t->region, &t->train->data.sources[f],
                                      lk_tree_get(lk_job_split(job, "train"), job->fields[f].name),
                                      &has_names));
    lk_region scratch = {0};
    lk_status status = has_names ? record_in_text(t, &scratch) : LK_OK;
    lk_region_free(&scratch);
    return status;
}

lk_status lk_job_impose_names(lk_region *region, const lk_job *job, lk_tree *split)
{
    LK_EACH_CHILD (field, lk_job_split(job, "train"))
        LK_TRY(lk_source_inherit(region, lk_tree_get(split, field->key), field));
    return LK_OK;
}

lk_status lk_job_adopt_names(lk_trainer *t, const char *earlier_text, bool takes_all)
{
    lk_tree *job = NULL, *earlier = NULL;
    lk_status status =
        parse_fields(&t->region, earlier_text, "the checkpoint's job", &job, &earlier);
    if (status != LK_OK)
        return status == LK_INVALID ? LK_OK : status; /* the run will say what is damaged */
    return lk_adopt_names(&t->region, lk_job_split(&t->job, "train"), earlier, takes_all);
}

lk_status lk_job_check_names(const lk_trainer *t, const lk_job *earlier, const char *path,
                             bool takes_all)
{
    lk_status status =
        lk_check_names_kept(lk_job_split(&t->job, "train"), lk_job_split(earlier, "train"), path);
    if (status != LK_INVALID || takes_all)
        return status;
    lk_warn(t, "%s, unless the layers that depend on it are new", lk_error_message());
    return LK_OK;
}
