/* What the user sees. Results go to standard output, and everything else to standard error. */
#ifndef LK_LAUNCH_TERMINAL_H
#define LK_LAUNCH_TERMINAL_H

#include "lockstep/trainer.h"

enum { RECENT_STEPS = 50 }; /* whose mean loss the progress line shows */

typedef struct terminal {
    bool quiet;
    bool interactive; /* the progress line is redrawn; a log file gets a new one now and then */
    bool line_is_open;
    double started, shown_at;
    double losses[RECENT_STEPS]; /* a ring buffer */
    int64_t loss_count;
    lk_scores last_scores;
    int64_t scored_step;
} terminal;

lk_listener terminal_open(terminal *term, bool quiet);
void terminal_inform(terminal *term, const char *text); /* unless it is quiet */
void terminal_warn(terminal *term, const char *text);
void terminal_error(terminal *term, const char *message);
void terminal_result(terminal *term, lk_trainer *trainer, const lk_scores *scores);

/* Names a finished run's best checkpoint, and prints its scores. */
void terminal_conclude(terminal *term, lk_trainer *trainer, const char *directory);

#endif
