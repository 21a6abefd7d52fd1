/* The switches that LOCKSTEP_DEBUG lists, separated by commas. */
#ifndef LK_CORE_BASE_DEBUG_H
#define LK_CORE_BASE_DEBUG_H

#include "core/base/error.h"

#include <stdbool.h>

bool lk_debugging(const char *name);

/* Fails if it lists a word that is no switch. */
lk_status lk_check_debug_switches(void);

#endif
