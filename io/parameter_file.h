/* A file to take parameters from, by name: safetensors, or HDF5 with /parameters. */
#ifndef LK_IO_PARAMETER_FILE_H
#define LK_IO_PARAMETER_FILE_H

#include "io/checkpoint.h"
#include "io/safetensors.h"

typedef struct lk_parameter_file {
    bool is_safetensors;
    lk_safetensors safetensors;
    lk_checkpoint *hdf5;
} lk_parameter_file;

/* Goes by the content, not the name. Close it whatever the outcome. */
lk_status lk_parameter_file_open(const char *path, lk_parameter_file *file);
void lk_parameter_file_close(lk_parameter_file *file);

bool lk_parameter_file_has(const lk_parameter_file *file, const char *name);

/* Of one that it has. Converts to the array's type, and refuses another shape. */
lk_status lk_parameter_file_read(const lk_parameter_file *file, const char *name,
                                 const lk_tensor *array);
lk_status lk_parameter_file_list(const lk_parameter_file *file,
                                 lk_status (*visit)(void *context, const char *name),
                                 void *context);

#endif
