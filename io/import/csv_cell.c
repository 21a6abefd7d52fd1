/* Numbers as people and spreadsheets write them: 1E-3, 1,5, 1.234,5, 1 234, True. */
#include "io/import/csv.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

enum { LONGEST_NUMBER = 400 }; /* the largest double, written out in full */

static const char digits[] = "0123456789";

static bool read_word(const char *text, lk_csv_cell *cell)
{
    static const struct {
        const char *word;
        double value;
    } words[] = {{"true", 1},
                 {"false", 0},
                 {"inf", INFINITY},
                 {"-inf", -INFINITY},
                 {"+inf", INFINITY},
                 {"infinity", INFINITY},
                 {"-infinity", -INFINITY},
                 {"nan", NAN},
                 {"-nan", NAN},
                 {"na", NAN},
                 {"n/a", NAN},
                 {"#n/a", NAN},
                 {"null", NAN},
                 {"none", NAN},
                 {"?", NAN}};
    for (int i = 0; i < LK_COUNT(words); i++)
        if (strcasecmp(text, words[i].word) == 0) {
            double value = words[i].value;
            *cell = (lk_csv_cell){isnan(value) ? LK_CELL_MISSING : LK_CELL_NUMBER, isfinite(value),
                                  value == 1, .value = value};
            return true;
        }
    return false;
}

/* None is an ordinary answer in a survey, Na is sodium, and Nan is a name. */
bool lk_cell_marks_missing(const char *text, bool among_numbers)
{
    lk_csv_cell cell;
    if (!*text || isdigit((unsigned char)text[strlen(text) - 1]) || !read_word(text, &cell) ||
        cell.kind != LK_CELL_MISSING)
        return false;
    return among_numbers ||
           (strcasecmp(text, "none") != 0 && strcmp(text, "Na") != 0 && strcmp(text, "Nan") != 0);
}

/* The length of the mark at `text` if three digits follow it, as they do between thousands. */
static size_t mark_before_thousand(const char *text, char decimal)
{
    static const char *const marks[] = {",", ".", " ", "'", "\u00a0", "\u202f", "\u2019"};
    for (int i = 0; *text && *text != decimal && i < LK_COUNT(marks); i++) {
        size_t length = strlen(marks[i]);
        if (strncmp(text, marks[i], length) == 0 && strspn(text + length, digits) == 3)
            return length;
    }
    return 0;
}

static const char *copy_digits(const char *text, char **plain)
{
    size_t count = strspn(text, digits);
    *plain = mempcpy(*plain, text, count);
    return text + count;
}

static const char *copy_sign(const char *text, char **plain)
{
    static const char minus[] = "\u2212";
    size_t length = strncmp(text, minus, strlen(minus)) == 0 ? strlen(minus) : *text == '-';
    if (length)
        *(*plain)++ = '-';
    return text + (length ? length : *text == '+');
}

static const char *copy_whole_part(const char *text, char decimal, char **plain, lk_csv_cell *cell)
{
    const char *end = copy_digits(text, plain), *first_mark = end;
    size_t length =
        end > text && end - text <= 3 && *text != '0' ? mark_before_thousand(end, decimal) : 0;
    if (length && !decimal && strchr(",.", *end) && !end[4]) {
        cell->ambiguous = *end;
        return end;
    }
    if (length && !decimal && strchr(",.", *end) && !strchr(",.", end[4])) /* as in 1.234e5 */
        return end;
    while (length && strncmp(end, first_mark, length) == 0 && mark_before_thousand(end, decimal)) {
        end = copy_digits(end + length, plain);
        cell->is_grouped = true;
        cell->decimal = (char)(*first_mark == ',' ? '.' : *first_mark == '.' ? ',' : 0);
    }
    return end;
}

/* Most cells have few digits and no exponent. One division of two exact numbers rounds them as
 * strtod does, several times as fast. */
static bool parse_short(const char *plain, lk_csv_cell *number)
{
    enum { EXACT_DIGITS = 15 };
    int64_t whole = 0, scale = 1, count = 0;
    bool is_fraction = false;
    for (const char *c = plain + (*plain == '-'); *c; c++) {
        if (*c == 'e' || (*c != '.' && ++count > EXACT_DIGITS))
            return false;
        scale *= is_fraction ? 10 : 1;
        whole = *c == '.' ? whole : 10 * whole + *c - '0';
        is_fraction |= *c == '.';
    }
    number->value = (*plain == '-' ? -(double)whole : (double)whole) / (double)scale;
    number->integer = *plain == '-' ? -whole : whole;
    return count > 0;
}

lk_csv_cell lk_cell_read(const char *text, char decimal)
{
    lk_csv_cell cell = {.kind = *text ? LK_CELL_TEXT : LK_CELL_EMPTY, .value = NAN},
                number = {.kind = LK_CELL_NUMBER};
    if (!*text || strlen(text) > LONGEST_NUMBER ||
        (!isdigit((unsigned char)text[strlen(text) - 1]) && read_word(text, &cell)))
        return cell;
    char plain[LONGEST_NUMBER + 1], *end = plain;
    text = copy_whole_part(copy_sign(text, &end), decimal, &end, &number);
    number.is_integer = !*text;
    if (*text == '.' || *text == ',') {
        if ((decimal && *text != decimal) || (number.decimal && *text != number.decimal))
            return cell;
        number.decimal = (char)(number.ambiguous ? 0 : *text);
        *end++ = '.';
        text = copy_digits(text + 1, &end);
    }
    if (*text && strchr("eEdD", *text)) { /* Fortran writes a D */
        *end++ = 'e';
        text = copy_digits(copy_sign(text + 1, &end), &end);
    }
    *end = '\0';
    if (!*text && parse_short(plain, &number))
        return number;
    if (*text || !lk_parse_real(plain, &number.value))
        return cell;
    number.is_integer = number.is_integer && lk_parse_integer(plain, &number.integer);
    return number;
}
