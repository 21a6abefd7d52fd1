/* Fields that fit together, but hardly as their author meant. */
#ifndef LK_IO_DOUBTS_H
#define LK_IO_DOUBTS_H

#include "core/notice.h"
#include "io/split.h"

/* Tells `notice`, which may be NULL, of the first two such fields in an aligned split. */
void lk_split_tell_doubts(const lk_data_split *split,
                          void (*notice)(void *context, const char *text), void *context);

#endif
