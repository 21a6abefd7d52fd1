/* Who sends what to whom in a reduce-scatter. An all-gather is the same, backwards.
 *
 * An array is cut into a piece for each rank. The pieces whose owners have the same rank within
 * their nodes make a lane, and on every node one rank is the lane's proxy. In the first round, each
 * proxy adds up its node's copies. In each further round, the nodes split into a few groups, and a
 * proxy sends each other group the part of the lane that is owned there. This is recursive halving
 * with a larger radix, for any number of nodes.
 *
 * So a node sends each number once, however many ranks it has, and a rank's messages grow with the
 * logarithm of the nodes. */
#ifndef LK_DIST_COMM_SCHEDULE_H
#define LK_DIST_COMM_SCHEDULE_H

#include "core/base/memory.h"

enum { LK_RADIX = 8 }; /* the most groups in a round */

/* A long array takes several passes through the rounds, each with so many elements of every piece.
 */
static inline int64_t lk_chunk_length(int ranks)
{
    enum { PASS = 1 << 20, SMALLEST_CHUNK = 1 << 12 };
    return lk_imax(PASS / ranks, SMALLEST_CHUNK);
}

/* The pieces from `first` to before `end`. */
typedef struct lk_transfer {
    int peer, peer_node_rank;
    int first, end;
} lk_transfer;

typedef struct lk_transfers {
    lk_transfer *items;
    int count;
} lk_transfers;

/* Two ranks list the transfers between them in the same order. Those of the same pieces are
 * adjacent. */
typedef struct lk_round {
    lk_transfers given, taken;
} lk_round;

/* One rank's part. */
typedef struct lk_exchange_schedule {
    int *owners; /* of the pieces, which are numbered lane by lane */
    int own_piece;
    lk_round *rounds; /* the first is within the node */
    int round_count;
} lk_exchange_schedule;

/* `node_of` numbers the ranks' nodes from 0, without gaps. */
lk_status lk_exchange_schedule_create(lk_region *region, int rank, int ranks, const int *node_of,
                                      lk_exchange_schedule *schedule);

#endif
