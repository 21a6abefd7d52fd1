/* Bringing data from other formats into HDF5. */
#ifndef LOCKSTEP_IMPORT_H
#define LOCKSTEP_IMPORT_H

#include "lockstep/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Joins idx files, gzipped or not, into the new dataset `to`, which is written FILE:/dataset.
 * An existing FILE keeps what it has, and is left as it was if anything fails. */
lk_status lk_import_idx(const char *const *paths, int count, const char *to);

#ifdef __cplusplus
}
#endif
#endif
