/* Runs that Lockstep 0.1 started. Their checkpoints, of format 1, leave unsaid what was then the
 * only behaviour. Migration says it, so that no other code needs to know a run's age. */
#ifndef LK_IO_RUN_MIGRATION_H
#define LK_IO_RUN_MIGRATION_H

#include "io/run/checkpoint.h"

lk_status lk_migrate_header(lk_region *region, const char *path, lk_header *header);

/* Adds the keys under which a job of version 1 means what it did. Keys that it has stay. */
lk_status lk_migrate_job(lk_region *region, lk_tree *job);

#endif
