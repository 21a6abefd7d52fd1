#include "dist/run/saver.h"

#include "core/base/thread_pool.h"
#include "dist/comm/watchdog.h"

#include <unistd.h>

/* Bytes a second: a slow disk, and one that has stalled. */
#define SLOW 50e6
#define STALLED 1e6

static lk_status publish(lk_saver *s)
{
    LK_TRY(lk_checkpoint_finish(s->writer, lk_run_log_flush(s->log)));
    LK_TRY(lk_run_directory_link(s->directory, &s->progress, true));
    return lk_run_directory_prune(s->directory, &s->progress, s->job->settings.keep, s->saved);
}

static void *finish(void *saver)
{
    lk_saver *s = saver;
    lk_save_error(&s->error, publish(s));
    s->ended = lk_now();
    atomic_store(&s->is_done, true);
    return NULL;
}

/* A directory that cannot be written is no fault of the job. */
static lk_status as_failure(lk_status status)
{
    return status == LK_INVALID ? LK_FAILED : status;
}

static lk_status take_state(lk_saver *s)
{
    lk_path path;
    LK_TRY(lk_run_directory_checkpoint(s->directory, s->progress.step, &path));
    return lk_state_save(s->state, s->job, path.text, &s->writer);
}

lk_status lk_saver_start(lk_saver *s)
{
    bool is_root = s->state->runtime->is_root;
    s->progress = s->state->progress;
    s->started = lk_now();
    s->writer = NULL;
    lk_status status = lk_state_serve(s->state, is_root ? take_state(s) : LK_OK);
    if (status != LK_OK || !is_root)
        return as_failure(lk_checkpoint_finish(s->writer, status));
    s->is_busy = true;
    atomic_store(&s->is_done, false);
    s->has_thread = lk_thread_start(&s->thread, finish, s) == LK_OK;
    if (!s->has_thread)
        finish(s);
    return LK_OK;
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
    return as_failure(lk_restore_error(&s->error));
}

static double count_bytes(const lk_saver *s)
{
    return (double)lk_layout_saved_bytes(&s->state->layout);
}

lk_status lk_saver_finish(lk_saver *s)
{
    for (; s->is_busy && !atomic_load(&s->is_done); usleep(200))
        if (lk_now() - s->started < count_bytes(s) / STALLED)
            lk_world_beat(s->state->runtime->world);
    return lk_saver_poll(s);
}

double lk_saver_estimate(const lk_saver *s)
{
    return s->longest > 0 ? s->longest : count_bytes(s) / SLOW;
}
