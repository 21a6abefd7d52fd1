/* Fills a table's copy a tile at a time, so that each chunk is decoded once and in bounded memory.
 *
 * Tall chunks make tiles that have only a sliver of each of their rows, and a scratch file would
 * take a tiny write for each. So such a tile is cut into slabs of rows, and its part of each slab
 * is written contiguously, behind those of the tiles before it. A second pass puts each slab in
 * order. */
#include "io/dataset/decoded_cache.h"
#include "io/dataset/table.h"

#include <stdlib.h>

enum { LARGEST_TILE_BYTES = 256 << 20 }; /* unless a single chunk is larger */

static const char scratch_name[] = "the scratch file";

typedef struct tile_filling {
    const lk_data_table *t;
    lk_cache_part work;
    int64_t turn, size; /* the second is that of a value */
    lk_reader *reader;
    lk_buffer buffers[2];

    const lk_shard *shard;
    lk_shape tile;
    int64_t slab_rows; /* 0 if tiles go straight to their place */
} tile_filling;

static bool takes_turn(tile_filling *f)
{
    return f->turn++ % f->work.parts == f->work.part;
}

/* Whole grains, and as much of the last axes as fits, since that gives the longest runs. */
static void choose_tile(tile_filling *f, const lk_shard *s)
{
    int64_t bytes = lk_imin(f->work.tile_bytes, LARGEST_TILE_BYTES);
    lk_shape tile = lk_shard_read_unit(f->t, s);
    while (f->t->has_columns && tile.dims[0] > 1 &&
           lk_shard_cost(f->t, s, tile) > LARGEST_TILE_BYTES)
        tile.dims[0] = lk_ceil_div(tile.dims[0], 2);
    for (int axis = tile.rank - 1; axis >= 0; axis--)
        tile.dims[axis] =
            lk_imin(tile.dims[axis] * lk_imax(bytes / lk_shard_cost(f->t, s, tile), 1),
                    s->shape.dims[axis]);
    bool has_slivers = lk_shape_size(&tile) * f->size < tile.dims[0] * s->row_bytes;
    f->shard = s;
    f->tile = tile;
    f->slab_rows = has_slivers && !f->t->memory ? bytes / s->row_bytes : 0;
}

int64_t lk_cache_buffer_bytes(const lk_data_table *t, int64_t tile_bytes)
{
    tile_filling f = {t, {.tile_bytes = tile_bytes}, .size = lk_dtypes[t->dtype].size};
    int64_t most = 0;
    for (const lk_shard *s = t->shards; s < t->shards + t->shard_count; s++) {
        if (lk_shape_size(&s->kept.shape) == 0)
            continue;
        choose_tile(&f, s);
        int64_t slab = lk_imin(f.slab_rows, s->kept.shape.dims[0]) * s->row_bytes;
        most = lk_imax(most, lk_imax(lk_shape_size(&f.tile) * f.size, slab) + slab);
    }
    return most;
}

static int64_t offset_of(const tile_filling *f, const lk_hyperslab *box)
{
    return f->shard->offset + (box->start[0] - f->shard->kept.start[0]) * f->shard->row_bytes;
}

/* The slab of a tile, or of a band of tiles, that begins at its row `row`. */
static lk_hyperslab slab_of(const tile_filling *f, lk_hyperslab box, int64_t row)
{
    box.start[0] += row;
    box.shape.dims[0] = lk_imin(f->slab_rows, box.shape.dims[0] - row);
    return box;
}

/* The tiles before this one have `before` bytes of each row. */
static lk_status write_slabs(const tile_filling *f, const lk_hyperslab *tile, int64_t before)
{
    int64_t width = lk_shape_size(&tile->shape) / tile->shape.dims[0] * f->size;
    for (int64_t row = 0; row < tile->shape.dims[0]; row += f->slab_rows) {
        lk_hyperslab slab = slab_of(f, *tile, row);
        LK_TRY(lk_write_at(f->t->scratch, offset_of(f, &slab) + slab.shape.dims[0] * before,
                           f->buffers->bytes + row * width, slab.shape.dims[0] * width,
                           scratch_name));
    }
    return LK_OK;
}

static lk_status decode_tile(tile_filling *f, const lk_hyperslab *tile, int64_t before)
{
    const lk_data_table *t = f->t;
    const lk_shard *s = f->shard;
    LK_TRY(f->work.check(f->work.context));
    lk_runs run = lk_first_run(tile, tile, &s->kept);
    if (t->memory && run.length == lk_shape_size(&tile->shape))
        return lk_shard_fetch(t, f->reader, s, tile, t->memory + s->offset + run.to * f->size);
    LK_TRY(lk_buffer_reserve(f->buffers, lk_shape_size(&tile->shape) * f->size));
    LK_TRY(lk_shard_fetch(t, f->reader, s, tile, f->buffers->bytes));
    if (f->slab_rows)
        return write_slabs(f, tile, before);
    if (t->memory)
        lk_hyperslab_copy(tile, f->buffers->bytes, &s->kept, t->memory + s->offset, f->size);
    for (bool more = !t->memory; more; more = lk_next_run(&run))
        LK_TRY(lk_write_at(t->scratch, s->offset + run.to * f->size,
                           f->buffers->bytes + run.from * f->size, run.length * f->size,
                           scratch_name));
    return LK_OK;
}

static lk_status decode_band(tile_filling *f, const lk_hyperslab *band)
{
    lk_hyperslab cell = lk_hyperslab_first_cell(band, &f->tile);
    int64_t before = 0;
    do {
        lk_hyperslab tile = lk_hyperslab_overlap(&cell, band);
        if (takes_turn(f))
            LK_TRY(decode_tile(f, &tile, before));
        before += lk_shape_size(&tile.shape) / tile.shape.dims[0] * f->size;
    } while (lk_hyperslab_next_cell(band, &cell));
    return LK_OK;
}

static lk_status order_slab(tile_filling *f, const lk_hyperslab *slab)
{
    int64_t bytes = slab->shape.dims[0] * f->shard->row_bytes;
    LK_TRY(f->work.check(f->work.context));
    LK_TRY(lk_buffer_reserve(&f->buffers[0], bytes));
    LK_TRY(lk_buffer_reserve(&f->buffers[1], bytes));
    LK_TRY(lk_read_at(f->t->scratch, offset_of(f, slab), f->buffers[0].bytes, bytes, scratch_name));
    const char *next = f->buffers[0].bytes;
    lk_hyperslab cell = lk_hyperslab_first_cell(slab, &f->tile);
    do {
        lk_hyperslab part = lk_hyperslab_overlap(&cell, slab);
        lk_hyperslab_copy(&part, next, slab, f->buffers[1].bytes, f->size);
        next += lk_shape_size(&part.shape) * f->size;
    } while (lk_hyperslab_next_cell(slab, &cell));
    return lk_write_at(f->t->scratch, offset_of(f, slab), f->buffers[1].bytes, bytes, scratch_name);
}

static lk_status order_band(tile_filling *f, const lk_hyperslab *band)
{
    for (int64_t row = 0; f->slab_rows && row < band->shape.dims[0]; row += f->slab_rows) {
        lk_hyperslab slab = slab_of(f, *band, row);
        if (takes_turn(f))
            LK_TRY(order_slab(f, &slab));
    }
    return LK_OK;
}

/* A band is the tiles that have the same rows. */
static lk_status visit_bands(tile_filling *f,
                             lk_status (*visit)(tile_filling *, const lk_hyperslab *))
{
    for (const lk_shard *s = f->t->shards; s < f->t->shards + f->t->shard_count; s++) {
        if (lk_shape_size(&s->kept.shape) == 0)
            continue;
        choose_tile(f, s);
        lk_shape shape = s->shape;
        shape.dims[0] = f->tile.dims[0];
        lk_hyperslab cell = lk_hyperslab_first_cell(&s->kept, &shape);
        do {
            lk_hyperslab band = lk_hyperslab_overlap(&cell, &s->kept);
            LK_TRY(visit(f, &band));
        } while (lk_hyperslab_next_cell(&s->kept, &cell));
    }
    return LK_OK;
}

lk_status lk_cache_fill(const lk_data_table *t, lk_cache_part work)
{
    tile_filling f = {t, work, .size = lk_dtypes[t->dtype].size};
    LK_TRY(lk_reader_create(&f.reader));
    lk_status status = visit_bands(&f, work.pass == 0 ? decode_band : order_band);
    status = lk_reader_finish(f.reader, status);
    lk_reader_free(&f.reader);
    free(f.buffers[0].bytes);
    free(f.buffers[1].bytes);
    return status;
}
