#include "dist/train/lint.h"

#include "nn/model/warnings.h"

void lk_tell_doubts(const lk_trainer *t)
{
    if (t->is_root)
        lk_model_tell_doubts(t->job.model, t->listener.notice, t->listener.context);
}
