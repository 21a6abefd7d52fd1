/* One channel of a predicted field, as a few slices of bounded size. */
#ifndef LK_IO_REPORT_PICTURE_H
#define LK_IO_REPORT_PICTURE_H

#include "io/report/head.h"

/* A list of pictures with at most `cells` in all, or NULL when memory runs out. Each has the truth
 * and the error, since a small error would be lost in a rounded prediction. */
struct json_t *lk_pictures_as_json(const lk_head *head, const lk_prediction *prediction,
                                   int64_t channel, int64_t cells);

#endif
