/* Refuses jobs that could run, but hardly as their author meant. The checks that need shapes are in
 * the layers, losses and metrics, under lk_forward_lints. */
#ifndef LK_NN_BUILDER_LINT_H
#define LK_NN_BUILDER_LINT_H

#include "core/base/warning.h"
#include "nn/model/model.h"

/* Refuses keys without effect, and a target that is an input by default. */
lk_status lk_model_lint(const lk_model *model);

/* Fails if the model cannot train on batches of at most so many examples. */
lk_status lk_model_lint_batch(const lk_model *model, int64_t examples);

/* Warns of what is allowed, but will hardly be meant. `warn` may be NULL. */
void lk_model_warn(const lk_model *model, void (*warn)(void *context, const char *text),
                   void *context);

/* Whether a layer, a loss or a metric reads an output. */
bool lk_model_reads(const lk_model *model, lk_output_id id);

#endif
