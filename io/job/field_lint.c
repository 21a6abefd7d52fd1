#include "io/job/field_lint.h"

#include "io/dataset/table.h"
#include "nn/builder/lint.h"
#include "nn/loss/loss.h"
#include "nn/model/layer.h"

#include <string.h>

/* What an output has of the values that are being followed through the model. */
typedef struct trail {
    enum { NOTHING, EVERYWHERE, IN_COLUMN, SOMEWHERE } where;
    int64_t column, columns; /* IN_COLUMN: which of how many, in the last of `rank` axes */
    int rank;
} trail;

static trail start_trail(const lk_source *source, int64_t place)
{
    const lk_shape *shape = &source->shape;
    int64_t columns = shape->rank ? shape->dims[shape->rank - 1] : 1;
    if (place == LK_ALL_COLUMNS || columns == 1)
        return (trail){.where = EVERYWHERE};
    return (trail){IN_COLUMN, place, columns, shape->rank};
}

/* Where it is unknown whether a `subset` drops the values, we suppose that it does. */
static trail follow_subset(const lk_tree *options, trail in)
{
    int64_t axis = lk_get_integer(options, "axis");
    if (in.where != IN_COLUMN)
        return in.where == EVERYWHERE ? in : (trail){.where = NOTHING};
    if (axis != -1 && axis != in.rank - 1)
        return in;
    int64_t start = lk_slice_bound(options, "start", in.columns, 0),
            stop = lk_slice_bound(options, "stop", in.columns, in.columns);
    return in.column >= start && in.column < stop
               ? (trail){IN_COLUMN, in.column - start, stop - start, in.rank}
               : (trail){.where = NOTHING};
}

/* What a formula does with the values. As for a `subset`, we suppose that it drops them if it may.
 */
static unsigned formula_uses(const lk_layer *layer, const trail *trails)
{
    unsigned all = 0;
    for (int i = 0; i < layer->input_count; i++) {
        trail in = trails[layer->inputs[i]];
        const lk_input_uses *uses = &layer->type->uses[i];
        unsigned of_some = 0;
        bool may_drop = layer->type->rearranges;
        for (int64_t column = 0; in.where != NOTHING && column < uses->count; column++) {
            of_some |= in.where != IN_COLUMN || column == in.column ? uses->columns[column] : 0;
            may_drop |= !uses->columns[column];
        }
        all |= in.where == SOMEWHERE && may_drop ? 0 : of_some;
    }
    return all;
}

static trail follow_layer(const lk_layer *layer, const trail *trails)
{
    trail first = trails[*layer->inputs];
    if (layer->type->uses && !formula_uses(layer, trails))
        return (trail){.where = NOTHING};
    if (layer->type->slices)
        return follow_subset(layer->options, first);
    if (layer->type->is_identity)
        return first;
    if (layer->input_count == 1 && first.where == EVERYWHERE)
        return first;
    LK_EACH (input, layer->inputs, layer->input_count)
        if (trails[*input].where != NOTHING)
            return (trail){.where = SOMEWHERE};
    return (trail){.where = NOTHING};
}

static void reset_trails(const lk_model *model, trail *trails, int field, trail start)
{
    memset(trails, 0, model->field_count * sizeof *trails);
    trails[field] = start;
}

/* The first layer or loss that computes with the classes' numbers, or NULL. */
static const char *find_arithmetic(const lk_model *model, trail *trails, const char **noun)
{
    for (int i = 0; i < model->layer_count; i++) {
        const lk_layer *layer = &model->layers[i];
        const lk_layer_type *type = layer->type;
        trail *own = &trails[model->field_count + i];
        unsigned uses = type->uses            ? formula_uses(layer, trails)
                        : type->takes_indices ? LK_LOOKED_UP
                        : type->exact && (type->keeps_units || type->move) ? LK_PASSED_ON
                                                                           : LK_COMPUTED_WITH;
        *own = uses & ~LK_LOOKED_UP ? follow_layer(layer, trails) : (trail){.where = NOTHING};
        *noun = "layer";
        if (own->where != NOTHING && uses & LK_COMPUTED_WITH)
            return layer->name;
    }
    *noun = "loss";
    LK_EACH (loss, model->losses, model->loss_count)
        if (loss->target >= 0 && trails[loss->target].where != NOTHING &&
            lk_loss_is_regression(loss))
            return lk_get_string(loss->options, "type");
    return NULL;
}

static lk_status lint_classes(const lk_model *model, const lk_data_split *train, int field,
                              trail *trails)
{
    const lk_source *source = &train->sources[field];
    const lk_data_table *t = source->table;
    const lk_shard *first = lk_table_shard_at(t, 0);
    LK_EACH (set, t->class_sets, lk_get_flag(source->spec, "ordinal") ? 0 : t->class_set_count) {
        bool is_whole = set->position == LK_ALL_COLUMNS;
        bool are_logits = is_whole && set->kind == LK_IMPORTED && lk_is_real(t->dtype);
        const char *noun = NULL;
        reset_trails(model, trails, field, start_trail(source, set->position));
        const char *user =
            set->is_ordered || are_logits ? NULL : find_arithmetic(model, trails, &noun);
        if (user)
            return lk_tree_fail(
                source->spec,
                "field '%s': %s%s%s holds categories such as '%s', but %s '%s' would take their "
                "numbers for quantities. Give them a field of their own, for `one_hot`, "
                "`embedding` or a cross-entropy. If they are ordered, list them in that order as "
                "`classes`, and add `ordinal: true`",
                source->spec->key, is_whole ? t->name : "the column '",
                is_whole ? "" : lk_table_column_name(t, first, set->position).text,
                is_whole ? "" : "'", *set->names.items, noun, user);
    }
    return LK_OK;
}

static bool is_same_dataset(const lk_shard *a, const lk_shard *b)
{
    return strcmp(a->array.path, b->array.path) == 0 && a->axes[0] == b->axes[0] &&
           lk_same_file(a->array.file, b->array.file);
}

static int64_t first_row(const lk_source *source)
{
    return source->shift + (source->axis ? 0 : source->table->first_row);
}

/* Whether each example of the input has all the rows of the target's. */
static bool covers_rows(const lk_source *input, const lk_source *target)
{
    if (!is_same_dataset(lk_table_shard_at(input->table, 0), lk_table_shard_at(target->table, 0)))
        return false;
    if (input->follows == LK_ROW_FOR_SEQUENCE && target->axis) /* it has whole trajectories */
        return input->table->first_row == target->table->first_row;
    return input->follows == target->follows && input->axis == target->axis &&
           input->stride == target->stride && first_row(input) <= first_row(target) &&
           first_row(target) + target->window <= first_row(input) + input->window &&
           (!input->axis || input->table->first_row == target->table->first_row);
}

static int64_t count_columns(const lk_data_table *t)
{
    const lk_shape *shape = &lk_table_shard_at(t, 0)->shape;
    return shape->rank > 1 ? shape->dims[shape->rank - 1] : 1;
}

/* The first of the input's columns that the target has too, or -1. */
static lk_status find_shared_column(const lk_data_table *input, const lk_data_table *target,
                                    int64_t *place)
{
    const lk_shard *ours = lk_table_shard_at(input, 0), *theirs = lk_table_shard_at(target, 0);
    lk_scoped_region region = {0};
    lk_string_map *map = NULL;
    for (int64_t i = 0; i < count_columns(target); i++) {
        const char *name =
            lk_region_format(&region, "%s", lk_table_column_name(target, theirs, i).text);
        LK_TRY(name ? lk_string_map_set(&region, &map, name, i) : LK_NO_MEMORY);
    }
    *place = -1;
    for (int64_t i = count_columns(input) - 1; i >= 0; i--)
        *place =
            lk_string_map_get(map, lk_table_column_name(input, ours, i).text) >= 0 ? i : *place;
    return LK_OK;
}

/* To list a column is to mean it, unless a name was to be had and an index was given. */
static bool lists_columns(const lk_source *input)
{
    const lk_tree *columns = lk_tree_get(input->spec, "columns");
    return columns && !lk_columns_are_range(columns) &&
           (lk_columns_are_named(columns) || !input->table->column_names.count);
}

static lk_status refuse_target(const lk_source *input, const lk_source *target, int64_t place,
                               bool is_in_window)
{
    if (is_in_window)
        return lk_tree_fail(
            target->spec,
            "the target '%s' lies inside the window of the input '%s', so the model "
            "could copy it. Give the target a `shift` past that window; if it is "
            "meant, set `train.lint: false`",
            target->spec->key, input->spec->key);
    const lk_data_table *t = input->table;
    return lk_tree_fail(
        input->spec,
        "the input '%s' has the column '%s', which is the target '%s', so the model "
        "could copy it. List the input's `columns` one by one, without that column "
        "unless it is meant",
        input->spec->key, lk_table_column_name(t, lk_table_shard_at(t, 0), place).text,
        target->spec->key);
}

/* An input that is all of the target and no more is an autoencoder's. */
static lk_status lint_pair(const lk_model *model, const lk_criterion *loss, int field,
                           const lk_source *input, const lk_source *target, trail *trails)
{
    int64_t place = -1;
    if (!covers_rows(input, target))
        return LK_OK;
    bool is_in_window = input->window > target->window || input->follows != target->follows;
    if (!is_in_window &&
        (lists_columns(input) || (!input->table->has_columns && !target->table->has_columns)))
        return LK_OK;
    LK_TRY(find_shared_column(input->table, target->table, &place));
    if (place < 0 || (!is_in_window && count_columns(input->table) <= count_columns(target->table)))
        return LK_OK;
    reset_trails(model, trails, field,
                 is_in_window ? (trail){.where = SOMEWHERE} : start_trail(input, place));
    for (int i = 0; i < model->layer_count; i++)
        trails[model->field_count + i] = follow_layer(&model->layers[i], trails);
    return trails[loss->input].where == NOTHING ? LK_OK
                                                : refuse_target(input, target, place, is_in_window);
}

static lk_status lint_target(const lk_model *model, const lk_data_split *train,
                             const lk_criterion *loss, trail *trails, bool *is_target)
{
    memset(is_target, false, lk_model_output_count(model));
    lk_model_mark_origins(model, loss->target, is_target);
    for (int target = 0; target < model->field_count; target++)
        for (int input = 0; is_target[target] && input < model->field_count; input++)
            if (!is_target[input] && !train->sources[input].gives_lengths)
                LK_TRY(lint_pair(model, loss, input, &train->sources[input],
                                 &train->sources[target], trails));
    return LK_OK;
}

static lk_status refuse_text(const lk_model *model, const lk_data_split *train)
{
    LK_EACH (source, train->sources, train->count)
        LK_EACH (shard, source->table->shards, source->table->shard_count)
            if (shard->array.hashes && lk_model_reads(model, (int)(source - train->sources)))
                return lk_tree_fail(source->spec,
                                    "field '%s': %s holds strings, which can serve as the `group` "
                                    "of a hold-out, but which the model cannot read",
                                    source->spec->key, shard->array.name);
    return LK_OK;
}

lk_status lk_lint_fields(const lk_model *model, const lk_data_split *train)
{
    LK_TRY(refuse_text(model, train));
    if (!model->lint)
        return LK_OK;
    int outputs = lk_model_output_count(model);
    lk_scoped_region region = {0};
    trail *trails = lk_region_alloc(&region, outputs, sizeof *trails);
    bool *is_target = lk_region_alloc(&region, outputs, sizeof *is_target);
    if (!trails || !is_target)
        return LK_NO_MEMORY;
    LK_EACH (loss, model->losses, model->loss_count)
        if (loss->target >= 0)
            LK_TRY(lint_target(model, train, loss, trails, is_target));
    for (int f = 0; f < model->field_count; f++)
        if (!train->sources[f].gives_lengths)
            LK_TRY(lint_classes(model, train, f, trails));
    return LK_OK;
}
