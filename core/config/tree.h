/* The option tree: a job as maps, lists and scalars that remember where they were written.
 * io/ parses it and the other folders read it. Nodes live in a region. */
#ifndef LK_CORE_CONFIG_TREE_H
#define LK_CORE_CONFIG_TREE_H

#include "core/base/memory.h"

#include <stdbool.h>

typedef enum lk_tree_kind { LK_TREE_NULL, LK_TREE_SCALAR, LK_TREE_LIST, LK_TREE_MAP } lk_tree_kind;

typedef struct lk_tree {
    lk_tree_kind kind;
    const char *key;    /* in its parent, if that is a map; only lk_tree_append may set it */
    const char *text;   /* of a scalar; "" otherwise */
    bool quoted;        /* written as a string, so not a number where both are allowed */
    const char *origin; /* a file's name, or a flag */
    int line;           /* from 1; 0 if the origin has no lines */
    int count;
    struct lk_tree *first, *last, *next;
    struct lk_tree *index,
        *branches[2]; /* a map's children also form a trie over their keys' hashes */
} lk_tree;

#define LK_EACH_CHILD(child, parent) \
    for (lk_tree * (child) = (parent) ? (parent)->first : NULL; (child); (child) = (child)->next)

/* A node that blames its faults on the same place as `location`. `text` is not copied. */
lk_tree *lk_tree_create(lk_region *region, lk_tree_kind kind, const char *text,
                        const lk_tree *location);
lk_tree *lk_tree_copy(lk_region *region, const lk_tree *tree);
void lk_tree_append(lk_tree *parent, const char *key, lk_tree *child);
lk_status lk_tree_append_copy(lk_region *region, lk_tree *parent, const lk_tree *child);
void lk_tree_remove(lk_tree *parent, const lk_tree *child);

/* Gives `tree` the content of `content`; it keeps its key and its place among its siblings. */
void lk_tree_replace(lk_tree *tree, const lk_tree *content);

/* Turns `tree` into a map whose one key has what the tree held. */
lk_status lk_tree_wrap(lk_region *region, lk_tree *tree, const char *key);

/* Turns the bare word `adam` into {type: adam}, in place. Leaves anything else alone. */
lk_status lk_tree_spell_out(lk_region *region, lk_tree *tree);

/* NULL if `map` is NULL, or the key is absent or null. */
lk_tree *lk_tree_get(const lk_tree *map, const char *key);

/* The same, but it also finds a null. */
lk_tree *lk_tree_entry(const lk_tree *map, const char *key);

/* A list's item. A scalar stands for a list of any length that repeats it. */
lk_tree *lk_tree_at(const lk_tree *list, int index);

/* Puts "file:line: " before the message. */
void lk_tree_blame(const lk_tree *tree);
#define lk_tree_fail(tree, ...) (lk_set_message(__VA_ARGS__), lk_tree_blame(tree), LK_INVALID)

#endif
