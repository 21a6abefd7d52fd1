/* The trainer from the inside. Functions here are local to a rank unless they say otherwise. */
#ifndef LK_DIST_API_TRAINER_H
#define LK_DIST_API_TRAINER_H

#include "core/base/warning.h"
#include "core/device/profile.h"
#include "core/plan/plan.h"
#include "dist/comm/mpi_queue.h"
#include "dist/eval/pass.h"
#include "dist/runtime/step_times.h"
#include "dist/runtime/tracer.h"
#include "io/job/settings.h"
#include "nn/builder/create.h"
#include "nn/builder/lint.h"
#include "nn/metrics/accumulators.h"
#include "nn/metrics/score.h"
#include "nn/model/label_check.h"
#include "nn/model/names.h"
#include "nn/optim/schedule.h"
#include "nn/train/graphs.h"

enum { LK_MAX_TERMS = 64 }; /* two for each level of a tree over 2^31 micro-batches */

/* A job, read and checked against the shapes of its fields. */
typedef struct lk_job {
    char *text; /* as checkpoints store it: without defaults */
    lk_tree *tree;
    lk_settings settings;
    lk_field *fields;
    int field_count;
    lk_model *model;
    bool is_embedded; /* by the calling program */
    lk_names changes; /* KEY=VALUE, made while it is read from a checkpoint */

    lk_partition partition;   /* by which a fraction is held out */
    lk_provenance provenance; /* on rank 0, once it runs or if it is a checkpoint's */
    bool is_migrated;         /* on rank 0: its file was read as one of version 1 */
} lk_job;

struct lk_trainer {
    lk_world *world;
    bool is_root;
    double created_at;
    lk_device *device;
    int threads;          /* that were asked for, or 0 */
    struct lk_nccl *nccl; /* one of these two, or neither, fills in the device's collective */
    lk_mpi_queue *courier;
    lk_listener listener;
    const volatile sig_atomic_t *interrupt;
    lk_region region;
    lk_job job;
    const char *checkpoint_path; /* that it was made from, if it was */

    lk_buffer_layout layout;
    lk_train_buffers memory;
    bool shares_sums, shares_parameters; /* they lie in the courier's memory */
    void *terms[LK_MAX_TERMS];           /* further sums, for train.bitwise */
    char *snapshot[1 + LK_MAX_MOMENTS];  /* on rank 0's host: the parameters, then the moments */
    double *flaws;                       /* on the device, for a diagnosis */
    lk_plan *update, *constraints;

    lk_profile profile; /* of the plans of a step */
    lk_stopwatch watches[LK_READBACK_SLOTS];
    lk_step_times timesheet;
    lk_tracer tracer;
    int64_t launched_step;
    double step_ended; /* the one that was collected last; the CPU has since done another */

    lk_loader *train, *validation;
    bool has_advised; /* about a slow file */
    lk_pass scoring;  /* of the validation set */
    int passes;       /* made so far */
    bool *scored;     /* for each signal: whether a loss or a metric depends on it */
    bool *fresh;      /* for each parameter: whether no file has given it a value */

    lk_progress progress;
    double *tally;
    lk_score *scores;
    lk_region score_arrays;

    /* For a calling program. */
    bool has_values, is_edited; /* its parameters; it has set some */
    struct lk_workspace *workspace;
    struct lk_memory_loader *asked; /* the examples to predict from */
    int64_t *offers;                /* of each rank, and room for one more */
};

/* dist/api/apply.c: for public calls that need the parameters. */
lk_status lk_check_ready(const lk_trainer *trainer, bool has_arguments);

/* dist/api/steps.c. The first enters a scope of the trainer's workspace. The second is
 * collective, and gives the parameters their initial values. */
lk_status lk_trainer_enter(lk_trainer *t);
lk_status lk_state_begin(lk_trainer *t);

/* lk_world_guard with the job's timeout. A program that feeds its trainer has none, since its ranks
 * may come to a call at any time. */
void lk_trainer_guard(lk_trainer *t, const char *activity);

/* The first is for warnings. The second is for progress, which a quiet listener does not get. */
#define lk_warn(t, ...) \
    lk_report_line((t)->is_root ? (t)->listener.notice : NULL, (t)->listener.context, __VA_ARGS__)
#define lk_inform(t, ...) ((t)->listener.quiet ? (void)0 : lk_warn(t, __VA_ARGS__))

static inline lk_tree *lk_job_split(const lk_job *job, const char *name)
{
    return lk_tree_get(lk_tree_get(job->tree, "data"), name);
}

/* Reads a checkpoint's job and progress, and makes the job's model from the shapes stored with it.
 */
lk_status lk_job_from_checkpoint(lk_region *region, lk_checkpoint *checkpoint, const char *path,
                                 lk_job *job, lk_progress *progress);

/* Checks the trainer's job against its training data, which is opened but not read, and makes its
 * model. It needs no device. */
lk_status lk_job_open(lk_trainer *t, const char *path);

/* Opens both splits again, divided by another partition. A failure must still be agreed on. */
lk_status lk_job_reopen(lk_trainer *t, lk_partition partition);

/* Collective. Only rank 0's changes count, and they must leave the parameters as they are. */
lk_status lk_trainer_from_changed_checkpoint(lk_world *world, const lk_resources *resources,
                                             const char *path, lk_names changes,
                                             lk_trainer **trainer);

/* Its place among the scores; NULL names the loss. */
lk_status lk_job_find_score(const lk_job *job, const lk_tree *name, int *score);

/* dist/runtime/runtime.c, collective. The first gives each rank its device. The second gives the
 * devices their collective and, if it can, the courier so much shared memory. */
lk_status lk_devices_open(lk_trainer *t, const lk_resources *resources);
lk_status lk_devices_connect(lk_trainer *t, int64_t shared_bytes);

/* Sets the device up for the job's type, and has a GPU test itself. */
lk_status lk_devices_prepare(lk_trainer *t);

/* Collective. Rank 0 warns of its own fall-backs at once, and by this of those of the others. */
lk_status lk_devices_share_warnings(lk_trainer *t);

/* Before anything on the device is freed, which would wait for a sum that may never end. */
void lk_devices_disconnect(lk_trainer *t);

/* io/job/changes.c: refuses what `now` may not change in a run of `before` that stands at
 * `progress`.
 */
lk_status lk_job_check_changes(const lk_job *before, const lk_job *now,
                               const lk_progress *progress);

/* dist/runtime/consistency.c, collective. The first compares a text, which describes the `subject`.
 */
lk_status lk_check_alike(lk_world *world, const char *subject, const char *format, ...)
    LK_PRINTF(3);
lk_status lk_check_same_build(lk_world *world);
lk_status lk_check_same_model(const lk_trainer *t);
lk_status lk_check_same_parameters(lk_trainer *t);

/* dist/train/train_state.c. Training needs the second as well, which is collective. */
lk_status lk_state_allocate(lk_trainer *t, bool for_training);
lk_status lk_state_allocate_for_training(lk_trainer *t);
void lk_state_release(lk_trainer *t);

/* dist/train/snapshot.c. The last two are collective; spreading also shares the progress, and
 * frees. */
lk_status lk_snapshot_allocate(lk_trainer *t);
void lk_snapshot_free(lk_trainer *t);
lk_status lk_snapshot_spread(lk_trainer *t);
lk_status lk_snapshot_take(lk_trainer *t);

/* dist/train/state_checkpoint.c, on rank 0: into the snapshot and out of it. */
lk_status lk_state_draw(lk_trainer *t);
lk_status lk_state_load_init(lk_trainer *t, const char *path, bool partial, lk_names unused);
lk_status lk_state_load_parameters(lk_trainer *t, lk_checkpoint *checkpoint);
lk_status lk_state_load_moments(lk_trainer *t, lk_checkpoint *checkpoint);

/* The same for the checkpoint of another `job`. The optimizer starts afresh unless that has the
 * same one, and all of its state. */
lk_status lk_state_resume_moments(lk_trainer *t, lk_checkpoint *checkpoint, const char *job);
lk_status lk_state_save(const lk_trainer *t, const lk_progress *progress, const char *path);

/* dist/run/resume.c, on rank 0 and before any data is opened: adds to the job's tree what it takes
 * over from the checkpoint that the run will start from. */
lk_status lk_run_adapt_job(lk_trainer *t, const lk_run_options *options);

/* dist/train/step.c. Preparing makes every plan that steps will need, so that none can fail for
 * memory.
 */
lk_status lk_step_prepare(lk_trainer *t);

/* Collective. Queues the step that follows `from`. A rank with `trouble`, from before or from
 * reading its share, still takes part, and the outcome says so. The times of a step that is `timed`
 * reach the timesheet and the tracer when it is collected. */
lk_status lk_step_launch(lk_trainer *t, const lk_progress *from, lk_step_inputs clock, bool timed,
                         lk_status *trouble);

/* The same two for the share that a program has given, of a batch of `examples`. */
lk_status lk_step_prepare_given(lk_trainer *t, int64_t examples);
lk_status lk_step_launch_given(lk_trainer *t, int64_t examples, lk_step_inputs clock);

/* Waits for the step that follows `done` steps. */
lk_status lk_step_collect(lk_trainer *t, int64_t done, lk_outcome *outcome);

/* dist/train/nonfinite.c, collective. Where the step after the trainer's progress goes wrong, as a
 * clause that starts with a comma, or "" if that cannot be told. */
lk_text lk_step_find_nonfinite(lk_trainer *t, bool loss_is_finite);

/* Lets steps change the state again, after one has halted the device. */
lk_status lk_step_release(lk_trainer *t);

/* dist/eval/data_scan.c, collective. The first runs the class checks of the layers whose inputs are
 * `needed` and, with `measures`, those of losses and metrics. The second is for a new run:
 * it loads and checks both splits, and fills `standardize`. */
lk_status lk_check_classes(lk_loader *feed, const bool *needed, bool measures);
lk_status lk_scan_data(lk_trainer *t);

/* dist/eval/evaluate.c. The second is collective. */
lk_status lk_open_for_scores(lk_trainer *t, lk_tree *split, lk_loader **feed, lk_pass *pass);
lk_status lk_score_pass(lk_pass *pass, lk_scores *scores);

/* Collective, but a failure must still be agreed on. The split that `data` gives, or else the job's
 * validation set. */
lk_status lk_choose_split(lk_trainer *t, lk_data data, lk_tree **split);

#endif
