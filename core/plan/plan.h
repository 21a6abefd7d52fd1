/* A plan: a graph's assignments as a list of kernels, with every temporary placed in the device's
 * arena. Running one allocates nothing. */
#ifndef LK_CORE_PLAN_PLAN_H
#define LK_CORE_PLAN_PLAN_H

#include "core/device/device.h"

typedef struct lk_plan lk_plan;

/* The type of a local graph that is freed when it goes out of scope. */
#define lk_scoped_graph __attribute__((cleanup(lk_graph_free))) lk_graph

/* Fails with the graph's error, if it has one. The plan does not refer to the graph. */
lk_status lk_plan_create(lk_device *device, const lk_graph *g, lk_plan **plan);
lk_status lk_plan_run(lk_plan *plan);
void lk_plan_free(lk_plan *plan);

/* The arena that a plan of the graph would need. */
lk_status lk_plan_measure(lk_device *device, const lk_graph *g, int64_t *arena_bytes);

/* Plans, runs and frees a graph that is needed once. */
lk_status lk_graph_run_once(lk_device *device, lk_graph *g);

const lk_kernel *lk_plan_kernels(const lk_plan *plan, int *count);
int64_t lk_plan_arena_bytes(const lk_plan *plan);

#endif
