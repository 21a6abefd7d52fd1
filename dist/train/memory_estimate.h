/* The memory that training will take, from plans that are made but given no room. It counts what
 * follows from shapes, and leaves out the heap's overhead and the plans themselves. */
#ifndef LK_DIST_TRAIN_MEMORY_ESTIMATE_H
#define LK_DIST_TRAIN_MEMORY_ESTIMATE_H

#include "dist/data/splits.h"
#include "lockstep/summary.h"

/* The parts of an estimate, in their order. */
enum {
    LK_MEMORY_PARAMETERS,
    LK_MEMORY_GRADIENTS,
    LK_MEMORY_OPTIMIZER,
    LK_MEMORY_ACTIVATIONS,
    LK_MEMORY_ACCUMULATORS,
    LK_MEMORY_BATCHES,
    LK_MEMORY_DECODING,
    LK_MEMORY_PROGRAM,
    LK_MEMORY_DATA,
    LK_MEMORY_NEIGHBOURS,
    LK_MEMORY_METRICS,
    LK_MEMORY_CHECKPOINT,
    LK_MEMORY_PART_COUNT
};

typedef struct lk_memory_query {
    const lk_splits *splits; /* if none is open, fields are taken to have the model's type */
    int64_t examples, validation_examples;
    const lk_buffer_layout
        *layout; /* of the rank; on GPUs, the parts that move there mean nothing */
    bool on_gpu;
    int node_ranks, threads;
} lk_memory_query;

typedef struct lk_memory_estimate {
    lk_memory_part parts[LK_MEMORY_PART_COUNT];
    double reserved; /* address space that threads and libraries map besides, and hardly touch */
    int64_t graph_nodes; /* of one plan of each kind, as a measure of what is left out */
} lk_memory_estimate;

/* For one rank. */
lk_status lk_estimate_rank_memory(lk_memory_query query, lk_memory_estimate *estimate);

/* For a launch on the CPUs of one node, whose size is `node_ranks`. It makes its own layouts, and
 * the parts go into `region`. */
lk_status lk_estimate_node_memory(lk_memory_query query, lk_region *region,
                                  lk_memory_forecast *forecast);

#endif
