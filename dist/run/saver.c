#include "dist/run/saver.h"

#include "core/base/thread_pool.h"

#include <unistd.h>

/* Bytes a second: a slow disk, and one that has stalled. */
#define SLOW 50e6
#define STALLED 1e6

static lk_status write_checkpoint(lk_saver *s)
{
    lk_path path;
    LK_TRY(lk_run_log_flush(s->log));
    LK_TRY(lk_run_directory_checkpoint(s->folder, s->progress.step, &path));
    LK_TRY(lk_state_save(s->t, &s->progress, path.text));
    LK_TRY(lk_run_directory_link(s->folder, &s->progress));
    return lk_run_directory_prune(s->folder, &s->progress, s->t->job.settings.keep, s->saved);
}

static void *save(void *saver)
{
    lk_saver *s = saver;
    s->status = write_checkpoint(s);
    snprintf(s->message, sizeof s->message, "%s", lk_error_message());
    lk_snapshot_free(s->t);
    s->ended = lk_now();
    atomic_store(&s->is_done, true);
    return NULL;
}

void lk_saver_start(lk_saver *s)
{
    s->progress = s->t->progress;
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
    lk_tracer_note(&s->t->tracer, LK_TRACK_WRITES, "write", s->progress.step, s->started, s->ended);
    return s->status == LK_OK
               ? LK_OK
               : lk_fail(s->status == LK_INVALID ? LK_FAILED : s->status, "%s", s->message);
}

static double count_bytes(const lk_saver *s)
{
    const lk_model *model = s->t->job.model;
    int64_t elements =
        s->t->layout.parameters_size + model->moment_count * s->t->layout.trained_size;
    return (double)(elements * lk_dtypes[model->dtype].size);
}

lk_status lk_saver_finish(lk_saver *s)
{
    for (; s->is_busy && !atomic_load(&s->is_done); usleep(200))
        if (lk_now() - s->started < count_bytes(s) / STALLED)
            lk_world_beat(s->t->world);
    return lk_saver_poll(s);
}

double lk_saver_estimate(const lk_saver *s)
{
    return s->longest > 0 ? s->longest : count_bytes(s) / SLOW;
}
