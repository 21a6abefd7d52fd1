/* What training changes: parameters, gradients, moments and progress. It knows no file. */
#ifndef LK_DIST_TRAIN_TRAIN_STATE_H
#define LK_DIST_TRAIN_TRAIN_STATE_H

#include "dist/runtime/runtime.h"
#include "io/run/checkpoint.h"
#include "nn/train/graphs.h"

enum { LK_STAGING_BYTES = 1 << 20 };

typedef struct lk_train_state {
    const lk_runtime *runtime;
    const lk_model *model;
    lk_region region;
    lk_buffer_layout layout;
    lk_train_buffers buffers; /* on the device */
    bool shares_gradients;    /* they lie in the MPI queue's shared memory */
    char *staging;            /* on the host, for values on their way to or from rank 0 */
    lk_progress progress;

    /* What L-BFGS need not compute again, until the state is loaded anew. */
    bool has_gradient; /* of the next step */
    int64_t multiplied_pairs;

    bool has_values;  /* the device holds parameters */
    bool is_edited;   /* the calling program has set some */
    bool *needs_init; /* for each parameter: no file and no program has given it a value */
} lk_train_state;

/* Lays the model out, and allocates the small buffers. It must be freed even on failure. */
lk_status lk_state_create(lk_train_state *state, const lk_runtime *runtime, const lk_model *model,
                          lk_placement placement);

/* Accepts a state of zeros. */
void lk_state_free(lk_train_state *state);

/* Only the parameters. */
lk_status lk_state_allocate_for_inference(lk_train_state *state);

/* Fails if the buffers for training, or for inference, exceed the node's memory or the GPU's. */
lk_status lk_state_check_fit(const lk_train_state *state, bool trains);

/* What of those buffers the ranks of a node keep in shared memory. */
lk_window_size lk_shared_bytes_of(const lk_buffer_layout *layout);

/* Once the runtime is connected. */
lk_status lk_state_allocate_for_training(lk_train_state *state);

void lk_state_set_needs_init(lk_train_state *state, bool needs_init);

/* Fails while a `standardize` lacks its statistics: any, or one that is `needed` if that is set. */
lk_status lk_state_check_statistics(const lk_train_state *state, const bool *needed);

/* Before work that is collective only with sharded parameters. */
static inline lk_status lk_state_agree_if_sharded(const lk_train_state *state, lk_status status)
{
    return state->layout.shards_parameters ? lk_world_agree(state->runtime->world, status) : status;
}

static inline int64_t lk_state_parameter_bytes(const lk_train_state *state)
{
    return lk_layout_bytes(&state->layout, state->layout.parameters_size);
}

#endif
