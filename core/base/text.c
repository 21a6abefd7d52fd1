#include "core/base/text.h"

#include "core/base/memory.h"
#include "lockstep/spelling.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LIST_BYTES = 490 }; /* leaves room in a text for the words around the list */

lk_text lk_text_format(const char *format, ...)
{
    lk_text out;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

/* The host program may have chosen a locale with a decimal comma. */
static locale_t enter_plain_locale(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_plain_locale(locale_t previous)
{
    locale_t plain = uselocale(previous);
    if (plain != previous)
        freelocale(plain);
}

bool lk_parse_real(const char *text, double *value)
{
    char *end = NULL;
    locale_t previous = enter_plain_locale();
    *value = strtod(text, &end);
    leave_plain_locale(previous);
    return end != text && !*end && isfinite(*value);
}

bool lk_parse_integer(const char *text, int64_t *value)
{
    char *end = NULL;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (end != text && !*end)
        return errno == 0;
    double real = 0;
    if (!lk_parse_real(text, &real) || real != floor(real) || fabs(real) > 0x1p53)
        return false;
    *value = (int64_t)real;
    return true;
}

bool lk_parse_flag(const char *text, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    for (int i = 0; i < LK_COUNT(words); i++)
        if (strcasecmp(text, words[i]) == 0) {
            *value = i % 2;
            return true;
        }
    return false;
}

lk_text lk_real_text(double value)
{
    lk_text out;
    locale_t previous = enter_plain_locale();
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(out.text, sizeof out.text, "%.*g", digits, value);
        if (strtod(out.text, NULL) == value)
            break;
    }
    leave_plain_locale(previous);
    return out;
}

/* Any locale will do, as it both writes and reads. */
double lk_shortened(float value)
{
    char text[32];
    for (int digits = isnormal(value) ? FLT_DIG : 1; digits <= FLT_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtof(text, NULL) == value && (float)strtod(text, NULL) == value)
            return strtod(text, NULL);
    }
    return value;
}

uint64_t lk_hash_key(const char *text)
{
    uint64_t hash = 0;
    for (; *text; text++)
        hash = (hash ^ (hash >> 32) ^ (unsigned char)*text) * 0x9e3779b97f4a7c15;
    return hash;
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Edits between the words' first letters, ignoring case. Swapping two neighbours is one. */
static int edit_distance(const char *a, const char *b)
{
    enum { LETTERS = 128 };
    int rows[3][LETTERS + 1] = {{0}};
    int height = (int)strnlen(a, LETTERS), width = (int)strnlen(b, LETTERS);
    for (int j = 0; j <= width; j++)
        rows[0][j] = j;
    for (int i = 1; i <= height; i++) {
        int *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (int j = 1; j <= width; j++) {
            int replaced = above[j - 1] + !same_letter(a[i - 1], b[j - 1]);
            row[j] = (int)lk_imin(replaced, lk_imin(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                row[j] = (int)lk_imin(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[height % 3][width];
}

static int common_start(const char *a, const char *b)
{
    int length = 0;
    while (a[length] && a[length] == b[length])
        length++;
    return length;
}

void lk_suggestion_offer(lk_suggestion *suggestion, const char *candidate)
{
    int distance = edit_distance(suggestion->word, candidate);
    bool starts_better = common_start(suggestion->word, candidate) >
                         common_start(suggestion->word, suggestion->nearest.text);
    if (!suggestion->offered || distance < suggestion->distance ||
        (distance == suggestion->distance && starts_better)) {
        suggestion->distance = distance;
        snprintf(suggestion->nearest.text, sizeof suggestion->nearest.text, "%s", candidate);
    }
    static const char more[] = ", ...";
    size_t used = strlen(suggestion->all.text);
    size_t room = LIST_BYTES - used;
    if (strstr(suggestion->all.text, more))
        return;
    if (strlen(candidate) + 2 + sizeof more <= room)
        snprintf(suggestion->all.text + used, room, "%s%s", suggestion->offered ? ", " : "",
                 candidate);
    else
        snprintf(suggestion->all.text + used, room, "%s", more);
    suggestion->offered++;
}

bool lk_suggestion_is_near(const lk_suggestion *suggestion)
{
    int64_t length = (int64_t)strlen(suggestion->word);
    return suggestion->offered && suggestion->distance < length &&
           suggestion->distance <= lk_imax(2, length / 3);
}

lk_text lk_suggestion_hint(const lk_suggestion *suggestion)
{
    if (lk_suggestion_is_near(suggestion))
        return lk_text_format("did you mean '%.400s'?", suggestion->nearest.text);
    return suggestion->offered ? lk_text_format("choose from %s", suggestion->all.text)
                               : (lk_text){"there are none"};
}

int lk_nearest_word(const char *word, const char *const *candidates, int count)
{
    lk_suggestion suggestion = {.word = word};
    for (int i = 0; i < count; i++)
        lk_suggestion_offer(&suggestion, candidates[i]);
    for (int i = 0; i < count && lk_suggestion_is_near(&suggestion); i++)
        if (strcmp(candidates[i], suggestion.nearest.text) == 0)
            return i;
    return -1;
}
