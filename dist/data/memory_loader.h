/* Examples that the calling program gives, on their way to the device. Nothing here is collective.
 */
#ifndef LK_DIST_DATA_MEMORY_LOADER_H
#define LK_DIST_DATA_MEMORY_LOADER_H

#include "core/eager/eager.h"
#include "dist/api/trainer.h"
#include "lockstep/steps.h"

typedef struct lk_memory_loader {
    lk_loader feed;           /* without sources */
    const lk_tensor **values; /* for each field: dense, and NULL if it is not needed */
    bool *needed;             /* for each signal */

    bool *checked; /* for each class check */
    double *offenders, *offenders_on_host;

    struct lk_output {
        void *piece; /* on the device */
        lk_shape shape;
    } * outputs; /* for each signal that has been asked for */
} lk_memory_loader;

/* Checks a batch and makes it that of `*made`, which is made anew if it has no room or other
 * types. With a `signal` of -1 that is for training. Copies go into `w`. */
lk_status lk_memory_loader_take(lk_trainer *t, lk_workspace *w, const lk_examples *batch, int count,
                                lk_output_id signal, lk_memory_loader **made);

/* Fails while a `standardize` lacks its values: any, or one of the signals that are `needed`. */
lk_status lk_check_measured(const lk_trainer *t, const bool *needed);

#endif
