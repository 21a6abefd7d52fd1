/* What the user sees. Results go to standard output, and everything else to standard error. */
#ifndef LK_LAUNCH_TERMINAL_H
#define LK_LAUNCH_TERMINAL_H

#include "lockstep/trainer.h"

enum { RECENT_STEPS = 50 }; /* whose mean loss the progress line shows */

typedef struct terminal {
    const volatile sig_atomic_t *interrupt;
    bool quiet;
    bool interactive; /* the progress line is redrawn; a log file gets a new one now and then */
    bool line_is_open;
    int percent; /* that the progress bar shows */
    double started, shown_at;
    double losses[RECENT_STEPS]; /* a ring buffer */
    int64_t loss_count;
    lk_scores last_scores;
    int64_t scored_step;
} terminal;

lk_listener terminal_open(terminal *term, bool quiet, const volatile sig_atomic_t *interrupt);

/* These are the library's callbacks too, with the terminal as their context. */
void terminal_inform(void *context, const char *text); /* unless it is quiet */
void terminal_warn(void *context, const char *text);
bool terminal_progress(void *context, double share_done); /* false once it is interrupted */

void terminal_clear_line(terminal *term);
void terminal_error(terminal *term, const char *message);
void terminal_result(terminal *term, lk_trainer *trainer, const lk_scores *scores);

/* Names a finished run's best checkpoint, and prints its scores. */
void terminal_conclude(terminal *term, lk_trainer *trainer, const char *directory);

#endif
