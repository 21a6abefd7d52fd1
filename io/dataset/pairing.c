#include "io/dataset/pairing.h"

#include "io/dataset/auxiliary.h"
#include "io/dataset/coordinates.h"
#include "io/dataset/imported.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int compare_times(const void *a, const void *b)
{
    double first = ((const lk_shard *)a)->time.first, second = ((const lk_shard *)b)->time.first;
    return (first > second) - (first < second);
}

/* Only parts of one series are sorted: their times can be compared, and do not overlap. */
static lk_status sort_by_time(lk_region *scratch, lk_shard *shards, int64_t count)
{
    bool has_words = false;
    LK_EACH (s, shards, count) {
        if (!s->label.id || !lk_time_span_convert(&s->time, &shards->time))
            return LK_OK;
        has_words |= lk_label_has_words(s->label);
    }
    lk_shard *sorted = has_words ? lk_region_copy(scratch, shards, count, sizeof *shards) : NULL;
    if (!sorted)
        return has_words ? LK_NO_MEMORY : LK_OK;
    qsort(sorted, count, sizeof *sorted, compare_times);
    for (int64_t i = 1; i < count; i++)
        if (sorted[i].time.first <= fmax(sorted[i - 1].time.first, sorted[i - 1].time.last))
            return LK_OK;
    memcpy(shards, sorted, count * sizeof *sorted);
    return LK_OK;
}

lk_status lk_order_matches(lk_data_table *t, const char *pattern, int64_t first)
{
    lk_shard *shards = t->shards + first;
    int64_t count = t->shard_count - first;
    lk_scoped_region scratch = {0};
    const char **names = lk_region_alloc(&scratch, count, sizeof *names);
    lk_shard_label *labels = lk_region_alloc(&scratch, count, sizeof *labels);
    if (!names || !labels)
        return LK_NO_MEMORY;
    for (int64_t i = 0; i < count; i++)
        names[i] = shards[i].array.name;
    LK_TRY(lk_label_shards(&t->region, pattern, &(lk_names){names, (int)count}, labels));
    for (int64_t i = 0; i < count; i++)
        shards[i].label = labels[i];
    return lk_get_is(t->spec, "order", "bytewise") ? LK_OK : sort_by_time(&scratch, shards, count);
}

static bool either_ignores(const lk_tree *a, const lk_tree *b, lk_ignorable what)
{
    return lk_source_ignores(a, what) || lk_source_ignores(b, what);
}

static bool pair_by_name(const lk_data_table *a, const lk_data_table *b)
{
    return a->shard_count == b->shard_count && !either_ignores(a->spec, b->spec, LK_SHARD_NAMES);
}

static bool is_one_wildcard(const lk_data_table *t)
{
    return lk_table_names(t->spec)->count <= 1 && t->shards->label.id;
}

lk_status lk_pair_shards(lk_data_table *t, const lk_data_table *other)
{
    if (!pair_by_name(t, other) || !is_one_wildcard(t) || !is_one_wildcard(other))
        return LK_OK;
    lk_scoped_region region = {0};
    lk_string_map *unused = NULL;
    for (int64_t i = 0; i < t->shard_count; i++)
        LK_TRY(lk_string_map_set(&region, &unused, t->shards[i].label.id, i));
    lk_shard *paired = lk_region_alloc(&region, t->shard_count, sizeof *paired);
    if (!paired)
        return LK_NO_MEMORY;
    for (int64_t i = 0; i < t->shard_count; i++) {
        const char *id = other->shards[i].label.id;
        int64_t found = lk_string_map_get(unused, id);
        if (found < 0)
            return LK_OK;
        paired[i] = t->shards[found];
        LK_TRY(lk_string_map_set(&region, &unused, id, -1));
    }
    memcpy(t->shards, paired, t->shard_count * sizeof *paired);
    return LK_OK;
}

lk_status lk_check_shard_names(const lk_data_table *a, const lk_data_table *b)
{
    for (int64_t i = 0; pair_by_name(a, b) && i < a->shard_count; i++) {
        const lk_shard *ours = &a->shards[i], *theirs = &b->shards[i];
        if (!lk_labels_agree(ours->label, theirs->label))
            return lk_tree_fail(b->spec,
                                "fields '%s' and '%s' would pair %s with %s, whose names do not "
                                "match. Look for a missing shard; if they do belong together, list "
                                "the shards or add `ignore: shard_names`",
                                a->spec->key, b->spec->key, ours->array.name, theirs->array.name);
    }
    return LK_OK;
}

static lk_time_span time_span(const lk_data_table *t)
{
    lk_time_span first = lk_table_shard_at(t, 0)->time,
                 last = lk_table_shard_at(t, t->rows - 1)->time;
    if (lk_tree_get(t->spec, "rows") || !lk_time_span_convert(&last, &first))
        return (lk_time_span){0};
    first.last = last.last;
    return first;
}

/* Less than a step apart is the same step, as when one file stamps a day at noon. */
static lk_status check_times(const lk_source *a, const lk_source *b)
{
    lk_time_span ours = time_span(a->table), theirs = time_span(b->table);
    int64_t rows = a->table->rows;
    if (!lk_time_span_convert(&theirs, &ours) || rows < 2 || rows != b->table->rows)
        return LK_OK;
    double step = fabs(ours.last - ours.first) / (double)(rows - 1);
    if (step == 0 || fmax(fabs(ours.first - theirs.first), fabs(ours.last - theirs.last)) <
                         0.9 * step) /* months are of unequal length */
        return LK_OK;
    return lk_tree_fail(b->spec,
                        "the time coordinate of field '%s' runs from %s to %s, but that of field "
                        "'%s' from %s to %s. Line them up with `rows`, or if they are meant to "
                        "differ, add `ignore: dimensions`",
                        b->spec->key, lk_real_text(theirs.first).text,
                        lk_real_text(theirs.last).text, a->spec->key, lk_real_text(ours.first).text,
                        lk_real_text(ours.last).text);
}

static lk_status check_gaps(const lk_source *a, const lk_source *b)
{
    if (either_ignores(a->spec, b->spec, LK_GAPS))
        return LK_OK;
    lk_status status = lk_imported_check_same_gaps(a->table, b->table);
    return status == LK_INVALID ? lk_tree_fail(b->spec, "%s", lk_error_message()) : status;
}

lk_status lk_split_check_shards(const lk_data_split *split)
{
    LK_EACH (b, split->sources, split->count)
        for (const lk_source *a = split->sources; b->table && a < b; a++)
            if (a->table && a->table != b->table) {
                LK_TRY(lk_check_shard_names(a->table, b->table));
                LK_TRY(lk_dimensions_check_same_grid(a->table, b->table));
                LK_TRY(lk_auxiliaries_check_same_grid(a->table, b->table));
                LK_TRY(check_times(a, b));
                LK_TRY(check_gaps(a, b));
            }
    return LK_OK;
}

/* What a field has of one shard or trajectory. */
typedef struct series {
    const lk_source *source;
    const lk_shard *shard;
    int64_t length, windows;
    double duration; /* in strides, which is the same for fields that are sampled at other rates */
} series;

static series series_of(const lk_source *source, int64_t sequence)
{
    const lk_data_table *t = source->table;
    const lk_shard *shard = source->axis ? lk_table_shard_at(t, sequence) : &t->shards[sequence];
    int64_t length = lk_source_sequence_length(source, sequence);
    return (series){source, shard, length, lk_source_sequences(source, sequence).windows,
                    (double)length / (double)source->stride};
}

/* Of two series that are equally long in their files, only `rows` makes one shorter. */
static bool last_alike(series a, series b)
{
    if (a.source->stride != b.source->stride)
        return fabs(a.duration - b.duration) < 1;
    return a.length == b.length ||
           (!a.shard->offsets && !b.shard->offsets &&
            a.shard->shape.dims[a.source->axis] == b.shard->shape.dims[b.source->axis]);
}

static lk_status refuse_drift(const lk_source *fast, const lk_source *slow)
{
    return lk_tree_fail(fast->spec,
                        "field '%s' advances by %" PRId64 " rows an example and field '%s' by "
                        "%" PRId64 ", so they would drift apart in time. %s",
                        fast->spec->key, fast->stride, slow->spec->key, slow->stride,
                        slow->windowed ? "Give both the same `stride`, which is by default a "
                                         "field's own `window`"
                                       : "Give the second `window: 1` and the same `stride`");
}

static lk_status refuse_length(series shorter, series longer, int64_t windows)
{
    const lk_source *a = shorter.source, *b = longer.source;
    if (a->stride > b->stride && longer.length - shorter.length < a->stride + a->window)
        return refuse_drift(a, b);
    return lk_tree_fail(a->spec,
                        "field '%s' has %" PRId64 " rows in %s, which make %" PRId64
                        " examples, but field '%s' has %" PRId64 " rows in %s, which make %" PRId64
                        ". Line them up with `rows`, `window` and `stride`, or to take as many as "
                        "the shortest has, add `ignore: lengths`",
                        a->spec->key, shorter.length, shorter.shard->array.name, shorter.windows,
                        b->spec->key, longer.length, longer.shard->array.name, windows);
}

static bool is_checked(const lk_source *source)
{
    return source->table && source->follows == LK_OWN_WINDOWS &&
           !lk_source_ignores(source->spec, LK_LENGTHS);
}

/* The fields that last longest decide how many examples there are. Any other must have them all. */
static lk_status check_sequence(const lk_data_split *split, const lk_source *any, int64_t sequence)
{
    series longest = series_of(any, sequence);
    LK_EACH (source, split->sources, split->count)
        if (is_checked(source) && series_of(source, sequence).duration > longest.duration)
            longest = series_of(source, sequence);
    int64_t windows = longest.windows;
    LK_EACH (source, split->sources, split->count)
        if (is_checked(source) && last_alike(series_of(source, sequence), longest))
            windows = lk_imin(windows, series_of(source, sequence).windows);
    LK_EACH (source, split->sources, split->count) {
        series own = is_checked(source) ? series_of(source, sequence) : longest;
        if (last_alike(own, longest))
            continue;
        if (own.length == longest.length && own.windows > 1 && windows > 1)
            return refuse_drift(source, longest.source);
        if (own.windows < windows || (own.windows > windows && !source->windowed))
            return refuse_length(own, longest, windows);
    }
    return LK_OK;
}

/* A sequence stands for those after it that have its length. */
static lk_status check_lengths(const lk_data_split *split, const lk_source *source)
{
    const lk_data_table *t = source->table;
    int64_t sequences = source->axis ? t->rows : t->shard_count;
    for (int64_t i = 0; i < sequences; i += lk_source_sequences(source, i).count)
        if (source->axis || t->shards[i].kept.shape.dims[0] > 0)
            LK_TRY(check_sequence(split, source, i));
    return LK_OK;
}

lk_status lk_split_check_windows(const lk_data_split *split)
{
    LK_EACH (source, split->sources, split->count)
        if (is_checked(source))
            LK_TRY(check_lengths(split, source));
    return LK_OK;
}
