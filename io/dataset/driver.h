/* A read-only file driver for HDF5, which reads through data_file.h. The targets of external links
 * and the sources of virtual datasets inherit it. */
#ifndef LK_IO_DATASET_DRIVER_H
#define LK_IO_DATASET_DRIVER_H

#include "io/hdf5/hdf5.h"

/* As lk_hdf5_open, with this driver. */
lk_status lk_hdf5_open_data(const char *path, hid_t *file);

#endif
