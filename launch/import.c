/* `lockstep import`. */
#include "launch/session.h"

#include <math.h>
#include <time.h>

enum { BAR_WIDTH = 40, SECONDS_BETWEEN_LINES = 10 };

typedef struct progress_bar {
    const lk_resources *resources;
    bool interactive; /* it is redrawn; a log file gets a line now and then */
    bool quiet, is_open;
    int percent;
    time_t shown_at;
} progress_bar;

static void clear_bar(progress_bar *bar)
{
    if (bar->is_open)
        fputs("\r\033[K", stderr);
    bar->is_open = false;
    fflush(stderr);
}

static void draw_bar(progress_bar *bar, int percent)
{
    if (percent == bar->percent ||
        (!bar->interactive && time(NULL) - bar->shown_at < SECONDS_BETWEEN_LINES))
        return;
    fputs(bar->interactive ? "\r[" : "[", stderr);
    for (int i = 0; i < BAR_WIDTH; i++)
        fputc(100 * i < percent * BAR_WIDTH ? '#' : '.', stderr);
    fprintf(stderr, "] %3d%%%s", percent, bar->interactive ? "" : "\n");
    fflush(stderr);
    bar->is_open = bar->interactive;
    bar->percent = percent;
    bar->shown_at = time(NULL);
}

static bool show_progress(void *context, double share_done)
{
    progress_bar *bar = context;
    if (!bar->quiet)
        draw_bar(bar, (int)lround(100 * share_done));
    return !*bar->resources->interrupt;
}

static void print_warning(void *context, const char *text)
{
    progress_bar *bar = context;
    clear_bar(bar);
    bar->resources->listener.notice(bar->resources->listener.context, text);
}

static void print_message(void *context, const char *text)
{
    progress_bar *bar = context;
    clear_bar(bar);
    bar->resources->listener.inform(bar->resources->listener.context, text);
}

static lk_status import_on_root(const session *s)
{
    const arguments *args = &s->args;
    progress_bar bar = {&s->resources, s->term.interactive, s->term.quiet, .percent = -1,
                        .shown_at = time(NULL)};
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
        .progress = show_progress,
        .notice = print_warning,
        .context = &bar,
        .inform = s->term.quiet ? NULL : print_message,
    });
    clear_bar(&bar);
    return status;
}

lk_status import_data(session *s)
{
    return lk_world_agree(s->world, s->is_root ? import_on_root(s) : LK_OK);
}
