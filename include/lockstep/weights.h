/* Loading and exporting weights
 *
 * Parameters have PyTorch's names and layouts. These calls are collective, and take any trainer.
 * Only rank 0 opens the file. */
#ifndef LOCKSTEP_WEIGHTS_H
#define LOCKSTEP_WEIGHTS_H

#include "lockstep/trainer.h"

LK_BEGIN_API

/* Loads parameters by name from safetensors or the index of their shards, a checkpoint or any HDF5
 * file with `/parameters`, as `--init` does. Layers with `reinit` keep their parameters. If
 * `partial` is set, so do layers that the file lacks. A file with trained tensors that the model
 * does not use is refused. The step and the optimizer's state are kept. A failure changes nothing.
 */
lk_status lk_trainer_load_parameters(lk_trainer *trainer, const char *path, bool partial);

/* Like `lk_trainer_load_parameters`, but the file may have the extra tensors that `unused` names,
 * as with `--init-unused`. */
lk_status lk_trainer_load_parameter_subset(lk_trainer *trainer, const char *path, bool partial,
                                           lk_names unused);

/* Writes a safetensors file for `load_state_dict` of the equivalent PyTorch module. It is F64 for
 * an f64 job, and F32 otherwise. A weight tied by `share: other.weight` appears under both names.
 */
lk_status lk_trainer_export_safetensors(lk_trainer *trainer, const char *path);

/* The same from a checkpoint, which is read one parameter at a time. So the model need not fit in
 * memory. Of `resources`, which may be NULL, only the listener is used. */
lk_status lk_checkpoint_export_safetensors(lk_world *world, const lk_resources *resources,
                                           const char *checkpoint, const char *path);

LK_END_API
#endif
