#include "io/describe.h"

#include "io/hdf5.h"

#include <stdio.h>

void lk_io_describe(lk_line_sink *sink, void *context)
{
    static const struct {
        H5Z_filter_t id;
        const char *name;
    } filters[] = {
        {H5Z_FILTER_DEFLATE, "gzip"},
        {H5Z_FILTER_SHUFFLE, "shuffle"},
        {H5Z_FILTER_FLETCHER32, "fletcher32"},
        {H5Z_FILTER_SZIP, "szip"},
        {H5Z_FILTER_NBIT, "nbit"},
        {H5Z_FILTER_SCALEOFFSET, "scale-offset"},
        {32000, "lzf"},
        {32001, "blosc"},
        {32004, "lz4"},
        {32015, "zstd"},
    };
    unsigned major = 0, minor = 0, release = 0;
    lk_text version;
    lk_hdf5_close(lk_hdf5_access());
    H5get_libversion(&major, &minor, &release);
    snprintf(version.text, sizeof version.text, "%u.%u.%u", major, minor, release);
    sink(context, "HDF5", version.text);

    lk_guess available = {.word = ""};
    for (int i = 0; i < LK_COUNT(filters); i++)
        if (H5Zfilter_avail(filters[i].id) > 0)
            lk_guess_offer(&available, filters[i].name);
    sink(context, "HDF5 filters", available.all.text);
}
