/* `lockstep report`. */
#include "lockstep/report.h"

#include "launch/session.h"

lk_status report(session *s)
{
    const words *folders = &s->args.operands;
    lk_report_options options = {{folders->items, folders->count}, flag_value(&s->args, OUTPUT)};
    return lk_write_report(s->world, &s->resources, &options);
}
