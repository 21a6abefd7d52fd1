/* Parameters from other programs, and for them, under PyTorch's names and in its layouts.
 *
 * These calls are collective and take any trainer. Only rank 0 touches the file. */
#ifndef LOCKSTEP_WEIGHTS_H
#define LOCKSTEP_WEIGHTS_H

#include "lockstep/trainer.h"

LK_BEGIN_API

/* Takes parameters by name from safetensors, a checkpoint or any HDF5 file with /parameters, as
 * lk_run_options.init does. Layers with `reinit` keep theirs and, if `partial`, so do those that
 * the file lacks. The step and the optimizer's state stay, and a failure changes nothing. */
lk_status lk_trainer_load_parameters(lk_trainer *trainer, const char *path, bool partial);

/* The call above refuses a file with trained tensors that the model does not use. This one allows
 * those that `unused` names, as lk_run_options.init_unused does. */
lk_status lk_trainer_load_parameter_subset(lk_trainer *trainer, const char *path, bool partial,
                                           lk_names unused);

/* Writes what the equivalent PyTorch module's load_state_dict takes: F64 for an f64 job and
 * otherwise F32, with a weight that is tied by `share: other.weight` under both its names. */
lk_status lk_trainer_export_safetensors(lk_trainer *trainer, const char *path);

LK_END_API
#endif
