#include "nn/train/shard.h"

static void add_segments(lk_parameter_shard *shard, const lk_parameter *p)
{
    const lk_buffer_layout *layout = shard->layout;
    int range = shard->range_count - 1;
    lk_location at;
    for (int64_t first = 0; first < lk_layout_padded_size(layout, p); first += at.size) {
        at = lk_layout_locate(layout, p, first, true);
        if (at.rank != layout->rank && at.rank != LK_EVERY_RANK)
            continue;
        int64_t offset = layout->offsets[p - layout->model->parameters].value + first;
        lk_shard_segment *last =
            shard->segment_count ? &shard->segments[shard->segment_count - 1] : NULL;
        if (last && last->range == range && last->offset + last->size == offset &&
            last->shard_offset + last->size == at.offset)
            last->size += at.size;
        else
            shard->segments[shard->segment_count++] =
                (lk_shard_segment){range, offset, at.size, at.offset};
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
        last->size += lk_layout_padded_size(layout, p);
        add_segments(&shard, p);
    }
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
    return lk_layout_divides_update(shard->layout) ? lk_all_reduce(g, own) : own;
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

/* A rank gives zeros for the blocks of others, so the all-reduce is exact. */
static lk_value sum_by_blocks(lk_graph *g, const lk_parameter_shard *shard, const lk_value *values,
                              lk_value *parts)
{
    const lk_buffer_layout *layout = shard->layout;
    int count = 0;
    int64_t done = 0;
    for (int i = 0; i <= shard->segment_count; i++) {
        int64_t start = i < shard->segment_count ? shard->segments[i].offset : layout->trained_size;
        if (start > done)
            parts[count++] =
                lk_expand(g, lk_constant(g, LK_F64, 0), LK_SHAPE((start - done) / LK_BLOCK));
        if (i < shard->segment_count) {
            parts[count++] = sum_each_block(g, values[i]);
            done = start + shard->segments[i].size;
        }
    }
    lk_value blocks = lk_concat(g, parts, count, 0);
    if (lk_layout_divides_update(layout))
        blocks = lk_all_reduce(g, blocks);
    for (int i = 0; i < shard->range_count; i++) {
        const lk_parameter_range *s = &shard->ranges[i];
        parts[i] =
            lk_sum(g, lk_slice(g, blocks, 0, s->offset / LK_BLOCK, s->size / LK_BLOCK), LK_AXIS(0));
    }
    return lk_concat(g, parts, shard->range_count, 0);
}

lk_value lk_shard_sum_squares(lk_graph *g, const lk_parameter_shard *shard, const lk_value *values)
{
    lk_value *room = lk_graph_alloc(g, lk_imax(shard->range_count, 2 * shard->segment_count + 1),
                                    sizeof(lk_value));
    if (g->status != LK_OK)
        return LK_NONE;
    lk_value sums =
        (shard->layout->model->bitwise ? sum_by_blocks : sum_by_segments)(g, shard, values, room);
    if (lk_layout_divides_update(
            shard->layout)) /* a rank whose segments need no norm must join the sum too */
        lk_assign(g, shard->sink, lk_sum_all(g, sums));
    return sums;
}
