/* A reader is what one thread needs to read arrays: a few open files, and room to decode in. */
#ifndef LK_IO_DATASET_READER_H
#define LK_IO_DATASET_READER_H

#include "io/dataset/array.h"
#include "io/dataset/data_file.h"
#include "io/dataset/source.h"

enum { LK_OPEN_ARRAYS = 32, LK_FEW_SHARDS = LK_OPEN_ARRAYS / 4, LK_KEPT_BANDS = 8 };

struct lk_reader {
    struct lk_open_dataset {
        const lk_array *array;
        hid_t dataset;
        lk_data_file *file; /* for pread */
        bool is_unchecked;  /* it was read after its files were last seen to be unchanged */
    } handles[LK_OPEN_ARRAYS];
    unsigned handles_opened;
    lk_buffer stored[2];

    /* For lk_shard_fetch. */
    lk_buffer elements, values, variable, ragged_rows;
    struct lk_band {
        const void *table, *shard;
        lk_hyperslab box;
        lk_buffer buffer;
    } bands[LK_KEPT_BANDS];
};

/* Gives the elements of a box, contiguously and in the host's format. */
lk_status lk_reader_read(lk_reader *reader, const lk_array *array, const lk_hyperslab *box,
                         char *elements);

/* Ends a batch of reads, which had that `status`. Their values count only if this succeeds: it
 * refuses files that have changed since their arrays were opened. */
lk_status lk_reader_finish(lk_reader *reader, lk_status status);

#endif
