#include "core/base/warning.h"

#include <stdio.h>

void lk_report_line(void (*sink)(void *context, const char *text), void *context,
                    const char *format, ...)
{
    char text[LK_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (sink)
        sink(context, text);
}
