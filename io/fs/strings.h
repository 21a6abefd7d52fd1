/* Lists of names, kept in a region. */
#ifndef LK_IO_FS_STRINGS_H
#define LK_IO_FS_STRINGS_H

#include "core/base/memory.h"

typedef struct lk_strings {
    const char **items;
    int64_t count;
} lk_strings;

/* Adds a copy. */
lk_status lk_strings_add(lk_region *region, lk_strings *words, const char *word);

/* Bytewise. */
void lk_strings_sort(lk_strings *words);

/* The place of the first such word, or -1. */
int64_t lk_strings_find(const lk_strings *words, const char *word);

/* The same as a failure, whose message reads on from the owner's name and suggests a word. */
lk_status lk_strings_choose(const lk_strings *words, const char *noun, const char *word,
                            int64_t *place);

/* A hash map from strings to indices, for lists that are too long to search. NULL is empty. */
typedef struct lk_string_map lk_string_map;

/* The word's value, or -1. */
int64_t lk_string_map_get(const lk_string_map *map, const char *word);

/* Adds the word, which is not copied, or replaces its value. */
lk_status lk_string_map_set(lk_region *region, lk_string_map **map, const char *word,
                            int64_t value);

/* Maps each word to its first index, as lk_strings_find does. */
lk_status lk_strings_map(lk_region *region, const lk_strings *words, lk_string_map **map);

/* A copy in which each byte that is not UTF-8 is `replacement`, or \xNN if that is NULL. */
const char *lk_as_utf8(lk_region *region, const char *text, const char *replacement);

#endif
