/* The files that single tensors are kept in. What is written is dense; failures only set a message.
 */
#ifndef LK_IO_TENSORS_FORMATS_H
#define LK_IO_TENSORS_FORMATS_H

#include "core/eager/eager.h"

lk_status lk_npy_write(FILE *file, const void *tensor);
lk_status lk_npy_load(lk_workspace *w, const char *path, lk_tensor **x);

lk_status lk_json_write(FILE *file, const void *tensor);
lk_status lk_json_load(lk_workspace *w, const char *path, lk_tensor **x);

/* As in JSON, with all digits. */
void lk_print_element(const lk_tensor *x, int64_t index, FILE *file);

lk_status lk_hdf5_save(const lk_tensor *x, const char *path, const char *dataset);
lk_status lk_hdf5_load(lk_workspace *w, const char *path, const char *name, lk_tensor **x);

#endif
