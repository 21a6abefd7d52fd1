/* Files of data, which are opened as seldom as possible, because on a cluster each open goes to the
 * one metadata server. All threads share a file's descriptor. It is opened by the first read that
 * needs it, and may be closed between any two reads, so there can be any number of files. */
#ifndef LK_IO_DATASET_DATA_FILE_H
#define LK_IO_DATASET_DATA_FILE_H

#include "io/fs/file.h"

#include <sys/queue.h>

/* It lives while it has users or a descriptor. */
typedef struct lk_data_file {
    const char *path;
    lk_file_stamp stamp;
    uint64_t path_hash;
    /* The rest changes, under a lock. */
    int users, readers;
    int descriptor;                 /* or -1 */
    TAILQ_ENTRY(lk_data_file) link; /* among those with a descriptor, the oldest first */
} lk_data_file;

/* The same path gives the same object while the file is unchanged. Each open needs a close. */
lk_status lk_data_file_open(const char *path, lk_data_file **file);
void lk_data_file_close(lk_data_file *file);

/* Exactly `size` bytes, through the thread's read log if it has one. */
lk_status lk_data_file_read(lk_data_file *file, int64_t offset, void *bytes, int64_t size);

/* Between these calls, which may nest, descriptors stay open for the next use of their files. Each
 * release closes all that are idle. */
void lk_data_files_keep(void);
void lk_data_files_release(void);

/* The most descriptors that they take: half of what `ulimit -n` leaves to them. */
int64_t lk_data_files_budget(void);

#endif
