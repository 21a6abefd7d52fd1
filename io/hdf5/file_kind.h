/* Inside the library: what a file is, for refusing one in the wrong place. */
#ifndef LK_IO_HDF5_FILE_KIND_H
#define LK_IO_HDF5_FILE_KIND_H

#include "core/base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Whether a file that starts with these bytes is one. */
bool lk_is_safetensors(const char *start, size_t size);

/* The attribute `format` of the HDF5 files that predict and eval write. */
#define LK_RESULTS_FORMAT "lockstep-results"
bool lk_file_has_results(const char *path);

/* For a failure to open `path` as HDF5: if it is a run directory, or a file of text, adds the way
 * out to the message. Returns `status`. */
lk_status lk_suggest_checkpoint(lk_status status, const char *path);
lk_status lk_suggest_import(lk_status status, const char *path);

#endif
