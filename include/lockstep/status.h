/* How every call reports failure. The library never prints and never exits. */
#ifndef LOCKSTEP_STATUS_H
#define LOCKSTEP_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum lk_status {
    LK_OK = 0,
    LK_INVALID,   /* bad arguments, job or data */
    LK_FAILED,    /* the input was sound, but the work could not be done */
    LK_NO_MEMORY, /* on the host or the device */
} lk_status;

/* Why this thread's last failing call failed. Valid until the thread's next call. */
const char *lk_error_message(void);

#ifdef __cplusplus
}
#endif
#endif
