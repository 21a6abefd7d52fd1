#include "launch/terminal.h"

#include <inttypes.h>
#include <math.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Names and paths come from files; their control characters must not reach the terminal. */
static void put_text(FILE *stream, const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        fprintf(stream, *c < ' ' || *c == 0x7f ? "\\x%02x" : "%c", *c);
}

static void clear_line(terminal *term)
{
    if (term->line_is_open)
        fputs("\r\033[K", stderr);
    term->line_is_open = false;
}

static void say(terminal *term, const char *prefix, const char *text)
{
    clear_line(term);
    fputs(prefix, stderr);
    put_text(stderr, text);
    fputc('\n', stderr);
}

void terminal_error(terminal *term, const char *message)
{
    say(term, "lockstep: error: ", message);
}

static void notice(void *context, const char *text)
{
    terminal *term = context;
    if (!term->quiet)
        say(term, "lockstep: ", text);
}

static void put_duration(double seconds)
{
    long long whole = llround(fmin(seconds, 1e12));
    if (whole >= 3600)
        fprintf(stderr, "%lldh%02lldm", whole / 3600, whole / 60 % 60);
    else if (whole >= 60)
        fprintf(stderr, "%lldm%02llds", whole / 60, whole % 60);
    else
        fprintf(stderr, "%llds", whole);
}

static void stepped(void *context, const lk_step_report *report)
{
    terminal *term = context;
    double time = now();
    term->last_scores.count = 0; /* they were of an earlier model */
    if (isfinite(report->loss)) {
        term->loss_sum += report->loss;
        term->losses++;
    }
    /* In a log, lines come soon at first, and then once a minute. */
    double pause = term->interactive ? 0.1 : fmin(60, fmax(2, (time - term->started) / 4));
    if (term->quiet || (time - term->shown_at < pause && report->step < report->steps))
        return;
    clear_line(term);
    fprintf(stderr, "step %" PRId64 "/%" PRId64 "  epoch %" PRId64 "  loss %.4g  %.0f examples/s  ",
            report->step, report->steps, report->epoch,
            term->losses ? term->loss_sum / (double)term->losses : NAN,
            report->examples_per_second);
    put_duration(report->seconds_left);
    term->line_is_open = term->interactive && report->step < report->steps;
    fputs(term->line_is_open ? " left" : " left\n", stderr);
    fflush(stderr);
    term->shown_at = time;
    term->loss_sum = 0;
    term->losses = 0;
}

static bool is_table(const lk_score *score)
{
    return score->array && !*score->suffix;
}

static void validated(void *context, int64_t step, const lk_scores *scores)
{
    terminal *term = context;
    term->last_scores = *scores;
    if (term->quiet)
        return;
    clear_line(term);
    fprintf(stderr, "step %" PRId64 "  validation", step);
    for (int i = 0; i < scores->count; i++) {
        if (is_table(&scores->values[i]))
            continue;
        fputs("  ", stderr);
        put_text(stderr, scores->values[i].name);
        fprintf(stderr, " %.4g", scores->values[i].value);
    }
    fputc('\n', stderr);
}

/* A line for each row. */
static void put_array(const lk_score *score)
{
    int64_t size = 1, width = score->dims[score->rank - 1];
    for (int axis = 0; axis < score->rank; axis++)
        size *= score->dims[axis];
    for (int64_t i = 0; i < size; i++)
        printf("  %8.*g%s", is_table(score) ? 10 : 6, score->array[i], (i + 1) % width ? "" : "\n");
}

void terminal_result(terminal *term, const lk_scores *scores)
{
    clear_line(term);
    printf("examples  %" PRId64 "\n", scores->examples);
    for (const lk_score *s = scores->values; s < scores->values + scores->count; s++) {
        put_text(stdout, s->name);
        int width = snprintf(NULL, 0, "%s", s->name);
        if (is_table(s))
            putchar('\n');
        else
            printf("%*s  %.6g\n", width < 8 ? 8 - width : 0, "", s->value);
        if (s->array && s->dims[0] > 1)
            put_array(s);
    }
}

lk_listener terminal_open(terminal *term, bool quiet)
{
    /* Under mpirun, standard output is a terminal even when it ends in a file; standard error is
     * not. */
    *term = (terminal){
        .quiet = quiet, .interactive = isatty(STDERR_FILENO), .started = now(), .shown_at = now()};
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    return (lk_listener){notice, stepped, validated, term};
}
