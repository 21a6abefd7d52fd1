#include "dist/train/lint.h"

#include "nn/model/warnings.h"

void lk_lint_job(const lk_trainer *t)
{
    if (t->is_root)
        lk_model_warn(t->job.model, t->listener.notice, t->listener.context);
}
