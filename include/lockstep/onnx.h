/* ONNX export */
#ifndef LOCKSTEP_ONNX_H
#define LOCKSTEP_ONNX_H

#include "lockstep/trainer.h"

LK_BEGIN_API

/* Writes an ONNX model that computes what `lk_trainer_predict` does, for any batch size. Registered
 * layers are exported too. The inputs are the fields that the model needs. The outputs are `output`
 * and each of `layers`. Beyond 2 GiB, the parameters go into a second file, named `path` + ".data".
 *
 * Collective, for any trainer. Only rank 0 writes the files. */
lk_status lk_trainer_export_onnx(lk_trainer *trainer, const char *const *layers, int layer_count,
                                 const char *path);

/* The same from a checkpoint, as `lk_checkpoint_export_safetensors` reads it. Collective. */
lk_status lk_checkpoint_export_onnx(lk_world *world, const char *checkpoint,
                                    const char *const *layers, int layer_count, const char *path);

LK_END_API
#endif
