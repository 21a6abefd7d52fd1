#include "launch/terminal.h"

#include "launch/scores.h"
#include "launch/table.h"
#include "lockstep/report.h"
#include "lockstep/summary.h"

#include <inttypes.h>
#include <limits.h>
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

void terminal_clear_line(terminal *term)
{
    if (term->line_is_open)
        fputs("\r\033[K", stderr);
    term->line_is_open = false;
}

static void say(terminal *term, const char *prefix, const char *text)
{
    terminal_clear_line(term);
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

void terminal_warn(void *context, const char *text)
{
    say(context,
        takes_styles(stderr) ? "lockstep: \033[1;33mwarning:\033[0m " : "lockstep: warning: ",
        text);
}

void terminal_inform(void *context, const char *text)
{
    terminal *term = context;
    if (!term->quiet)
        say(term, "lockstep: ", text);
}

bool terminal_progress(void *context, double share_done)
{
    enum { BAR_WIDTH = 40, SECONDS_BETWEEN_LINES = 10 };
    terminal *term = context;
    int percent = (int)lround(100 * share_done);
    if (!term->quiet && percent != term->percent &&
        (term->interactive || now() - term->shown_at >= SECONDS_BETWEEN_LINES)) {
        fputs(term->interactive ? "\r[" : "[", stderr);
        for (int i = 0; i < BAR_WIDTH; i++)
            fputc(100 * i < percent * BAR_WIDTH ? '#' : '.', stderr);
        fprintf(stderr, "] %3d%%%s", percent, term->interactive ? "" : "\n");
        fflush(stderr);
        term->line_is_open = term->interactive;
        term->percent = percent;
        term->shown_at = now();
    }
    return !*term->interrupt;
}

static double recent_loss(const terminal *term)
{
    int64_t count = term->loss_count < RECENT_STEPS ? term->loss_count : RECENT_STEPS;
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += term->losses[i];
    return count ? sum / (double)count : NAN;
}

static void stepped(void *context, const lk_step_report *report)
{
    terminal *term = context;
    double time = now();
    term->last_scores.count = 0; /* they were of an earlier model */
    if (isfinite(report->loss))
        term->losses[term->loss_count++ % RECENT_STEPS] = report->loss;
    /* In a log, lines come soon at first, and then once a minute. */
    double pause = term->interactive ? 0.1 : fmin(60, fmax(2, (time - term->started) / 4));
    if (term->quiet || (time - term->shown_at < pause && report->step < report->steps))
        return;
    terminal_clear_line(term);
    fprintf(stderr, "step %" PRId64 "/%" PRId64 "  epoch %" PRId64 "  loss %.4g  %.0f examples/s  ",
            report->step, report->steps, report->epoch, recent_loss(term),
            report->examples_per_second);
    fputs(duration_cell(report->seconds_left).text, stderr);
    term->line_is_open = term->interactive && report->step < report->steps;
    fputs(term->line_is_open ? " left" : " left\n", stderr);
    fflush(stderr);
    term->shown_at = time;
}

static void validated(void *context, int64_t step, const lk_scores *scores)
{
    terminal *term = context;
    term->last_scores = *scores;
    term->scored_step = step;
    if (term->quiet)
        return;
    terminal_clear_line(term);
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
    terminal_clear_line(term);
    print_scores(scores, lk_trainer_class_names(trainer));
}

static bool has_score(const lk_scores *scores, const lk_score *wanted)
{
    for (int i = 0; i < scores->count; i++) {
        const lk_score *s = &scores->values[i];
        if (strcmp(s->name, wanted->name) == 0 && (s->value == wanted->value || isnan(s->value)))
            return true;
    }
    return false;
}

/* The log lacks them if it was removed, or if the score that ranks checkpoints has changed. */
static void print_logged_scores(terminal *term, lk_trainer *trainer, const char *path,
                                const lk_score *best)
{
    lk_summary *summary = NULL;
    if (lk_summarize_checkpoint(path, NULL, &summary) == LK_OK &&
        has_score(&summary->checkpoint->scores, best)) {
        terminal_result(term, trainer, &summary->checkpoint->scores);
    } else {
        terminal_warn(
            term, cell_of("the log lacks the scores of %s; `lockstep eval` gives them", path).text);
    }
    lk_summary_free(summary);
}

void terminal_conclude(terminal *term, lk_trainer *trainer, const char *directory)
{
    lk_score best;
    char path[PATH_MAX];
    int64_t step = lk_trainer_best_step(trainer, &best);
    if (step == 0)
        return;
    snprintf(path, sizeof path, "%s/best.h5", directory);
    terminal_inform(term, cell_of("%s is step %" PRId64 ", with the best %s, %.6g", path, step,
                                  best.name, best.value)
                              .text);
    if (term->last_scores.count > 0 && term->scored_step == step)
        terminal_result(term, trainer, &term->last_scores);
    else
        print_logged_scores(term, trainer, path, &best);
}

lk_listener terminal_open(terminal *term, bool quiet, const volatile sig_atomic_t *interrupt)
{
    /* Under mpirun, standard output is a terminal even when it ends in a file; standard error is
     * not. */
    *term = (terminal){interrupt,         quiet,        isatty(STDERR_FILENO), .started = now(),
                       .shown_at = now(), .percent = -1};
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    return (lk_listener){terminal_warn, stepped, validated, term, .inform = terminal_inform};
}
