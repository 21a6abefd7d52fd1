#include "launch/data.h"

#include "launch/table.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BAR_WIDTH = 40, SECONDS_BETWEEN_LINES = 10 };

typedef struct progress_bar {
    const lk_listener *listener;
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

static volatile sig_atomic_t is_interrupted;

static void note_interrupt(int number)
{
    is_interrupted = number;
}

static bool show_progress(void *context, double share_done)
{
    progress_bar *bar = context;
    if (!bar->quiet)
        draw_bar(bar, (int)lround(100 * share_done));
    return !is_interrupted;
}

static void pass_notice(void *context, const char *text)
{
    progress_bar *bar = context;
    clear_bar(bar);
    bar->listener->notice(bar->listener->context, text);
}

static lk_names names_of(const arguments *args, flag_id flag)
{
    return (lk_names){args->flags[flag].items, args->flags[flag].count};
}

lk_status import_data(const arguments *args, const lk_listener *listener)
{
    progress_bar bar = {listener, isatty(STDERR_FILENO), flag_value(args, QUIET), .percent = -1,
                        .shown_at = time(NULL)};
    /* The first signal lets the import remove its draft, and a second one ends it at once. */
    struct sigaction once = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
    lk_status status = lk_import(&(lk_import_options){
        .format = args->operands.items[0],
        .sources = {args->operands.items + 1, args->operands.count - 1},
        .to = flag_value(args, TO),
        .columns = names_of(args, COLUMN),
        .labels = names_of(args, LABEL),
        .encoding = flag_value(args, ENCODING),
        .delimiter = flag_value(args, DELIMITER),
        .decimal = flag_value(args, DECIMAL),
        .header = flag_value(args, HEADER),
        .size = flag_value(args, SIZE),
        .channels = (int)flag_number(args, CHANNELS),
        .progress = show_progress,
        .notice = pass_notice,
        .context = &bar,
    });
    clear_bar(&bar);
    return status;
}

/* Names come from files; their control characters must reach neither a terminal nor JSON. */
static int put_name(const char *name, bool json)
{
    int width = json ? printf("\"") : 0;
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        width +=
            printf(*c < ' ' || *c == 0x7f || (json && strchr("\"\\", *c)) ? "\\u%04x" : "%c", *c);
    return width + (json ? printf("\"") : 0);
}

static void put_names(lk_names names, bool json)
{
    for (int i = 0; i < names.count; i++) {
        fputs(i ? ", " : "", stdout);
        put_name(names.items[i], json);
    }
}

static int put_shape(const int64_t *dims, int rank)
{
    return printf("%s", shape_cell(dims, rank).text);
}

static void pad(int width, int column_width)
{
    printf("%*s", 2 + (width < column_width ? column_width - width : 0), "");
}

static void print_row(void *context, const lk_dataset_summary *d)
{
    enum { PATH_WIDTH = 24, SHAPE_WIDTH = 20, MOST_COLUMNS = 24 };
    (void)context;
    pad(put_name(d->path, false), PATH_WIDTH);
    pad(put_shape(d->shape, d->rank), SHAPE_WIDTH);
    printf("%-6s  %7s  %s", d->type, amount_cell((double)d->stored_bytes, "B").text,
           d->chunk ? "chunks of " : d->layout);
    if (d->chunk)
        put_shape(d->chunk, d->rank);
    fputs(d->filters.count ? ", " : "", stdout);
    put_names(d->filters, false);
    fputs(d->columns.count ? "\n    columns: " : "", stdout);
    put_names((lk_names){d->columns.items,
                         d->columns.count < MOST_COLUMNS ? d->columns.count : MOST_COLUMNS},
              false);
    fputs(d->columns.count > MOST_COLUMNS ? ", ..." : "", stdout);
    fputs(d->problem ? "\n    " : "", stdout);
    put_name(d->problem ? d->problem : "", false);
    putchar('\n');
}

static void print_object(void *context, const lk_dataset_summary *d)
{
    int64_t *printed = context;
    fputs((*printed)++ ? ", {\"path\": " : "{\"datasets\": [{\"path\": ", stdout);
    put_name(d->path, true);
    fputs(", \"shape\": ", stdout);
    put_shape(d->shape, d->rank);
    printf(", \"type\": \"%s\", \"stored_bytes\": %" PRId64 ", \"layout\": \"%s\", \"chunk\": %s",
           d->type, d->stored_bytes, d->layout, d->chunk ? "" : "null");
    if (d->chunk)
        put_shape(d->chunk, d->rank);
    fputs(", \"filters\": [", stdout);
    put_names(d->filters, true);
    fputs("], \"columns\": [", stdout);
    put_names(d->columns, true);
    fputs("], \"problem\": ", stdout);
    put_name(d->problem ? d->problem : "null", d->problem);
    putchar('}');
}

lk_status summarize_data(const arguments *args)
{
    int64_t printed = 0;
    bool json = flag_value(args, JSON);
    lk_status status =
        lk_summarize_data(args->operands.items[0], json ? print_object : print_row, &printed);
    if (status == LK_OK && json)
        puts(printed ? "]}" : "{\"datasets\": []}");
    return status;
}
