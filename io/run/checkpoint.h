/* Reads checkpoint files. docs/checkpoints.md describes the layout. */
#ifndef LK_IO_RUN_CHECKPOINT_H
#define LK_IO_RUN_CHECKPOINT_H

#include "io/fs/strings.h"
#include "io/job/progress.h"
#include "nn/model/model.h"

/* All that a checkpoint holds besides its arrays. */
typedef struct lk_header {
    char *job;
    lk_progress progress;
    lk_provenance provenance;
} lk_header;

typedef struct lk_checkpoint lk_checkpoint;

/* Opens any HDF5 file. Only lk_checkpoint_read_header requires it to be a checkpoint. */
lk_status lk_checkpoint_open(const char *path, lk_checkpoint **checkpoint);
void lk_checkpoint_close(lk_checkpoint *checkpoint);

static inline void lk_checkpoint_close_at(lk_checkpoint *const *checkpoint)
{
    lk_checkpoint_close(*checkpoint);
}

/* The type of a local checkpoint that is closed when it goes out of scope. */
#define lk_scoped_checkpoint __attribute__((cleanup(lk_checkpoint_close_at))) lk_checkpoint

/* That of an older format is migrated to the current one. */
lk_status lk_checkpoint_read_header(lk_checkpoint *checkpoint, lk_region *region,
                                    lk_header *header);
lk_status lk_checkpoint_read_shape(lk_checkpoint *checkpoint, lk_field *field); /* by its name */

/* Whether one of those calls has failed through a fault of the file. Being newer is none. */
bool lk_checkpoint_is_damaged(const lk_checkpoint *checkpoint);

/* An array is /GROUP/NAME, where `name` is a parameter's. The group NULL is "parameters". */
bool lk_checkpoint_has(lk_checkpoint *checkpoint, const char *group, const char *name);

/* False unless it has such a parameter of numbers. */
bool lk_checkpoint_find_parameter(lk_checkpoint *checkpoint, const char *name, lk_shape *shape);

/* Converts to the array's type, and refuses another shape. */
lk_status lk_checkpoint_read(lk_checkpoint *checkpoint, const char *group, const char *name,
                             const lk_tensor *array);
/* The names of its parameters. `names` must be empty. */
lk_status lk_checkpoint_list(lk_checkpoint *checkpoint, lk_region *region, lk_names *names);

#endif
