/* `lockstep summary`. */
#include "launch/data.h"
#include "launch/session.h"

lk_status summary(session *s)
{
    return lk_world_agree(s->world, s->is_root ? summarize_data(&s->args) : LK_OK);
}
