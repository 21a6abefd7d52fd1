#include "io/dataset/source.h"

#include "io/dataset/classes.h"
#include "io/dataset/coordinates.h"
#include "io/dataset/imported.h"
#include "io/dataset/labels.h"
#include "io/dataset/times.h"
#include "io/dataset/units.h"
#include "io/hdf5/pattern.h"

#include <inttypes.h>

bool lk_source_reads(const lk_tree *spec, const char *path)
{
    lk_scoped_region region = {0};
    lk_names names = {0}, files = {0};
    lk_labels_from_tree(&region, lk_table_names(spec), &names);
    lk_labels_from_tree(&region, lk_tree_get(spec, "lengths"), &names);
    LK_EACH (name, names.items, names.count)
        lk_match_files(&region, *name, &files);
    bool found = false;
    for (int64_t i = 0; i < files.count && !found; i++)
        found = lk_same_file(files.items[i], path);
    return found;
}

int64_t lk_source_sequence_length(const lk_source *source, int64_t sequence)
{
    if (source->axis == 0)
        return source->table->shards[sequence].kept.shape.dims[0];
    const lk_shard *s = lk_table_shard_at(source->table, sequence);
    return source->axis == 1 ? lk_shard_length(s, s->kept.start[0] + sequence - s->row)
                             : s->shape.dims[source->axis];
}

lk_sequences lk_source_sequences(const lk_source *source, int64_t sequence)
{
    int64_t room = lk_source_sequence_length(source, sequence) - source->shift - source->window;
    const lk_shard *s = source->axis ? lk_table_shard_at(source->table, sequence) : NULL;
    return (lk_sequences){s && !s->offsets ? s->row + s->kept.shape.dims[0] - sequence : 1,
                          room < 0 ? 0 : room / source->stride + 1};
}

static lk_shape example_shape(const lk_source *source, const lk_shard *shard)
{
    lk_shape shape = shard->shape;
    shape.dims[source->axis] = source->window;
    if (source->padded_to)
        shape.dims[1] = source->padded_to;
    for (int i = 0; i < source->patch.rank; i++)
        shape.dims[lk_patch_axis(i, source->axis)] = source->patch.dims[i];
    return source->windowed && source->axis == 0 ? shape : lk_shape_example(&shape);
}

static void set_shape(lk_source *source)
{
    source->shape = example_shape(source, lk_table_shard_at(source->table, 0));
    source->example_bytes = lk_shape_size(&source->shape) * lk_dtypes[source->dtype].size;
}

void lk_source_set_patch(lk_source *source, lk_shape patch)
{
    source->patch = patch;
    set_shape(source);
}

static lk_status check_lengths(const lk_source *source, const lk_shard *shard)
{
    int64_t most = lk_get_integer(source->spec, "max_length");
    int64_t first = shard->kept.start[0], end = first + shard->kept.shape.dims[0];
    for (int64_t row = first; most && shard->shape.dims[1] > most && row < end; row++)
        if (lk_shard_length(shard, row) > most)
            return lk_fail(LK_INVALID,
                           "%s: example %" PRId64 " has %" PRId64
                           " rows, but `max_length` is %" PRId64,
                           shard->array.name, row, lk_shard_length(shard, row), most);
    return LK_OK;
}

static lk_status check_axes(const lk_source *source, const lk_shard *shard)
{
    int axes = source->patch.rank ? lk_patch_axis(source->patch.rank - 1, source->axis)
                                  : source->padded_to > 0;
    if (axes >= shard->shape.rank)
        return lk_fail(LK_INVALID, "%s has examples of shape %s, with too few axes for its `%s`",
                       shard->array.name, lk_shape_text(lk_shape_example(&shard->shape)).text,
                       source->padded_to ? "max_length" : "patch");
    if (shard->offsets && source->windowed && source->axis != 1)
        return lk_fail(LK_INVALID, "%s is ragged, so its windows need `window_axis: 0`",
                       shard->array.name);
    return check_lengths(source, shard);
}

/* Axes of size 1 do not count, unless windows must find their axis. */
static lk_status check_shard(const lk_source *source, const lk_shard *shard, const lk_shard *first)
{
    LK_TRY(check_axes(source, shard));
    lk_shape shape = example_shape(source, shard);
    lk_shape ours = lk_shape_without_ones(shape), theirs = lk_shape_without_ones(source->shape);
    if (!lk_shape_equal(&ours, &theirs) ||
        (source->axis && !lk_shape_equal(&shape, &source->shape)))
        return lk_fail(LK_INVALID, "%s has examples of shape %s, but %s has %s", shard->array.name,
                       lk_shape_text(shape).text, first->array.name,
                       lk_shape_text(source->shape).text);
    return LK_OK;
}

static lk_status cut_examples(lk_source *source, const lk_tree *spec)
{
    const lk_data_table *t = source->table;
    const lk_shard *first = lk_table_shard_at(t, 0);
    int64_t axis = lk_get_integer(spec, "window_axis"), rank = first->shape.rank - 1, longest = 0;
    if (lk_tree_get(spec, "window_axis") && (axis >= rank || axis < -rank))
        return lk_fail(LK_INVALID, "%s has no axis %" PRId64 " for windows: its examples are %s",
                       t->name, axis, lk_shape_text(lk_shape_example(&first->shape)).text);
    source->axis = lk_source_window_axis(spec, first->shape.rank);
    LK_TRY(check_axes(source, first));
    set_shape(source);
    if (source->example_bytes == 0 || source->shape.rank == LK_MAX_RANK)
        return lk_fail(LK_INVALID, "%s %s: its shape is %s", t->name,
                       source->example_bytes ? "has too many axes for windows"
                                             : "holds no examples",
                       lk_shape_text(first->array.shape).text);
    for (const lk_shard *s = t->shards; s < t->shards + t->shard_count; s++)
        if (s->kept.shape.dims[0] > 0) {
            LK_TRY(check_shard(source, s, first));
            longest = lk_imax(longest, s->kept.shape.dims[source->axis]);
        }
    if (source->shift + source->window > longest)
        return lk_fail(LK_INVALID,
                       "%s has %s%" PRId64 " rows, too few for a window of %" PRId64
                       " from row %" PRId64 "%s",
                       t->name, t->shard_count > 1 ? "shards of at most " : "", longest,
                       source->window, source->shift,
                       first->axes[0] == LK_NO_AXIS && !source->axis ? "; add window_axis: 0" : "");
    return LK_OK;
}

static lk_status find_table(lk_source *source, const lk_source *others, int count)
{
    for (const lk_source *other = others; other < others + count; other++)
        if (other->table && other->is_group == source->is_group &&
            lk_source_same_table(other->spec, source->spec)) {
            source->table = other->table;
            source->table->users++;
            return LK_OK;
        }
    return lk_table_open(source->spec, others, count, source->is_group, &source->table);
}

static lk_status open_source(lk_source *source, const lk_source *others, int count)
{
    const lk_tree *spec = source->spec;
    LK_TRY(lk_source_check_keys(spec));
    source->windowed = lk_tree_get(spec, "window") != NULL;
    source->window = lk_imax(lk_get_integer(spec, "window"), 1);
    source->stride = lk_imax(lk_source_stride(spec), 1);
    source->shift = lk_get_integer(spec, "shift");
    source->follows = source->windowed              ? LK_OWN_WINDOWS
                      : lk_get_flag(spec, "static") ? LK_STATIC
                                                    : LK_ROW_FOR_SEQUENCE;
    source->patch = lk_source_patch(spec);
    source->padded_to = lk_source_is_padded(spec) ? lk_get_integer(spec, "max_length") : 0;
    LK_TRY(find_table(source, others, count));
    source->name = source->table->name;
    source->dtype = source->table->dtype;
    LK_TRY(cut_examples(source, spec));
    LK_TRY(lk_source_check_time_steps(source));
    bool spans_rows = source->axis == 0 && source->shift + source->window > 1;
    return spans_rows && !lk_source_ignores(spec, LK_GAPS)
               ? lk_imported_check_no_gaps(source->table)
               : LK_OK;
}

lk_status lk_source_open(lk_region *region, lk_tree *spec, const lk_source *others, int count,
                         lk_source *source)
{
    *source = (lk_source){.spec = spec, .is_group = source->is_group};
    if (spec->kind == LK_TREE_MAP)
        LK_TRY(lk_options_check(region, spec, "a source", lk_source_options, NULL));
    lk_status status = open_source(source, others, count);
    return status == LK_INVALID
               ? lk_tree_fail(spec, "field '%s': %s", spec->key, lk_error_message())
               : status;
}

/* A key that a job records of a source's files, with one way to its value. */
typedef struct recorded_key {
    const char *name;
    lk_status (*list)(lk_region *region, const lk_data_table *table, lk_tree *value);
    lk_names labels;
    double number;
} recorded_key;

/* Leaves `value` a null if the table has none. */
static lk_status fill_in(lk_region *region, const lk_data_table *t, const recorded_key *key,
                         lk_tree *value)
{
    if (key->list)
        return key->list(region, t, value);
    if (key->labels.count)
        return lk_labels_to_tree(region, &key->labels, value);
    if (key->number > 0) {
        value->kind = LK_TREE_SCALAR;
        value->text = lk_region_format(region, "%s", lk_real_text(key->number).text);
    }
    return value->text ? LK_OK : LK_NO_MEMORY;
}

lk_status lk_source_record_names(lk_region *region, const lk_source *source, lk_tree *spec,
                                 bool *has_names)
{
    const lk_data_table *t = source->table;
    bool ignores_names = lk_source_ignores(t->spec, LK_COLUMN_NAMES);
    const recorded_key keys[] = {
        {"classes", .list = lk_classes_list},
        {"column_names", .labels = ignores_names ? (lk_names){0} : t->column_names},
        {"dimensions", .list = lk_dimensions_list},
        {"units", .labels = t->units},
        {"time_step", .number = t->time_step},
        {"depth", .number = (double)t->depth},
        {"import_options", .labels = t->import_options},
    };
    LK_EACH (key, &keys[0], LK_COUNT(keys)) {
        lk_tree *value = lk_tree_get(source->spec, key->name);
        if (!value) {
            value = lk_tree_create(region, LK_TREE_NULL, "", source->spec);
            LK_TRY(value ? fill_in(region, t, key, value) : LK_NO_MEMORY);
        }
        if (value->kind != LK_TREE_NULL) {
            *has_names = true;
            LK_TRY(lk_source_default(region, spec, key->name, value));
        }
    }
    return LK_OK;
}

lk_status lk_source_check_names(const lk_source *source, const lk_tree *trained)
{
    const lk_tree *spec = source->spec;
    const lk_data_table *t = source->table;
    if (t->overridden_column && !lk_source_same_key(spec, trained, "columns"))
        return lk_tree_fail(spec,
                            "field '%s': its `columns` take '%s' from %s, which the model was not "
                            "trained on. If that is meant, list the `columns` by name, or add "
                            "`ignore: [column_names, dimensions]`",
                            spec->key, t->overridden_column, t->name);
    return lk_classes_check_named(t, true) == LK_OK
               ? LK_OK
               : lk_tree_fail(spec, "field '%s': %s", spec->key, lk_error_message());
}

lk_source lk_source_copy(const lk_source *source)
{
    source->table->users++;
    return *source;
}

lk_source lk_source_of_lengths(const lk_source *padded)
{
    lk_source lengths = lk_source_copy(padded);
    lengths.gives_lengths = true;
    lengths.dtype = LK_I64;
    lengths.shape = LK_SCALAR;
    lengths.example_bytes = sizeof(int64_t);
    return lengths;
}

void lk_source_close(lk_source *source)
{
    lk_table_release(source->table);
    source->table = NULL;
}
