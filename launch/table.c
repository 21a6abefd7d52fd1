#include "launch/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* UTF-8 spells the second set of control characters with two bytes. */
static bool is_control(const unsigned char *c, const unsigned char *start)
{
    return *c < ' ' || *c == 0x7f || (*c == 0xc2 && (c[1] & 0xe0) == 0x80) ||
           (c > start && c[-1] == 0xc2 && (*c & 0xe0) == 0x80);
}

int put_text(FILE *stream, const char *text)
{
    int width = 0;
    for (const unsigned char *start = (const unsigned char *)text, *c = start; *c; c++) {
        if (stream)
            fprintf(stream, is_control(c, start) ? "\\x%02x" : "%c", *c);
        width += is_control(c, start) ? 4 : (*c & 0xc0) != 0x80;
    }
    return width;
}

bool takes_styles(FILE *stream)
{
    const char *refusal = getenv("NO_COLOR"), *kind = getenv("TERM");
    /* Under mpirun, standard output is a terminal even when it ends in a file; standard error is
     * not. */
    return !(refusal && *refusal) && kind && strcmp(kind, "dumb") != 0 && isatty(fileno(stream)) &&
           isatty(STDERR_FILENO);
}

cell cell_of(const char *format, ...)
{
    cell c;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(c.text, sizeof c.text, format, arguments);
    va_end(arguments);
    return c;
}

cell shape_cell(const int64_t *dims, int rank)
{
    cell list = {""};
    for (int axis = 0; axis < rank; axis++)
        list = cell_of("%s%s%" PRId64, list.text, axis ? ", " : "", dims[axis]);
    return cell_of("[%s]", list.text);
}

cell amount_cell(double amount, const char *unit)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    size_t power = 0;
    for (; amount >= 999.5 && power + 1 < sizeof prefixes / sizeof *prefixes; power++)
        amount /= 1000;
    return cell_of("%.3g%s%s%s", amount, power || *unit ? " " : "", prefixes[power], unit);
}

cell duration_cell(double seconds)
{
    long long whole = llround(fmin(seconds, 1e12));
    if (whole >= 3600)
        return cell_of("%lldh%02lldm", whole / 3600, whole / 60 % 60);
    return whole >= 60 ? cell_of("%lldm%02llds", whole / 60, whole % 60) : cell_of("%llds", whole);
}

/* Spaces are put off until text follows, so that no line ends in them. */
static void print_row(const table *t, int64_t row, const int *widths)
{
    int spaces = 0, last = (int)strlen(t->alignment) - 1;
    for (int column = 0; column < t->columns; column++) {
        cell c = t->cell_at(t->context, row, column);
        int gap = widths[column] - put_text(NULL, c.text);
        int before = t->alignment[column < last ? column : last] == 'r' ? gap : 0;
        spaces += before;
        if (*c.text) {
            printf("%*s", spaces, "");
            put_text(stdout, c.text);
            spaces = 0;
        }
        spaces += gap - before + 2;
    }
}

void print_table(const table *t)
{
    int widths[MOST_TABLE_COLUMNS] = {0};
    for (int64_t row = 0; row < t->rows; row++)
        for (int column = 0; column < t->columns; column++) {
            int width = put_text(NULL, t->cell_at(t->context, row, column).text);
            widths[column] = width > widths[column] ? width : widths[column];
        }
    for (int64_t row = 0; row < t->rows; row++) {
        bool is_bold = row == 0 && t->has_heading && takes_styles(stdout);
        fputs(is_bold ? "\033[1m" : "", stdout);
        print_row(t, row, widths);
        puts(is_bold ? "\033[0m" : "");
    }
}
