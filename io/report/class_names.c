#include "io/report/class_names.h"

#include "io/source.h"
#include "io/table.h"

/* A table that came from CSV has names for each of its columns of labels. */
static lk_words read_names(lk_region *region, hid_t dataset, const lk_shard *shard)
{
    lk_words columns = lk_hdf5_read_words(region, dataset, "columns");
    int64_t column = shard->picks ? shard->picks[0] : shard->first_column;
    if (column >= columns.count)
        return lk_hdf5_read_words(region, dataset, "classes");
    if (shard->shape.rank > 1 && shard->shape.dims[shard->shape.rank - 1] > 1)
        return (lk_words){0};
    const char *attribute = lk_region_format(region, "classes of %s", columns.items[column]);
    return attribute ? lk_hdf5_read_words(region, dataset, attribute) : (lk_words){0};
}

lk_names lk_read_class_names(lk_region *region, lk_tree *spec)
{
    lk_source source;
    lk_words names = {0};
    hid_t file = H5I_INVALID_HID, dataset = H5I_INVALID_HID;
    if (lk_source_open(region, spec, NULL, 0, &source) == LK_OK && source.table->subtract == 0) {
        const lk_array *array = &source.table->shards->array;
        if (lk_hdf5_open(array->file, &file) == LK_OK &&
            lk_hdf5_open_dataset(file, array->file, array->path, &dataset) == LK_OK)
            names = read_names(region, dataset, source.table->shards);
    }
    lk_hdf5_close(dataset);
    lk_hdf5_close(file);
    lk_source_close(&source);
    return (lk_names){names.items, (int)names.count};
}
