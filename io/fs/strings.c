#include "io/fs/strings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

lk_status lk_names_add(lk_region *region, lk_names *names, const char *string)
{
    const char **items =
        lk_region_grow(region, lk_names_mutable(names), names->count, sizeof *items);
    if (!items || !(items[names->count] = lk_region_copy(region, string, strlen(string) + 1, 1)))
        return LK_NO_MEMORY;
    *names = (lk_names){items, names->count + 1};
    return LK_OK;
}

lk_status lk_names_extend(lk_region *region, lk_names *names, const lk_names *more)
{
    LK_EACH (string, more->items, more->count)
        LK_TRY(lk_names_add(region, names, *string));
    return LK_OK;
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void lk_names_sort(lk_names *names)
{
    if (names->count)
        qsort(lk_names_mutable(names), names->count, sizeof *names->items, compare);
}

int64_t lk_names_find(const lk_names *names, const char *string)
{
    for (int64_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], string) == 0)
            return i;
    return -1;
}

static lk_suggestion offer_all(const lk_names *names, const char *string)
{
    lk_suggestion suggestion = {.word = string};
    LK_EACH (name, names->items, names->count)
        lk_suggestion_offer(&suggestion, *name);
    return suggestion;
}

lk_text lk_names_text(const lk_names *names)
{
    return offer_all(names, "").all;
}

lk_text lk_names_hint(const lk_names *names, const char *string)
{
    lk_suggestion suggestion = offer_all(names, string);
    return lk_suggestion_hint(&suggestion);
}

/* A trie over the hash, two bits a level. It never moves, which suits a region. */
struct lk_string_map {
    lk_string_map *children[4];
    const char *string;
    int64_t value;
};

/* The link to the string's node, or the empty link where that belongs. */
static lk_string_map **find_link(lk_string_map **link, const char *string)
{
    for (uint64_t hash = lk_hash_key(string); *link && strcmp((*link)->string, string) != 0;
         hash <<= 2)
        link = &(*link)->children[hash >> 62];
    return link;
}

int64_t lk_string_map_get(const lk_string_map *map, const char *string)
{
    lk_string_map *root = (lk_string_map *)map;
    const lk_string_map *node = *find_link(&root, string);
    return node ? node->value : -1;
}

lk_status lk_string_map_set(lk_region *region, lk_string_map **map, const char *string,
                            int64_t value)
{
    lk_string_map **link = find_link(map, string);
    if (!*link && !(*link = lk_region_alloc(region, 1, sizeof **link)))
        return LK_NO_MEMORY;
    (*link)->string = string;
    (*link)->value = value;
    return LK_OK;
}

lk_status lk_names_map(lk_region *region, const lk_names *names, lk_string_map **map)
{
    *map = NULL;
    for (int64_t i = names->count - 1; i >= 0; i--)
        LK_TRY(lk_string_map_set(region, map, names->items[i], i));
    return LK_OK;
}

lk_status lk_names_make_distinct(lk_region *region, const lk_names *names, lk_string_map **map)
{
    lk_string_map *repeats = NULL;
    LK_EACH (name, lk_names_mutable(names), names->count) {
        for (const char *stem = *name; lk_string_map_get(*map, *name) >= 0;) {
            int64_t again = lk_imax(lk_string_map_get(repeats, stem), 0) + 1;
            LK_TRY(lk_string_map_set(region, &repeats, stem, again));
            if (!(*name = lk_region_format(region, "%s.%lld", stem, (long long)again)))
                return LK_NO_MEMORY;
        }
        LK_TRY(lk_string_map_set(region, map, *name, name - names->items));
    }
    return LK_OK;
}

/* The bytes of the first character, or 0 if they are not UTF-8. */
static int utf8_length(const char *text)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *c = (const unsigned char *)text;
    if (*c < 0xC0 || *c >= 0xF8)
        return *c < 0x80;
    int length = 2 + (*c >= 0xE0) + (*c >= 0xF0);
    uint32_t code = *c & (0x7F >> length);
    for (int i = 1; i < length; i++) {
        if ((c[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (c[i] & 0x3F);
    }
    bool is_surrogate = code >= 0xD800 && code < 0xE000;
    return code < smallest[length] || code > 0x10FFFF || is_surrogate ? 0 : length;
}

const char *lk_as_utf8(lk_region *region, const char *text, const char *replacement)
{
    enum { SPELT = sizeof "\\xNN" };
    char *copy = lk_region_alloc(region, strlen(text) + 1, SPELT), *end = copy;
    for (int length = 0; copy && *text; text += lk_imax(length, 1))
        if ((length = utf8_length(text)))
            end = mempcpy(end, text, length);
        else if (replacement)
            end = stpcpy(end, replacement);
        else
            end += snprintf(end, SPELT, "\\x%02x", (unsigned char)*text);
    return copy;
}

lk_status lk_names_make_utf8(lk_region *region, const lk_names *names)
{
    LK_EACH (string, lk_names_mutable(names), names->count)
        if (!(*string = lk_as_utf8(region, *string, NULL)))
            return LK_NO_MEMORY;
    return LK_OK;
}
