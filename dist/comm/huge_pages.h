/* Huge pages for shared memory, which Linux gives only to who asks at an aligned address. Matmuls
 * walk across many rows of weights at once, and small pages cost them a tenth of their speed. */
#ifndef LK_DIST_COMM_HUGE_PAGES_H
#define LK_DIST_COMM_HUGE_PAGES_H

#include <stddef.h>

typedef struct lk_alias {
    char *reserved;
    size_t size;
} lk_alias;

/* Maps shared memory a second time, at such an address. Gives `start` if it cannot. */
char *lk_alias_create(char *start, size_t bytes, lk_alias *alias);
void lk_alias_free(lk_alias *alias);

/* Does what it can with memory that has been touched. */
void lk_ask_for_huge_pages(char *start, size_t bytes);

#endif
