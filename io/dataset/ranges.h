/* Inside a split: what io/dataset/split.c lines up, and io/dataset/hold_out.c narrows. */
#ifndef LK_IO_DATASET_RANGES_H
#define LK_IO_DATASET_RANGES_H

#include "io/dataset/split.h"

/* Consecutive sequences with equally many windows. */
typedef struct lk_sequence_range {
    lk_example_ref start; /* of its first example, before any hold-out */
    lk_sequences sequences;

    /* What a hold-out has left of it: `windows` of each sequence that is chosen, from `skipped` on.
     */
    int64_t examples_before, sequences_before, skipped, windows;
} lk_sequence_range;

/* Those that are open, and not static. */
#define EACH_SOURCE(source, split)                                                              \
    for (lk_source * (source) = (split)->sources; (source) < (split)->sources + (split)->count; \
         (source)++)                                                                            \
        if (lk_source_has_examples(source))

/* The source that decides what an example is: the first with windows, or else the first. */
lk_source *lk_split_leader(const lk_data_split *split);

#endif
