#include "dist/train/state_checkpoint.h"

#include "io/job/yaml.h"
#include "nn/optim/optimizer.h"

#include <stdlib.h>
#include <string.h>

static lk_text group_of(const lk_model *model, int array)
{
    if (array == LK_STATE_VALUE)
        return (lk_text){"parameters"};
    if (array == LK_STATE_AVERAGE)
        return (lk_text){"ema"};
    return lk_text_format("optimizer/%s", array == LK_STATE_HISTORY
                                              ? "history"
                                              : model->moments[array - LK_STATE_MOMENT]);
}

/* The arrays of the parameter's shape that make a dataset: one, or the rows of the history. */
static int count_rows(const lk_train_state *s, int array, const lk_parameter *p)
{
    if (array == LK_STATE_VALUE || p->role != LK_TRAINED)
        return array == LK_STATE_VALUE;
    if (array == LK_STATE_HISTORY)
        return s->buffers.history ? 2 * (int)lk_lbfgs_stored_pairs(s->model, &s->progress.lbfgs)
                                  : 0;
    return array == LK_STATE_AVERAGE ? s->model->ema > 0
                                     : array - LK_STATE_MOMENT < s->model->moment_count;
}

/* The caller frees its data, which is NULL without memory. */
static lk_tensor new_dataset(int array, const lk_parameter *p, int rows)
{
    lk_tensor x = {.dtype = p->dtype, .shape = p->shape};
    if (array == LK_STATE_HISTORY)
        x.shape = LK_SHAPE(rows / 2, 2, lk_shape_size(&p->shape));
    x.data = lk_alloc(lk_tensor_bytes(&x), 1);
    return x;
}

bool lk_array_is_finite(const lk_tensor *array)
{
    bool finite = true;
    for (int64_t i = 0, count = lk_shape_size(&array->shape); i < count; i++)
        finite &= isfinite(array->dtype == LK_F64 ? ((double *)array->data)[i]
                                                  : ((float *)array->data)[i]) != 0;
    return finite;
}

static bool has_array(const lk_train_state *s, lk_checkpoint *checkpoint, int array,
                      const lk_parameter *p)
{
    return lk_checkpoint_has(checkpoint, group_of(s->model, array).text, p->name);
}

typedef struct checkpoint_loading {
    lk_train_state *state;
    lk_checkpoint *checkpoint;
    bool takes_optimizer;
    bool is_adopted; /* so it may lack averages */
    bool is_dry_run;
} checkpoint_loading;

static int count_wanted_rows(const checkpoint_loading *l, int array, const lk_parameter *p)
{
    const lk_train_state *s = l->state;
    int rows = count_rows(s, array, p);
    if (array != LK_STATE_AVERAGE)
        return array == LK_STATE_VALUE || l->takes_optimizer ? rows : 0;
    /* A job that was changed for inference may train fewer parameters than were averaged. */
    bool is_optional = rows ? l->is_adopted : s->model->ema && !s->buffers.gradients;
    return is_optional ? has_array(s, l->checkpoint, array, p) : rows;
}

static lk_status load_dataset(const checkpoint_loading *l, int array, const lk_parameter *p,
                              int rows)
{
    lk_train_state *s = l->state;
    lk_tensor x = new_dataset(array, p, rows);
    if (!x.data)
        return LK_NO_MEMORY;
    lk_status status =
        lk_checkpoint_read(l->checkpoint, group_of(s->model, array).text, p->name, &x);
    if (array == LK_STATE_AVERAGE && !s->buffers.average)
        array = LK_STATE_VALUE;
    for (int row = 0; status == LK_OK && !l->is_dry_run && row < rows; row++)
        status =
            lk_state_put(s, array + row, p, (char *)x.data + row * (lk_tensor_bytes(&x) / rows));
    free(x.data);
    return status;
}

static lk_status load_datasets(const checkpoint_loading *l)
{
    const lk_model *model = l->state->model;
    for (int array = LK_STATE_VALUE; array <= LK_STATE_HISTORY; array++)
        LK_EACH (p, model->parameters, model->parameter_count) {
            int rows = count_wanted_rows(l, array, p);
            LK_TRY(rows ? load_dataset(l, array, p, rows) : LK_OK);
        }
    return LK_OK;
}

static lk_status load(checkpoint_loading l, bool resets_optimizer)
{
    l.is_dry_run = true;
    if (l.state->has_values)
        LK_TRY(load_datasets(&l));
    l.is_dry_run = false;
    if (resets_optimizer)
        LK_TRY(lk_state_reset_optimizer(l.state));
    return load_datasets(&l);
}

lk_status lk_state_load_weights(lk_train_state *s, lk_checkpoint *checkpoint)
{
    return load((checkpoint_loading){s, .checkpoint = checkpoint}, false);
}

/* A history may have fewer rows than the state had before. */
lk_status lk_state_load(lk_train_state *s, lk_checkpoint *checkpoint)
{
    return load((checkpoint_loading){s, checkpoint, .takes_optimizer = true}, s->buffers.history);
}

static const char *first_without_state(const lk_train_state *s, lk_checkpoint *checkpoint)
{
    bool has_history = lk_lbfgs_stored_pairs(s->model, &s->progress.lbfgs) > 0;
    LK_EACH (p, s->model->parameters, s->model->parameter_count) {
        bool has_all = !has_history || has_array(s, checkpoint, LK_STATE_HISTORY, p);
        for (int i = 0; i < s->model->moment_count; i++)
            has_all &= has_array(s, checkpoint, LK_STATE_MOMENT + i, p);
        if (p->role == LK_TRAINED && !has_all)
            return p->name;
    }
    return NULL;
}

/* Optimizers share names such as momentum_buffer, but not the units. And it is all or none, because
 * Adam corrects the bias of all by one count of updates. */
static bool can_adopt(const lk_train_state *s, lk_checkpoint *checkpoint, const lk_tree *optimizer)
{
    const lk_tree *own = lk_tree_get(s->model->train, "optimizer");
    const char *type = lk_get_string(own, "type"), *theirs = lk_get_string(optimizer, "type");
    const char *lacking = first_without_state(s, checkpoint);
    if (strcmp(type, theirs) != 0)
        lk_warn(s->runtime, "the checkpoint's optimizer is %s, so %s is reset", theirs, type);
    else if (lk_get_integer(own, "history_size") != lk_get_integer(optimizer, "history_size"))
        lk_warn(s->runtime, "the checkpoint has another history_size, so %s is reset", type);
    else if (lacking)
        lk_warn(s->runtime,
                "the checkpoint holds no state of this optimizer for %s, so the optimizer is reset",
                lacking);
    else
        return true;
    return false;
}

/* With its defaults. */
static lk_status read_optimizer(lk_region *region, const char *job, lk_tree **optimizer)
{
    lk_tree *tree = NULL;
    LK_TRY(lk_yaml_parse(region, job, strlen(job), "the checkpoint", false, &tree));
    *optimizer = lk_tree_get(lk_tree_get(tree, "train"), "optimizer");
    return *optimizer ? lk_options_choose(region, *optimizer, &lk_optimizers, &(const void *){NULL})
                      : LK_OK;
}

lk_status lk_state_adopt(lk_train_state *s, lk_checkpoint *checkpoint, const char *job)
{
    lk_scoped_region region = {0};
    lk_progress *progress = &s->progress;
    lk_tree *optimizer = NULL;
    LK_TRY(read_optimizer(&region, job, &optimizer));
    if (!lk_get_is(lk_tree_get(s->model->train, "schedule"), "type", "plateau"))
        progress->plateau = (lk_plateau){0};
    progress->lbfgs.converged = LK_NOT_CONVERGED;
    checkpoint_loading l = {s, checkpoint, can_adopt(s, checkpoint, optimizer), .is_adopted = true};
    if (!l.takes_optimizer) {
        progress->updates = 0;
        progress->lbfgs = (lk_lbfgs_progress){0};
    }
    return load(l, true);
}

/* What a background thread writes while training goes on. Sharding is there to save memory. */
static int64_t deferred_bytes(const lk_buffer_layout *l)
{
    enum { MOST = 128 << 20 };
    return lk_imin(MOST, lk_layout_saved_bytes(l) / (l->shards_parameters ? 4 * l->ranks : 1));
}

int64_t lk_saving_bytes(const lk_buffer_layout *l)
{
    int64_t largest = 0, rows = lk_imax(1, 2 * l->model->history_size);
    LK_EACH (p, l->model->parameters, l->model->parameter_count)
        largest =
            lk_imax(largest, lk_layout_padded_size(l, p) * (p->role == LK_TRAINED ? rows : 1));
    return lk_imin(lk_layout_saved_bytes(l), deferred_bytes(l) + lk_layout_bytes(l, largest));
}

static lk_checkpoint_size size_of(const lk_train_state *s)
{
    const lk_model *model = s->model;
    lk_checkpoint_size size = {model->field_count, .bytes = lk_layout_saved_bytes(&s->layout),
                               .deferred_bytes = deferred_bytes(&s->layout)};
    for (int array = LK_STATE_VALUE; array <= LK_STATE_HISTORY; array++)
        LK_EACH (p, model->parameters, model->parameter_count)
            if (count_rows(s, array, p)) {
                size.arrays++;
                size.name_bytes += (int64_t)strlen(p->name);
            }
    return size;
}

static lk_status save_dataset(lk_train_state *s, lk_checkpoint_writer *writer, int array,
                              const lk_parameter *p, int rows)
{
    lk_tensor x = new_dataset(array, p, rows);
    lk_status status = x.data ? LK_OK : LK_NO_MEMORY;
    for (int row = 0; status == LK_OK && row < rows; row++)
        status =
            lk_state_get(s, array + row, p, (char *)x.data + row * (lk_tensor_bytes(&x) / rows));
    /* An infinite moment would keep its weight from ever changing again. */
    if (status == LK_OK && array < LK_STATE_HISTORY && !lk_array_is_finite(&x))
        status = lk_fail(LK_FAILED,
                         "an update has overflowed %s/%s, which is not saved; try a lower learning "
                         "rate or train.clip_norm, or look for huge values in the data",
                         group_of(s->model, array).text, p->name);
    if (status == LK_OK)
        return lk_checkpoint_write(writer, group_of(s->model, array).text, p->name, &x);
    free(x.data);
    return status;
}

lk_status lk_state_save(lk_train_state *s, const lk_job *job, const char *path,
                        lk_checkpoint_writer **writer)
{
    const lk_model *model = s->model;
    LK_TRY(lk_checkpoint_begin(path, &(lk_header){job->text, s->progress, job->provenance},
                               size_of(s), writer));
    LK_EACH (field, model->fields, model->field_count)
        LK_TRY(lk_checkpoint_write_shape(*writer, field));
    for (int array = LK_STATE_VALUE; array <= LK_STATE_HISTORY; array++)
        LK_EACH (p, model->parameters, model->parameter_count) {
            int rows = count_rows(s, array, p);
            LK_TRY(rows ? save_dataset(s, *writer, array, p, rows) : LK_OK);
        }
    return lk_checkpoint_seal(*writer);
}
