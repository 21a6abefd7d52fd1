/* `lockstep summary` of a data file. Only rank 0 calls it. */
#ifndef LK_LAUNCH_DATASETS_H
#define LK_LAUNCH_DATASETS_H

#include "lockstep/import.h"

lk_status list_datasets(const char *data);

#endif
