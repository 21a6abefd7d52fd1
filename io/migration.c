#include "io/migration.h"

#include "io/yaml.h"

#include <string.h>

lk_status lk_migrate_job(lk_region *region, lk_tree *job)
{
    (void)region, (void)job;
    return LK_OK;
}

static void migrate_progress(const lk_tree *job, lk_progress *p)
{
    bool has_loss = p->step > p->logged_step && isfinite(p->loss);
    p->job_version = 1;
    p->origin = LK_UNKNOWN_ORIGIN;
    p->applied_steps = p->updates;
    p->skipped_steps = !isfinite(p->loss);
    p->unlogged_losses = has_loss;
    p->loss_sum = p->loss_max = has_loss ? p->loss : 0;
    p->partition = (lk_partition){.seed = lk_get_integer(lk_tree_get(job, "train"), "seed")};
    if (lk_get_real(lk_tree_get(job, "data"), "validation") > 0) {
        p->partition.training = p->examples;
        p->partition.validation = p->validation_examples;
    }
}

lk_status lk_migrate_header(lk_region *region, const char *path, lk_header *header)
{
    lk_tree *job = NULL;
    LK_TRY(lk_yaml_parse(region, header->job, strlen(header->job), path, false, &job));
    migrate_progress(job, &header->progress);
    LK_TRY(lk_migrate_job(region, job));
    return lk_yaml_write(region, job, &header->job);
}
