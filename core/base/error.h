/* Failing with a message. */
#ifndef LK_CORE_BASE_ERROR_H
#define LK_CORE_BASE_ERROR_H

#include "lockstep/status.h"

#include <stdarg.h>

#define LK_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))
#define LK_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Returns from the calling function unless `call` gives LK_OK. */
#define LK_TRY(call)              \
    do {                          \
        lk_status tried = (call); \
        if (tried != LK_OK)       \
            return tried;         \
    } while (0)

enum { LK_MESSAGE_SIZE = 2048 };

/* Sets this thread's message. An argument may be lk_error_message(), to put context around it. */
void lk_set_message(const char *format, ...) LK_PRINTF(1);
void lk_set_message_list(const char *format, va_list arguments);

/* A macro, so that compilers and analysers see which status comes back. */
#define lk_fail(status, ...) (lk_set_message(__VA_ARGS__), (status))

/* A status with its message, to carry to another thread or past a clean-up. Zeros are LK_OK. */
typedef struct lk_saved_error {
    lk_status status;
    char message[LK_MESSAGE_SIZE];
} lk_saved_error;

/* Saves `status`, with this thread's message if it is a failure. */
void lk_save_error(lk_saved_error *saved, lk_status status);

/* Returns the saved status. If it is a failure, its message becomes this thread's. */
lk_status lk_restore_error(const lk_saved_error *saved);

/* For a function that has no status to return: keeps a failure, with this thread's message, until
 * the ranks next agree on a status. They take it in place of any other. */
void lk_defer_error(lk_status status);
lk_status lk_deferred_error_or(lk_status status);

/* For a pointer that a caller of the public API has passed. */
#define LK_REQUIRE(pointer) ((pointer) ? LK_OK : lk_fail(LK_INVALID, "`%s` is NULL", #pointer))

#endif
