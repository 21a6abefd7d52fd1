/* A report's predictions. One process makes them, one example at a time, so that they take little
 * memory and cannot depend on the number of ranks. */
#ifndef LK_DIST_API_REPORT_HEADS_H
#define LK_DIST_API_REPORT_HEADS_H

#include "io/report/page.h"

/* Whether the job has a regression, or classes at many positions. */
bool lk_has_heads_to_draw(const lk_summary *summary);

/* Not collective. Gives the page's next run the heads of this checkpoint, with at most `cells` in
 * their pictures. */
lk_status lk_draw_heads(lk_page *page, const lk_resources *resources, const lk_summary *summary,
                        const char *checkpoint, int64_t cells);

#endif
