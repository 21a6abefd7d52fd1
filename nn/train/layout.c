#include "nn/train/layout.h"

#include <string.h>

/* Gives offsets to the trained parameters, or to the others. */
static void assign_offsets(lk_buffer_layout *layout, bool trained)
{
    const lk_model *model = layout->model;
    for (int i = 0; i < model->parameter_count; i++) {
        const lk_parameter *p = &model->parameters[i];
        if ((p->role == LK_TRAINED) != trained)
            continue;
        int64_t size = lk_shape_size(&p->shape), offset = layout->parameters_size;
        int64_t width = lk_dtypes[p->dtype].size / lk_dtypes[model->dtype].size;
        layout->offsets[i] = (struct lk_offsets){offset, trained ? offset : layout->gradients_size};
        layout->parameters_size += lk_round_up(size * width, LK_BLOCK);
        if (p->role == LK_STATISTIC)
            layout->gradients_size += size + 1;
    }
}

/* Sharding saves time where the all-gather is a copy in memory. Over a network it takes half of the
 * exchange out from behind the backward pass, which only much memory is worth. */
static bool shards(const lk_buffer_layout *layout, lk_placement p)
{
    enum { WORTH_A_BARRIER = 1 << 16, MUCH_MEMORY = 1 << 30 };
    const char *setting = p.shard_optimizer ? p.shard_optimizer : "false";
    if (strcmp(setting, "auto") != 0 || p.ranks == 1 || layout->model->history_size)
        return strcmp(setting, "true") == 0;
    if (!p.on_gpus && p.on_one_node)
        return layout->trained_size >= WORTH_A_BARRIER;
    return lk_layout_bytes(layout, layout->model->moment_count * layout->trained_size) >=
           MUCH_MEMORY;
}

static void cut_buckets(lk_buffer_layout *layout, bool on_gpus)
{
    /* A small last bucket leaves little exposed, but on a GPU each one ends a graph. */
    enum { CPU_BUCKET = 1 << 18, GPU_BUCKET = 1 << 20 };
    /* Slices are padded to whole blocks. Under train.bitwise nothing overlaps, and small ones would
     * only make more messages. */
    enum { MOST_BUCKETS = 32, SMALLEST_SLICE = 4 * LK_BLOCK, BITWISE_SLICE = 1 << 14 };
    int64_t ranks = layout->ranks, least = layout->model->bitwise ? BITWISE_SLICE : SMALLEST_SLICE;
    int64_t wanted = lk_imax(on_gpus ? GPU_BUCKET : CPU_BUCKET, ranks * least);
    layout->buckets = lk_imin(lk_ceil_div(layout->trained_size, wanted), MOST_BUCKETS);
    int64_t slices = lk_imax(layout->buckets, 1) * ranks;
    int64_t slice = lk_round_up(lk_ceil_div(layout->trained_size, slices), LK_BLOCK);
    layout->bucket_size = slice * ranks;
    layout->shard_start = layout->sharded ? slice * layout->rank : 0;
    layout->shard_size = layout->sharded ? slice : layout->bucket_size;
}

lk_status lk_layout_create(lk_region *region, const lk_model *model, lk_placement placement,
                           lk_buffer_layout *layout)
{
    *layout = (lk_buffer_layout){.model = model, .rank = placement.rank, .ranks = placement.ranks};
    layout->offsets = lk_region_alloc(region, model->parameter_count, sizeof *layout->offsets);
    if (!layout->offsets)
        return LK_NO_MEMORY;
    assign_offsets(layout, true);
    layout->trained_size = layout->parameters_size;
    layout->sharded = shards(layout, placement);
    cut_buckets(layout, placement.on_gpus);
    layout->parameters_size = layout->gradients_size = lk_layout_bucketed_size(layout);
    assign_offsets(layout, false);
    layout->gradients_size += lk_layout_term_count(layout) + 1 + LK_CONTROL_COUNT;
    if (model->bitwise) /* whose ranks each add a slice of these too */
        layout->gradients_size = lk_round_up(layout->gradients_size, layout->ranks);
    return LK_OK;
}

int64_t lk_layout_optimizer_size(const lk_buffer_layout *l)
{
    return l->model->moment_count * l->buckets * l->shard_size + lk_layout_average_size(l) +
           lk_layout_history_size(l);
}

int64_t lk_layout_saved_size(const lk_buffer_layout *l)
{
    int64_t vectors = l->model->moment_count + 2 * l->model->history_size;
    return l->parameters_size + vectors * l->trained_size + lk_layout_average_size(l);
}

int64_t lk_layout_count_rows(const lk_buffer_layout *layout)
{
    const lk_model *model = layout->model;
    return model->bitwise
               ? lk_ceil_div(lk_get_integer(model->train, "batch_size"), model->micro_batch_size)
               : 1;
}
