#include "launch/session.h"

lk_status report(session *s)
{
    (void)s;
    return LK_FAILED; /* TODO: not written yet */
}
