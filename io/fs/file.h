/* Files that are either whole or absent, whenever the process dies. */
#ifndef LK_IO_FS_FILE_H
#define LK_IO_FS_FILE_H

#include "io/fs/strings.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Fails with errno's reason: "cannot open data.h5: No such file or directory". */
#define lk_file_error(status, verb, path) \
    lk_fail(status, "cannot %s %s: %s", verb, path, strerror(errno))

static inline void lk_close_stream_at(FILE *const *stream)
{
    if (*stream)
        fclose(*stream);
}

/* The type of a local stream that is closed when it goes out of scope. It is for reading only, as
 * it ignores the errors of fclose. */
#define lk_scoped_file __attribute__((cleanup(lk_close_stream_at))) FILE

typedef struct lk_path {
    char text[PATH_MAX];
} lk_path;

lk_status lk_path_format(lk_path *path, const char *format, ...) LK_PRINTF(2);

/* With one slash between the two, whether or not `directory` ends in one. */
lk_status lk_path_join(lk_path *path, const char *directory, const char *name);

/* The part before the last slash, or ".". */
lk_path lk_path_directory(const char *path);

/* The path as one word of a shell's command. */
lk_path lk_shell_word(const char *path);

bool lk_same_file(const char *a, const char *b);
lk_status lk_make_directories(const char *path);

/* Whether the name ends in `extension`, such as ".csv", in any case. */
bool lk_has_extension(const char *path, const char *extension);

/* Adds the names of its entries, sorted. LK_INVALID leaves the reason in errno too. */
lk_status lk_list_directory(lk_region *region, const char *path, lk_names *names);

/* What shows that a file was replaced or written to. An absent file has the size -1. */
typedef struct lk_file_stamp {
    uint64_t inode;
    int64_t size, seconds, nanoseconds;
} lk_file_stamp;

lk_file_stamp lk_file_stamp_of(const char *path);

/* Reads a file's first bytes, and ends them with a zero. Returns how many, or else 0, with errno
 * set unless the file is empty. */
size_t lk_read_start(const char *path, char *start, size_t room);

/* Adds a terminating zero. */
lk_status lk_read_file(lk_region *region, const char *path, size_t limit, char **text,
                       size_t *size);

/* Exactly `size` bytes at `offset`, from any thread. */
lk_status lk_read_at(int descriptor, int64_t offset, void *bytes, int64_t size, const char *path);
lk_status lk_write_at(int descriptor, int64_t offset, const void *bytes, int64_t size,
                      const char *path);

/* Whether it is on a tmpfs or a ramfs, whose files count as the job's memory. */
bool lk_is_in_memory(const char *directory);

/* $TMPDIR or else /var/tmp, which also replaces a $TMPDIR in memory if it is a writable disk. */
const char *lk_temporary_directory(void);

/* A file that vanishes with its last descriptor, however the process ends. */
lk_status lk_open_nameless(const char *directory, int *descriptor);

/* A temporary file beside its final path, which it takes once it is whole. */
typedef struct lk_atomic_file {
    lk_path path, final;
} lk_atomic_file;

/* Creates the empty temporary file, so that a path that cannot be written is known before any work.
 */
lk_status lk_atomic_file_begin(lk_atomic_file *atomic, const char *path);
lk_status lk_atomic_file_write(const lk_atomic_file *atomic, const void *bytes, size_t size);
lk_status lk_atomic_file_copy(const lk_atomic_file *atomic, const char *from);

/* Given LK_OK: fsync, rename, fsync of the directory. A file that is replaced passes on its mode,
 * its group and its ACL. Given a failure: removes the temporary file, and returns it. */
lk_status lk_atomic_file_finish(const lk_atomic_file *atomic, lk_status status);
bool lk_is_temporary_name(const char *name);

/* Makes `path` another name for `file`. It is a copy where the file system has no hard links, or
 * where the names need different modes. */
lk_status lk_publish_link(const char *file, const char *path);

/* Writes an atomic file through a stream, whose errors `write` need not check. */
lk_status lk_write_file(const char *path, lk_status (*write)(FILE *, const void *),
                        const void *content);

#endif
