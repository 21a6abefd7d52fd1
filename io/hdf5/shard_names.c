#include "io/hdf5/shard_names.h"

#include <stdlib.h>
#include <string.h>

static const char digits[] = "0123456789";

/* Not those of <ctype.h>, which follow the host program's locale. */
static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (unsigned char)c >= 0x80;
}

typedef struct number {
    int sign; /* 0 if there is no number */
    const char *whole, *point, *end;
} number;

/* A hyphen is a minus sign only after a separator, as in x_-1. */
static number scan_number(const char *name, const char *at, bool has_decimals)
{
    bool is_negative = *at == '-' && at > name && strchr("/_=", at[-1]);
    number n = {.sign = is_negative ? -1 : 1, .whole = at + is_negative};
    if (!is_digit(*n.whole))
        return (number){0};
    n.whole += strspn(n.whole, "0");
    n.end = n.point = n.whole + strspn(n.whole, digits);
    if (has_decimals && *n.point == '.' && is_digit(n.point[1]))
        n.end += 1 + strspn(n.point + 1, digits);
    return n;
}

static int compare_magnitudes(number a, number b)
{
    if (a.point - a.whole != b.point - b.whole)
        return a.point - a.whole < b.point - b.whole ? -1 : 1;
    int order = strncmp(a.whole, b.whole, a.point - a.whole);
    for (int64_t i = 1; !order && i < lk_imax(a.end - a.point, b.end - b.point); i++)
        order = (i < a.end - a.point ? a.point[i] : '0') - (i < b.end - b.point ? b.point[i] : '0');
    return order;
}

static int compare_by_value(const char *first, const char *second, bool has_decimals)
{
    for (const char *a = first, *b = second; *a || *b;) {
        number m = scan_number(first, a, has_decimals), n = scan_number(second, b, has_decimals);
        if (m.sign && m.sign == n.sign) {
            int order = compare_magnitudes(m, n);
            if (order)
                return m.sign * order;
            a = m.end, b = n.end;
        } else if (*a != *b || m.sign != n.sign) {
            return *a != *b ? (unsigned char)*a - (unsigned char)*b : m.sign - n.sign;
        } else {
            a++, b++;
        }
    }
    return 0;
}

static int compare_names(const void *a, const void *b, void *has_decimals)
{
    const char *first = *(const char *const *)a, *second = *(const char *const *)b;
    int order = compare_by_value(first, second, *(bool *)has_decimals);
    return order ? order : strcmp(first, second);
}

void lk_sort_numerically(lk_names *names)
{
    bool has_decimals = true;
    if (names->count < 2)
        return;
    qsort_r(lk_names_mutable(names), names->count, sizeof *names->items, compare_names,
            &has_decimals);
    /* Beside 2020.1, the name 2020.10 shows that the dot only separates two numbers. */
    for (int64_t i = 1; i < names->count; i++)
        has_decimals &= compare_by_value(names->items[i - 1], names->items[i], true) != 0;
    if (!has_decimals)
        qsort_r(lk_names_mutable(names), names->count, sizeof *names->items, compare_names,
                &has_decimals);
}

/* The name without the literal text at the pattern's two ends. A number is never cut in two. */
static const char *matched_part(lk_region *region, const char *pattern, const char *name)
{
    size_t start = 0, end = strlen(name), rest = strlen(pattern);
    while (name[start] && name[start] == pattern[start])
        start++;
    while (end > start && rest > start && name[end - 1] == pattern[rest - 1])
        end--, rest--;
    while (start > 0 && is_digit(name[start - 1]) && is_digit(name[start]))
        start--;
    while (end > start && is_digit(name[end - 1]) && is_digit(name[end]))
        end++;
    return lk_region_format(region, "%.*s", (int)(end - start), name + start);
}

/* A run of letters, or of digits without their leading zeros. */
typedef struct token {
    const char *start, *end;
    bool is_lone_number; /* unlike the 5 of h5 */
} token;

static bool next_token(const char *text, token *t)
{
    const char *start = t->end ? t->end : text;
    while (*start && !is_digit(*start) && !is_letter(*start))
        start++;
    bool is_number = is_digit(*start);
    const char *end = start;
    while (is_number ? is_digit(*end) : is_letter(*end))
        end++;
    *t = (token){start, end,
                 is_number && !is_letter(*end) && (start == text || !is_letter(start[-1]))};
    while (*t->start == '0' && t->start + 1 < end)
        t->start++;
    return end > start;
}

static bool is_same_token(token a, token b)
{
    return a.end - a.start == b.end - b.start && memcmp(a.start, b.start, a.end - a.start) == 0;
}

static bool has_token(const char *text, token wanted)
{
    for (token t = {0}; next_token(text, &t);)
        if (is_same_token(t, wanted))
            return true;
    return false;
}

/* The tokens of `text` that are in `others`, or else those that are not, with spaces between. */
static const char *filter(lk_region *region, const char *text, const char *others, bool are_in,
                          bool only_numbers)
{
    char *kept = lk_region_alloc(region, strlen(text) + 1, 2), *end = kept;
    for (token t = {0}; kept && next_token(text, &t);)
        if (has_token(others, t) == are_in && (t.is_lone_number || !only_numbers)) {
            end = mempcpy(end, t.start, t.end - t.start);
            *end++ = ' ';
        }
    return kept;
}

static lk_status label_all(lk_region *region, lk_region *scratch, const char *pattern,
                           const lk_names *names, lk_shard_label *labels)
{
    const char *first = matched_part(scratch, pattern, *names->items), *shared = first;
    if (!first)
        return LK_NO_MEMORY;
    for (int64_t i = 0; i < names->count; i++) {
        const char *part = labels[i].id = matched_part(scratch, pattern, names->items[i]);
        if (!part || !(shared = filter(scratch, shared, part, true, false)))
            return LK_NO_MEMORY;
    }
    const char *numbers = filter(region, first, shared, true, true);
    LK_EACH (label, labels, names->count) {
        *label = (lk_shard_label){filter(region, label->id, shared, false, false), numbers};
        if (!label->id || !numbers)
            return LK_NO_MEMORY;
    }
    return LK_OK;
}

lk_status lk_label_shards(lk_region *region, const char *pattern, const lk_names *names,
                          lk_shard_label **labels)
{
    if (!(*labels = lk_region_alloc(region, names->count, sizeof **labels)))
        return LK_NO_MEMORY;
    if (names->count == 0 || strncmp(pattern, names->items[0], strlen(pattern)) == 0)
        return LK_OK;
    lk_region scratch = {0};
    lk_status status = label_all(region, &scratch, pattern, names, *labels);
    lk_region_free(&scratch);
    return status;
}

bool lk_label_has_words(lk_shard_label label)
{
    return label.id[strspn(label.id, "0123456789 ")] != '\0';
}

static bool next_number(const char *id, token *t)
{
    while (next_token(id, t))
        if (is_digit(*t->start))
            return true;
    return false;
}

static bool have_same_numbers(const char *a, const char *b)
{
    token ours = {0}, theirs = {0};
    while (next_number(a, &ours))
        if (!next_number(b, &theirs) || !is_same_token(ours, theirs))
            return false;
    return !next_number(b, &theirs);
}

/* Words that only one of the two has, as in cat_7 beside 7, do not count against the numbers. */
bool lk_labels_agree(lk_shard_label a, lk_shard_label b)
{
    if (!a.id || !b.id)
        return true;
    bool have_same_id = lk_label_has_words(a) != lk_label_has_words(b) && *a.id && *b.id
                            ? have_same_numbers(a.id, b.id)
                            : strcmp(a.id, b.id) == 0;
    return have_same_id && (!*a.shared_numbers || !*b.shared_numbers ||
                            strcmp(a.shared_numbers, b.shared_numbers) == 0);
}
