#include "nn/train/layout.h"

#include <string.h>

int64_t lk_layout_padded_size(const lk_buffer_layout *layout, const lk_parameter *p)
{
    int64_t width = lk_dtypes[p->dtype].size / lk_dtypes[layout->model->dtype].size;
    return lk_round_up(lk_shape_size(&p->shape) * width, LK_BLOCK);
}

/* Appends the parameters of one role. */
static void assign_offsets(lk_buffer_layout *layout, lk_role role)
{
    const lk_model *model = layout->model;
    for (int i = 0; i < model->parameter_count; i++) {
        const lk_parameter *p = &model->parameters[i];
        if (p->role != role)
            continue;
        layout->offsets[i].value = layout->parameters_size;
        layout->offsets[i].gradient =
            role == LK_TRAINED ? layout->parameters_size : layout->gradients_size;
        layout->parameters_size += lk_layout_padded_size(layout, p);
        if (role == LK_STATISTIC)
            layout->gradients_size += lk_shape_size(&p->shape) + 1;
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
    /* Among many CPU ranks each takes many rounds, and 32 would fall behind the backward pass. */
    enum { MANY_RANKS = 128 };
    int64_t most = !on_gpus && ranks > MANY_RANKS ? MOST_BUCKETS / 2 : MOST_BUCKETS;
    layout->buckets = lk_imin(lk_ceil_div(layout->trained_size, wanted), most);
    int64_t slices = lk_imax(layout->buckets, 1) * ranks;
    int64_t slice = lk_round_up(lk_ceil_div(layout->trained_size, slices), LK_BLOCK);
    layout->bucket_size = slice * ranks;
    layout->shard_start = layout->sharded ? slice * layout->rank : 0;
    layout->shard_size = layout->sharded ? slice : layout->bucket_size;
}

/* Joins layers until they are worth a collective, and returns the size of all slices so far. */
static int64_t cut_flat_parameters(lk_buffer_layout *layout, lk_role role, int64_t shard_size)
{
    enum { WORTH_A_COLLECTIVE = 1 << 20, FEWEST = 32 };
    const lk_model *model = layout->model;
    int64_t wanted = lk_imin(WORTH_A_COLLECTIVE, layout->parameters_size / FEWEST), size = 0;
    lk_flat_parameter *flat = NULL;
    for (int i = 0; i < model->parameter_count; i++) {
        const lk_parameter *p = &model->parameters[i];
        if (p->role != role)
            continue;
        if (!flat || (size >= wanted && p->layer != model->parameters[flat->end - 1].layer)) {
            flat = &layout->flats[layout->flat_count++];
            *flat =
                (lk_flat_parameter){i, .offset = layout->offsets[i].value,
                                    .shard_offset = shard_size, .is_trained = role == LK_TRAINED};
            size = 0;
        }
        size += lk_layout_padded_size(layout, p);
        flat->end = i + 1;
        flat->slice = lk_round_up(lk_ceil_div(size, layout->ranks), LK_BLOCK);
        shard_size = flat->shard_offset + flat->slice;
        layout->offsets[i].flat = flat;
    }
    return shard_size;
}

/* The rank's gradients then count as one bucket, which is all its own. */
static void shard_parameters(lk_buffer_layout *l)
{
    l->moment_size = cut_flat_parameters(l, LK_TRAINED, 0);
    l->parameters_size = l->replicated_offset = cut_flat_parameters(l, LK_FIXED, l->moment_size);
    l->shards_gradients = !l->model->bitwise;
    if (l->shards_gradients) {
        l->buckets = l->moment_size > 0;
        l->bucket_size = l->shard_size = l->moment_size;
    }
}

lk_status lk_layout_create(lk_region *region, const lk_model *model, lk_placement placement,
                           lk_buffer_layout *layout)
{
    *layout =
        (lk_buffer_layout){model, placement.rank, placement.ranks,
                           .shards_parameters = placement.shard_parameters && placement.ranks > 1};
    layout->offsets = lk_region_alloc(region, model->parameter_count, sizeof *layout->offsets);
    layout->flats = lk_region_alloc(region, layout->shards_parameters ? model->parameter_count : 0,
                                    sizeof *layout->flats);
    if (!layout->offsets || !layout->flats)
        return LK_NO_MEMORY;
    assign_offsets(layout, LK_TRAINED);
    layout->trained_size = layout->parameters_size;
    layout->sharded = !layout->shards_parameters && shards(layout, placement);
    cut_buckets(layout, placement.on_gpus);
    layout->moment_size = layout->buckets * layout->shard_size;
    layout->parameters_size = lk_layout_bucketed_size(layout);
    assign_offsets(layout, LK_FIXED);
    if (layout->shards_parameters)
        shard_parameters(layout);
    layout->gradients_size = lk_layout_bucketed_size(layout);
    assign_offsets(layout, LK_STATISTIC);
    assign_offsets(layout, LK_DATASET_STAT);
    layout->gradients_size += lk_layout_term_count(layout) + 1 + LK_CONTROL_COUNT;
    if (model->bitwise) /* whose ranks each add a slice of these too */
        layout->gradients_size = lk_round_up(layout->gradients_size, layout->ranks);
    return LK_OK;
}

lk_location lk_layout_locate(const lk_buffer_layout *l, const lk_parameter *p, int64_t first,
                             bool is_moment)
{
    const struct lk_offsets *own = &l->offsets[p - l->model->parameters];
    int64_t offset = own->value + first, left = lk_layout_padded_size(l, p) - first;
    lk_flat_parameter whole;
    if (own->flat)
        whole = *own->flat;
    else if (is_moment && l->sharded)
        whole = (lk_flat_parameter){.offset = offset - offset % l->bucket_size,
                                    .slice = l->shard_size,
                                    .shard_offset = offset / l->bucket_size * l->shard_size};
    else
        return (lk_location){LK_EVERY_RANK, offset, left};
    int64_t in_slice = (offset - whole.offset) % whole.slice;
    return (lk_location){(int)((offset - whole.offset) / whole.slice),
                         whole.shard_offset + in_slice, lk_imin(left, whole.slice - in_slice)};
}

lk_own_part lk_layout_own_part(const lk_buffer_layout *l, const lk_parameter *p)
{
    const lk_flat_parameter *flat = lk_layout_flat_of(l, p);
    int64_t start =
        l->offsets[p - l->model->parameters].value - flat->offset - l->rank * flat->slice;
    int64_t first = lk_imax(0, -start),
            end = lk_imin(lk_shape_size(&p->shape), flat->slice - start);
    return (lk_own_part){first, lk_imax(0, end - first), flat->shard_offset + start + first};
}

int64_t lk_layout_optimizer_size(const lk_buffer_layout *l)
{
    return l->model->moment_count * l->moment_size + lk_layout_average_size(l) +
           lk_layout_history_size(l);
}

int64_t lk_layout_saved_bytes(const lk_buffer_layout *l)
{
    const lk_model *model = l->model;
    int64_t size =
        (model->moment_count + 2 * model->history_size + (model->ema > 0)) * l->trained_size;
    LK_EACH (p, model->parameters, model->parameter_count)
        size += lk_layout_padded_size(l, p);
    return lk_layout_bytes(l, size);
}

int64_t lk_layout_count_rows(const lk_buffer_layout *layout)
{
    const lk_model *model = layout->model;
    return model->bitwise
               ? lk_ceil_div(lk_get_integer(model->train, "batch_size"), model->micro_batch_size)
               : 1;
}
