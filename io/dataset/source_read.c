/* Finds the examples of a source in its table, and reads them. */
#include "io/dataset/patch.h"
#include "io/dataset/table.h"

#include <inttypes.h>
#include <string.h>

/* An example's first row among those that its shard keeps, and its start along a later axis. */
typedef struct position {
    const lk_shard *shard;
    int64_t row, step;
} position;

static inline position locate(const lk_source *source, const lk_example_ref *ref)
{
    const lk_data_table *t = source->table;
    int64_t start = source->shift + ref->window * source->stride;
    if (source->follows == LK_OWN_WINDOWS && source->axis == 0)
        return (position){&t->shards[ref->sequence], start, 0};
    if (source->follows == LK_STATIC)
        return (position){t->shards, 0, 0};
    int64_t row = source->follows == LK_ROW_FOR_EXAMPLE ? ref->example : ref->sequence;
    const lk_shard *shard = t->shard_count > 1 ? lk_table_shard_at(t, row) : t->shards;
    return (position){shard, row - shard->row, source->axis ? start : 0};
}

const lk_shard *lk_source_locate(const lk_source *source, const lk_example_ref *ref,
                                 lk_hyperslab *box)
{
    position at = locate(source, ref);
    *box = at.shard->kept;
    box->start[0] += at.row;
    box->start[source->axis] += at.step;
    box->shape.dims[0] = 1;
    box->shape.dims[source->axis] = source->window;
    if (source->padded_to)
        box->shape.dims[1] = lk_shard_length(at.shard, box->start[0]);
    return at.shard;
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
                                   : (int)lk_imax(lk_data_files_budget() / 2, 1);
}

bool lk_source_is_resident(const lk_source *source)
{
    return source->table && source->table->memory && source->axis <= 1 && !source->padded_to &&
           source->patch.rank == 0;
}

const char *lk_source_peek(const lk_source *source, const lk_example_ref *ref)
{
    position at = locate(source, ref);
    return source->table->memory + at.shard->offset + at.row * at.shard->row_bytes +
           (at.step ? at.step * (source->example_bytes / source->window) : 0);
}

/* Shuffled examples each miss the processor's caches, so several are asked for at once. */
static void gather_from_memory(const lk_source *source, const lk_example_ref *refs, int64_t count,
                               char *examples)
{
    enum { AT_ONCE = 32 };
    const char *addresses[AT_ONCE];
    int64_t bytes = source->example_bytes;
    for (int64_t first = 0; first < count; first += AT_ONCE) {
        int64_t some = lk_imin(AT_ONCE, count - first);
        for (int64_t i = 0; i < some; i++)
            __builtin_prefetch(addresses[i] = lk_source_peek(source, refs + first + i));
        for (int64_t i = 0; i < some; i++)
            memcpy(examples + (first + i) * bytes, addresses[i], bytes);
    }
}

/* Examples that follow one another in a shard are read at once. */
static lk_status read_run(const lk_source *source, lk_reader *reader, const lk_example_ref *refs,
                          int64_t most, char *examples, int64_t *count)
{
    position first = locate(source, refs);
    bool are_whole = source->axis == 0 && !source->padded_to && source->patch.rank == 0;
    for (*count = 1; *count < most && are_whole; ++*count) {
        position next = locate(source, refs + *count);
        if (next.shard != first.shard || next.row != first.row + *count * source->window)
            break;
    }
    lk_hyperslab box;
    lk_source_locate(source, refs, &box);
    if (source->gives_lengths) {
        memcpy(examples, &box.shape.dims[1], sizeof(int64_t));
        return LK_OK;
    }
    box.shape.dims[0] *= *count;
    lk_patch_narrow(source, refs->patch, &box);
    int64_t bytes = lk_shape_size(&box.shape) * lk_dtypes[source->dtype].size;
    if (source->padded_to)
        memset(examples + bytes, 0, source->example_bytes - bytes);
    return bytes ? lk_table_read(source->table, reader, first.shard, &box, examples) : LK_OK;
}

lk_status lk_source_read(const lk_source *source, lk_reader *reader, const lk_example_ref *refs,
                         int64_t count, char *examples)
{
    int64_t bytes = source->example_bytes;
    if (lk_source_is_resident(source)) {
        gather_from_memory(source, refs, count, examples);
        return LK_OK;
    }
    lk_status status = LK_OK;
    for (int64_t i = 0, run = 0; status == LK_OK && i < count; i += run)
        status = read_run(source, reader, refs + i, count - i, examples + i * bytes, &run);
    return lk_reader_finish(reader, status);
}

const char *lk_source_describe(lk_region *region, const lk_source *source,
                               const lk_example_ref *ref, int64_t index)
{
    position at = locate(source, ref);
    bool spans_rows = source->windowed && source->axis == 0;
    int64_t row = at.shard->kept.start[0] + at.row;
    if (spans_rows && index >= 0)
        row += index / (lk_shape_size(&source->shape) / source->window);
    const char *text =
        at.shard->axes[0] == LK_NO_AXIS
            ? at.shard->array.name
            : lk_region_format(region, "%s: %srow %" PRId64, at.shard->array.name,
                               spans_rows && index < 0 ? "the window from " : "", row);
    return text ? text : source->name;
}

lk_text lk_source_describe_column(const lk_source *source, int64_t index)
{
    const lk_data_table *t = source->table;
    const lk_shard *first = lk_table_shard_at(t, 0);
    int last = first->shape.rank - 1;
    if (last > 0 && source->axis != last &&
        (t->column_names.count || (t->has_columns && !lk_shard_is_transposed(first))))
        return lk_text_format(", column '%.400s'",
                              lk_table_column_name(t, first, index % first->shape.dims[last]).text);
    return (lk_text){""};
}
