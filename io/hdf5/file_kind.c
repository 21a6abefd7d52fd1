/* Tells jobs, checkpoints and data apart by their content. */
#include "io/hdf5/file_kind.h"

#include "io/hdf5/attribute.h"
#include "lockstep/summary.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A header's length in eight bytes, and then its opening brace. */
bool lk_is_safetensors(const char *start, size_t size)
{
    return size > 8 && memcmp(start + 4, "\0\0\0\0{", 5) == 0;
}

/* It does not read the attribute `format`, which HDF5 may not survive if the file is damaged. */
static bool is_checkpoint(hid_t file)
{
    return H5Aexists(file, "format_version") > 0 && lk_hdf5_exists(file, "/job");
}

bool lk_file_has_results(const char *path)
{
    lk_scoped_region region = {0};
    lk_scoped_id file = H5I_INVALID_HID;
    return lk_hdf5_open(path, &file) == LK_OK && !is_checkpoint(file) &&
           strcmp(lk_attribute_text(&region, file, "format"), LK_RESULTS_FORMAT) == 0;
}

lk_status lk_suggest_checkpoint(lk_status status, const char *path)
{
    static const char *const names[] = {"best.h5", "latest.h5"};
    for (int i = 0; status == LK_INVALID && *path && i < LK_COUNT(names); i++) {
        lk_path inside;
        if (lk_path_join(&inside, path, names[i]) == LK_OK && access(inside.text, F_OK) == 0)
            return lk_fail(status, "%s is a run directory; name a checkpoint in it, such as %s",
                           path, inside.text);
    }
    return status;
}

static bool is_named_as_table(const char *path)
{
    return lk_has_extension(path, ".csv") || lk_has_extension(path, ".tsv");
}

/* A pipe can be read only once, so it counts as empty. */
static size_t read_start(const char *path, char *start, size_t room)
{
    struct stat info;
    *start = '\0';
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) ? lk_read_start(path, start, room) : 0;
}

lk_status lk_suggest_import(lk_status status, const char *path)
{
    char start[4096];
    size_t size = status == LK_INVALID ? read_start(path, start, sizeof start) : 0;
    bool is_diagnosed = strchr(lk_error_message(), '`') || (size && *start == '<');
    if (size == 0 || is_diagnosed || (strlen(start) < size && !is_named_as_table(path)))
        return status;
    return lk_fail(
        status,
        "%s is text, not HDF5; convert it with `lockstep import %s %s --to new.h5:/data`, "
        "and name new.h5:/data in its place",
        path, is_named_as_table(path) ? "csv" : "csv|text", lk_shell_word(path).text);
}

/* Prose and tables have colons too, but not the keys of a job. */
static bool is_other_text(const char *path)
{
    static const char *const keys[] = {"data:", "layers:", "\"data\"", "\"layers\""};
    char start[1 << 14];
    size_t size = read_start(path, start, sizeof start);
    bool is = strlen(start) == size && !lk_has_extension(path, ".yaml") &&
              !lk_has_extension(path, ".yml");
    for (int i = 0; i < LK_COUNT(keys); i++)
        is &= !strstr(start, keys[i]);
    return is;
}

/* Text with a key in it. A job that has faults must pass too, to be told of them. */
static bool looks_like_yaml(FILE *file)
{
    enum { ENOUGH = 1 << 20 };
    int last = getc(file), next = getc(file);
    if ((last == 0xff && next == 0xfe) || (last == 0xfe && next == 0xff))
        return true; /* UTF-16 */
    bool has_key = false;
    for (int i = 0; i < ENOUGH && next != EOF; i++, last = next, next = getc(file)) {
        if (next == '\0')
            return false;
        has_key |= last == ':' && strchr(" \t\r\n{[\"", next);
    }
    return has_key;
}

lk_file_kind lk_file_kind_of(const char *path)
{
    struct stat info;
    if (!path || stat(path, &info) != 0)
        return LK_FILE_DATA;
    if (S_ISFIFO(info.st_mode)) /* it can be read only once, and HDF5 cannot */
        return LK_FILE_JOB;
    lk_scoped_id hdf5 = H5I_INVALID_HID;
    if (lk_hdf5_open(path, &hdf5) == LK_OK && is_checkpoint(hdf5))
        return LK_FILE_CHECKPOINT;
    if (lk_hdf5_recognizes(path) || is_other_text(path))
        return LK_FILE_DATA;
    lk_scoped_file *file = fopen(path, "rbe");
    return file && looks_like_yaml(file) ? LK_FILE_JOB : LK_FILE_DATA;
}
