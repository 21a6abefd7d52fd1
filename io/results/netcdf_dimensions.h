/* The dimensions of a netCDF-4 file that is being written, which are HDF5's dimension scales, and
 * the coordinates that they take from the data. */
#ifndef LK_IO_RESULTS_NETCDF_DIMENSIONS_H
#define LK_IO_RESULTS_NETCDF_DIMENSIONS_H

#include "io/dataset/dimensions.h"
#include "io/dataset/split.h"
#include "io/hdf5/row_file.h"

/* An axis of an array in the data, whose entries from `first` on a dimension has. */
typedef struct lk_data_axis {
    const lk_shard *leaf; /* NULL if there is none */
    int axis;
    int64_t first;
} lk_data_axis;

typedef struct lk_netcdf_dimension {
    const char *name;
    int64_t size;
    hid_t scale;
    lk_data_axis origin;
    struct lk_netcdf_dimension *next;
} lk_netcdf_dimension;

typedef struct lk_netcdf {
    lk_row_file *file;
    lk_region region;
    lk_netcdf_dimension *dimensions;
    const char *coordinates; /* the names of the auxiliary ones, each after a space */
} lk_netcdf;

/* Closes the scales too. */
void lk_netcdf_free(lk_netcdf *nc);

/* Finds it, or adds it with the coordinates of its `origin`, if that has any. */
lk_status lk_netcdf_dimension_of(lk_netcdf *nc, const char *name, int64_t size, lk_data_axis origin,
                                 const lk_netcdf_dimension **dimension);

/* Makes a dataset that has been written the coordinates of a new dimension of its name. */
lk_status lk_netcdf_adopt(lk_netcdf *nc, const char *name, const lk_netcdf_dimension **dimension);

/* Adds a variable to the row file, and gives its number there. */
lk_status lk_netcdf_add_variable(lk_netcdf *nc, const char *name, lk_dtype dtype,
                                 const lk_netcdf_dimension *const *dimensions, int rank,
                                 int *dataset);

/* Gives a dataset that exists its dimensions. */
lk_status lk_netcdf_attach(const lk_netcdf *nc, const char *name,
                           const lk_netcdf_dimension *const *dimensions, int rank);

/* Lists a variable among the `coordinates`. */
lk_status lk_netcdf_note_coordinate(lk_netcdf *nc, const char *name);

/* Copies a variable, such as the latitudes of a curvilinear grid, unless it has a dimension that
 * was not taken from the data. */
lk_status lk_netcdf_copy_variable(lk_netcdf *nc, hid_t variable, const char *name, bool *is_copied);

/* Copies a variable beside a source's arrays that has a value for each of their rows, or for each
 * shard, as one along the `examples`. It leaves out any other. */
lk_status lk_netcdf_copy_by_example(lk_netcdf *nc, const lk_data_split *split,
                                    const lk_source *source, const char *name,
                                    const lk_netcdf_dimension *examples, bool *is_copied);

/* Text as netCDF writes it. Nothing is written for NULL or "". */
lk_status lk_netcdf_set_text(hid_t object, const char *name, const char *text);

#endif
