/* The safetensors format: the length of a header, that header in JSON, and the tensors' bytes. */
#ifndef LK_IO_WEIGHTS_SAFETENSORS_H
#define LK_IO_WEIGHTS_SAFETENSORS_H

#include "core/base/tensor.h"
#include "core/config/tree.h"
#include "io/weights/array_source.h"

typedef struct lk_safetensor {
    const char *name, *type; /* "fc.weight" and "BF16" */
    bool is_readable;        /* F64, F32, F16 or BF16, with no more axes than a shape holds */
    lk_dtype dtype;
    lk_shape shape;
    int64_t elements;
    int64_t begin, end; /* in the bytes after the header */
} lk_safetensor;

typedef struct lk_safetensors {
    lk_region region;
    const char *path;
    int descriptor;
    int64_t data_start;
    lk_safetensor *tensors; /* by name */
    int count;
    bool is_channels_last; /* it was saved so */
    const char *fields;    /* the YAML of their names, or NULL */
} lk_safetensors;

/* Checks the whole header against the file. Close it whatever the outcome. */
lk_status lk_safetensors_open(const char *path, lk_safetensors *file);
void lk_safetensors_close(lk_safetensors *file);

/* NULL unless a readable tensor has that name. */
const lk_safetensor *lk_safetensors_find(const lk_safetensors *file, const char *name);

/* Converts to the array's type, which is f32 or f64, and refuses another shape. */
lk_status lk_safetensors_read(const lk_safetensors *file, const lk_safetensor *stored,
                              const lk_tensor *array);

typedef struct lk_named_array {
    const char *name;
    const lk_parameter *parameter;
} lk_named_array;

/* With `is_channels_last`, the metadata says that features are flattened in Lockstep's order. It
 * also keeps the names of the classes, columns and dimensions of `fields`, a job's data.train. */
lk_status lk_safetensors_save(const char *path, const lk_named_array *arrays, int count,
                              lk_array_source source, bool is_channels_last, const lk_tree *fields);

/* Gives those names in the form of data.train, or NULL if this is no safetensors file with any. */
lk_status lk_safetensors_read_fields(lk_region *region, const char *path, lk_tree **fields);

#endif
