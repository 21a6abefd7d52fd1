/* Tells jobs, checkpoints and data apart by their content. */
#include "io/hdf5.h"
#include "lockstep/summary.h"

#include <string.h>
#include <sys/stat.h>

static bool is_checkpoint(hid_t file)
{
    lk_region region = {0};
    lk_words format = lk_hdf5_read_words(&region, file, "format");
    bool is = lk_words_find(&format, "lockstep-checkpoint") == 0;
    lk_region_free(&region);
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
    hid_t hdf5 = H5I_INVALID_HID;
    if (!path || stat(path, &info) != 0)
        return LK_FILE_DATA;
    if (S_ISFIFO(info.st_mode)) /* it can be read only once, and HDF5 cannot */
        return LK_FILE_JOB;
    if (lk_hdf5_open(path, &hdf5) == LK_OK) {
        lk_file_kind kind = is_checkpoint(hdf5) ? LK_FILE_CHECKPOINT : LK_FILE_DATA;
        lk_hdf5_close(hdf5);
        return kind;
    }
    FILE *file = fopen(path, "rbe");
    bool is_job = file && looks_like_yaml(file);
    if (file)
        fclose(file);
    return is_job ? LK_FILE_JOB : LK_FILE_DATA;
}
