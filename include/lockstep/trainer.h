/* Training, evaluating and predicting on all ranks of a launch.
 *
 * Every call that takes a world or a trainer is collective: all ranks make it with the same
 * arguments, and all get the same status and the same message. Only rank 0 reads jobs and
 * checkpoints and writes files. */
#ifndef LOCKSTEP_TRAINER_H
#define LOCKSTEP_TRAINER_H

#include "lockstep/import.h"
#include "lockstep/score.h"
#include "lockstep/status.h"

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

LK_BEGIN_API

const char *lk_version(void);

/* The ranks that mpirun or srun started. A process started by neither is a world of one, without
 * MPI. */
typedef struct lk_world lk_world;

lk_status lk_world_open(lk_world **world);
/* The ranks of a communicator, given as MPI_Comm_c2f(comm), of which it makes a copy. Starting and
 * ending MPI is left to the caller. */
lk_status lk_world_from_mpi(int communicator, lk_world **world);

/* This process alone, without MPI, however it was started. */
lk_status lk_world_alone(lk_world **world);

/* After its trainers have been freed. Like lk_trainer_free, it takes NULL. */
void lk_world_close(lk_world *world);
int lk_world_rank(const lk_world *world);
int lk_world_size(const lk_world *world);

/* The exception to the rule above: this rank's device failed amid a step, or another rank has
 * stalled, and the others do not know. Report the error, close the world and exit, and the launcher
 * will end them. */
bool lk_world_has_left(const lk_world *world);

/* Gives every rank the status and message of the lowest rank that failed, or LK_OK. */
lk_status lk_world_agree(lk_world *world, lk_status status);

/* The loss, then the job's metrics. They belong to the trainer, until it next evaluates. */
typedef struct lk_scores {
    int64_t examples;
    const lk_score *values;
    int count;
} lk_scores;

/* One object on one line, with all digits. */
void lk_scores_print_json(FILE *stream, const lk_scores *scores);

typedef struct lk_step_report {
    int64_t step, steps; /* done, and in all */
    int64_t epoch;       /* from 1 */
    double loss;
    double examples_per_second, seconds_left;
} lk_step_report;

/* Called on rank 0, for as long as the trainer lasts. Any of the functions may be NULL. */
typedef struct lk_listener {
    void (*notice)(void *context, const char *text);
    void (*stepped)(void *context, const lk_step_report *report);
    void (*validated)(void *context, int64_t step, const lk_scores *scores);
    void *context;
    bool quiet; /* `notice` gets only warnings */
} lk_listener;

/* Zeros are defaults, here and below. Structures and their strings need only outlive the call. */
typedef struct lk_resources {
    const char *device; /* auto, cpu or cuda */
    int threads;        /* for each rank; by default its share of the cores that it may run on */
    lk_listener listener;

    /* Evaluating and predicting fail, and leave no file, soon after this is set on any rank. It
     * must last as long as the trainer. */
    const volatile sig_atomic_t *interrupt;
} lk_resources;

/* Reports, on rank 0 and a line at a time, the libraries, each rank's cores and device, and how
 * fast the ranks can sum. */
lk_status lk_doctor(lk_world *world, const lk_resources *resources, lk_line_sink *sink,
                    void *context);

typedef struct lk_trainer lk_trainer;

/* Reads a job file, changed by KEY=VALUE settings, and checks it against its data. */
lk_status lk_trainer_from_job(lk_world *world, const lk_resources *resources, const char *path,
                              const char *const *settings, int setting_count, lk_trainer **trainer);

/* The same from a job's text. That may be empty: the setting `layers.+=LAYER` adds a layer. */
lk_status lk_trainer_from_text(lk_world *world, const lk_resources *resources, const char *text,
                               const char *const *settings, int setting_count,
                               lk_trainer **trainer);

/* For evaluating and predicting. No data is opened until then. */
lk_status lk_trainer_from_checkpoint(lk_world *world, const lk_resources *resources,
                                     const char *path, lk_trainer **trainer);
void lk_trainer_free(lk_trainer *trainer);

typedef struct lk_run_options {
    const char *folder; /* a run in it continues, and must have started from any init or resume */
    const char *init;   /* a file of parameters to start from */
    bool init_partial;  /* it may lack some */
    const char *resume; /* a checkpoint to take the whole state from */
    bool stop;          /* save and return after step `stop_at_step` */
    int64_t stop_at_step;
    lk_line_sink *profile; /* takes, at the end and on rank 0, a line for each op of a step */
    void *context;         /* for that */
    const char *trace;     /* a file for the timeline of all ranks */

    /* All ranks save and return LK_STOPPED soon after this is set on any of them, or in time to be
     * done so many seconds after the trainer was made. */
    const volatile sig_atomic_t *interrupt;
    double time_limit;

    lk_names init_unused; /* the tensors of `init` that may be left over: modules, or wildcards */
} lk_run_options;

/* Like lk_trainer_from_job, for lk_trainer_run with these options. If they continue or resume a run
 * that Lockstep 0.1 started, the job keeps the meaning that it had then. */
lk_status lk_trainer_for_run(lk_world *world, const lk_resources *resources, const char *path,
                             const char *const *settings, int setting_count,
                             const lk_run_options *options, lk_trainer **trainer);

/* Trains a trainer that was made from a job. */
lk_status lk_trainer_run(lk_trainer *trainer, const lk_run_options *options);

/* The step of the run's best.h5, or 0 before a validation, and the score that chose it. This call
 * is not collective. */
int64_t lk_trainer_best_step(const lk_trainer *trainer, lk_score *score);

/* FIELD=SOURCE assignments. With none, the job's validation set. */
typedef struct lk_data {
    const char *const *fields;
    int count;
} lk_data;

lk_status lk_trainer_evaluate(lk_trainer *trainer, lk_data data, lk_scores *scores);

/* The same, and writes /loss, each example's own, and /index as lk_trainer_predict does, unless
 * `path` is NULL. */
lk_status lk_trainer_evaluate_each(lk_trainer *trainer, lk_data data, const char *path,
                                   lk_scores *scores);

/* Writes /output, /index and a dataset for each of `layers` to a new HDF5 file, or to CSV if
 * its name ends in .csv. It replaces no file but one of earlier results. */
lk_status lk_trainer_predict(lk_trainer *trainer, lk_data data, const char *const *layers,
                             int layer_count, const char *path);

LK_END_API
#endif
