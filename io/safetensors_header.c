/* {"fc.bias": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}, "__metadata__": {...}}
 *
 * libyaml will not do: it refuses long keys, surrogate pairs and some characters that JSON allows.
 */
#include "io/safetensors.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 32, MAX_TENSORS = 1000000 };

/* After a fault, `expected` is set and nothing more is taken. */
typedef struct scanner {
    char *at;
    const char *expected;
} scanner;

static void fail(scanner *s, const char *expected)
{
    s->expected = s->expected ? s->expected : expected;
}

static bool sees(scanner *s, char c)
{
    s->at += s->expected ? 0 : strspn(s->at, " \t\r\n");
    return !s->expected && *s->at == c;
}

static bool take(scanner *s, char c)
{
    bool seen = sees(s, c);
    s->at += seen;
    return seen;
}

/* Whether item `index` follows, of a map or a list with those brackets. */
static bool has_item(scanner *s, const char brackets[2], int index)
{
    if (index == 0 && !take(s, brackets[0]))
        fail(s, brackets[0] == '{' ? "a map" : "a list");
    if (take(s, brackets[1]))
        return false;
    if (index > 0 && !take(s, ','))
        fail(s, "a comma or a closing bracket");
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

static int32_t take_escape(scanner *s)
{
    enum { UNIT = sizeof "\\uXXXX" - 1, REPLACEMENT = 0xFFFD };
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = s->at[1] ? strchr(letters, s->at[1]) : NULL;
    int32_t code = letter ? meanings[letter - letters] : escaped_unit(s->at);
    if (code < 0) {
        fail(s, "a valid escape");
        return REPLACEMENT;
    }
    s->at += letter ? 2 : UNIT;
    int32_t low = code >> 10 == 0xD800 >> 10 ? escaped_unit(s->at) : -1;
    if (low < 0xDC00 || low > 0xDFFF)
        return code ? code : REPLACEMENT; /* a zero would cut the string short */
    s->at += UNIT;
    return 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
}

/* Decodes it in place, as no escape is shorter than what it stands for. */
static const char *take_string(scanner *s)
{
    if (!take(s, '"'))
        fail(s, "a string");
    char *string = s->at, *to = string;
    while (!s->expected && *s->at != '"')
        if ((unsigned char)*s->at < ' ')
            fail(s, "a closing quote");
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

static const char *take_key(scanner *s)
{
    const char *key = take_string(s);
    if (!take(s, ':'))
        fail(s, "a colon");
    return key;
}

static int64_t take_size(scanner *s)
{
    enum { MOST_DIGITS = 18 };
    sees(s, '0');
    size_t digits = strspn(s->at, "0123456789");
    if (digits == 0 || digits > MOST_DIGITS)
        fail(s, "a whole number from 0 to 10^18");
    return s->expected ? 0 : strtoll(s->at, &s->at, 10);
}

static void skip_value(scanner *s, int depth)
{
    bool is_map = sees(s, '{');
    if (depth > MAX_DEPTH) {
        fail(s, "less nesting");
    } else if (is_map || sees(s, '[')) {
        for (int i = 0; has_item(s, is_map ? "{}" : "[]", i); i++) {
            if (is_map)
                take_key(s);
            skip_value(s, depth + 1);
        }
    } else if (sees(s, '"')) {
        take_string(s);
    } else if (!s->expected) {
        size_t length = strspn(s->at, "+-.0123456789Eaeflnrstu"); /* numbers, true, false, null */
        s->at += length;
        if (length == 0)
            fail(s, "a value");
    }
}

static void take_shape(scanner *s, lk_safetensor *t)
{
    t->shape.rank = 0;
    t->elements = 1;
    for (int axis = 0; has_item(s, "[]", axis); axis++) {
        int64_t size = take_size(s);
        t->elements = lk_shape_size(&LK_SHAPE(size, t->elements));
        t->is_readable &= axis < LK_MAX_RANK;
        if (axis < LK_MAX_RANK)
            t->shape.dims[t->shape.rank++] = size;
    }
}

static void take_offsets(scanner *s, lk_safetensor *t)
{
    int count = 0;
    while (has_item(s, "[]", count))
        *(count++ ? &t->end : &t->begin) = take_size(s);
    if (count != 2)
        fail(s, "two data_offsets");
}

static lk_safetensor take_tensor(scanner *s, const char *name)
{
    lk_safetensor t = {.name = name, .is_readable = true, .elements = -1, .begin = -1};
    for (int i = 0; has_item(s, "{}", i); i++) {
        const char *key = take_key(s);
        if (strcmp(key, "dtype") == 0)
            t.type = take_string(s);
        else if (strcmp(key, "shape") == 0)
            take_shape(s, &t);
        else if (strcmp(key, "data_offsets") == 0)
            take_offsets(s, &t);
        else
            skip_value(s, 0);
    }
    if (!t.type || t.elements < 0 || t.begin < 0)
        fail(s, "a tensor's dtype, shape and data_offsets");
    return t;
}

lk_status lk_safetensors_parse(lk_safetensors *file, char *header, int64_t size)
{
    scanner s = {.at = header};
    for (int i = 0; has_item(&s, "{}", i); i++) {
        const char *name = take_key(&s);
        if (strcmp(name, "__metadata__") == 0) {
            skip_value(&s, 0);
            continue;
        }
        if (file->count == MAX_TENSORS)
            return lk_fail(LK_INVALID, "%s has more than %d tensors", file->path, MAX_TENSORS);
        file->tensors =
            lk_region_grow(&file->region, file->tensors, file->count, sizeof *file->tensors);
        if (!file->tensors)
            return LK_NO_MEMORY;
        file->tensors[file->count++] = take_tensor(&s, name);
    }
    if (!sees(&s, '\0') || s.at != header + size)
        fail(&s, "nothing but spaces");
    return s.expected ? lk_fail(LK_INVALID, "%s is damaged: expected %s at byte %td of its header",
                                file->path, s.expected, s.at - header)
                      : LK_OK;
}
