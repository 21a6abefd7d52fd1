/* The commands that need no model: `import` and `summary`. Only rank 0 calls these. */
#ifndef LK_LAUNCH_DATA_H
#define LK_LAUNCH_DATA_H

#include "launch/arguments.h"
#include "lockstep/trainer.h"

lk_status import_data(const arguments *args, const lk_listener *listener);
lk_status summarize_data(const arguments *args);

#endif
