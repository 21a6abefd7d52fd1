/* Takes JSON piece by piece from a text that ends in a zero, and that comes to hold its strings.
 *
 * libyaml will not do: it refuses long keys, surrogate pairs and some characters that JSON allows,
 * and takes many times as long. */
#ifndef LK_IO_JSON_SCAN_H
#define LK_IO_JSON_SCAN_H

#include <stdbool.h>
#include <stdint.h>

/* After a fault, `expected` is set and nothing more is taken, so a caller checks only at the end.
 */
typedef struct lk_scanner {
    char *at;
    const char *expected;
} lk_scanner;

void lk_scan_fail(lk_scanner *s, const char *expected);

/* Whether `c` comes next, after any spaces. */
bool lk_scan_sees(lk_scanner *s, char c);

/* Whether item `index` follows, of a map or a list with those brackets. */
bool lk_scan_has_item(lk_scanner *s, const char brackets[2], int64_t index);

const char *lk_scan_key(lk_scanner *s);
const char *lk_scan_string(lk_scanner *s);
int64_t lk_scan_size(lk_scanner *s);

/* Any other bare word is NaN: null, and what Python writes for numbers that are not finite. */
double lk_scan_number(lk_scanner *s);

void lk_scan_skip(lk_scanner *s);

#endif
