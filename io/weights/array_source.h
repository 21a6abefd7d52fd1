/* Gives an exporter the values of one parameter at a time, so that it need not hold the model. */
#ifndef LK_IO_WEIGHTS_ARRAY_SOURCE_H
#define LK_IO_WEIGHTS_ARRAY_SOURCE_H

#include "io/fs/file.h"
#include "nn/model/model.h"

typedef struct lk_array_source {
    /* The values are on the host, and last until the next call. */
    lk_status (*read)(void *context, const lk_parameter *p, lk_tensor *array);
    void *context;
} lk_array_source;

/* Appends the parameter's bytes to the file. */
static inline lk_status lk_array_source_write(lk_array_source source, const lk_parameter *p,
                                              const lk_atomic_file *file)
{
    lk_tensor array;
    LK_TRY(source.read(source.context, p, &array));
    return lk_atomic_file_write(file, array.data, lk_tensor_bytes(&array));
}

#endif
