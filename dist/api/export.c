/* Exports to safetensors and ONNX, on rank 0. */
#include "lockstep/onnx.h"
#include "lockstep/weights.h"

#include "dist/api/trainer.h"
#include "dist/train/state_transfer.h"
#include "io/fs/file.h"
#include "io/hdf5/file_kind.h"
#include "io/onnx/export.h"
#include "io/run/checkpoint_job.h"
#include "io/weights/safetensors.h"
#include "nn/model/feature_order.h"
#include "nn/model/layer.h"
#include "nn/model/pytorch.h"

#include <stdlib.h>

typedef struct exporting {
    const char *path;
    const char *const *layers;
    int layer_count;
    bool is_onnx;

    const lk_runtime *runtime;
    const lk_job *job;
    lk_train_state *state; /* the values come from this, or else from the checkpoint */
    lk_checkpoint *checkpoint;

    lk_region region;
    lk_outputs outputs;                 /* of an ONNX model */
    const lk_permutation *permutations; /* optional: into PyTorch's order of features */
    lk_buffer values;                   /* of one parameter */
} exporting;

static lk_status read_parameter(void *context, const lk_parameter *p, lk_tensor *array)
{
    exporting *e = context;
    bool is_averaged = e->job->model->ema && p->role == LK_TRAINED;
    *array = (lk_tensor){.dtype = p->dtype, .shape = p->shape};
    LK_TRY(lk_buffer_reserve(&e->values, lk_imax(lk_tensor_bytes(array), 1)));
    array->data = e->values.bytes;
    if (e->state) /* in which, for inference, the average is the value */
        LK_TRY(lk_state_get(
            e->state, is_averaged && e->state->buffers.average ? LK_STATE_AVERAGE : LK_STATE_VALUE,
            p, array->data));
    else
        LK_TRY(lk_checkpoint_read(e->checkpoint, is_averaged ? "ema" : NULL, p->name, array));
    return e->permutations ? lk_permute_parameter(&e->permutations[p - e->job->model->parameters],
                                                  LK_TO_PYTORCH, array)
                           : LK_OK;
}

static lk_status spare_checkpoint(const exporting *e, const char *file)
{
    return e->job->checkpoint_path && lk_same_file(file, e->job->checkpoint_path)
               ? lk_fail(LK_INVALID, "%s would replace the checkpoint; choose another file",
                         e->path)
               : LK_OK;
}

/* All parameters are converted or none, so that one sentence tells what the module must do. */
static lk_status choose_feature_order(exporting *e)
{
    lk_model *model = e->job->model;
    lk_feature_order order;
    LK_TRY(lk_model_find_feature_order(model, &e->region, &order));
    const lk_layer *layer = order.ambiguous;
    bool is_converted = true;
    for (const lk_layer *later = layer; later && later < model->layers + model->layer_count;
         later++)
        is_converted &= later->parameter_count == 0;
    if (is_converted)
        e->permutations = order.permutations;
    else
        lk_warn(e->runtime,
                "the job does not tell which order PyTorch has at layer '%s' (%s), so the file "
                "keeps the channels last: the module must have them there wherever it flattens "
                "or reshapes, as after permute(0, 2, 3, 1)",
                layer->name, layer->type->kind.name);
    return LK_OK;
}

static lk_status write_safetensors(exporting *e)
{
    const lk_model *model = e->job->model;
    lk_parameter_use *uses = NULL;
    int use_count = 0, count = 0;
    LK_TRY(choose_feature_order(e));
    LK_TRY(lk_model_list_uses(model, &e->region, &uses, &use_count));
    lk_named_array *arrays = lk_region_alloc(&e->region, use_count, sizeof *arrays);
    if (!arrays)
        return LK_NO_MEMORY;
    LK_EACH (use, uses, use_count)
        if (use->in_state_dict)
            arrays[count++] = (lk_named_array){use->name, use->parameter};
    return lk_safetensors_save(e->path, arrays, count, (lk_array_source){read_parameter, e},
                               !e->permutations, lk_job_split(e->job, "train"));
}

static lk_status write_onnx(exporting *e)
{
    lk_path data;
    LK_TRY(lk_path_format(&data, "%s" LK_ONNX_DATA_SUFFIX, e->path));
    LK_TRY(spare_checkpoint(e, data.text));
    return lk_onnx_export(e->job->model, (lk_array_source){read_parameter, e}, &e->outputs,
                          lk_tree_get(e->job->tree, "data"), e->path);
}

static lk_status write_file(exporting *e)
{
    if (!e->path || e->layer_count < 0 || (e->layer_count && !e->layers))
        return lk_fail(LK_INVALID, "an argument is NULL, or a count is negative");
    if (e->is_onnx)
        LK_TRY(lk_model_choose_outputs(e->job->model, e->layers, e->layer_count, &e->region,
                                       &e->outputs));
    if (e->state && e->job->is_embedded)
        LK_TRY(lk_state_check_statistics(e->state, e->outputs.needed));
    LK_TRY(spare_checkpoint(e, e->path));
    return e->is_onnx ? write_onnx(e) : write_safetensors(e);
}

static lk_status write_and_free(exporting e)
{
    lk_status status = write_file(&e);
    lk_region_free(&e.region);
    free(e.values.bytes);
    return status;
}

static lk_status export_trainer(lk_trainer *trainer, exporting e)
{
    LK_TRY(LK_REQUIRE(trainer));
    LK_TRY(lk_trainer_check_unchanged(trainer, true));
    e.runtime = &trainer->runtime;
    e.job = &trainer->job;
    e.state = &trainer->state;
    return lk_state_serve(e.state, e.runtime->is_root ? write_and_free(e) : LK_OK);
}

static lk_status export_on_root(const char *checkpoint, exporting e)
{
    lk_scoped_checkpoint *file = NULL;
    __attribute__((cleanup(lk_job_free))) lk_job job = {0};
    e.job = &job;
    LK_TRY(LK_REQUIRE(checkpoint));
    LK_TRY(lk_suggest_checkpoint(lk_checkpoint_open(checkpoint, &file), checkpoint));
    LK_TRY(lk_job_from_checkpoint(file, checkpoint, (lk_names){0}, &job, &(lk_progress){0}));
    e.checkpoint = file;
    return write_and_free(e);
}

static lk_status export_checkpoint(lk_world *world, const lk_resources *resources,
                                   const char *checkpoint, exporting e)
{
    LK_TRY(LK_REQUIRE(world));
    lk_runtime runtime = lk_runtime_of(world, resources);
    e.runtime = &runtime;
    return lk_world_agree(world, runtime.is_root ? export_on_root(checkpoint, e) : LK_OK);
}

lk_status lk_trainer_export_safetensors(lk_trainer *trainer, const char *path)
{
    return export_trainer(trainer, (exporting){.path = path});
}

lk_status lk_trainer_export_onnx(lk_trainer *trainer, const char *const *layers, int layer_count,
                                 const char *path)
{
    return export_trainer(trainer, (exporting){path, layers, layer_count, .is_onnx = true});
}

lk_status lk_checkpoint_export_safetensors(lk_world *world, const lk_resources *resources,
                                           const char *checkpoint, const char *path)
{
    return export_checkpoint(world, resources, checkpoint, (exporting){.path = path});
}

lk_status lk_checkpoint_export_onnx(lk_world *world, const char *checkpoint,
                                    const char *const *layers, int layer_count, const char *path)
{
    return export_checkpoint(world, NULL, checkpoint,
                             (exporting){path, layers, layer_count, .is_onnx = true});
}
