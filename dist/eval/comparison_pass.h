/* A pass whose two f64 columns are a loss's prediction and its truth: quantities in the target's
 * units, or classes. The truth is NaN where the loss leaves it out. */
#ifndef LK_DIST_EVAL_COMPARISON_PASS_H
#define LK_DIST_EVAL_COMPARISON_PASS_H

#include "dist/eval/pass.h"
#include "nn/model/layer.h"

typedef struct lk_comparison_pass {
    lk_pass pass;
    lk_criterion operands;        /* the loss's, but in the units of the data */
    lk_encoding encoding;         /* of that input */
    const lk_layer *standardized; /* the target's `standardize`, if no layer undoes it */

    /* Known once it is open. */
    lk_shape shape;
    int64_t class_count;
    bool has_steps, has_channels; /* see lk_head */
} lk_comparison_pass;

/* Chooses the operands, which the loader must then bring. `region` must outlive the pass. */
lk_status lk_comparison_pass_for(lk_comparison_pass *p, lk_region *region, const lk_model *model,
                                 const lk_criterion *loss);

/* The loader's batches have one example. End the pass even on failure. */
lk_status lk_comparison_pass_open(lk_comparison_pass *p, const lk_train_state *state,
                                  lk_loader *loader);

#endif
