/* Training and predicting from memory
 *
 * Steps, saving and resuming need a job that gives each field of `data.train` the shape of one
 * example instead of a source, as in `{shape: [16]}`. Predicting and the calls on parameters take
 * any trainer. Calls are collective unless they say otherwise. */
#ifndef LOCKSTEP_STEPS_H
#define LOCKSTEP_STEPS_H

#include "lockstep/tensor.h"
#include "lockstep/trainer.h"

LK_BEGIN_API

/* The examples of one field, along the first axis. Any layout is allowed. The type must be the
 * same on all ranks. */
typedef struct lk_examples {
    const char *field;
    const lk_tensor *values;
} lk_examples;

/* A field of the job. The trainer owns the name. */
typedef struct lk_field_info {
    const char *name;
    lk_shape shape;  /* of one example */
    bool is_static;  /* in files, all examples share one value */
    double subtract; /* is taken off values from files, but not off those in `lk_examples` */
} lk_field_info;

/* Returns a field, whose name is NULL if `index` is past the last. Not collective. */
lk_field_info lk_trainer_field(const lk_trainer *trainer, int index);

/* Makes one optimizer step, on the examples of all ranks as one batch. `batch` has `count` fields.
 * A rank may pass any number of examples, or a `count` of 0. If no rank has an example, no step is
 * made and `*loss` is NaN. `loss` may be NULL. A step that fails changes nothing. */
lk_status lk_trainer_step(lk_trainer *trainer, const lk_examples *batch, int count, double *loss);

/* Returns the number of steps so far, including those before a resume. Not collective. */
int64_t lk_trainer_steps_done(const lk_trainer *trainer);

/* Writes the whole training state to a checkpoint. */
lk_status lk_trainer_save(lk_trainer *trainer, const char *path);

/* Loads the whole training state from a checkpoint. The job may have changed, as long as it has the
 * same parameters. */
lk_status lk_trainer_resume(lk_trainer *trainer, const char *path);

/* Predicts. Returns the output of `layer` as a tensor of `w`, or NULL on failure. A `layer` of NULL
 * means the last one. `batch` needs only the fields that the layer depends on.
 *
 * Not collective, unless the parameters are sharded. Then all ranks name the same layer, and give
 * the same fields, each with any number of examples. */
lk_tensor *lk_trainer_apply(lk_trainer *trainer, lk_workspace *w, const lk_examples *batch,
                            int count, const char *layer);

/* Returns a parameter's name as checkpoints have it, or NULL if `index` is past the last. The
 * trainer owns the string. Not collective. */
const char *lk_trainer_parameter_name(const lk_trainer *trainer, int index);

/* Returns a copy of a parameter as a tensor of `w`, or NULL on failure. Not collective, unless the
 * parameters are sharded. */
lk_tensor *lk_trainer_parameter(lk_trainer *trainer, lk_workspace *w, const char *name);

/* Sets a parameter on all ranks to rank 0's `values`, cast to its type and broadcast to its shape.
 * A new run starts from these values. A run that continues loads its checkpoint's instead. */
lk_status lk_trainer_set_parameter(lk_trainer *trainer, const char *name, const lk_tensor *values);

LK_END_API
#endif
