#include "io/source.h"

#include "io/classes.h"
#include "io/pattern.h"
#include "io/table.h"

#include <inttypes.h>
#include <string.h>

#define MANY 0x1p53

const lk_option lk_source_options[] = {
    {"source", LK_WORDS, .required = true,
     .help = "FILE:/dataset, with wildcards in either part; the pieces are joined"},
    {"rows", LK_WORD, .help = "START:STOP, counted after joining and before windows are cut"},
    {"columns", LK_WORDS, .help = "START:STOP, places or names in an example's last axis"},
    {"example_axis", LK_INTEGER, .min = -LK_MAX_RANK, .max = LK_MAX_RANK,
     .choices = LK_CHOICES("none"), .help = "by default 0; with `none`, a dataset is one example"},
    {"window", LK_INTEGER, .min = 1, .help = "an example is so many consecutive rows"},
    {"stride", LK_INTEGER, .min = 1, .max = MANY,
     .help = "rows from one window to the next; by default `window`"},
    {"shift", LK_INTEGER, .max = MANY,
     .help = "the row where the first window starts; by default 0"},
    {"window_axis", LK_INTEGER, .min = -LK_MAX_RANK, .max = LK_MAX_RANK,
     .help = "windows slide along this axis of each example, and not over the rows"},
    {"subtract", LK_REAL, .min = -INFINITY, .help = "is taken off every value"},
    {"classes", LK_ANY,
     .help = "the names that its numbers stand for, or such a list for each column that has "
             "some; by default those that the training data was imported with"},
    {0},
};

bool lk_source_reads(const lk_tree *spec, const char *path)
{
    lk_region region = {0};
    lk_words files = {0};
    const lk_tree *names = lk_table_names(spec);
    LK_EACH_CHILD (name, names)
        lk_match_files(&region, name->text, &files);
    if (names && !names->count)
        lk_match_files(&region, names->text, &files);
    bool found = false;
    for (int64_t i = 0; i < files.count && !found; i++)
        found = lk_same_file(files.items[i], path);
    lk_region_free(&region);
    return found;
}

static bool same_key(const lk_tree *a, const lk_tree *b)
{
    return a->key && b->key ? strcmp(a->key, b->key) == 0 : a->key == b->key;
}

static bool same_words(const lk_tree *a, const lk_tree *b)
{
    if (!a || !b || a->count != b->count || strcmp(a->text, b->text) != 0)
        return a == b;
    for (a = a->first, b = b->first; a && same_words(a, b) && same_key(a, b);)
        a = a->next, b = b->next;
    return !a;
}

static bool same_classes(const lk_tree *a, const lk_tree *b)
{
    return same_words(lk_tree_get(a, "classes"), lk_tree_get(b, "classes"));
}

static const char *changed_table_key(const lk_tree *a, const lk_tree *b)
{
    static const char *const keys[] = {"rows", "columns"};
    for (int i = 0; i < LK_COUNT(keys); i++)
        if (!same_words(lk_tree_get(a, keys[i]), lk_tree_get(b, keys[i])))
            return keys[i];
    if (lk_get_integer(a, "example_axis") != lk_get_integer(b, "example_axis") ||
        lk_get_is(a, "example_axis", "none") != lk_get_is(b, "example_axis", "none"))
        return "example_axis";
    return lk_get_real(a, "subtract") != lk_get_real(b, "subtract") ? "subtract" : NULL;
}

static int64_t stride_of(const lk_tree *spec)
{
    return lk_get_integer(spec, lk_tree_get(spec, "stride") ? "stride" : "window");
}

const char *lk_source_changed_key(const lk_tree *before, const lk_tree *now)
{
    if (lk_get_integer(before, "window") != lk_get_integer(now, "window"))
        return "window";
    if (lk_get_integer(before, "shift") != lk_get_integer(now, "shift"))
        return "shift";
    if (!same_words(lk_tree_get(before, "window_axis"), lk_tree_get(now, "window_axis")))
        return "window_axis";
    if (lk_tree_get(before, "classes") && !same_classes(before, now)) /* numbers may gain names */
        return "classes";
    return stride_of(before) != stride_of(now) ? "stride" : changed_table_key(before, now);
}

lk_tracks lk_source_tracks(const lk_source *source, int64_t shard)
{
    const lk_shape *kept = &source->table->shards[shard].kept.shape;
    int64_t room = kept->dims[source->axis] - source->shift - source->window;
    return (lk_tracks){source->axis ? kept->dims[0] : 1, room < 0 ? 0 : room / source->stride + 1};
}

static lk_shape example_shape(const lk_source *source, const lk_shard *shard)
{
    lk_shape shape = shard->shape;
    shape.dims[source->axis] = source->window;
    return source->windowed && source->axis == 0 ? shape : lk_shape_example(&shape);
}

/* Axes of size 1 do not count, unless windows must find their axis. */
static lk_status check_shard(const lk_source *source, const lk_shard *shard, const lk_shard *first)
{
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
    source->axis = lk_tree_get(spec, "window_axis") ? 1 + (int)(axis < 0 ? axis + rank : axis) : 0;
    source->shape = example_shape(source, first);
    source->example_bytes = lk_shape_size(&source->shape) * lk_dtypes[t->dtype].size;
    if (source->example_bytes == 0 || source->shape.rank == LK_MAX_RANK)
        return lk_fail(LK_INVALID, "%s %s: its shape is %s", t->name,
                       source->example_bytes ? "has too many axes for windows"
                                             : "holds no examples",
                       lk_shape_text(first->array.shape).text);
    for (const lk_shard *s = t->shards; s < t->shards + t->shard_count; s++)
        if (s->kept.shape.dims[0] > 0) {
            LK_TRY(check_shard(source, s, first));
            longest = lk_most(longest, s->kept.shape.dims[source->axis]);
        }
    if (source->shift + source->window > longest)
        return lk_fail(
            LK_INVALID,
            "%s has %s%" PRId64 " rows, too few for a window of %" PRId64 " from row %" PRId64 "%s",
            t->name, t->shard_count > 1 ? "pieces of at most " : "", longest, source->window,
            source->shift,
            first->row_axis == LK_NO_AXIS && !source->axis ? "; add window_axis: 0" : "");
    return LK_OK;
}

static lk_status find_table(lk_source *source, const lk_source *others, int count)
{
    for (const lk_source *other = others; other < others + count; other++)
        if (other->table && !changed_table_key(other->spec, source->spec) &&
            same_classes(other->spec, source->spec) &&
            same_words(lk_table_names(other->spec), lk_table_names(source->spec))) {
            source->table = other->table;
            source->table->users++;
            return LK_OK;
        }
    return lk_table_open(source->spec, &source->table);
}

static bool are_names(const lk_tree *list)
{
    bool are = list->kind == LK_TREE_LIST && list->count > 0;
    LK_EACH_CHILD (name, list)
        are &= name->kind == LK_TREE_SCALAR;
    return are;
}

static lk_status check_classes(const lk_tree *classes)
{
    bool by_column = classes && classes->kind == LK_TREE_MAP;
    LK_EACH_CHILD (list, classes)
        by_column &= are_names(list);
    return !classes || by_column || are_names(classes)
               ? LK_OK
               : lk_fail(LK_INVALID, "'classes' must be a list of names such as [cat, dog], or a "
                                     "map from columns to such lists");
}

static lk_status open_source(lk_source *source, const lk_source *others, int count)
{
    const lk_tree *spec = source->spec;
    LK_EACH_CHILD (name, lk_table_names(spec))
        if (name->kind != LK_TREE_SCALAR)
            return lk_fail(LK_INVALID, "a list holds plain sources; keys go beside it, as in "
                                       "{source: [a, b], rows: ...}");
    source->windowed = lk_tree_get(spec, "window") != NULL;
    if (!source->windowed && (lk_tree_get(spec, "stride") || lk_tree_get(spec, "shift") ||
                              lk_tree_get(spec, "window_axis")))
        return lk_fail(LK_INVALID, "'stride', 'shift' and 'window_axis' need a 'window'");
    LK_TRY(check_classes(lk_tree_get(spec, "classes")));
    source->window = lk_most(lk_get_integer(spec, "window"), 1);
    source->stride = lk_most(stride_of(spec), 1);
    source->shift = lk_get_integer(spec, "shift");
    source->follows = source->windowed ? LK_OWN_WINDOWS : LK_ROW_FOR_TRACK;
    LK_TRY(find_table(source, others, count));
    source->name = source->table->name;
    source->dtype = source->table->dtype;
    return cut_examples(source, spec);
}

lk_status lk_source_open(lk_region *region, lk_tree *spec, const lk_source *others, int count,
                         lk_source *source)
{
    *source = (lk_source){.spec = spec};
    if (spec->kind == LK_TREE_MAP)
        LK_TRY(lk_options_check(region, spec, "a source", lk_source_options, NULL));
    lk_status status = open_source(source, others, count);
    return status == LK_INVALID
               ? lk_tree_fail(spec, "field '%s': %s", spec->key, lk_error_message())
               : status;
}

static lk_status list_classes(lk_region *region, const lk_words *names, lk_tree *list)
{
    list->kind = LK_TREE_LIST;
    LK_EACH (word, names->items, names->count) {
        const char *text = lk_region_format(region, "%s", *word);
        lk_tree *name = text ? lk_tree_create(region, LK_TREE_SCALAR, text, list) : NULL;
        if (!name)
            return LK_NO_MEMORY;
        name->quoted = true;
        lk_tree_append(list, NULL, name);
    }
    return LK_OK;
}

lk_status lk_source_classes(lk_region *region, const lk_source *source, lk_tree **classes)
{
    const lk_data_table *t = source->table;
    const lk_shape *shape = &t->shards->shape;
    if ((*classes = lk_tree_get(source->spec, "classes")) || t->class_set_count == 0)
        return LK_OK;
    if (!(*classes = lk_tree_create(region, LK_TREE_MAP, "", source->spec)))
        return LK_NO_MEMORY;
    if (t->class_sets->place == LK_ALL_COLUMNS || shape->dims[shape->rank - 1] == 1)
        return list_classes(region, &t->class_sets->names, *classes);
    LK_EACH (set, t->class_sets, t->class_set_count) {
        const char *column = lk_region_format(region, "%s", set->column);
        lk_tree *list = lk_tree_create(region, LK_TREE_LIST, "", *classes);
        LK_TRY(column && list ? list_classes(region, &set->names, list) : LK_NO_MEMORY);
        if (!lk_tree_get(*classes, column)) /* it may be chosen twice */
            lk_tree_append(*classes, column, list);
    }
    return LK_OK;
}

lk_status lk_source_check_classes_are_known(const lk_source *source)
{
    return lk_classes_check_named(source->table, true) == LK_OK
               ? LK_OK
               : lk_tree_fail(source->spec, "field '%s': %s", source->spec->key,
                              lk_error_message());
}

lk_status lk_source_default_classes(lk_region *region, lk_tree *spec, const lk_tree *classes)
{
    const lk_tree *own = lk_tree_get(spec, "classes");
    if (own && classes && !same_words(own, classes))
        return lk_tree_fail(own,
                            "field '%s' lists other `classes` than it does for training; leave "
                            "them out here, as they are matched by name",
                            spec->key);
    if (!spec || !classes || own)
        return LK_OK;
    lk_tree *copy = lk_tree_copy(region, classes);
    if (!copy)
        return LK_NO_MEMORY;
    LK_TRY(spec->kind == LK_TREE_MAP ? LK_OK : lk_tree_wrap(region, spec, "source"));
    lk_tree_remove(spec, lk_tree_entry(spec, "classes")); /* a null */
    lk_tree_append(spec, "classes", copy);
    return LK_OK;
}

void lk_source_close(lk_source *source)
{
    lk_table_release(source->table);
    source->table = NULL;
}

/* An example's first row among those that its shard keeps, and its start along a later axis. */
typedef struct spot {
    const lk_shard *shard;
    int64_t row, step;
} spot;

static inline spot locate(const lk_source *source, const lk_place *place)
{
    const lk_data_table *t = source->table;
    int64_t start = source->shift + place->window * source->stride;
    if (source->follows == LK_OWN_WINDOWS && source->axis == 0)
        return (spot){&t->shards[place->track], start, 0};
    int64_t row = source->follows == LK_ROW_FOR_EXAMPLE ? place->example : place->track;
    const lk_shard *shard = t->shard_count > 1 ? lk_table_shard_at(t, row) : t->shards;
    return (spot){shard, row - shard->row, source->axis ? start : 0};
}

bool lk_source_streams(const lk_source *source)
{
    return !source->table->memory;
}

/* In a slow file, several threads would each decode the same chunks. */
int lk_source_most_threads(const lk_source *source)
{
    const lk_data_table *t = source->table;
    if (t->memory || t->scratch >= 0)
        return INT_MAX;
    return lk_table_needs_hdf5(t) && !lk_hdf5_is_threadsafe() ? 0
           : lk_table_find_slow(t)                            ? 1
                                                              : INT_MAX;
}

bool lk_source_is_at_hand(const lk_source *source)
{
    return source->table && source->table->memory && source->axis <= 1;
}

const char *lk_source_peek(const lk_source *source, const lk_place *place)
{
    spot at = locate(source, place);
    return source->table->memory + at.shard->offset + at.row * at.shard->row_bytes +
           (at.step ? at.step * (source->example_bytes / source->window) : 0);
}

/* Shuffled examples each miss the processor's caches, so several are asked for at once. */
static void gather_from_memory(const lk_source *source, const lk_place *places, int64_t count,
                               char *examples)
{
    enum { AT_ONCE = 32 };
    const char *addresses[AT_ONCE];
    int64_t bytes = source->example_bytes;
    for (int64_t first = 0; first < count; first += AT_ONCE) {
        int64_t some = lk_least(AT_ONCE, count - first);
        for (int64_t i = 0; i < some; i++)
            __builtin_prefetch(addresses[i] = lk_source_peek(source, places + first + i));
        for (int64_t i = 0; i < some; i++)
            memcpy(examples + (first + i) * bytes, addresses[i], bytes);
    }
}

/* Examples that follow one another in a shard are read at once. */
static lk_status read_run(const lk_source *source, lk_reader *reader, const lk_place *places,
                          int64_t most, char *examples, int64_t *count)
{
    spot first = locate(source, places);
    for (*count = 1; *count < most && source->axis == 0; ++*count) {
        spot next = locate(source, places + *count);
        if (next.shard != first.shard || next.row != first.row + *count * source->window)
            break;
    }
    lk_box box = first.shard->kept;
    box.start[0] += first.row;
    box.start[source->axis] += first.step;
    box.shape.dims[0] = 1;
    box.shape.dims[source->axis] = *count * source->window;
    return lk_table_read(source->table, reader, first.shard, &box, examples);
}

lk_status lk_source_read(const lk_source *source, lk_reader *reader, const lk_place *places,
                         int64_t count, char *examples)
{
    int64_t bytes = source->example_bytes;
    if (lk_source_is_at_hand(source)) {
        gather_from_memory(source, places, count, examples);
        return LK_OK;
    }
    for (int64_t i = 0, run = 0; i < count; i += run)
        LK_TRY(read_run(source, reader, places + i, count - i, examples + i * bytes, &run));
    return LK_OK;
}

const char *lk_source_describe(lk_region *region, const lk_source *source, const lk_place *place,
                               int64_t index)
{
    spot at = locate(source, place);
    bool spans_rows = source->windowed && source->axis == 0;
    int64_t row = at.shard->kept.start[0] + at.row;
    if (spans_rows && index >= 0)
        row += index / (lk_shape_size(&source->shape) / source->window);
    const char *text =
        at.shard->row_axis == LK_NO_AXIS
            ? at.shard->array.name
            : lk_region_format(region, "%s: %srow %" PRId64, at.shard->array.name,
                               spans_rows && index < 0 ? "the window from " : "", row);
    return text ? text : source->name;
}

lk_text lk_source_describe_column(const lk_source *source, int64_t index)
{
    const lk_data_table *t = source->table;
    const lk_shard *first = t->shards;
    int last = first->shape.rank - 1;
    lk_text text = {""};
    if (last > 0 && source->axis != last && first->shape.dims[0] > 0 &&
        !lk_shard_is_turned(first) && !first->array.element.is_record &&
        (t->has_columns || t->column_names.count))
        snprintf(
            text.text, sizeof text.text, ", column '%.400s'",
            lk_shard_column_name(first, &t->column_names, index % first->shape.dims[last]).text);
    return text;
}
