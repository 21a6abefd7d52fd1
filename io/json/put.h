/* Writes JSON piece by piece. NULL, NaN, infinities and scores without values are null. */
#ifndef LK_IO_JSON_PUT_H
#define LK_IO_JSON_PUT_H

#include "lockstep/trainer.h"

/* Each writes the text `before` as it is, and then a value. */
void lk_json_put_text(FILE *stream, const char *before, const char *text);
void lk_json_put_number(FILE *stream, const char *before, double value);
void lk_json_put_scores(FILE *stream, const char *before, const lk_scores *scores);

/* Further members of an object that has one already. */
void lk_json_put_members(FILE *stream, const lk_score *values, int count);

#endif
