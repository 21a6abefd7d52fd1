/* A trainer inside a running program: it is fed from memory, one step at a time.
 *
 * Such a job gives each field of `data.train` the shape of one example, as `{shape: [16]}`, instead
 * of a source. Calls are collective unless they say otherwise. */
#ifndef LOCKSTEP_STEPS_H
#define LOCKSTEP_STEPS_H

#include "lockstep/tensor.h"
#include "lockstep/trainer.h"

LK_BEGIN_API

/* The examples of one field, along the first axis. They may be of any layout, and of any type that
 * is the same on all ranks. */
typedef struct lk_examples {
    const char *field;
    const lk_tensor *values;
} lk_examples;

/* Trains on the examples of all ranks as one batch. A rank gives any number of them, or a `count`
 * of 0. `loss` is optional; if no rank has an example it is NaN, and no step is made. A step that
 * fails changes nothing. */
lk_status lk_trainer_step(lk_trainer *trainer, const lk_examples *batch, int count, double *loss);
int64_t lk_trainer_steps_done(const lk_trainer *trainer);

/* The whole state, as a checkpoint. Resuming allows a job that has changed but for its parameters.
 */
lk_status lk_trainer_save(lk_trainer *trainer, const char *path);
lk_status lk_trainer_resume(lk_trainer *trainer, const char *path);

/* The rest is for any trainer. */

/* Not collective. The output of a layer, or for NULL of the last, as a tensor of `w`. It needs only
 * the fields that the layer depends on. */
lk_tensor *lk_trainer_apply(lk_trainer *trainer, lk_workspace *w, const lk_examples *batch,
                            int count, const char *layer);

/* Not collective. Names are those of a checkpoint, and belong to the trainer; past the last there
 * is NULL. */
const char *lk_trainer_parameter_name(const lk_trainer *trainer, int index);
lk_tensor *lk_trainer_parameter(lk_trainer *trainer, lk_workspace *w,
                                const char *name); /* a copy */

/* All ranks take rank 0's values, which are cast and broadcast. A new run starts from them; one
 * that continues in its folder takes its checkpoint's instead. */
lk_status lk_trainer_set_parameter(lk_trainer *trainer, const char *name, const lk_tensor *values);

LK_END_API
#endif
