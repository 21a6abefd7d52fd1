/* A simulated rank. */
#ifndef LK_BENCH_SIMULATION_RANK_H
#define LK_BENCH_SIMULATION_RANK_H

#include "dist/comm/shared_window.h"

typedef struct rank {
    lk_world world;
    double memory_rate;     /* bytes that it adds or copies in a second */
    double message_seconds; /* of its processor, to send or receive one */
    double nap_factor;      /* by which naps are longer than they ask for */
    bool shares_core;       /* so that what it does delays the computation */

    double computed_at; /* when the backward pass ends */
    atomic_bool is_early;
    double owed_seconds; /* of work that the simulated clock has not seen yet */
    int64_t messages, bytes_sent;
} rank;

/* Makes it the calling process's. No message is longer than `bytes`. */
void start_rank(rank *r, int64_t bytes);

/* Until `offset` after a time, which may move. */
void sleep_until(rank *r, const double *time, double offset);

#endif
