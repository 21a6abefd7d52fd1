#include "dist/run/saver.h"

#include "core/base/thread_pool.h"
#include "dist/comm/watchdog.h"

#include <unistd.h>

/* Bytes a second: a slow disk, and one that has stalled. */
#define SLOW 50e6
#define STALLED 1e6

static lk_status write_checkpoint(lk_saver *s)
{
    lk_path path;
    LK_TRY(lk_run_log_flush(s->log));
    LK_TRY(lk_run_directory_checkpoint(s->directory, s->progress.step, &path));
    LK_TRY(lk_snapshot_save(&s->snapshot, s->layout, s->job, &s->progress, path.text));
    LK_TRY(lk_run_directory_link(s->directory, &s->progress));
    return lk_run_directory_prune(s->directory, &s->progress, s->job->settings.keep, s->saved);
}

static void *save(void *saver)
{
    lk_saver *s = saver;
    lk_save_error(&s->error, write_checkpoint(s));
    lk_snapshot_free(&s->snapshot);
    s->ended = lk_now();
    atomic_store(&s->is_done, true);
    return NULL;
}

void lk_saver_start(lk_saver *s, lk_snapshot *snapshot, const lk_progress *progress)
{
    s->snapshot = *snapshot;
    *snapshot = (lk_snapshot){0};
    s->progress = *progress;
    s->started = lk_now();
    s->is_busy = true;
    atomic_store(&s->is_done, false);
    s->has_thread = lk_checkpoints_allow_threads() && lk_thread_start(&s->thread, save, s) == LK_OK;
    if (!s->has_thread)
        save(s);
}

lk_status lk_saver_poll(lk_saver *s)
{
    if (!s->is_busy || !atomic_load(&s->is_done))
        return LK_OK;
    if (s->has_thread)
        pthread_join(s->thread, NULL);
    s->is_busy = false;
    s->longest = fmax(s->longest, s->ended - s->started);
    lk_tracer_note(s->tracer, LK_TRACK_WRITES, "write", s->progress.step, s->started, s->ended);
    lk_status status = lk_restore_error(&s->error);
    return status == LK_INVALID ? LK_FAILED : status;
}

static double count_bytes(const lk_saver *s)
{
    return (double)lk_layout_bytes(s->layout, lk_layout_saved_size(s->layout));
}

lk_status lk_saver_finish(lk_saver *s)
{
    for (; s->is_busy && !atomic_load(&s->is_done); usleep(200))
        if (lk_now() - s->started < count_bytes(s) / STALLED)
            lk_world_beat(s->world);
    return lk_saver_poll(s);
}

double lk_saver_estimate(const lk_saver *s)
{
    return s->longest > 0 ? s->longest : count_bytes(s) / SLOW;
}
