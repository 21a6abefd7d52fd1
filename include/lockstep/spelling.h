/* Spelling suggestions
 *
 * The "did you mean" of job files, for a program's own options. */
#ifndef LOCKSTEP_SPELLING_H
#define LOCKSTEP_SPELLING_H

#include "lockstep/status.h"

LK_BEGIN_API

/* Returns the index of the candidate that is closest to `word`, or -1 if none is close. */
int lk_nearest_word(const char *word, const char *const *candidates, int count);

LK_END_API
#endif
