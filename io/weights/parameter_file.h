/* A file to take parameters from, by name: safetensors, their index, or HDF5 with /parameters. */
#ifndef LK_IO_WEIGHTS_PARAMETER_FILE_H
#define LK_IO_WEIGHTS_PARAMETER_FILE_H

#include "io/fs/strings.h"
#include "io/run/checkpoint.h"
#include "io/weights/safetensors.h"

typedef struct lk_parameter_file {
    const char *path;
    lk_names names;       /* all but a safetensors file's integers and bools */
    lk_names unreadable;  /* tensors of other types, each as "name (I64)" */
    const char *location; /* where in the file they are, as the end of a sentence */
    bool is_from_pytorch; /* as far as its format tells */

    lk_region region;
    lk_safetensors *shards; /* one, unless the file is an index */
    int shard_count;
    lk_string_map *shard_of; /* each tensor's name */
    lk_checkpoint *hdf5;
} lk_parameter_file;

/* Goes by the content, not the name. `path` must outlive the file. Close it whatever the outcome.
 */
lk_status lk_parameter_file_open(const char *path, lk_parameter_file *file);
void lk_parameter_file_close(lk_parameter_file *file);

bool lk_parameter_file_has(const lk_parameter_file *file, const char *name);

/* Of one that it has. Converts to the array's type, and refuses another shape. */
lk_status lk_parameter_file_read(const lk_parameter_file *file, const char *name,
                                 const lk_tensor *array);

/* False for a counter, or a mask that a published model keeps among its weights. */
lk_status lk_parameter_file_is_trained(const lk_parameter_file *file, const char *name,
                                       bool *is_trained);

#endif
