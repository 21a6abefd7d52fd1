/* Lockstep's values as Jansson's.
 *
 * A function that returns a value returns NULL when memory runs out. One that is given values takes
 * them over and accepts NULL, as json_pack's "o" does, so a document needs only one check. */
#ifndef LK_IO_JSON_JSON_H
#define LK_IO_JSON_JSON_H

#include "lockstep/import.h"
#include "lockstep/summary.h"

#include <jansson.h>

/* NULL gives null. A byte that is not UTF-8 becomes the replacement character. */
json_t *lk_json_string(const char *text);
json_t *lk_json_strings(lk_names strings);

/* A whole number gives an integer. NaN and infinities give null. */
json_t *lk_json_number(double value);

/* The same with so many significant digits. A whole number keeps all of its own. */
json_t *lk_json_rounded(double value, int digits);

/* NULL gives null. */
json_t *lk_json_shape(const int64_t *dims, int rank);

/* Return the array or the object. */
json_t *lk_json_append(json_t *array, json_t *item);
json_t *lk_json_set(json_t *object, const char *key, json_t *value);
json_t *lk_json_set_scores(json_t *object, const lk_score *scores, int count);

/* No scores, or no summary, give null. */
json_t *lk_json_scores(const lk_scores *scores);
json_t *lk_json_summary(const lk_summary *summary);

/* One line without control characters, whose numbers have the fewest digits that read back exactly.
 * `flags` are json_dumps's. Free the text. */
lk_status lk_json_format(json_t *value, size_t flags, char **text);

/* Writes that text, and then `end`. The caller checks the stream for errors. */
lk_status lk_json_print(FILE *stream, json_t *value, const char *end);

#endif
