/* A profile as a table, beside the device's peak rates. */
#ifndef LK_CORE_PLAN_PROFILE_REPORT_H
#define LK_CORE_PLAN_PROFILE_REPORT_H

#include "core/device/profile.h"

/* Empties the profile into a table, slowest entry first. Its last line has the rates that the
 * device reaches on a large matmul in `dtype` and on a large copy. */
lk_status lk_profile_report(lk_profile *profile, lk_device *device, lk_dtype dtype,
                            lk_line_sink *sink, void *context);

#endif
