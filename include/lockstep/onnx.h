/* A trained model for programs that run ONNX. */
#ifndef LOCKSTEP_ONNX_H
#define LOCKSTEP_ONNX_H

#include "lockstep/trainer.h"

LK_BEGIN_API

/* Writes a model that computes what lk_trainer_predict does, for a batch of any size, with your own
 * layers too. Its inputs are the fields that it needs, and its outputs are `output` and each of
 * `layers`. Beyond 2 GiB the parameters go into a second file, whose name is `path` and ".data".
 *
 * The call is collective and takes any trainer. Only rank 0 touches the files. */
lk_status lk_trainer_export_onnx(lk_trainer *trainer, const char *const *layers, int layer_count,
                                 const char *path);

LK_END_API
#endif
