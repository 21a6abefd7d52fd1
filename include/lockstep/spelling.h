/* The help with misspelt words that jobs get, for a program's own options. */
#ifndef LOCKSTEP_SPELLING_H
#define LOCKSTEP_SPELLING_H

#include "lockstep/status.h"

LK_BEGIN_API

/* The place of the candidate that `word` most likely stands for, or -1 if none is near it. */
int lk_nearest_word(const char *word, const char *const *candidates, int count);

LK_END_API
#endif
