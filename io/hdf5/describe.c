#include "io/hdf5/describe.h"

#include "io/hdf5/filters.h"
#include "io/hdf5/hdf5.h"

void lk_io_describe(lk_line_sink *sink, void *context)
{
    unsigned major = 0, minor = 0, release = 0;
    lk_hdf5_close(lk_hdf5_access());
    H5get_libversion(&major, &minor, &release);
    sink(context, "HDF5",
         lk_text_format(
             "%u.%u.%u, %s", major, minor, release,
             lk_hdf5_is_threadsafe()
                 ? "thread-safe"
                 : "not thread-safe: a rank decodes on one thread, and cannot prefetch chunks")
             .text);
    sink(context, "HDF5 filters", lk_filters_available().text);
}
