#include "io/dataset/ragged.h"

#include "io/dataset/pairing.h"

#include <inttypes.h>
#include <string.h>

enum { LARGEST_UNIT_BYTES = 16 << 20 };

/* The rows of the part from the box's first to its last, with any that lie between them. */
static lk_hyperslab span_of(const lk_shard *s, const lk_hyperslab *box)
{
    const int64_t *last = s->offsets + box->start[0] + box->shape.dims[0] - 1;
    lk_hyperslab span = {.shape = lk_shape_example(&box->shape)};
    memcpy(span.start, box->start + 1, span.shape.rank * sizeof *span.start);
    span.start[0] =
        lk_imin(s->offsets[box->start[0]] + box->start[1], s->offsets[box->start[0] + 1]);
    span.shape.dims[0] =
        lk_imin(last[0] + box->start[1] + box->shape.dims[1], last[1]) - span.start[0];
    return span;
}

static lk_status fetch(const lk_data_table *t, lk_reader *r, const lk_shard *s,
                       const lk_hyperslab *box, char *values)
{
    int64_t size = lk_dtypes[t->dtype].size, steps = box->shape.dims[1];
    lk_hyperslab span = span_of(s, box);
    memset(values, 0, lk_shape_size(&box->shape) * size);
    if (span.shape.dims[0] <= 0)
        return LK_OK;
    int64_t bytes = lk_shape_size(&span.shape) * size, step_bytes = bytes / span.shape.dims[0];
    LK_TRY(lk_buffer_reserve(&r->ragged_rows, bytes));
    LK_TRY(lk_shard_fetch(t, r, s->parts, &span, r->ragged_rows.bytes));
    for (int64_t i = 0; i < box->shape.dims[0]; i++) {
        const int64_t *bounds = s->offsets + box->start[0] + i;
        int64_t first = bounds[0] + box->start[1], count = lk_imin(bounds[1] - first, steps);
        if (count > 0)
            memcpy(values + i * steps * step_bytes,
                   r->ragged_rows.bytes + (first - span.start[0]) * step_bytes, count * step_bytes);
    }
    return LK_OK;
}

static int64_t cost(const lk_data_table *t, const lk_shard *s, lk_shape shape)
{
    lk_shape step = lk_shape_reduced(lk_shape_example(&shape), LK_AXIS(0));
    return shape.dims[0] * shape.dims[1] * lk_shard_cost(t, s->parts, step);
}

/* The examples that a chunk holds on average, or a chunk of one long example. */
static lk_shape read_unit(const lk_data_table *t, const lk_shard *s)
{
    if (s->parts->shape.dims[0] == 0)
        return lk_shape_reduced(s->shape, LK_AXIS(0));
    lk_shape rows = lk_shard_read_unit(t, s->parts), unit = lk_shape_batch(1, &rows);
    int64_t mean = lk_ceil_div(s->parts->shape.dims[0], s->shape.dims[0]);
    if (unit.dims[1] < mean)
        return unit;
    unit.dims[1] = s->shape.dims[1];
    unit.dims[0] = lk_imax(lk_imin(rows.dims[0] / mean, LARGEST_UNIT_BYTES / cost(t, s, unit)), 1);
    return unit;
}

static const lk_shard_kind ragged = {fetch, cost, read_unit};

static lk_status cut_shard(lk_data_table *t, lk_shard *s, const int64_t *offsets, int64_t examples)
{
    if (s->shape.rank + 1 >= LK_MAX_RANK)
        return lk_fail(LK_INVALID, "%s has too many axes to be ragged", s->array.name);
    lk_shard *part = lk_region_copy(&t->region, s, 1, sizeof *s);
    if (!part)
        return LK_NO_MEMORY;
    s->kind = &ragged;
    s->parts = part;
    s->part_count = 1;
    s->offsets = offsets;
    s->time = (lk_time_span){0};
    s->gap_count = 0;
    s->shape = lk_shape_batch(examples, &part->shape);
    s->shape.dims[1] = 1;
    for (int64_t i = 0; i < examples; i++)
        s->shape.dims[1] = lk_imax(s->shape.dims[1], lk_shard_length(s, i));
    for (int axis = 1; axis < s->shape.rank; axis++) /* for the names of columns */
        s->picks[axis] = part->picks[axis - 1];
    return LK_OK;
}

static lk_status cut_by_lengths(lk_data_table *t, lk_shard *s, const lk_data_table *lengths,
                                const lk_shard *own, lk_reader *reader)
{
    int64_t count = own->shape.dims[0], rows = s->shape.dims[0];
    if (lk_shape_size(&own->shape) != count)
        return lk_fail(LK_INVALID, "%s must hold one length for each example, but has shape %s",
                       own->array.name, lk_shape_text(own->array.shape).text);
    lk_scoped_region scratch = {0};
    char *values = lk_region_alloc(&scratch, count, lk_dtypes[lengths->dtype].size);
    int64_t *offsets = lk_region_alloc(&t->region, count + 1, sizeof *offsets);
    if (!values || !offsets)
        return LK_NO_MEMORY;
    if (count > 0)
        LK_TRY(lk_shard_fetch(lengths, reader, own, &own->kept, values));
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        double length = lk_read_element(values, lengths->dtype, i);
        if (!(length >= 0 && length == floor(length)))
            return lk_fail(LK_INVALID, "%s: row %" PRId64 " holds %s, which is no length",
                           own->array.name, i, lk_real_text(length).text);
        offsets[i + 1] = (int64_t)fmin(total += length, (double)rows);
    }
    if (total != (double)rows)
        return lk_fail(LK_INVALID, "the lengths in %s add up to %s, but %s has %" PRId64 " rows",
                       own->array.name, lk_real_text(total).text, s->array.name, rows);
    return cut_shard(t, s, offsets, count);
}

static lk_status cut_all_by_lengths(lk_data_table *t, const lk_data_table *lengths)
{
    if (lengths->shard_count != t->shard_count)
        return lk_fail(LK_INVALID,
                       "%s has %" PRId64 " shards, but its lengths %s have %" PRId64
                       "; each shard needs its own",
                       t->name, t->shard_count, lengths->name, lengths->shard_count);
    lk_scoped_reader *reader = NULL;
    LK_TRY(lk_check_shard_names(t, lengths));
    LK_TRY(lk_reader_create(&reader));
    for (int64_t i = 0; i < t->shard_count; i++)
        LK_TRY(cut_by_lengths(t, &t->shards[i], lengths, &lengths->shards[i], reader));
    return LK_OK;
}

lk_status lk_ragged_cut(lk_data_table *t)
{
    LK_EACH (s, t->shards, t->shard_count)
        if (s->array.offsets)
            LK_TRY(cut_shard(t, s, s->array.offsets, s->array.list_count));
    const lk_tree *spec = lk_tree_get(t->spec, "lengths");
    if (!spec)
        return LK_OK;
    lk_data_table *lengths = NULL;
    lk_status status =
        lk_table_open(spec, &(lk_source){.spec = t->spec, .table = t}, 1, false, &lengths);
    if (status == LK_OK)
        status = cut_all_by_lengths(t, lengths);
    lk_table_release(lengths);
    return status;
}
