/* A reduce-scatter that adds along one binary tree, whose leaves are spread over the ranks in
 * order. Its result does not depend on the number of ranks. */
#ifndef LK_DIST_COMM_TREE_SUM_H
#define LK_DIST_COMM_TREE_SUM_H

#include "dist/comm/world.h"

enum { LK_MAX_PARTIAL_SUMS = 64 }; /* two for each level of a tree over 2^31 leaves */

/* From `first` to before `end`. */
typedef struct lk_leaves {
    int64_t first, end;
} lk_leaves;

typedef struct lk_tree_sum {
    int64_t leaf_count;
    lk_leaves (*leaves_of)(int64_t leaf_count, int rank, int ranks);

    /* The sums of the largest subtrees that this rank has whole, from left to right. Its slice of
     * the result goes into the first array, which it needs even if it has no leaves. The rest of
     * them becomes garbage. */
    char *partial_sums[LK_MAX_PARTIAL_SUMS];
    lk_dtype dtype;
    int64_t count; /* of each array; a multiple of the ranks */
} lk_tree_sum;

/* Of the tree's root. A subtree's left half has half its width, and the right half the rest. */
static inline int64_t lk_tree_width(int64_t leaf_count)
{
    int64_t width = 1;
    while (width < leaf_count)
        width *= 2;
    return width;
}

/* The room that lk_tree_sum_run needs. */
int64_t lk_tree_sum_scratch_bytes(const lk_world *world, const lk_tree_sum *sum);

/* Collective. It adds in the calling thread's floating-point mode. */
lk_status lk_tree_sum_run(lk_world *world, const lk_tree_sum *sum, char *scratch);

#endif
