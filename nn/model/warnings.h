/* What a model allows, but its author will hardly have meant. */
#ifndef LK_NN_MODEL_WARNINGS_H
#define LK_NN_MODEL_WARNINGS_H

#include "core/base/warning.h"
#include "nn/model/model.h"

/* `warn` may be NULL. */
void lk_model_warn(const lk_model *model, void (*warn)(void *context, const char *text),
                   void *context);

#endif
