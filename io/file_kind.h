/* Inside the library: what a file is, for refusing one in the wrong place. */
#ifndef LK_IO_FILE_KIND_H
#define LK_IO_FILE_KIND_H

#include "core/error.h"

#include <stdbool.h>

/* Whether it is HDF5, and its attribute `format` says this. */
bool lk_file_has_format(const char *path, const char *format);

/* For a failure to open `path` as HDF5: if it is a run's folder, or a file of text, adds the way
 * out to the message. Returns `status`. */
lk_status lk_suggest_checkpoint(lk_status status, const char *path);
lk_status lk_suggest_import(lk_status status, const char *path);

#endif
