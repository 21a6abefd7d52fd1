/* Pieces of JSON. Each writes the text `before` as it is, and then a value. */
#ifndef LK_IO_REPORT_JSON_H
#define LK_IO_REPORT_JSON_H

#include "lockstep/trainer.h"

/* NULL, NaN, infinities and scores without values are null. */
void lk_json_put_text(FILE *stream, const char *before, const char *text);
void lk_json_put_number(FILE *stream, const char *before, double value);
void lk_json_put_scores(FILE *stream, const char *before, const lk_scores *scores);

#endif
