#include "core/text.h"

#include "core/memory.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LIST_BYTES = 490 }; /* leaves room in a text for the words around the list */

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

/* Levenshtein's distance over the words' first letters, ignoring case. */
static int edit_distance(const char *a, const char *b)
{
    enum { LETTERS = 128 };
    int row[LETTERS + 1];
    int length = (int)strnlen(b, LETTERS);
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (int i = 0; i < LETTERS && a[i]; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]);
            int best = (int)lk_least(diagonal + differ, lk_least(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

static int common_start(const char *a, const char *b)
{
    int length = 0;
    while (a[length] && a[length] == b[length])
        length++;
    return length;
}

void lk_guess_offer(lk_guess *guess, const char *candidate)
{
    int distance = edit_distance(guess->word, candidate);
    bool starts_better =
        common_start(guess->word, candidate) > common_start(guess->word, guess->nearest.text);
    if (!guess->offered || distance < guess->distance ||
        (distance == guess->distance && starts_better)) {
        guess->distance = distance;
        snprintf(guess->nearest.text, sizeof guess->nearest.text, "%s", candidate);
    }
    static const char more[] = ", ...";
    size_t used = strlen(guess->all.text);
    size_t room = LIST_BYTES - used;
    if (strstr(guess->all.text, more))
        return;
    if (strlen(candidate) + 2 + sizeof more <= room)
        snprintf(guess->all.text + used, room, "%s%s", guess->offered ? ", " : "", candidate);
    else
        snprintf(guess->all.text + used, room, "%s", more);
    guess->offered++;
}

bool lk_guess_is_near(const lk_guess *guess)
{
    int64_t length = (int64_t)strlen(guess->word);
    return guess->offered && guess->distance < length && guess->distance <= lk_most(2, length / 3);
}

lk_text lk_guess_hint(const lk_guess *guess)
{
    lk_text hint = {"there are none"};
    if (lk_guess_is_near(guess))
        snprintf(hint.text, sizeof hint.text, "did you mean '%.400s'?", guess->nearest.text);
    else if (guess->offered)
        snprintf(hint.text, sizeof hint.text, "choose from %.490s", guess->all.text);
    return hint;
}
