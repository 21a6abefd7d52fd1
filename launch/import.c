/* `lockstep import`. */
#include "launch/session.h"

lk_status import_data(session *s)
{
    const arguments *args = &s->args;
    lk_status status = lk_import(&(lk_import_options){
        .format = args->operands.items[0],
        .sources = {args->operands.items + 1, args->operands.count - 1},
        .to = flag_value(args, TO),
        .replace = flag_value(args, REPLACE),
        .columns = args->flags[COLUMN],
        .skips = args->flags[SKIP],
        .id = flag_value(args, ID),
        .labels = args->flags[LABEL],
        .encoding = flag_value(args, ENCODING),
        .delimiter = flag_value(args, DELIMITER),
        .decimal = flag_value(args, DECIMAL),
        .header = flag_value(args, HEADER),
        .fills = args->flags[FILL],
        .drop_missing = flag_value(args, DROP_MISSING),
        .missing = args->flags[MISSING],
        .not_missing = args->flags[NOT_MISSING],
        .totals = flag_value(args, TOTALS),
        .size = flag_value(args, SIZE),
        .channels = (int)flag_number(args, CHANNELS),
        .depth = (int)flag_number(args, DEPTH),
        .background = flag_value(args, BACKGROUND),
        .excludes = args->flags[EXCLUDE],
        .progress = terminal_progress,
        .notice = terminal_warn,
        .context = &s->term,
        .inform = s->term.quiet ? NULL : terminal_inform,
    });
    terminal_clear_line(&s->term);
    return status;
}
