/* Results as netCDF-4. The first takes the form of its target: a variable for each of the target's,
 * with their dimensions, coordinates and units. */
#ifndef LK_IO_RESULTS_NETCDF_FILE_H
#define LK_IO_RESULTS_NETCDF_FILE_H

#include "io/hdf5/row_file.h"
#include "io/results/result_file.h"

typedef struct lk_netcdf_file lk_netcdf_file;

/* Adds all to an empty row file, and gives the number there of the dataset `index`, which the
 * caller fills. It must be freed even on failure, and before the row file is finished. */
lk_status lk_netcdf_file_begin(lk_row_file *rows, const lk_results *results, lk_netcdf_file **file,
                               int *index_dataset);

/* Writes a box of an item, whose first axis counts the examples. */
lk_status lk_netcdf_file_write(lk_netcdf_file *file, int item, const lk_hyperslab *given,
                               const void *values);

/* Makes a dataset with an entry for each example a variable. */
lk_status lk_netcdf_file_attach(lk_netcdf_file *file, const char *name);

/* Accepts NULL. */
void lk_netcdf_file_free(lk_netcdf_file *file);

#endif
