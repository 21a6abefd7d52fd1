#include "io/job/settings.h"

#include "core/base/library.h"
#include "io/dataset/source.h"
#include "io/hdf5/pattern.h"

#include <string.h>

#define MANY 0x1p53
#define SMALLEST_LOSS_SCALE 0x1p-16

enum { STEPS_BEFORE_GROWTH = 2000, LARGEST_LOSS_SCALE = 1 << 24 };

static const lk_option job_options[] = {
    {"data", LK_MAP, .required = true, .help = "the fields of each split, and their sources"},
    {"shapes", LK_MAP,
     .help = "for some fields, the only shape of an example that the layers suit"},
    {"blocks", LK_MAP, .help = "layer types made of other layers"},
    {"layers", LK_LIST, .help = "the model; required without `model`"},
    {"init", LK_TEXT, .help = "a file of parameters that a new run starts from"},
    {"model", LK_TEXT,
     .help = "a YAML file with `shapes`, `blocks`, `layers` and `init`, in place of those"},
    {"losses", LK_LIST, .required = true, .help = "what training minimises"},
    {"metrics", LK_LIST, .help = "what validation measures besides the loss"},
    {"train", LK_MAP, .required = true, .help = "the batch size, the length and the optimizer"},
    {"checkpoint", LK_MAP, .fallback = "", .help = "when to save and what to keep"},
    {"distributed", LK_MAP, .fallback = "", .help = "how to use the machines"},
    {0},
};

static const lk_option data_options[] = {
    {"train", LK_MAP, .required = true,
     .help = "a source for each field, or in a program that feeds it a `shape`"},
    {"validation", LK_ANY, .help = "a source for each field, or a fraction of `train` to hold out"},
    {"test", LK_MAP, .help = "a source for each field, which only `--split test` reads"},
    {0},
};

static const lk_option hold_out_options[] = {
    {"fraction", LK_REAL, .required = true, .above_min = true, .max = 1, .below_max = true,
     .help = "the part of `train` to hold out"},
    {"seed", LK_INTEGER, .max = 0x1p63, .help = "of the choice; by default `train.seed`"},
    {"group", LK_TEXT, .help = "a field; the examples that have one value of it stay together"},
    {0},
};

static const lk_option train_options[] = {
    {"batch_size", LK_INTEGER, .required = true, .min = 1,
     .help = "examples in one step, over all ranks"},
    {"micro_batch_size", LK_INTEGER, .min = 1,
     .help = "examples that go through the model at once"},
    {"bitwise", LK_FLAG, .fallback = "false",
     .help = "bitwise identical results on any number of ranks; needs micro_batch_size"},
    {"epochs", LK_INTEGER, .min = 1, .help = "the length, in passes over the data"},
    {"steps", LK_INTEGER, .min = 1, .max = MANY, .help = "the length, in steps; wins over epochs"},
    {"shuffle", LK_ANY, .fallback = "true", .help = "a new order each epoch: true, false or a map"},
    {"drop_last", LK_FLAG, .fallback = "false",
     .help = "leave out an epoch's last batch if it is short"},
    {"seed", LK_INTEGER, .fallback = "0", .max = 0x1p63,
     .help = "of initial values, order and random layers"},
    {"dtype", LK_TEXT, .fallback = "f32", .choices = LK_CHOICES("f32", "f64", "bf16", "f16"),
     .help = "of the arithmetic; with 16 bits, of matmuls and convolutions only"},
    {"tf32", LK_FLAG, .fallback = "false",
     .help = "let a GPU round the operands of f32 matmuls to 10 bits"},
    {"optimizer", LK_TEXT_OR_MAP, .required = true, .help = "such as {type: adamw, lr: 1e-3}"},
    {"schedule", LK_TEXT_OR_MAP, .fallback = "constant", .help = "how the learning rate changes"},
    {"ema", LK_REAL, .above_min = true, .max = 1, .below_max = true,
     .help = "the decay of a moving average of the parameters, which is what gets evaluated"},
    {"clip_value", LK_REAL, .above_min = true, .help = "the largest size of a gradient's element"},
    {"clip_norm", LK_REAL, .above_min = true, .help = "the largest norm of the whole gradient"},
    {"non_finite", LK_TEXT, .fallback = "stop", .choices = LK_CHOICES("stop", "skip"),
     .help = "what follows a NaN or infinite loss or gradient"},
    {"lint", LK_FLAG, .fallback = "true",
     .help = "refuse a model that is ambiguous, or has keys without effect"},
    {"early_stopping", LK_MAP, .help = "end the run when validation stops improving"},
    {"log_every", LK_INTEGER, .fallback = "50", .min = 1, .max = MANY,
     .help = "steps between lines of the log"},
    {"validate_every", LK_INTEGER, .min = 1, .max = MANY,
     .help = "steps between validations; by default each epoch's end"},
    {0},
};

static const lk_option shuffle_options[] = {
    {"block", LK_INTEGER, .required = true, .min = 1, .max = MANY,
     .help = "this many consecutive examples stay together"},
    {0},
};

static const lk_option stopping_options[] = {
    {"metric", LK_TEXT, .fallback = "loss", .help = "the score that must improve"},
    {"patience", LK_INTEGER, .required = true, .min = 1,
     .help = "validations in a row that may fail to improve it"},
    {0},
};

static const lk_option checkpoint_options[] = {
    {"every_steps", LK_INTEGER, .min = 1, .max = MANY, .help = "steps between checkpoints"},
    {"every_seconds", LK_REAL, .fallback = "600", .above_min = true,
     .help = "the longest time between checkpoints"},
    {"keep", LK_INTEGER, .fallback = "3", .min = 1,
     .help = "how many of the newest stay, besides the best"},
    {"best", LK_TEXT,
     .help = "the score that picks best.h5; by default early stopping's, or the loss"},
    {0},
};

static const lk_option distributed_options[] = {
    {"shard_optimizer", LK_TEXT, .fallback = "auto", .choices = LK_CHOICES("auto", "true", "false"),
     .help = "each rank updates a slice of the parameters, and keeps only its moments"},
    {"shard_parameters", LK_FLAG, .fallback = "false",
     .help = "each rank keeps a slice of the parameters, gradients and moments, and gathers a "
             "layer's parameters just before it is used"},
    {"compression", LK_TEXT, .fallback = "none", .choices = LK_CHOICES("none", "bf16"),
     .help = "of gradients between nodes"},
    {"timeout", LK_REAL, .fallback = LK_STRING(LK_DEFAULT_TIMEOUT), .above_min = true,
     .help = "seconds without progress on any rank, after which the job ends"},
    {"cache", LK_INTEGER, .max = MANY,
     .help = "bytes of data that a node holds in memory; by default 4e9, or half of the job's "
             "memory if that is less"},
    {"scratch", LK_TEXT,
     .help = "a directory on each node for decoded data, or `none`; by default $TMPDIR or "
             "/var/tmp, unless it is in memory"},
    {0},
};

const lk_registry_entry lk_job_sections[] = {
    {"The top level", job_options},
    {"data", data_options},
    {"Hold-out", hold_out_options},
    {"A source written as a map", lk_source_options},
    {"train", train_options},
    {"train.shuffle", shuffle_options},
    {"train.early_stopping", stopping_options},
    {"checkpoint", checkpoint_options},
    {"distributed", distributed_options},
    {0},
};

static lk_status check_fields(lk_tree *split)
{
    enum { MAX_FIELDS = 1000 }; /* each is compared with the others */
    if (split && split->count > MAX_FIELDS)
        return lk_tree_fail(split, "a job has at most %d fields; one field can take many `columns`",
                            MAX_FIELDS);
    LK_EACH_CHILD (field, split) {
        if (!*field->key || strchr(field->key, '/') || strcmp(field->key, ".") == 0)
            return lk_tree_fail(field, "a field's name must be a word without '/'");
        if (field->kind == LK_TREE_NULL)
            return lk_tree_fail(field, "field '%s' needs a source, written FILE:/dataset",
                                field->key);
    }
    return split && split->count == 0 ? lk_tree_fail(split, "data.%s has no fields", split->key)
                                      : LK_OK;
}

/* A field may be called `fraction` or `group` too, but then it has a source. */
bool lk_is_fraction(const lk_tree *split)
{
    for (const lk_option *key = hold_out_options; key->name; key++) {
        const lk_tree *value = lk_tree_get(split, key->name);
        if (value && value->kind == LK_TREE_SCALAR && !lk_source_separator(value->text))
            return true;
    }
    return split->kind != LK_TREE_MAP;
}

static lk_status check_field_name(const lk_tree *train, const lk_tree *node, const char *name)
{
    lk_suggestion guess = {.word = name};
    if (lk_tree_get(train, name))
        return LK_OK;
    LK_EACH_CHILD (field, train)
        lk_suggestion_offer(&guess, field->key);
    return lk_tree_fail(node, "the job's training data has no field '%s'; %s", name,
                        lk_suggestion_hint(&guess).text);
}

lk_status lk_check_field_names(const lk_tree *train, const lk_tree *split)
{
    if (lk_is_fraction(split))
        return LK_OK;
    LK_EACH_CHILD (field, split)
        LK_TRY(check_field_name(train, field, field->key));
    return LK_OK;
}

static lk_status check_validation(lk_region *region, const lk_tree *data)
{
    lk_tree *validation = lk_tree_get(data, "validation");
    if (!validation || !lk_is_fraction(validation))
        return check_fields(validation);
    if (validation->kind == LK_TREE_MAP) {
        LK_TRY(lk_options_check(region, validation, "data.validation", hold_out_options, NULL));
        const lk_tree *group = lk_tree_get(validation, "group");
        return group ? check_field_name(lk_tree_get(data, "train"), group, group->text) : LK_OK;
    }
    double fraction = lk_as_real(validation);
    return fraction > 0 && fraction < 1
               ? LK_OK
               : lk_tree_fail(validation, "data: 'validation' must be a map of fields, or a "
                                          "fraction between 0 and 1 such as 0.1");
}

static void read_hold_out(const lk_tree *data, lk_settings *settings)
{
    const lk_tree *validation = lk_tree_get(data, "validation");
    settings->validation_fraction = lk_as_real(validation);
    settings->validation_seed = settings->seed;
    if (!validation || validation->kind != LK_TREE_MAP || !lk_is_fraction(validation))
        return;
    settings->validation_fraction = lk_get_real(validation, "fraction");
    if (lk_tree_get(validation, "seed"))
        settings->validation_seed = lk_get_integer(validation, "seed");
    settings->group = lk_tree_get(lk_tree_get(data, "train"), lk_get_string(validation, "group"));
}

static lk_status check_shuffle(lk_region *region, lk_tree *shuffle)
{
    if (shuffle->kind == LK_TREE_MAP)
        return lk_options_check(region, shuffle, "shuffle", shuffle_options, NULL);
    return lk_parse_flag(shuffle->text, &(bool){false})
               ? LK_OK
               : lk_tree_fail(shuffle,
                              "train: 'shuffle' must be true, false or {block: N}, not '%s'",
                              shuffle->text);
}

static lk_status check_exactness(const lk_tree *train, const lk_tree *distributed)
{
    bool bitwise = lk_get_flag(train, "bitwise");
    if (bitwise && !lk_tree_get(train, "micro_batch_size"))
        return lk_tree_fail(lk_tree_get(train, "bitwise"),
                            "train.bitwise needs train.micro_batch_size; take batch_size divided "
                            "by the most ranks that you will use");
    if (!lk_get_is(distributed, "compression", "none") &&
        (bitwise || lk_get_is(train, "dtype", "f64")))
        return lk_tree_fail(lk_tree_get(distributed, "compression"),
                            "distributed.compression rounds gradients, which defeats %s",
                            bitwise ? "train.bitwise" : "train.dtype: f64");
    return LK_OK;
}

lk_status lk_settings_read(lk_region *region, lk_tree *job, lk_settings *settings)
{
    LK_TRY(lk_options_check(region, job, "the job", job_options, NULL));
    if (!lk_tree_get(job, "layers"))
        return lk_tree_fail(job, "the job needs 'layers' or 'model'");
    lk_tree *data = lk_tree_get(job, "data"), *train = lk_tree_get(job, "train");
    lk_tree *checkpoint = lk_tree_get(job, "checkpoint"),
            *distributed = lk_tree_get(job, "distributed");
    LK_TRY(lk_options_check(region, data, "data", data_options, NULL));
    LK_TRY(check_fields(lk_tree_get(data, "train")));
    LK_TRY(check_validation(region, data));
    if (lk_tree_get(data, "test")) {
        LK_TRY(check_fields(lk_tree_get(data, "test")));
        LK_TRY(lk_check_field_names(lk_tree_get(data, "train"), lk_tree_get(data, "test")));
    }
    LK_TRY(lk_options_check(region, train, "train", train_options, NULL));
    LK_TRY(check_shuffle(region, lk_tree_get(train, "shuffle")));
    LK_TRY(lk_options_check(region, checkpoint, "checkpoint", checkpoint_options, NULL));
    LK_TRY(lk_options_check(region, distributed, "distributed", distributed_options, NULL));
    lk_tree *stopping = lk_tree_get(train, "early_stopping");
    if (stopping)
        LK_TRY(lk_options_check(region, stopping, "early_stopping", stopping_options, NULL));
    if (stopping && !lk_tree_get(data, "validation"))
        return lk_tree_fail(stopping, "early_stopping needs data.validation");
    if (!lk_tree_get(train, "epochs") && !lk_tree_get(train, "steps"))
        return lk_tree_fail(train, "train needs 'epochs' or 'steps'");
    LK_TRY(check_exactness(train, distributed));

    const lk_tree *best = lk_tree_get(checkpoint, "best");
    *settings = (lk_settings){
        .batch_size = lk_get_integer(train, "batch_size"),
        .micro_batch_size = lk_get_integer(train, "micro_batch_size"),
        .steps = lk_get_integer(train, "steps"),
        .epochs = lk_get_integer(train, "epochs"),
        .seed = lk_get_integer(train, "seed"),
        .shuffle_block =
            lk_get_flag(train, "shuffle") + lk_get_integer(lk_tree_get(train, "shuffle"), "block"),
        .drop_last = lk_get_flag(train, "drop_last"),
        .skip_non_finite = lk_get_is(train, "non_finite", "skip"),
        .scales_loss = lk_get_is(train, "dtype", "f16"),
        .log_every = lk_get_integer(train, "log_every"),
        .validate_every = lk_get_integer(train, "validate_every"),
        .save_every_steps = lk_get_integer(checkpoint, "every_steps"),
        .keep = lk_get_integer(checkpoint, "keep"),
        .save_every_seconds = lk_get_real(checkpoint, "every_seconds"),
        .patience = lk_get_integer(stopping, "patience"),
        .best = best ? best : lk_tree_get(stopping, "metric"),
        .stopping = lk_tree_get(stopping, "metric"),
        .shard_optimizer = lk_get_string(distributed, "shard_optimizer"),
        .shards_parameters = lk_get_flag(distributed, "shard_parameters"),
        .compresses = lk_get_is(distributed, "compression", "bf16"),
        .timeout = lk_get_real(distributed, "timeout"),
        .cache_bytes = (int64_t)lk_get_real_or(distributed, "cache", -1),
        .scratch = lk_get_string(distributed, "scratch"),
    };
    read_hold_out(data, settings);
    return LK_OK;
}

bool lk_settings_hold_out_alike(const lk_settings *a, const lk_settings *b)
{
    return a->validation_fraction == b->validation_fraction &&
           (a->validation_fraction == 0 || a->validation_seed == b->validation_seed) &&
           strcmp(a->group ? a->group->key : "", b->group ? b->group->key : "") == 0;
}

static int64_t batches_in(const lk_settings *settings, int64_t examples)
{
    return settings->drop_last ? examples / settings->batch_size
                               : lk_ceil_div(examples, settings->batch_size);
}

int64_t lk_settings_next_batch(const lk_settings *settings, const lk_progress *progress)
{
    int64_t left = progress->examples - progress->position;
    return batches_in(settings, left) ? lk_imin(left, settings->batch_size) : 0;
}

bool lk_settings_lower_scale(const lk_settings *settings, const lk_outcome *outcome,
                             lk_progress *progress)
{
    if (outcome->finite || !settings->scales_loss || !isfinite(outcome->loss) ||
        progress->loss_scale <= SMALLEST_LOSS_SCALE)
        return false;
    progress->loss_scale /= 2;
    progress->steps_at_scale = 0;
    return true;
}

void lk_settings_count_step(const lk_settings *settings, lk_progress *progress)
{
    progress->step++;
    if (settings->scales_loss && ++progress->steps_at_scale >= STEPS_BEFORE_GROWTH) {
        progress->loss_scale = fmin(2 * progress->loss_scale, LARGEST_LOSS_SCALE);
        progress->steps_at_scale = 0;
    }
}

void lk_settings_advance(const lk_settings *settings, lk_progress *progress)
{
    progress->position += lk_settings_next_batch(settings, progress);
    lk_settings_count_step(settings, progress);
    if (lk_settings_next_batch(settings, progress) == 0) {
        progress->epoch++;
        progress->position = 0;
    }
}

int64_t lk_settings_last_step(const lk_settings *settings, const lk_progress *progress)
{
    if (settings->steps)
        return settings->steps;
    double later_epochs = (double)(settings->epochs - progress->epoch - 1);
    double steps =
        (double)(progress->step + batches_in(settings, progress->examples - progress->position)) +
        later_epochs * (double)batches_in(settings, progress->examples);
    return (int64_t)fmax(0, fmin(steps, MANY));
}
