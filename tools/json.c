#include "tools/json.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int depth;
static bool is_first = true;

/* Gives the last character. */
static char put_formatted(const char *format, va_list values)
{
    char *text = NULL, last = ' ';
    if (vasprintf(&text, format, values) < 0)
        exit(EXIT_FAILURE);
    for (const char *c = text; *c; last = *c++)
        putchar(*c == '\'' ? '"' : *c);
    free(text);
    return last;
}

void put(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    put_formatted(format, values);
    va_end(values);
}

void put_string(const char *text)
{
    putchar('"');
    for (; *text; text++)
        printf("%s%c", strchr("\"\\", *text) ? "\\" : "", *text);
    putchar('"');
}

void line(const char *format, ...)
{
    if (depth > 0)
        printf("%s\n%*s", is_first ? "" : ",", depth, "");
    va_list values;
    va_start(values, format);
    is_first = strchr("{[", put_formatted(format, values));
    va_end(values);
    depth += is_first;
}

void end(const char *brackets)
{
    depth--;
    printf("\n%*s%s%s", depth, "", brackets, depth ? "" : "\n");
    is_first = false;
}
