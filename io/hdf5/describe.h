#ifndef LK_IO_HDF5_DESCRIBE_H
#define LK_IO_HDF5_DESCRIBE_H

#include "core/base/text.h"

/* HDF5's version, and the filters that it can decode. */
void lk_io_describe(lk_line_sink *sink, void *context);

#endif
