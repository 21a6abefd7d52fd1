/* Telling a caller of something that is no error. */
#ifndef LK_CORE_BASE_WARNING_H
#define LK_CORE_BASE_WARNING_H

#include "core/base/error.h"

/* Formats the text for `sink`, which may be NULL. */
void lk_report_line(void (*sink)(void *context, const char *text), void *context,
                    const char *format, ...) LK_PRINTF(3);

#endif
