#include "io/words.h"

#include "core/text.h"

#include <stdlib.h>
#include <string.h>

lk_status lk_words_add(lk_region *region, lk_words *words, const char *word)
{
    const char **items = lk_region_grow(region, words->items, words->count, sizeof *items);
    if (!items || !(items[words->count] = lk_region_copy(region, word, strlen(word) + 1, 1)))
        return LK_NO_MEMORY;
    *words = (lk_words){items, words->count + 1};
    return LK_OK;
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void lk_words_sort(lk_words *words)
{
    if (words->count)
        qsort(words->items, words->count, sizeof *words->items, compare);
}

int64_t lk_words_find(const lk_words *words, const char *word)
{
    for (int64_t i = 0; i < words->count; i++)
        if (strcmp(words->items[i], word) == 0)
            return i;
    return -1;
}

lk_status lk_words_choose(const lk_words *words, const char *noun, const char *word, int64_t *place)
{
    lk_guess guess = {.word = word};
    if ((*place = lk_words_find(words, word)) >= 0)
        return LK_OK;
    for (int64_t i = 0; i < words->count; i++)
        lk_guess_offer(&guess, words->items[i]);
    return lk_fail(LK_INVALID, "has no %s '%s'; %s", noun, word, lk_guess_hint(&guess).text);
}
