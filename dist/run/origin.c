#include "dist/run/origin.h"

#include "io/fs/file.h"
#include "io/run/run_directory.h"
#include "io/weights/safetensors_index.h"

#include <unistd.h>

enum { FROM_THE_JOB = 1 }; /* in place of a path's hash */

/* It is the same after the file has gone. */
static uint64_t hash_path(const char *path)
{
    lk_path directory = {""};
    bool is_relative = *path != '/' && getcwd(directory.text, sizeof directory.text);
    return lk_hash_text(lk_hash_text(lk_hash_text(0, directory.text), is_relative ? "/" : ""),
                        path);
}

/* All sharded weights of one architecture have the same index, so the shards count too. */
static lk_status fingerprint(const char *path, uint64_t *hash)
{
    lk_scoped_region region = {0};
    lk_safetensors_index index;
    LK_TRY(lk_file_fingerprint(path, hash));
    LK_TRY(lk_safetensors_index_read(&region, path, &index));
    LK_EACH (shard, index.shards.items, index.shards.count) {
        uint64_t own = 0;
        LK_TRY(lk_file_fingerprint(*shard, &own));
        *hash = lk_hash_add(*hash, own);
    }
    return LK_OK;
}

lk_status lk_origin_record(const lk_run_options *options, const char *job_init,
                           lk_progress *progress)
{
    const char *path = options->init ? options->init : options->resume;
    progress->origin = 0;
    progress->origin_path = path ? hash_path(path) : *job_init ? FROM_THE_JOB : 0;
    return progress->origin_path ? fingerprint(path ? path : job_init, &progress->origin) : LK_OK;
}

/* A run continues without the file. */
static lk_status check_job_init(const char *folder, const char *path, const lk_progress *progress)
{
    uint64_t given = progress->origin;
    if (progress->origin_path == FROM_THE_JOB && access(path, F_OK) == 0)
        LK_TRY(fingerprint(path, &given));
    if (given == progress->origin)
        return LK_OK;
    return lk_fail(LK_INVALID,
                   "%s holds a run that started from other weights than the model's `init` has "
                   "now. Give another --out to start from these, or --set init=null to continue "
                   "the run",
                   folder);
}

lk_status lk_origin_check(const lk_runtime *runtime, const lk_run_options *options,
                          const char *job_init, const lk_progress *progress)
{
    const char *path = options->init ? options->init : options->resume;
    uint64_t given = 0, newest = 0;
    lk_path own;
    if (!path)
        return check_job_init(options->folder, job_init, progress);
    if (access(path, F_OK) != 0 && hash_path(path) == progress->origin_path)
        return LK_OK;
    if (progress->origin == LK_UNKNOWN_ORIGIN) {
        lk_warn(runtime, "the run in %s does not record what it started from, and %s is not read",
                options->folder, path);
        return LK_OK;
    }
    if (access(path, F_OK) == 0)
        LK_TRY(fingerprint(path, &given));
    LK_TRY(lk_run_directory_checkpoint(options->folder, progress->step, &own));
    if (options->resume)
        LK_TRY(lk_file_fingerprint(own.text, &newest));
    if (given && (given == progress->origin || given == newest))
        return LK_OK;
    const char *flag = options->init ? "--init" : "--resume";
    return lk_fail(LK_INVALID,
                   "%s holds a run that did not start from %s%s. Give another --out to start from "
                   "that file, or leave out %s to continue the run",
                   options->folder, path,
                   hash_path(path) == progress->origin_path ? " as it is now" : "", flag);
}
