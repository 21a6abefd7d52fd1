/* The coordinates of a netCDF file's examples. They are mostly times: that of each result, or for a
 * forecast of several steps, that of its last input, each step's lead and the `valid_time`. */
#ifndef LK_IO_RESULTS_NETCDF_TIMES_H
#define LK_IO_RESULTS_NETCDF_TIMES_H

#include "io/results/netcdf_dimensions.h"
#include "io/results/result_file.h"

/* Adds the dimension of the examples, and that of the `steps` if there are several. */
lk_status lk_netcdf_add_times(lk_netcdf *nc, const lk_results *results, int64_t steps,
                              const lk_netcdf_dimension **examples,
                              const lk_netcdf_dimension **step);

#endif
