/* The keys of a job that steer a run: the top level, `train`, `checkpoint` and `distributed`. */
#ifndef LK_IO_JOB_SETTINGS_H
#define LK_IO_JOB_SETTINGS_H

#include "io/job/progress.h"
#include "nn/train/buffers.h"

enum { LK_FIRST_LOSS_SCALE = 1 << 16 };

#define LK_DEFAULT_TIMEOUT 600 /* also until the job has been read */

/* 0 stands for a key that was not given. */
typedef struct lk_settings {
    int64_t batch_size, micro_batch_size;
    int64_t steps, epochs;
    uint64_t seed;
    int64_t shuffle_block; /* 1 for a full shuffle, and 0 for none */
    double validation_fraction;
    uint64_t validation_seed;
    const lk_tree *group; /* the training field whose examples are held out together, or NULL */
    bool drop_last, skip_non_finite, scales_loss;
    int64_t log_every, validate_every;
    int64_t save_every_steps, keep;
    double save_every_seconds;
    int64_t patience;
    const lk_tree *best, *stopping; /* the names of scores, or NULL for the loss */
    const lk_tree *plateau; /* the name of the score that the schedule watches, if it does */
    bool shards_parameters;
    const char *shard_optimizer; /* auto, true or false */
    bool compresses;
    double timeout;
    int64_t cache_bytes; /* -1 for the default */
    const char *scratch;
} lk_settings;

/* The tables of those keys, for the reference. It ends with a row of zeros. */
extern const lk_registry_entry lk_job_sections[];

/* Whether a split is a fraction of the training set, and not a map of fields. */
bool lk_is_fraction(const lk_tree *split);

/* Refuses a field of a split that the training data lacks. */
lk_status lk_check_field_names(const lk_tree *train, const lk_tree *split);

/* Checks those keys and adds their defaults to the job. */
lk_status lk_settings_read(lk_region *region, lk_tree *job, lk_settings *settings);

/* Whether two jobs divide their training data in the same way. */
bool lk_settings_hold_out_alike(const lk_settings *a, const lk_settings *b);

/* The examples in the next batch, and where the run stands after it. */
int64_t lk_settings_next_batch(const lk_settings *settings, const lk_progress *progress);
void lk_settings_advance(const lk_settings *settings, lk_progress *progress);

/* The part of that which does not concern the data. */
void lk_settings_count_step(const lk_settings *settings, lk_progress *progress);

/* Under f16, gradients that overflow from a finite loss call for the same step at a lower scale. */
bool lk_settings_lower_scale(const lk_settings *settings, const lk_outcome *outcome,
                             lk_progress *progress);

/* The step at which a run that stands at `progress` ends. */
int64_t lk_settings_last_step(const lk_settings *settings, const lk_progress *progress);

#endif
