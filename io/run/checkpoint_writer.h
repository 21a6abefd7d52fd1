/* Writes a checkpoint one array at a time. HDF5 only lays the file out, in memory, so it never
 * meets a full disk. The arrays' bytes go straight to their places in the file. */
#ifndef LK_IO_RUN_CHECKPOINT_WRITER_H
#define LK_IO_RUN_CHECKPOINT_WRITER_H

#include "io/run/checkpoint.h"

typedef struct lk_checkpoint_writer lk_checkpoint_writer;

typedef struct lk_checkpoint_size {
    int64_t arrays, name_bytes, bytes; /* of all arrays; it need not be exact */
    int64_t deferred_bytes;            /* so many may wait in memory until the file is finished */
} lk_checkpoint_size;

/* Call lk_checkpoint_finish whatever the outcome. */
lk_status lk_checkpoint_begin(const char *path, const lk_header *header, lk_checkpoint_size size,
                              lk_checkpoint_writer **writer);
lk_status lk_checkpoint_write_shape(lk_checkpoint_writer *writer, const lk_field *field);

/* As /GROUP/NAME. It frees the array's data, even on failure. */
lk_status lk_checkpoint_write(lk_checkpoint_writer *writer, const char *group, const char *name,
                              const lk_tensor *array);

/* After the last array. HDF5 is not called again, so any thread may then finish the file. */
lk_status lk_checkpoint_seal(lk_checkpoint_writer *writer);

/* Publishes the sealed file if `status` is LK_OK, and otherwise removes it. Frees the writer, which
 * may be NULL after a failure. */
lk_status lk_checkpoint_finish(lk_checkpoint_writer *writer, lk_status status);

#endif
