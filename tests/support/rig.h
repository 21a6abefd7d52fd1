/* A device with one graph on it. Values go in and come out as doubles, and only through the
 * device's own transfers, so a test runs on whichever back end LOCKSTEP_TEST_DEVICE names. */
#ifndef LK_TESTS_SUPPORT_RIG_H
#define LK_TESTS_SUPPORT_RIG_H

#include "core/graph/ops.h"
#include "core/plan/plan.h"
#include "tests/support/test.h"

typedef struct rig {
    lk_device *device;
    lk_graph *g;
    lk_plan *plan; /* once it has run */
    void **buffers;
    int buffer_count;
} rig;

rig rig_open(int threads);
rig rig_open_reference(void); /* the CPU, with nothing fused and no memory used twice */
void rig_close(rig *r);

/* New memory on the device. Without `values` it is full of ones bits, NaN in a real type. */
lk_value rig_input(rig *r, lk_dtype dtype, lk_shape shape, const double *values);
void rig_write(rig *r, lk_value input, const double *values);

/* These assign to new memory, which is there to be read after a run. */
lk_value rig_keep(rig *r, lk_value x);
void rig_keep_gradients(rig *r, lk_value y, const lk_value *wrt, int count, lk_value *kept);

/* Plans the graph the first time. */
void rig_run(rig *r);
double *rig_read(rig *r, lk_value input);

/* Keeps, runs and reads `x` alone; the graph's values can go on being used. */
double *rig_evaluate(rig *r, lk_value x);

int kernel_count(const rig *r);

#endif
