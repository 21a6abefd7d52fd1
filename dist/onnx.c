/* Exports to ONNX, on rank 0. */
#include "lockstep/onnx.h"

#include "dist/given.h"
#include "io/file.h"
#include "io/onnx/export.h"

static lk_status export_to(const lk_trainer *t, const lk_outputs *outputs, lk_region *region,
                           const char *path)
{
    const lk_model *model = t->job.model;
    lk_path data;
    LK_TRY(lk_path_format(&data, "%s" LK_ONNX_DATA_SUFFIX, path));
    if (t->checkpoint_path &&
        (lk_same_file(path, t->checkpoint_path) || lk_same_file(data.text, t->checkpoint_path)))
        return lk_fail(LK_INVALID, "%s would replace the checkpoint; choose another file", path);
    int64_t bytes = model->parameters_size * lk_dtypes[model->dtype].size;
    char *parameters = lk_region_alloc(region, bytes, 1);
    if (!parameters)
        return LK_NO_MEMORY;
    LK_TRY(lk_device_download(t->device, parameters, t->memory.parameters, bytes));
    return lk_onnx_export(model, parameters, outputs, path);
}

lk_status lk_trainer_export_onnx(lk_trainer *trainer, const char *const *layers, int layer_count,
                                 const char *path)
{
    LK_TRY(LK_GIVEN(trainer));
    lk_region region = {0};
    lk_outputs outputs = {0};
    lk_status status =
        lk_check_ready(trainer, path && layer_count >= 0 && (layers || !layer_count));
    if (status == LK_OK)
        status =
            lk_model_choose_outputs(trainer->job.model, layers, layer_count, &region, &outputs);
    if (status == LK_OK && trainer->job.is_fed)
        status = lk_check_measured(trainer, outputs.needed);
    if (status == LK_OK && trainer->is_root)
        status = export_to(trainer, &outputs, &region, path);
    lk_region_free(&region);
    return lk_world_agree(trainer->world, status);
}
