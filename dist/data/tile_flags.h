/* What --tile and --overlap mean for a job: which fields they cut, and along how many axes. */
#ifndef LK_DIST_DATA_TILE_FLAGS_H
#define LK_DIST_DATA_TILE_FLAGS_H

#include "io/job/job.h"

/* Replaces `fields` by a copy in which those that are cut have the tile as their `patch`, and gives
 * `overlap` the same axes, if it has any. They are the fields that had a patch in training. Without
 * any, they are the first `needed` one that has enough axes, and all that share its grid. */
lk_status lk_cut_fields(lk_region *region, const lk_job *job, const bool *needed, lk_shape tile,
                        lk_shape *overlap, lk_tree **fields);

#endif
