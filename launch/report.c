/* `lockstep report`. */
#include "lockstep/report.h"

#include "launch/session.h"

lk_status report(session *s)
{
    lk_report_options options = {s->args.operands, flag_value(&s->args, OUTPUT)};
    return lk_write_report(s->world, &s->resources, &options);
}
