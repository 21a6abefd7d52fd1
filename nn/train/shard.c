#include "nn/train/shard.h"

static void cut_range(lk_parameter_shard *shard, int index)
{
    const lk_buffer_layout *layout = shard->layout;
    int64_t start = shard->ranges[index].offset, end = start + shard->ranges[index].size;
    if (!layout->sharded)
        shard->segments[shard->segment_count++] =
            (lk_shard_segment){index, start, end - start, start};
    for (int64_t bucket = start / layout->bucket_size;
         layout->sharded && bucket * layout->bucket_size < end; bucket++) {
        int64_t own = bucket * layout->bucket_size + layout->shard_start,
                offset = lk_imax(start, own);
        int64_t size = lk_imin(end, own + layout->shard_size) - offset;
        if (size > 0)
            shard->segments[shard->segment_count++] =
                (lk_shard_segment){index, offset, size, bucket * layout->shard_size + offset - own};
    }
}

lk_parameter_shard lk_shard_cut(lk_graph *g, const lk_buffer_layout *layout,
                                const lk_train_buffers *buffers, lk_same_treatment *alike)
{
    const lk_model *model = layout->model;
    lk_parameter_shard shard = {
        .layout = layout,
        .sink = LK_STEP_SCALAR(g, buffers, sink),
        .ranges = lk_graph_alloc(g, model->parameter_count, sizeof(lk_parameter_range)),
        .segments =
            lk_graph_alloc(g, model->parameter_count + layout->buckets, sizeof(lk_shard_segment))};
    lk_parameter_range *last = NULL;
    for (int i = 0; shard.ranges && shard.segments && i < model->parameter_count; i++) {
        const lk_parameter *p = &model->parameters[i];
        if (p->role != LK_TRAINED)
            continue;
        if (!last || !alike(model, last->first, p)) {
            last = &shard.ranges[shard.range_count++];
            *last = (lk_parameter_range){p, layout->offsets[i].value, 0};
        }
        last->size += lk_round_up(lk_shape_size(&p->shape), LK_BLOCK);
    }
    for (int i = 0; i < shard.range_count; i++)
        cut_range(&shard, i);
    return shard;
}

/* In f64, because the square of an exploding gradient is beyond f32. */
static lk_value squared(lk_graph *g, lk_value x)
{
    return lk_square(g, lk_cast(g, x, LK_F64));
}

static lk_value sum_by_segments(lk_graph *g, const lk_parameter_shard *shard,
                                const lk_value *values, lk_value *sums)
{
    for (int i = 0; i < shard->range_count; i++)
        sums[i] = lk_expand(g, lk_constant(g, LK_F64, 0), LK_SHAPE(1));
    for (int i = 0; i < shard->segment_count; i++) {
        lk_value *sum = &sums[shard->segments[i].range];
        *sum = lk_add(g, *sum, lk_sum(g, squared(g, values[i]), LK_AXIS(0)));
    }
    lk_value own = lk_concat(g, sums, shard->range_count, 0);
    return shard->layout->sharded ? lk_all_reduce(g, own) : own;
}

/* Adding a number that exceeds the block's sum, and taking it off again, rounds each square to a
 * grid on which all partial sums are exact. The order in which a kernel adds them, which follows
 * from the segment's size, then changes no bit. */
static lk_value sum_each_block(lk_graph *g, lk_value x)
{
    lk_value blocks = lk_reshape(g, x, LK_SHAPE(lk_size(x) / LK_BLOCK, LK_BLOCK));
    lk_value bound =
        lk_scale(g, squared(g, lk_reduce_max(g, lk_abs(g, blocks), LK_AXIS(1))), 2 * LK_BLOCK);
    lk_value rounded = lk_sub(g, lk_add(g, squared(g, blocks), bound), bound);
    return lk_reshape(g, lk_sum(g, rounded, LK_AXIS(1)), LK_SHAPE(lk_dim(blocks, 0)));
}

/* From a number for each block of the shard to one for each block of the model. */
static lk_value join_shards(lk_graph *g, const lk_buffer_layout *layout, lk_value own)
{
    own = lk_reshape(g, own, LK_SHAPE(layout->buckets, 1, layout->shard_size / LK_BLOCK));
    lk_value is_own =
        lk_equal(g, lk_index(g, LK_SHAPE(layout->ranks, 1)), lk_integer(g, layout->rank));
    lk_value all = lk_all_reduce(g, lk_select(g, is_own, own, lk_like(g, own, 0)));
    return lk_reshape(g, all, LK_SHAPE(lk_size(all)));
}

static lk_value sum_by_blocks(lk_graph *g, const lk_parameter_shard *shard, const lk_value *values,
                              lk_value *parts)
{
    const lk_buffer_layout *layout = shard->layout;
    int64_t padding = layout->buckets * layout->shard_size;
    for (int i = 0; i < shard->segment_count; i++) {
        parts[i] = sum_each_block(g, values[i]);
        padding -= shard->segments[i].size;
    }
    parts[shard->segment_count] =
        lk_expand(g, lk_constant(g, LK_F64, 0), LK_SHAPE(padding / LK_BLOCK));
    lk_value blocks = lk_concat(g, parts, shard->segment_count + (padding > 0), 0);
    if (layout->sharded)
        blocks = join_shards(g, layout, blocks);
    for (int i = 0; i < shard->range_count; i++) {
        const lk_parameter_range *s = &shard->ranges[i];
        parts[i] =
            lk_sum(g, lk_slice(g, blocks, 0, s->offset / LK_BLOCK, s->size / LK_BLOCK), LK_AXIS(0));
    }
    return lk_concat(g, parts, shard->range_count, 0);
}

lk_value lk_shard_sum_squares(lk_graph *g, const lk_parameter_shard *shard, const lk_value *values)
{
    lk_value *room =
        lk_graph_alloc(g, lk_imax(shard->range_count, shard->segment_count + 1), sizeof(lk_value));
    if (g->status != LK_OK)
        return LK_NONE;
    lk_value sums =
        (shard->layout->model->bitwise ? sum_by_blocks : sum_by_segments)(g, shard, values, room);
    if (shard->layout->sharded) /* a rank whose segments need no norm must join the sum too */
        lk_assign(g, shard->sink, lk_sum_all(g, sums));
    return sums;
}
