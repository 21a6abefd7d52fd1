#include "launch/terminal.h"

#include "launch/scores.h"
#include "launch/table.h"
#include "lockstep/report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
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

/* An error may go on in indented lines, which cannot pass for messages of their own. */
void terminal_error(terminal *term, const char *message)
{
    const char *prefix =
        takes_styles(stderr) ? "lockstep: \033[1;31merror:\033[0m " : "lockstep: error: ";
    for (const char *end; (end = strstr(message, "\n    ")); message = end + 1, prefix = "") {
        char line[BUFSIZ];
        snprintf(line, sizeof line, "%.*s", (int)(end - message), message);
        say(term, prefix, line);
    }
    say(term, prefix, message);
}

static void warn(void *context, const char *text)
{
    say(context, "lockstep: ", text);
}

void terminal_inform(terminal *term, const char *text)
{
    if (!term->quiet)
        warn(term, text);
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
    fputs(duration_cell(report->seconds_left).text, stderr);
    term->line_is_open = term->interactive && report->step < report->steps;
    fputs(term->line_is_open ? " left" : " left\n", stderr);
    fflush(stderr);
    term->shown_at = time;
    term->loss_sum = 0;
    term->losses = 0;
}

static void validated(void *context, int64_t step, const lk_scores *scores)
{
    terminal *term = context;
    term->last_scores = *scores;
    term->scored_step = step;
    if (term->quiet)
        return;
    clear_line(term);
    fprintf(stderr, "step %" PRId64 "  validation", step);
    for (int i = 0; i < scores->count; i++) {
        if (!is_number(&scores->values[i]))
            continue;
        fputs("  ", stderr);
        put_text(stderr, scores->values[i].name);
        fprintf(stderr, " %.4g", scores->values[i].value);
    }
    fputc('\n', stderr);
}

void terminal_result(terminal *term, lk_trainer *trainer, const lk_scores *scores)
{
    clear_line(term);
    print_scores(scores, lk_trainer_class_names(trainer));
}

void terminal_conclude(terminal *term, lk_trainer *trainer, const char *directory)
{
    lk_score best;
    int64_t best_step = lk_trainer_best_step(trainer, &best);
    cell praise = cell_of("%s/best.h5 is step %" PRId64 ", with the best %s, %.6g", directory,
                          best_step, best.name, best.value);
    if (best_step)
        terminal_inform(term, praise.text);
    terminal_inform(term,
                    cell_of("validation of the last step, %" PRId64 ":", term->scored_step).text);
    terminal_result(term, trainer, &term->last_scores);
}

lk_listener terminal_open(terminal *term, bool quiet)
{
    /* Under mpirun, standard output is a terminal even when it ends in a file; standard error is
     * not. */
    *term = (terminal){
        .quiet = quiet, .interactive = isatty(STDERR_FILENO), .started = now(), .shown_at = now()};
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    return (lk_listener){warn, stepped, validated, term, quiet};
}
