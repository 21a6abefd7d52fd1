#include "dist/doubts.h"

#include "io/doubts.h"
#include "nn/doubts.h"

void lk_tell_doubts(const lk_trainer *t)
{
    if (!t->is_root)
        return;
    if (t->train)
        lk_split_tell_doubts(&t->train->data, t->listener.notice, t->listener.context);
    if (t->validation && t->validation->split->kind == LK_TREE_MAP) /* a fraction is of `train` */
        lk_split_tell_doubts(&t->validation->data, t->listener.notice, t->listener.context);
    lk_model_tell_doubts(t->job.model, t->listener.notice, t->listener.context);
}
