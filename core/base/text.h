/* Numbers as text in any locale, and help with misspelt words. */
#ifndef LK_CORE_BASE_TEXT_H
#define LK_CORE_BASE_TEXT_H

#include "core/base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* A short string returned by value, to be used in place: printf("%s", lk_real_text(x).text). */
typedef struct lk_text {
    char text[512];
} lk_text;

/* What does not fit is cut off. */
lk_text lk_text_format(const char *format, ...) LK_PRINTF(1);

/* These accept the whole of `text` or nothing. 1e3 is an integer; infinity and NaN are no numbers.
 */
bool lk_parse_real(const char *text, double *value);
bool lk_parse_integer(const char *text, int64_t *value);
bool lk_parse_flag(const char *text, bool *value);

/* The shortest decimal that reads back as `value`. */
lk_text lk_real_text(double value);

/* The number with the fewest decimal digits that rounds to the same f32. */
double lk_shortened(float value);

/* For tables in memory. Its high bits are the best mixed. */
uint64_t lk_hash_key(const char *text);

/* Finds what a user meant by `word` among the candidates that it is offered. */
typedef struct lk_suggestion {
    const char *word;
    int offered, distance;
    lk_text nearest, all;
} lk_suggestion;

void lk_suggestion_offer(lk_suggestion *suggestion, const char *candidate);

/* "did you mean 'x'?" if a candidate is near, and otherwise the list of them. */
lk_text lk_suggestion_hint(const lk_suggestion *suggestion);
bool lk_suggestion_is_near(const lk_suggestion *suggestion);

#endif
