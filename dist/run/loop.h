/* The training loop's body. The host launches a step before it looks at the outcome of the one
 * before, so the device never waits. It holds back only where it must validate or save, and under
 * L-BFGS. */
#ifndef LK_DIST_RUN_LOOP_H
#define LK_DIST_RUN_LOOP_H

#include "dist/run/run.h"

/* Collective. Takes one step, and runs the hooks that are due after it. */
lk_status lk_run_step(lk_run *run);

#endif
