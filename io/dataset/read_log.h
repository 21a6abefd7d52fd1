/* The small reads that a thread makes while it opens datasets, with their bytes. Another process
 * that is given the log opens the same datasets without opening their files. A read is taken from
 * the log only if its file has the same path, inode, size and time, so a node's own copy is read.
 */
#ifndef LK_IO_DATASET_READ_LOG_H
#define LK_IO_DATASET_READ_LOG_H

#include "io/fs/file.h"

/* A log of zeros is empty. */
typedef struct lk_read_log {
    lk_region region;
    void *index; /* a tree for tsearch */
    struct lk_logged_read *last;
    int64_t bytes; /* when it is packed */
} lk_read_log;

/* Until it is ended, it serves and records the calling thread's reads of data files. */
void lk_read_log_begin(lk_read_log *log);
void lk_read_log_end(lk_read_log *log);

/* Into, or from, memory of its `bytes` that is aligned as malloc's. It goes on using `packed`. */
void lk_read_log_pack(const lk_read_log *log, char *packed);
lk_status lk_read_log_unpack(lk_read_log *log, char *packed, int64_t bytes);

typedef struct lk_file_range {
    uint64_t path_hash;
    lk_file_stamp stamp;
    int64_t offset, size;
} lk_file_range;

/* These use the calling thread's log, and do nothing without one. */
bool lk_read_log_find(const lk_file_range *range, void *bytes);
lk_status lk_read_log_add(const lk_file_range *range, const void *bytes);

#endif
