#include "dist/data/loader.h"

#include "dist/data/cache.h"

#include <stdlib.h>

lk_status lk_loader_create(const lk_runtime *runtime, lk_loader_kind kind, lk_batch_format format,
                           lk_loader **loader)
{
    lk_loader *l = *loader = lk_alloc(1, sizeof *l);
    if (!l)
        return LK_NO_MEMORY;
    *l = (lk_loader){runtime, kind, .format = format};
    l->values = lk_region_alloc(&l->region, format.field_count, sizeof *l->values);
    l->fields = lk_region_alloc(&l->region, format.field_count, sizeof *l->fields);
    l->data.sources = lk_region_alloc(&l->region, format.field_count, sizeof *l->data.sources);
    if (!l->values || !l->fields || !l->data.sources)
        return LK_NO_MEMORY;
    l->data.count = format.field_count;
    return LK_OK;
}

void lk_loader_close(lk_loader *l)
{
    if (!l)
        return;
    lk_prefetcher_stop(l->prefetcher);
    for (int i = 0; i < l->reader_count; i++)
        lk_reader_free(&l->readers[i]);
    for (int f = 0; f < l->data.count; f++) {
        lk_source_close(&l->data.sources[f]);
        if (l->fields[f].data)
            lk_device_release(l->runtime->device, l->fields[f].data);
    }
    lk_source_close(&l->target);
    if (l->budget)
        l->budget->used_bytes -= l->cached_bytes;
    lk_region_free(&l->region);
    free(l);
}

lk_local_batch lk_loader_local_batch(const lk_loader *l, int64_t examples, int rank)
{
    return lk_local_batch_of(examples, l->format.micro_batch_size, rank, l->runtime->ranks);
}

int64_t lk_loader_example_bytes(const lk_loader *l, int field)
{
    return lk_shape_size(&l->format.fields[field].shape) * lk_dtypes[l->fields[field].dtype].size;
}

const char *lk_loader_example(const lk_loader *l, int field, int64_t row)
{
    const lk_field_values *values = &l->values[field];
    return values->data + (values->is_constant ? 0 : row * lk_loader_example_bytes(l, field));
}

lk_status lk_loader_upload(lk_loader *l, int64_t micro_batch)
{
    lk_device *device = l->runtime->device;
    int64_t rows = lk_micro_batch_rows(&l->batch, micro_batch);
    if (micro_batch == l->uploaded || rows == 0)
        return LK_OK;
    for (int f = 0; f < l->format.field_count; f++) {
        if (!l->values[f].is_present || l->values[f].is_constant)
            continue;
        int64_t bytes = lk_loader_example_bytes(l, f);
        const char *from = l->values[f].data + micro_batch * l->batch.micro_batch_size * bytes;
        if (l->values[f].is_on_gpu)
            LK_TRY(device->backend->copy(device, l->fields[f].data, from, rows * bytes));
        else
            LK_TRY(lk_device_upload(device, l->fields[f].data, from, rows * bytes));
    }
    l->uploaded = micro_batch;
    return LK_OK;
}
