#include "io/fs/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

static const char temporary_suffix[] = ".lockstep-draft";

lk_status lk_path_format(lk_path *path, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t length = vsnprintf(path->text, sizeof path->text, format, arguments);
    va_end(arguments);
    return length < sizeof path->text
               ? LK_OK
               : lk_fail(LK_INVALID, "the path %.200s... is too long", path->text);
}

lk_status lk_path_join(lk_path *path, const char *directory, const char *name)
{
    const char *slash = strrchr(directory, '/');
    return lk_path_format(path, "%s%s%s", directory, slash && !slash[1] ? "" : "/", name);
}

lk_path lk_path_directory(const char *path)
{
    lk_path directory = {"."};
    const char *slash = strrchr(path, '/');
    if (slash)
        snprintf(directory.text, sizeof directory.text, "%.*s", (int)lk_imax(slash - path, 1),
                 path);
    return directory;
}

lk_path lk_shell_word(const char *path)
{
    static const char quote[] = "'\\''";
    lk_path word;
    char *end = stpcpy(word.text, *path == '-' ? "'./" : "'");
    for (; *path && end < word.text + sizeof word.text - sizeof quote - 1; path++)
        end = *path == '\'' ? stpcpy(end, quote) : mempcpy(end, path, 1);
    memcpy(end, "'", sizeof "'");
    return word;
}

bool lk_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

lk_status lk_make_directories(const char *path)
{
    lk_path part;
    LK_TRY(lk_path_format(&part, "%s/", path));
    for (char *slash = strchr(part.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(part.text, 0777) != 0 && errno != EEXIST && access(part.text, F_OK) != 0)
            return lk_file_error(LK_INVALID, "create the directory", path);
        *slash = '/';
    }
    return LK_OK;
}

bool lk_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

lk_status lk_list_directory(lk_region *region, const char *path, lk_names *names)
{
    DIR *listing = opendir(path);
    if (!listing)
        return lk_file_error(LK_INVALID, "open the directory", path);
    lk_status status = LK_OK;
    for (const struct dirent *entry; status == LK_OK && (errno = 0, entry = readdir(listing));)
        status = lk_names_add(region, names, entry->d_name);
    int error = errno;
    closedir(listing);
    LK_TRY(status);
    lk_names_sort(names);
    errno = error;
    return error ? lk_file_error(LK_INVALID, "list", path) : LK_OK;
}

/* Without the device, whose number an automounter may change. */
lk_file_stamp lk_file_stamp_of(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return (lk_file_stamp){.size = -1};
    return (lk_file_stamp){file.st_ino, file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
}

size_t lk_read_start(const char *path, char *start, size_t room)
{
    *start = '\0';
    FILE *file = fopen(path, "rbe");
    if (!file)
        return 0;
    size_t size = fread(start, 1, room - 1, file);
    int error = ferror(file) ? errno : 0;
    start[size] = '\0';
    fclose(file);
    errno = error;
    return size;
}

/* Reads until the end, not by the file's size, so that a pipe serves as well. */
lk_status lk_read_file(lk_region *region, const char *path, size_t limit, char **text, size_t *size)
{
    lk_scoped_file *file = fopen(path, "rbe");
    if (!file)
        return lk_file_error(LK_INVALID, "open", path);
    *size = 0;
    for (size_t room = 4096; *size <= limit; room *= 4) {
        char *larger = lk_region_alloc(region, room + 1, 1);
        if (!larger)
            return LK_NO_MEMORY;
        *text = *size ? memcpy(larger, *text, *size) : larger;
        *size += fread(*text + *size, 1, room - *size, file);
        if (ferror(file))
            return lk_file_error(LK_INVALID, "read", path);
        if (*size < room && *size <= limit)
            return LK_OK;
    }
    return lk_fail(LK_INVALID, "%s is too large: the limit is %zu bytes", path, limit);
}

lk_status lk_read_at(int descriptor, int64_t offset, void *bytes, int64_t size, const char *path)
{
    for (int64_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, (char *)bytes + done, size - done, offset + done);
        if (got == 0)
            return lk_fail(LK_INVALID, "cannot read %s: it is truncated", path);
        if (got < 0 && errno != EINTR)
            return lk_file_error(LK_FAILED, "read", path);
        done += lk_imax(got, 0);
    }
    return LK_OK;
}

lk_status lk_write_at(int descriptor, int64_t offset, const void *bytes, int64_t size,
                      const char *path)
{
    for (int64_t done = 0; done < size;) {
        ssize_t put = pwrite(descriptor, (const char *)bytes + done, size - done, offset + done);
        if (put < 0 && errno != EINTR)
            return lk_file_error(LK_FAILED, "write", path);
        done += lk_imax(put, 0);
    }
    return LK_OK;
}

bool lk_is_in_memory(const char *directory)
{
    struct statfs system;
    lk_path parent = lk_path_directory(directory);
    if (statfs(directory, &system) != 0) /* it would be made in its parent */
        return strlen(parent.text) < strlen(directory) && lk_is_in_memory(parent.text);
    return system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC;
}

const char *lk_temporary_directory(void)
{
    const char *given = getenv("TMPDIR"), *usual = "/var/tmp"; /* /tmp is often memory */
    if (!given || !*given)
        return usual;
    return lk_is_in_memory(given) && !lk_is_in_memory(usual) && access(usual, W_OK) == 0 ? usual
                                                                                         : given;
}

lk_status lk_open_nameless(const char *directory, int *descriptor)
{
    lk_path path;
    LK_TRY(lk_path_format(&path, "%s/lockstep-XXXXXX", directory));
    *descriptor = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (*descriptor < 0 && (*descriptor = mkostemp(path.text, O_CLOEXEC)) >= 0)
        unlink(path.text); /* on a file system that lacks O_TMPFILE */
    return *descriptor >= 0 ? LK_OK : lk_file_error(LK_FAILED, "make a file in", directory);
}

lk_status lk_atomic_file_begin(lk_atomic_file *atomic, const char *path)
{
    struct stat existing;
    bool replaces = stat(path, &existing) == 0;
    if (replaces && !S_ISREG(existing.st_mode))
        return lk_fail(LK_INVALID, "cannot write %s: it exists, and is not a plain file", path);
    LK_TRY(lk_path_format(&atomic->final, "%s", path));
    LK_TRY(lk_path_format(&atomic->path, "%s.%d%s", path, (int)getpid(), temporary_suffix));
    unlink(atomic->path.text); /* one left by a killed process may be a link to a finished file */
    mode_t mode = replaces ? 0600 : 0666; /* private until it gets the old file's permissions */
    int descriptor = open(atomic->path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor < 0)
        return lk_file_error(errno == ENOSPC || errno == EDQUOT ? LK_FAILED : LK_INVALID, "write",
                             path);
    close(descriptor);
    return LK_OK;
}

bool lk_is_temporary_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, temporary_suffix) == 0;
}

lk_status lk_atomic_file_write(const lk_atomic_file *atomic, const void *bytes, size_t size)
{
    int descriptor = open(atomic->path.text, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0)
        return lk_file_error(LK_FAILED, "write", atomic->final.text);
    lk_status status = lk_write_at(descriptor, lseek(descriptor, 0, SEEK_END), bytes, (int64_t)size,
                                   atomic->final.text);
    if (close(descriptor) != 0 && status == LK_OK)
        status = lk_file_error(LK_FAILED, "write", atomic->final.text);
    return status;
}

lk_status lk_atomic_file_copy(const lk_atomic_file *atomic, const char *from)
{
    enum { BLOCK = 4 << 20 };
    lk_scoped_file *source = fopen(from, "rbe");
    if (!source)
        return lk_file_error(LK_FAILED, "read", from);
    lk_scoped_region region = {0};
    char *block = lk_region_alloc(&region, BLOCK, 1);
    if (!block)
        return LK_NO_MEMORY;
    while (!feof(source)) {
        size_t size = fread(block, 1, BLOCK, source);
        if (ferror(source))
            return lk_file_error(LK_FAILED, "read", from);
        LK_TRY(lk_atomic_file_write(atomic, block, size));
    }
    return LK_OK;
}

static bool flush(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool flushed = fsync(descriptor) == 0 || errno == EINVAL; /* some file systems cannot */
    int error = errno;
    close(descriptor);
    errno = error;
    return flushed;
}

/* As far as the file system and the user's rights allow. With an ACL, the mode alone would give the
 * group what was meant for the users that it lists. */
static void copy_permissions(const char *from, const char *to)
{
    static const char acl_name[] = "system.posix_acl_access";
    char acl[4096];
    struct stat old;
    if (stat(from, &old) != 0)
        return;
    if (chown(to, old.st_uid, old.st_gid) != 0 && chown(to, (uid_t)-1, old.st_gid) != 0)
        old.st_mode &= ~(mode_t)S_IRWXG | old.st_mode << 3; /* another group gains nothing */
    ssize_t size = getxattr(from, acl_name, acl, sizeof acl);
    if (size > 0)
        setxattr(to, acl_name, acl, size, 0);
    else
        removexattr(to, acl_name);
    chmod(to, old.st_mode & ACCESSPERMS);
}

lk_status lk_atomic_file_finish(const lk_atomic_file *atomic, lk_status status)
{
    const char *path = atomic->final.text;
    if (status == LK_OK)
        copy_permissions(path, atomic->path.text);
    if (status == LK_OK && !(flush(atomic->path.text) && rename(atomic->path.text, path) == 0 &&
                             flush(lk_path_directory(path).text)))
        status = lk_file_error(LK_FAILED, "write", path);
    unlink(atomic->path.text);
    return status;
}

/* All names of a file share its mode, so a new name must not change that of another. */
static bool can_link(const char *file, const char *path)
{
    struct stat new, old;
    return stat(file, &new) != 0 || stat(path, &old) != 0 || new.st_nlink == 1 ||
           new.st_mode == old.st_mode;
}

lk_status lk_publish_link(const char *file, const char *path)
{
    lk_atomic_file atomic;
    LK_TRY(lk_atomic_file_begin(&atomic, path));
    if (can_link(file, path) && unlink(atomic.path.text) == 0 && link(file, atomic.path.text) == 0)
        return lk_atomic_file_finish(&atomic, LK_OK);
    LK_TRY(lk_atomic_file_begin(&atomic, path));
    return lk_atomic_file_finish(&atomic, lk_atomic_file_copy(&atomic, file));
}

lk_status lk_write_file(const char *path, lk_status (*write)(FILE *, const void *),
                        const void *content)
{
    lk_atomic_file atomic;
    LK_TRY(lk_atomic_file_begin(&atomic, path));
    FILE *file = fopen(atomic.path.text, "wbe");
    lk_status status = file ? write(file, content) : LK_OK;
    bool is_written = file && !ferror(file);
    is_written &= file && fclose(file) == 0;
    if (status == LK_OK && !is_written)
        status = lk_file_error(LK_FAILED, "write", path);
    return lk_atomic_file_finish(&atomic, status);
}
