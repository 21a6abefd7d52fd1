#include "dist/doubts.h"

#include "nn/doubts.h"

void lk_tell_doubts(const lk_trainer *t)
{
    if (t->is_root)
        lk_model_tell_doubts(t->job.model, t->listener.notice, t->listener.context);
}
