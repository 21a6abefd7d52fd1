/* Errors
 *
 * A call that fails returns a status and leaves a message. The library never prints or exits. */
#ifndef LOCKSTEP_STATUS_H
#define LOCKSTEP_STATUS_H

/* clang-format off */
/* What lies between these two has C's linkage, and is all that the shared library exports. */
#ifdef __cplusplus
#define LK_BEGIN_API _Pragma("GCC visibility push(default)") extern "C" {
#define LK_END_API } _Pragma("GCC visibility pop")
#else
#define LK_BEGIN_API _Pragma("GCC visibility push(default)")
#define LK_END_API _Pragma("GCC visibility pop")
#endif
/* clang-format on */

LK_BEGIN_API

/* The outcome of a call. */
typedef enum lk_status {
    LK_OK = 0,
    LK_INVALID,   /* bad arguments, job or data */
    LK_FAILED,    /* the input was valid, but the work could not be done */
    LK_NO_MEMORY, /* on the host or the device */
    LK_STOPPED,   /* a run was interrupted or ran out of time, and has been saved */
} lk_status;

/* Returns the cause of this thread's last failure. The string is valid until the thread's next
 * call. */
const char *lk_error_message(void);

/* Makes `cause` the message of this thread's last failure, and returns `status`. A program can then
 * pass its own failure to `lk_world_agree`. */
lk_status lk_set_error(lk_status status, const char *cause);

/* Receives one line of a report. Like all strings passed to callbacks, these are valid only during
 * the call. */
typedef void lk_line_sink(void *context, const char *subject, const char *text);

LK_END_API
#endif
