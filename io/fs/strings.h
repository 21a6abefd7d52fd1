/* Lists of strings that grow in a region, and a map from strings to indices. */
#ifndef LK_IO_FS_STRINGS_H
#define LK_IO_FS_STRINGS_H

#include "core/base/memory.h"
#include "core/base/text.h"
#include "lockstep/import.h"

/* Adds a copy. */
lk_status lk_names_add(lk_region *region, lk_names *names, const char *string);

/* Adds a copy of each of `more`. */
lk_status lk_names_extend(lk_region *region, lk_names *names, const lk_names *more);
/* For a list that the library made. */
static inline const char **lk_names_mutable(const lk_names *names)
{
    return (const char **)names->items;
}

/* Bytewise. */
void lk_names_sort(lk_names *names);

/* The index of the first such string, or -1. */
int64_t lk_names_find(const lk_names *names, const char *string);

/* The list for a message, cut short if it is long. */
lk_text lk_names_text(const lk_names *names);

/* For a string that is not among them: "did you mean 'x'?", or else the list. */
lk_text lk_names_hint(const lk_names *names, const char *string);

/* A hash map from strings to indices, for lists that are too long to search. NULL is empty. */
typedef struct lk_string_map lk_string_map;

/* The string's value, or -1. */
int64_t lk_string_map_get(const lk_string_map *map, const char *string);

/* Adds the string, which is not copied, or replaces its value. */
lk_status lk_string_map_set(lk_region *region, lk_string_map **map, const char *string,
                            int64_t value);

/* Maps each string to its first index, as lk_names_find does. */
lk_status lk_names_map(lk_region *region, const lk_names *names, lk_string_map **map);

/* Renames those that repeat as pandas does, where the second `x` becomes `x.1`, and maps all. */
lk_status lk_names_make_distinct(lk_region *region, const lk_names *names, lk_string_map **map);

/* A copy in which each byte that is not UTF-8 is `replacement`, or \xNN if that is NULL. */
const char *lk_as_utf8(lk_region *region, const char *text, const char *replacement);

/* Replaces each string by such a copy, with \xNN. */
lk_status lk_names_make_utf8(lk_region *region, const lk_names *names);

#endif
