/* What started this process, as its environment tells before MPI has started. */
#ifndef LK_DIST_COMM_LAUNCHER_H
#define LK_DIST_COMM_LAUNCHER_H

#include "core/base/error.h"
#include "core/base/text.h"

#include <stdbool.h>

typedef struct lk_launcher {
    const char *name; /* NULL if the process is on its own */
    long processes;   /* at least so many were started */
} lk_launcher;

/* Fails for a launcher that this MPI is known not to work with. */
lk_status lk_launcher_find(lk_launcher *launcher);

/* Under another MPI's launcher, each process may get a world of its own, and would do all of the
 * work alone, into the same files. */
lk_status lk_launcher_check(lk_launcher launcher, int world_size);

/* The MPI library's name and version. */
lk_text lk_mpi_library(void);

/* The launchers that suit it. */
lk_text lk_mpi_launchers(void);

#endif
