/* Fingerprints tell whether data is still the same. They hash values, so they survive a copy, a
 * move, and another layout or type in the file. Checkpoints store them: any change to how they are
 * computed needs a new format version. */
#ifndef LK_IO_DATASET_FINGERPRINT_H
#define LK_IO_DATASET_FINGERPRINT_H

#include "io/dataset/source.h"

typedef struct lk_shard lk_shard;

/* Each step can be undone, so a change in one word always shows. */
static inline uint64_t lk_hash_add(uint64_t hash, uint64_t word)
{
    uint64_t x = ((hash ^ word) + 1) * 0x9E3779B97F4A7C15U;
    return x ^ x >> 32;
}

uint64_t lk_hash_text(uint64_t hash, const char *text);

typedef struct lk_fingerprint {
    uint64_t field; /* the hash of its name */
    int64_t values;
    uint64_t hash;
} lk_fingerprint;

typedef struct lk_fingerprints {
    lk_fingerprint *items;
    int64_t count;
} lk_fingerprints;

/* Of the source's first so many `values`, or of all if it has fewer. It hashes a sample of many. */
lk_status lk_source_fingerprint(const lk_source *source, int64_t values, lk_fingerprint *f);
const lk_fingerprint *lk_fingerprints_find(const lk_fingerprints *all, const char *field);

static inline bool lk_same_values(const lk_fingerprint *a, const lk_fingerprint *b)
{
    return a->values == b->values && a->hash == b->hash;
}

/* Of a file's bytes, likewise. */
lk_status lk_file_fingerprint(const char *path, uint64_t *hash);

/* Identifies a shard by the values just before row `end`, which appending leaves alone. Values that
 * are all equal, or cannot be read, identify nothing and give 0. */
lk_status lk_shard_signature(const lk_data_table *table, lk_reader *reader, const lk_shard *shard,
                             int64_t end, uint64_t *signature);

/* A hash for each of so many rows. */
lk_status lk_shard_hash_rows(const lk_data_table *table, lk_reader *reader, const lk_shard *shard,
                             int64_t first, int64_t count, uint64_t *hashes);

#endif
