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

/* Sets `deciding` to the two numbers that decide, if numbers do. */
static int compare_by_value(const char *first, const char *second, bool has_decimals,
                            number deciding[2])
{
    for (const char *a = first, *b = second; *a || *b;) {
        number m = scan_number(first, a, has_decimals), n = scan_number(second, b, has_decimals);
        if (m.sign && m.sign == n.sign) {
            int order = compare_magnitudes(m, n);
            if (order) {
                deciding[0] = m, deciding[1] = n;
                return m.sign * order;
            }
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
    int order = compare_by_value(first, second, *(bool *)has_decimals, (number[2]){0});
    return order ? order : strcmp(first, second);
}

static bool is_year_and_month(number n)
{
    long month = n.end - n.point == 2 || n.end - n.point == 3 ? strtol(n.point + 1, NULL, 10) : 0;
    return n.point - n.whole == 4 && month >= 1 && month <= 12;
}

/* A dot is a decimal point, unless neighbors in that order show that it separates two numbers. */
lk_status lk_sort_numerically(lk_names *names)
{
    bool has_decimals = true;
    const char *padded = NULL;
    int64_t padded_digits = 0, fewest_digits = INT64_MAX; /* where the two readings differ */
    if (names->count < 2)
        return LK_OK;
    qsort_r(lk_names_mutable(names), names->count, sizeof *names->items, compare_names,
            &has_decimals);
    for (const char *const *pair = names->items; pair < names->items + names->count - 1; pair++) {
        number n[2] = {0};
        if (compare_by_value(pair[0], pair[1], true, n) == 0) /* as 2020.1 and 2020.10 */
            has_decimals = false;
        if (!n->sign)
            continue;
        if (compare_by_value(pair[0], pair[1], false, (number[2]){0}) > 0) {
            has_decimals &= !is_year_and_month(n[0]) || !is_year_and_month(n[1]);
            fewest_digits =
                lk_imin(fewest_digits, lk_imin(n[0].end - n[0].point, n[1].end - n[1].point));
        }
        for (int i = 0; i < 2; i++)
            if (n[i].end - n[i].point > lk_imax(padded_digits, 2) && n[i].end[-1] == '0') {
                padded = pair[i];
                padded_digits = n[i].end - n[i].point;
            }
    }
    if (!has_decimals)
        qsort_r(lk_names_mutable(names), names->count, sizeof *names->items, compare_names,
                &has_decimals);
    else if (padded_digits > fewest_digits) /* as v1.10 beside v1.9 */
        return lk_fail(LK_INVALID,
                       "the dot in %s could be a decimal point or separate two numbers, which "
                       "orders the shards differently; list them in their order",
                       padded);
    return LK_OK;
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

/* The tokens of the part of a name that the wildcards stand for. */
typedef struct token_list {
    token *items;
    int count;
} token_list;

static lk_status tokenize(lk_region *region, const char *text, token_list *list)
{
    if (!text)
        return LK_NO_MEMORY;
    for (token t = {0}; next_token(text, &t);)
        LK_TRY(LK_APPEND(region, list->items, list->count, t));
    return LK_OK;
}

/* The tokens that all names have at one index, counted from the start or from the end. Where the
 * names differ, a token is empty. So the 1 of T1 is shared by sub1_T1 and sub2_T1, but not that of
 * sub1. */
typedef struct shared_tokens {
    token *from_start, *from_end;
    int count;
} shared_tokens;

static void narrow(shared_tokens *shared, token_list name)
{
    shared->count = (int)lk_imin(shared->count, name.count);
    for (int i = 0; i < shared->count; i++) {
        if (!is_same_token(shared->from_start[i], name.items[i]))
            shared->from_start[i].end = shared->from_start[i].start;
        if (!is_same_token(shared->from_end[i], name.items[name.count - 1 - i]))
            shared->from_end[i].end = shared->from_end[i].start;
    }
}

static bool is_shared(const shared_tokens *shared, token_list name, int i)
{
    int back = name.count - 1 - i;
    return (i < shared->count && is_same_token(shared->from_start[i], name.items[i])) ||
           (back < shared->count && is_same_token(shared->from_end[back], name.items[i]));
}

/* The name's own tokens, or else its shared lone numbers, with spaces between. */
static const char *filter(lk_region *region, const shared_tokens *shared, token_list name, bool own)
{
    size_t span = name.count ? name.items[name.count - 1].end - name.items->start : 0;
    char *kept = lk_region_alloc(region, span + 1, 2), *end = kept;
    for (int i = 0; kept && i < name.count; i++) {
        token t = name.items[i];
        if (own ? !is_shared(shared, name, i) : is_shared(shared, name, i) && t.is_lone_number) {
            end = mempcpy(end, t.start, t.end - t.start);
            *end++ = ' ';
        }
    }
    return kept;
}

lk_status lk_label_shards(lk_region *region, const char *pattern, const lk_names *names,
                          lk_shard_label *labels)
{
    if (names->count == 0 || strncmp(pattern, names->items[0], strlen(pattern)) == 0)
        return LK_OK;
    lk_scoped_region scratch = {0};
    token_list *lists = lk_region_alloc(&scratch, names->count, sizeof *lists);
    if (!lists)
        return LK_NO_MEMORY;
    for (int i = 0; i < names->count; i++)
        LK_TRY(tokenize(&scratch, matched_part(&scratch, pattern, names->items[i]), &lists[i]));
    token *both = lk_region_alloc(&scratch, lists->count, 2 * sizeof *both);
    if (!both)
        return LK_NO_MEMORY;
    shared_tokens shared = {both, both + lists->count, lists->count};
    for (int i = 0; i < shared.count; i++)
        shared.from_start[i] = shared.from_end[shared.count - 1 - i] = lists->items[i];
    LK_EACH (list, lists, names->count)
        narrow(&shared, *list);
    const char *numbers = filter(region, &shared, *lists, false);
    for (int i = 0; i < names->count; i++) {
        labels[i] = (lk_shard_label){filter(region, &shared, lists[i], true), numbers};
        if (!labels[i].id || !numbers)
            return LK_NO_MEMORY;
    }
    return LK_OK;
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
