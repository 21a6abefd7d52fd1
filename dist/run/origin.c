/* The file that a run started from, with --init or --resume. */
#include "dist/run/run.h"

#include <unistd.h>

/* It is the same after the file has gone. */
static uint64_t hash_path(const char *path)
{
    lk_path folder = {""};
    bool is_relative = *path != '/' && getcwd(folder.text, sizeof folder.text);
    return lk_hash_text(lk_hash_text(lk_hash_text(0, folder.text), is_relative ? "/" : ""), path);
}

lk_status lk_origin_record(const lk_run_options *options, lk_progress *progress)
{
    const char *path = options->init ? options->init : options->resume;
    progress->origin = 0;
    progress->origin_path = path ? hash_path(path) : 0;
    return path ? lk_file_fingerprint(path, &progress->origin) : LK_OK;
}

lk_status lk_origin_check(const lk_trainer *t, const lk_run_options *options)
{
    const char *path = options->init ? options->init : options->resume;
    uint64_t given = 0, newest = 0;
    lk_path own;
    if (!path || (access(path, F_OK) != 0 && hash_path(path) == t->progress.origin_path))
        return LK_OK;
    if (t->progress.origin == LK_UNKNOWN_ORIGIN) {
        lk_warn(t, "the run in %s does not record what it started from, and %s is not read",
                options->folder, path);
        return LK_OK;
    }
    LK_TRY(access(path, F_OK) == 0 ? lk_file_fingerprint(path, &given) : LK_OK);
    LK_TRY(lk_run_directory_checkpoint(options->folder, t->progress.step, &own));
    LK_TRY(options->resume ? lk_file_fingerprint(own.text, &newest) : LK_OK);
    if (given && (given == t->progress.origin || given == newest))
        return LK_OK;
    const char *flag = options->init ? "--init" : "--resume";
    return lk_fail(LK_INVALID,
                   "%s holds a run that did not start from %s%s. Give another --out to start from "
                   "that file, or leave out %s to continue the run",
                   options->folder, path,
                   hash_path(path) == t->progress.origin_path ? " as it is now" : "", flag);
}
