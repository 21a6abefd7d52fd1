/* A GPU's collectives over NCCL, which is loaded when it is first needed. */
#ifndef LK_DIST_COMM_NCCL_H
#define LK_DIST_COMM_NCCL_H

#include "core/device/device.h"
#include "dist/comm/world.h"

typedef struct lk_nccl lk_nccl;

/* Local: whether the library can be had, and which version it is. */
lk_status lk_nccl_load(int *version);

/* Collective. Makes NCCL the device's collective. No two ranks may share a GPU. */
lk_status lk_nccl_open(lk_world *world, lk_device *device, lk_nccl **opened);
void lk_nccl_close(lk_nccl *nccl);

#endif
