#include "core/base/error.h"

#include <stdio.h>
#include <string.h>

static _Thread_local char message[LK_MESSAGE_SIZE];

const char *lk_error_message(void)
{
    return message;
}

void lk_set_message_list(const char *format, va_list arguments)
{
    char next[LK_MESSAGE_SIZE];
    vsnprintf(next, sizeof next, format, arguments);
    memcpy(message, next, strlen(next) + 1);
}

void lk_set_message(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    lk_set_message_list(format, arguments);
    va_end(arguments);
}

lk_status lk_set_error(lk_status status, const char *cause)
{
    return lk_fail(status, "%s", cause ? cause : "");
}

void lk_save_error(lk_saved_error *saved, lk_status status)
{
    saved->status = status;
    snprintf(saved->message, sizeof saved->message, "%s", status == LK_OK ? "" : message);
}

lk_status lk_restore_error(const lk_saved_error *saved)
{
    return saved->status == LK_OK ? LK_OK : lk_fail(saved->status, "%s", saved->message);
}

static _Thread_local lk_saved_error deferred;

void lk_defer_error(lk_status status)
{
    if (status != LK_OK)
        lk_save_error(&deferred, status);
}

lk_status lk_deferred_error_or(lk_status status)
{
    if (deferred.status != LK_OK)
        status = lk_restore_error(&deferred);
    deferred.status = LK_OK;
    return status;
}
