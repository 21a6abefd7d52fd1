#include "io/run/run_directory.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void remove_temporary_files(const char *directory, const char *prefix)
{
    DIR *listing = opendir(directory);
    for (const struct dirent *entry = NULL; listing && (entry = readdir(listing));)
        if (lk_is_temporary_name(entry->d_name) &&
            strncmp(entry->d_name, prefix, strlen(prefix)) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
    if (listing)
        closedir(listing);
}

lk_status lk_run_directory_prepare(const char *directory, lk_run_lock **lock)
{
    lk_path checkpoints, probe;
    lk_atomic_file atomic;
    LK_TRY(lk_path_format(&checkpoints, "%s/checkpoints", directory));
    LK_TRY(lk_make_directories(checkpoints.text));
    LK_TRY(lk_run_lock_take(directory, lock));
    remove_temporary_files(checkpoints.text, "step-");
    remove_temporary_files(directory, "latest.h5");
    remove_temporary_files(directory, "best.h5");
    LK_TRY(lk_run_directory_checkpoint(directory, 0, &probe));
    LK_TRY(lk_atomic_file_begin(&atomic, probe.text));
    unlink(atomic.path.text);
    return LK_OK;
}

lk_status lk_run_directory_checkpoint(const char *directory, int64_t step, lk_path *path)
{
    return lk_path_format(path, "%s/checkpoints/step-%08" PRId64 ".h5", directory, step);
}

static int64_t step_in_name(const char *name)
{
    static const char prefix[] = "step-";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return -1;
    const char *digits = name + strlen(prefix);
    size_t length = strspn(digits, "0123456789");
    return length >= 8 && length <= 16 && strcmp(digits + length, ".h5") == 0
               ? strtoll(digits, NULL, 10)
               : -1;
}

static lk_status append_step(lk_saved_steps *saved, int64_t step)
{
    if (saved->count == saved->capacity) {
        int64_t *steps = reallocarray(saved->steps, 2 * saved->capacity + 8, sizeof step);
        if (!steps)
            return lk_fail(LK_NO_MEMORY, "out of memory: cannot list the checkpoints");
        *saved = (lk_saved_steps){steps, saved->count, 2 * saved->capacity + 8};
    }
    saved->steps[saved->count++] = step;
    return LK_OK;
}

lk_status lk_run_directory_list(const char *directory, lk_saved_steps *saved)
{
    lk_path checkpoints;
    LK_TRY(lk_path_format(&checkpoints, "%s/checkpoints", directory));
    lk_scoped_region region = {0};
    lk_names names = {0};
    lk_status status = lk_list_directory(&region, checkpoints.text, &names);
    if (status != LK_OK) /* taking an unreadable one for empty would start the run over */
        return status == LK_INVALID && (errno == ENOENT || errno == ENOTDIR) ? LK_OK : status;
    LK_EACH (name, names.items, names.count)
        if (step_in_name(*name) >= 0)
            LK_TRY(append_step(saved, step_in_name(*name)));
    if (saved->count > 1)
        qsort(saved->steps, saved->count, sizeof *saved->steps, lk_compare_integers);
    return LK_OK;
}

/* Where there are no hard links, or the directory was copied, the name is a file of its own. */
static bool shows(const char *path, const lk_progress *wanted)
{
    lk_scoped_checkpoint *checkpoint = NULL;
    lk_scoped_region region = {0};
    lk_header header;
    return lk_checkpoint_open(path, &checkpoint) == LK_OK &&
           lk_checkpoint_read_header(checkpoint, &region, &header) == LK_OK &&
           header.progress.step == wanted->step &&
           header.progress.validated_step == wanted->validated_step &&
           header.progress.seconds == wanted->seconds;
}

static lk_status link_as(const char *directory, const char *name, const lk_progress *progress,
                         bool is_new)
{
    lk_path file, path;
    LK_TRY(lk_run_directory_checkpoint(directory, progress->step, &file));
    LK_TRY(lk_path_format(&path, "%s/%s", directory, name));
    return !is_new && shows(path.text, progress) ? LK_OK : lk_publish_link(file.text, path.text);
}

lk_status lk_run_directory_link(const char *directory, const lk_progress *progress, bool is_new)
{
    if (progress->best_step > 0 && progress->best_step == progress->step)
        LK_TRY(link_as(directory, "best.h5", progress, is_new));
    return link_as(directory, "latest.h5", progress, is_new);
}

static lk_status remove_checkpoint(const char *directory, int64_t step)
{
    lk_path path;
    LK_TRY(lk_run_directory_checkpoint(directory, step, &path));
    return unlink(path.text) == 0 || errno == ENOENT
               ? LK_OK
               : lk_file_error(LK_FAILED, "remove", path.text);
}

lk_status lk_run_directory_prune(const char *directory, const lk_progress *progress, int64_t keep,
                                 lk_saved_steps *saved)
{
    if (saved->count == 0 || saved->steps[saved->count - 1] != progress->step)
        LK_TRY(append_step(saved, progress->step));
    int64_t old = saved->count - keep, spared = 0;
    if (old <= 0)
        return LK_OK;
    LK_EACH (step, saved->steps, old) {
        if (*step > 0 && *step == progress->best_step)
            saved->steps[spared++] = *step;
        else
            LK_TRY(remove_checkpoint(directory, *step));
    }
    memmove(saved->steps + spared, saved->steps + old, keep * sizeof *saved->steps);
    saved->count = spared + keep;
    return LK_OK;
}
