/* Where a device's time goes. Kernels that do the same work on the same shapes share an entry. */
#ifndef LK_CORE_DEVICE_PROFILE_H
#define LK_CORE_DEVICE_PROFILE_H

#include "core/device/device.h"

typedef struct lk_timing {
    const char *name;
    double operations, bytes; /* of one call */
    int64_t calls;            /* the back end adds to these two */
    double seconds;
    struct lk_timing *next;
} lk_timing;

/* A zeroed profile is empty. A device that has one times the plans that are made from then on. */
typedef struct lk_profile {
    lk_region region;
    lk_timing *entries;
    int64_t steps;
} lk_profile;

static inline bool lk_is_profiled(const lk_compiled_plan *compiled)
{
    return compiled->count > 0 && compiled->kernels->timing;
}

/* Before each step. The first, in which libraries load their code, counts only if it is alone. */
void lk_profile_begin_step(lk_profile *profile);

/* Gives the kernel its entry. */
lk_status lk_profile_enter(lk_profile *profile, lk_kernel *kernel);

#endif
