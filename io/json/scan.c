#include "io/json/scan.h"

#include "core/base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 32 };

void lk_scan_fail(lk_scanner *s, const char *expected)
{
    s->expected = s->expected ? s->expected : expected;
}

bool lk_scan_sees(lk_scanner *s, char c)
{
    s->at += s->expected ? 0 : strspn(s->at, " \t\r\n");
    return !s->expected && *s->at == c;
}

static bool take(lk_scanner *s, char c)
{
    bool seen = lk_scan_sees(s, c);
    s->at += seen;
    return seen;
}

bool lk_scan_has_item(lk_scanner *s, const char brackets[2], int64_t index)
{
    if (index == 0 && !take(s, brackets[0]))
        lk_scan_fail(s, brackets[0] == '{' ? "a map" : "a list");
    if (take(s, brackets[1]))
        return false;
    if (index > 0 && !take(s, ','))
        lk_scan_fail(s, "a comma or a closing bracket");
    return !s->expected;
}

/* What \uXXXX stands for, or -1. */
static int32_t escaped_unit(const char *at)
{
    if (at[0] != '\\' || at[1] != 'u')
        return -1;
    char digits[5] = "";
    for (int i = 0; i < 4; i++) {
        if (!isxdigit((unsigned char)at[2 + i]))
            return -1;
        digits[i] = at[2 + i];
    }
    return (int32_t)strtol(digits, NULL, 16);
}

static char *put_utf8(char *to, int32_t code)
{
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0)
        *to++ = (char)(0x80 | (code >> 6 * more & 0x3F));
    return to;
}

static int32_t take_escape(lk_scanner *s)
{
    enum { UNIT = sizeof "\\uXXXX" - 1, REPLACEMENT = 0xFFFD };
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = s->at[1] ? strchr(letters, s->at[1]) : NULL;
    int32_t code = letter ? meanings[letter - letters] : escaped_unit(s->at);
    if (code < 0) {
        lk_scan_fail(s, "a valid escape");
        return '\\'; /* there may be room for no more */
    }
    s->at += letter ? 2 : UNIT;
    int32_t low = code >> 10 == 0xD800 >> 10 ? escaped_unit(s->at) : -1;
    if (low < 0xDC00 || low > 0xDFFF)
        return code ? code : REPLACEMENT; /* a zero would cut the string short */
    s->at += UNIT;
    return 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
}

/* Decodes it in place, as no escape is shorter than what it stands for. */
const char *lk_scan_string(lk_scanner *s)
{
    if (!take(s, '"'))
        lk_scan_fail(s, "a string");
    char *string = s->at, *to = string;
    while (!s->expected && *s->at != '"')
        if ((unsigned char)*s->at < ' ')
            lk_scan_fail(s, "a closing quote");
        else if (*s->at == '\\')
            to = put_utf8(to, take_escape(s));
        else
            *to++ = *s->at++;
    if (s->expected)
        return "";
    s->at++;
    *to = '\0';
    return string;
}

const char *lk_scan_key(lk_scanner *s)
{
    const char *key = lk_scan_string(s);
    if (!take(s, ':'))
        lk_scan_fail(s, "a colon");
    return key;
}

int64_t lk_scan_size(lk_scanner *s)
{
    enum { MOST_DIGITS = 18 };
    lk_scan_sees(s, '0');
    size_t digits = strspn(s->at, "0123456789");
    if (digits == 0 || digits > MOST_DIGITS)
        lk_scan_fail(s, "a whole number from 0 to 10^18");
    return s->expected ? 0 : strtoll(s->at, &s->at, 10);
}

/* Returns its start. */
static const char *take_word(lk_scanner *s)
{
    size_t length = lk_scan_sees(s, '\0') || s->expected ? 0 : strcspn(s->at, " \t\r\n,:[]{}\"");
    if (length == 0)
        lk_scan_fail(s, "a value");
    s->at += length;
    return s->at - length;
}

double lk_scan_number(lk_scanner *s)
{
    const char *word = take_word(s);
    double value = 0;
    char after = *s->at;
    *s->at = '\0';
    bool is_number = lk_parse_real(word, &value);
    *s->at = after;
    return is_number ? value : NAN;
}

static void skip_value(lk_scanner *s, int depth)
{
    bool is_map = lk_scan_sees(s, '{');
    if (depth > MAX_DEPTH) {
        lk_scan_fail(s, "less nesting");
    } else if (is_map || lk_scan_sees(s, '[')) {
        for (int64_t i = 0; lk_scan_has_item(s, is_map ? "{}" : "[]", i); i++) {
            if (is_map)
                lk_scan_key(s);
            skip_value(s, depth + 1);
        }
    } else if (lk_scan_sees(s, '"')) {
        lk_scan_string(s);
    } else {
        take_word(s);
    }
}

void lk_scan_skip(lk_scanner *s)
{
    skip_value(s, 0);
}
