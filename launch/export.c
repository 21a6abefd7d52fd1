#include "launch/session.h"

lk_status export_model(session *s)
{
    (void)s;
    return LK_FAILED; /* TODO: not written yet */
}
