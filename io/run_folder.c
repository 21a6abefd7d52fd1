#include "io/run_folder.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void remove_drafts(const char *folder, const char *prefix)
{
    DIR *listing = opendir(folder);
    for (const struct dirent *entry = NULL; listing && (entry = readdir(listing));)
        if (lk_is_draft(entry->d_name) && strncmp(entry->d_name, prefix, strlen(prefix)) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
    if (listing)
        closedir(listing);
}

lk_status lk_run_folder_prepare(const char *folder, lk_run_lock **lock)
{
    lk_path checkpoints, probe;
    lk_draft draft;
    LK_TRY(lk_path_format(&checkpoints, "%s/checkpoints", folder));
    LK_TRY(lk_make_folders(checkpoints.text));
    LK_TRY(lk_run_lock_take(folder, lock));
    remove_drafts(checkpoints.text, "step-");
    remove_drafts(folder, "latest.h5");
    remove_drafts(folder, "best.h5");
    LK_TRY(lk_run_folder_checkpoint(folder, 0, &probe));
    LK_TRY(lk_draft_begin(&draft, probe.text));
    unlink(draft.path.text);
    return LK_OK;
}

lk_status lk_run_folder_checkpoint(const char *folder, int64_t step, lk_path *path)
{
    return lk_path_format(path, "%s/checkpoints/step-%08" PRId64 ".h5", folder, step);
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

int64_t lk_run_folder_step_before(const char *folder, int64_t step)
{
    lk_path checkpoints;
    int64_t newest = -1;
    DIR *listing = lk_path_format(&checkpoints, "%s/checkpoints", folder) == LK_OK
                       ? opendir(checkpoints.text)
                       : NULL;
    for (const struct dirent *entry = NULL; listing && (entry = readdir(listing));) {
        int64_t found = step_in_name(entry->d_name);
        newest = found < step ? lk_most(newest, found) : newest;
    }
    if (listing)
        closedir(listing);
    return newest;
}

/* Where there are no hard links, or the folder was copied, the name is a file of its own. */
static bool shows(const char *path, const lk_progress *wanted)
{
    lk_checkpoint *checkpoint = NULL;
    lk_region region = {0};
    lk_progress progress;
    char *job = NULL;
    bool same = lk_checkpoint_open(path, &checkpoint) == LK_OK &&
                lk_checkpoint_read_header(checkpoint, &region, &job, &progress) == LK_OK &&
                progress.step == wanted->step &&
                progress.validated_step == wanted->validated_step &&
                progress.seconds == wanted->seconds;
    lk_checkpoint_close(checkpoint);
    lk_region_free(&region);
    return same;
}

static lk_status link_as(const char *folder, const char *name, const lk_progress *progress)
{
    lk_path file, path;
    LK_TRY(lk_run_folder_checkpoint(folder, progress->step, &file));
    LK_TRY(lk_path_format(&path, "%s/%s", folder, name));
    return shows(path.text, progress) ? LK_OK : lk_publish_link(file.text, path.text);
}

lk_status lk_run_folder_link(const char *folder, const lk_progress *progress)
{
    if (progress->best_step > 0 && progress->best_step == progress->step)
        LK_TRY(link_as(folder, "best.h5", progress));
    return link_as(folder, "latest.h5", progress);
}

lk_status lk_run_folder_prune(const char *folder, const lk_progress *progress, int64_t keep)
{
    for (int64_t step = progress->step; step >= 0; step = lk_run_folder_step_before(folder, step)) {
        lk_path path;
        if (keep-- > 0 || (step > 0 && step == progress->best_step))
            continue;
        LK_TRY(lk_run_folder_checkpoint(folder, step, &path));
        if (unlink(path.text) != 0 && errno != ENOENT)
            return lk_fail(LK_FAILED, "cannot remove %s: %s", path.text, strerror(errno));
    }
    return LK_OK;
}
