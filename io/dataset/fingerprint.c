#include "io/dataset/fingerprint.h"

#include "io/dataset/table.h"

#include <string.h>
#include <unistd.h>

enum {
    WHOLE = 1 << 24, /* values, or bytes of a file; of more we hash evenly spaced runs */
    SAMPLE_RUNS = 64,
    RUN = 1 << 14,
    BLOCK = 1 << 12, /* values that are read at once */
};

uint64_t lk_hash_text(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = lk_hash_add(hash, (unsigned char)*text);
    return hash;
}

/* The same for one number in any type. */
static uint64_t bits_of(const void *values, lk_dtype dtype, int64_t index)
{
    double value = lk_read_element(values, dtype, index);
    uint64_t bits = 0;
    if ((dtype == LK_I64 || dtype == LK_U64) && fabs(value) >= 0x1p53)
        return ((const uint64_t *)values)[index];
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? UINT64_MAX : bits;
}

/* The largest box of at most `most` values that starts at value `first` of `whole`. */
static lk_hyperslab box_from(const lk_hyperslab *whole, int64_t first, int64_t most)
{
    lk_hyperslab box = *whole;
    for (int axis = box.shape.rank - 1; axis >= 0; axis--) {
        int64_t size = whole->shape.dims[axis], at = first % size;
        box.start[axis] += at;
        box.shape.dims[axis] = lk_imin(size - at, most);
        most = box.shape.dims[axis] == size ? most / size : 1;
        first /= size;
    }
    return box;
}

/* The bits of `count` values of a box, from `first` on in row-major order. */
static lk_status read_bits(const lk_data_table *t, lk_reader *reader, const lk_shard *shard,
                           const lk_hyperslab *whole, int64_t first, int64_t count, uint64_t *bits)
{
    uint64_t values[BLOCK];
    bool has_copy = t->memory || t->scratch >= 0; /* which may lack these rows */
    for (int64_t done = 0; done < count;) {
        lk_hyperslab box = box_from(whole, first + done, count - done);
        LK_TRY((has_copy ? lk_shard_fetch : lk_table_read)(t, reader, shard, &box, (char *)values));
        for (int64_t i = 0, size = lk_shape_size(&box.shape); i < size; i++)
            bits[done++] = bits_of(values, t->dtype, i);
    }
    return LK_OK;
}

static uint64_t hash_words(uint64_t hash, const uint64_t *words, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        hash = lk_hash_add(hash, words[i]);
    return hash;
}

/* The runs cover all of a small total, and reach from the first item to the last of a large one. */
static int64_t count_runs(int64_t total)
{
    return total <= WHOLE ? lk_ceil_div(total, RUN) : SAMPLE_RUNS;
}

static int64_t run_start(int64_t total, int64_t run)
{
    return total <= WHOLE ? run * RUN : (total - RUN) * run / (SAMPLE_RUNS - 1);
}

lk_status lk_source_fingerprint(const lk_source *source, int64_t values, lk_fingerprint *f)
{
    const lk_data_table *t = source->table;
    *f = (lk_fingerprint){lk_hash_text(0, source->spec->key),
                          lk_imin(values, t->bytes / lk_dtypes[t->dtype].size),
                          lk_hash_add(0, source->shift)};
    lk_scoped_reader *reader = NULL;
    LK_TRY(lk_reader_create(&reader));
    uint64_t bits[BLOCK];
    const lk_shard *shard = t->shards;
    int64_t before = 0; /* values in the shards before it */
    for (int64_t run = 0; run < count_runs(f->values); run++)
        for (int64_t at = run_start(f->values, run), end = lk_imin(at + RUN, f->values);
             at < end;) {
            while (before + lk_shape_size(&shard->kept.shape) <= at)
                before += lk_shape_size(&shard++->kept.shape);
            int64_t left = lk_imin(end, before + lk_shape_size(&shard->kept.shape)) - at;
            int64_t count = lk_imin(left, BLOCK);
            LK_TRY(read_bits(t, reader, shard, &shard->kept, at - before, count, bits));
            f->hash = hash_words(f->hash, bits, count);
            at += count;
        }
    return LK_OK;
}

const lk_fingerprint *lk_fingerprints_find(const lk_fingerprints *all, const char *field)
{
    uint64_t name = lk_hash_text(0, field);
    LK_EACH (fingerprint, all->items, all->count)
        if (fingerprint->field == name)
            return fingerprint;
    return NULL;
}

lk_status lk_file_fingerprint(const char *path, uint64_t *hash)
{
    lk_scoped_file *file = fopen(path, "rbe");
    if (!file)
        return lk_file_error(LK_INVALID, "open", path);
    int descriptor = fileno(file);
    int64_t total = lseek(descriptor, 0, SEEK_END);
    *hash = total;
    for (int64_t run = 0; run < count_runs(total); run++) {
        uint64_t words[RUN / sizeof(uint64_t)] = {0};
        int64_t at = run_start(total, run);
        LK_TRY(lk_read_at(descriptor, at, words, lk_imin(RUN, total - at), path));
        *hash = hash_words(*hash, words, LK_COUNT(words));
    }
    return LK_OK;
}

/* As many rows as fill a block, or the middle of a longer one: the edges of an image are often
 * blank, and trajectories may all start alike. */
typedef struct block {
    int64_t rows, row_size;
    uint64_t bits[BLOCK];
} block;

/* Ends before row `end`. The rows need not be among those that the job reads, so any that cannot be
 * read are no failure of the job's, and count as zeros. */
static lk_status read_block(const lk_data_table *t, lk_reader *reader, const lk_shard *shard,
                            int64_t most_rows, int64_t end, block *b)
{
    lk_shape example = lk_shape_example(&shard->shape);
    int64_t size = lk_shape_size(&example);
    b->row_size = lk_imin(lk_imax(size, 1), BLOCK);
    b->rows = lk_imin(most_rows, BLOCK / b->row_size);
    lk_status status = LK_INVALID;
    if (size > 0) /* a ragged example may be empty */
        status = read_bits(t, reader, shard, &(lk_hyperslab){.shape = shard->shape},
                           (end - b->rows) * size + (size - b->row_size) / 2, b->rows * b->row_size,
                           b->bits);
    if (status != LK_OK)
        memset(b->bits, 0, sizeof b->bits);
    return status == LK_INVALID ? LK_OK : status;
}

lk_status lk_shard_signature(const lk_data_table *table, lk_reader *reader, const lk_shard *shard,
                             int64_t end, uint64_t *signature)
{
    block b;
    LK_TRY(read_block(table, reader, shard, end, end, &b));
    int64_t count = b.rows * b.row_size;
    bool is_constant = memcmp(b.bits, b.bits + 1, (count - 1) * sizeof *b.bits) == 0;
    *signature = is_constant ? 0 : hash_words(end, b.bits, count);
    return LK_OK;
}

lk_status lk_shard_hash_rows(const lk_data_table *table, lk_reader *reader, const lk_shard *shard,
                             int64_t first, int64_t count, uint64_t *hashes)
{
    block b;
    for (; count > 0; count -= b.rows) {
        LK_TRY(read_block(table, reader, shard, count, first + count, &b));
        for (int64_t i = 0; i < b.rows; i++)
            hashes[count - b.rows + i] = hash_words(0, b.bits + i * b.row_size, b.row_size);
    }
    return LK_OK;
}
