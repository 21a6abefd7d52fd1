/* Worlds and trainers
 *
 * A call that takes a world or a trainer is collective unless it says otherwise. All ranks make it
 * with the same arguments, and all get the same status and message. Only rank 0 reads jobs and
 * checkpoints, and only rank 0 writes files.
 *
 * In a structure of options, a member that is zero takes its default. The structure and its strings
 * need to last only for the call. */
#ifndef LOCKSTEP_TRAINER_H
#define LOCKSTEP_TRAINER_H

#include "lockstep/import.h"
#include "lockstep/score.h"
#include "lockstep/shape.h"
#include "lockstep/status.h"

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

LK_BEGIN_API

/* Returns the library's version, such as "0.1.0". The string is static. */
const char *lk_version(void);

/* The ranks that train together. Free it with `lk_world_close`. */
typedef struct lk_world lk_world;

/* Opens a world of the ranks that `mpirun` or `srun` started, and starts MPI if nothing else has.
 * Without a launcher, the world has one rank and uses no MPI. */
lk_status lk_world_open(lk_world **world);

/* Opens a world on a duplicate of a communicator, which is passed as `MPI_Comm_c2f(comm)`. The
 * caller starts and ends MPI. */
lk_status lk_world_from_mpi(int communicator, lk_world **world);

/* Opens a world of this process alone, without MPI, however the process was started. */
lk_status lk_world_alone(lk_world **world);

/* Frees a world, and ends MPI if the world started it. Every rank must call it, after it has freed
 * its trainers. Accepts NULL. */
void lk_world_close(lk_world *world);

/* Returns this process's rank, from 0. Not collective. */
int lk_world_rank(const lk_world *world);

/* Returns the number of ranks. Not collective. */
int lk_world_size(const lk_world *world);

/* Returns true after a failure that the other ranks do not know of: this rank's device failed
 * during a step, or another rank has stalled. Report the error, close the world and exit. The
 * launcher then ends the other ranks. Not collective. */
bool lk_world_has_left(const lk_world *world);

/* Makes a local failure collective. Every rank gets the status and message of the lowest rank that
 * failed, or `LK_OK` if none did. */
lk_status lk_world_agree(lk_world *world, lk_status status);

/* Fails on all ranks unless all pass the same `text`, which may have up to 1,000 bytes. The message
 * says that the ranks differ in `subject`. */
lk_status lk_world_check_same(lk_world *world, const char *subject, const char *text);

/* The loss, then the job's metrics. The trainer owns them, and they last until it next evaluates.
 */
typedef struct lk_scores {
    int64_t examples;
    const lk_score *values;
    int count;
} lk_scores;

/* Prints scores as one line of JSON, at full precision. */
void lk_scores_print_json(FILE *stream, const lk_scores *scores);

/* The progress of a run, after a step. */
typedef struct lk_step_report {
    int64_t step, steps; /* done, and in all */
    int64_t epoch;       /* from 1 */
    double loss;
    double examples_per_second, seconds_left;
} lk_step_report;

/* Callbacks for messages and progress. They are called on rank 0 for as long as the trainer lasts.
 * Any of them may be NULL. */
typedef struct lk_listener {
    void (*notice)(void *context, const char *text); /* a warning */
    void (*stepped)(void *context, const lk_step_report *report);
    void (*validated)(void *context, int64_t step, const lk_scores *scores);
    void *context;
    void (*inform)(void *context, const char *text); /* any other message */

    /* The least number of seconds between calls of `stepped`. The last step always gets one. */
    double step_interval;
} lk_listener;

/* The device, threads and callbacks of a trainer. Pass NULL for all defaults. */
typedef struct lk_resources {
    const char *device; /* auto, cpu or cuda */
    int threads;        /* for each rank; by default its share of the cores that it may run on */
    lk_listener listener;

    /* Evaluating and predicting fail, and leave no file, soon after this is set on any rank. It
     * must last as long as the trainer. */
    const volatile sig_atomic_t *interrupt;
} lk_resources;

/* Does what `lockstep doctor` does. On rank 0, `sink` receives lines about the libraries, each
 * rank's cores and device, and the all-reduce bandwidth. */
lk_status lk_doctor(lk_world *world, const lk_resources *resources, lk_line_sink *sink,
                    void *context);

/* A model with its job, its data and its training state. Free it with `lk_trainer_free`. */
typedef struct lk_trainer lk_trainer;

/* Creates a trainer from a job file, and checks the job against its data. Each of `settings` is a
 * `KEY=VALUE` change, as for `--set`. */
lk_status lk_trainer_from_job(lk_world *world, const lk_resources *resources, const char *path,
                              const char *const *settings, int setting_count, lk_trainer **trainer);

/* Like `lk_trainer_from_job`, but takes the job's text. The text may be empty, because settings
 * such as `layers.+=LAYER` can build the job. */
lk_status lk_trainer_from_text(lk_world *world, const lk_resources *resources, const char *text,
                               const char *const *settings, int setting_count,
                               lk_trainer **trainer);

/* Creates a trainer from a checkpoint, for evaluating, predicting and exporting. Data files are
 * opened only when a call needs them. Every rank gets the whole model. */
lk_status lk_trainer_from_checkpoint(lk_world *world, const lk_resources *resources,
                                     const char *path, lk_trainer **trainer);

/* Like `lk_trainer_from_checkpoint`, with `KEY=VALUE` changes as for `--set` that leave the
 * parameters as they are. Only rank 0's count. After a change to the layers or the losses, the
 * trainer can only evaluate and predict on files. The parameters are sharded if the changed job
 * has `distributed.shard_parameters`. */
lk_status lk_trainer_from_changed_checkpoint(lk_world *world, const lk_resources *resources,
                                             const char *path, lk_names changes,
                                             lk_trainer **trainer);

/* Frees a trainer. Accepts NULL. */
void lk_trainer_free(lk_trainer *trainer);

/* The flags of `lockstep train`. */
typedef struct lk_run_options {
    const char *folder; /* the run directory; a run in it continues, if it has the same origin */
    const char *init;   /* a file of parameters to start from */
    bool init_partial;  /* `init` may lack some parameters */
    const char *resume; /* a checkpoint to take the whole state from */
    bool stop;          /* save and return after step `stop_at_step` */
    int64_t stop_at_step;
    lk_line_sink *profile; /* gets a line for each op of a step, at the end and on rank 0 */
    void *context;         /* for `profile` */
    const char *trace;     /* a file for the timeline of all ranks */

    /* All ranks save and return LK_STOPPED soon after this is set on any of them. */
    const volatile sig_atomic_t *interrupt;
    double time_limit; /* they also do so within this many seconds of the trainer's creation */

    lk_names init_unused; /* the tensors of `init` that may be left over: modules, or wildcards */
} lk_run_options;

/* Like `lk_trainer_from_job`, but knows which run the trainer will continue or resume. If Lockstep
 * 0.1 started that run, the job keeps the meaning that it had then. Pass the same `options` to
 * `lk_trainer_run`. */
lk_status lk_trainer_for_run(lk_world *world, const lk_resources *resources, const char *path,
                             const char *const *settings, int setting_count,
                             const lk_run_options *options, lk_trainer **trainer);

/* Like `lk_trainer_for_run`, but takes the job's text. */
lk_status lk_trainer_from_text_for_run(lk_world *world, const lk_resources *resources,
                                       const char *text, const char *const *settings,
                                       int setting_count, const lk_run_options *options,
                                       lk_trainer **trainer);

/* Does what `lockstep train` does: trains on the job's data, validates, logs and saves checkpoints.
 * The trainer must have been created from a job. */
lk_status lk_trainer_run(lk_trainer *trainer, const lk_run_options *options);

/* Returns the step of the run's `best.h5`, or 0 before the first validation. `score`, which may be
 * NULL, receives the score that chose it. Not collective. */
int64_t lk_trainer_best_step(const lk_trainer *trainer, lk_score *score);

/* What to evaluate or predict. All zeros mean the job's validation set. */
typedef struct lk_data {
    const char *const *fields; /* `[FIELD=]SOURCE` strings, as for `--data` */
    int count;
    const char *split;      /* in place of those: train, validation or test */
    lk_shape tile, overlap; /* as `--tile` and `--overlap`; one size stands for all axes */
} lk_data;

/* Computes the loss and the metrics on `data`. */
lk_status lk_trainer_evaluate(lk_trainer *trainer, lk_data data, lk_scores *scores);

/* Like `lk_trainer_evaluate`, and also writes each example's `/loss` and `/index` to `path`, unless
 * that is NULL. The file is written as `lk_trainer_predict` writes its own. */
lk_status lk_trainer_evaluate_each(lk_trainer *trainer, lk_data data, const char *path,
                                   lk_scores *scores);

/* Predicts on `data`. Writes `/output`, `/index` and a dataset for each of `layers` to an HDF5
 * file, or to CSV or netCDF if `path` ends in `.csv` or `.nc`. An existing file is replaced only if
 * it holds earlier results. */
lk_status lk_trainer_predict(lk_trainer *trainer, lk_data data, const char *const *layers,
                             int layer_count, const char *path);

LK_END_API
#endif
