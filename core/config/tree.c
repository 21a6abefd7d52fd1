#include "core/config/tree.h"

#include "core/base/text.h"

#include <string.h>

lk_tree *lk_tree_create(lk_region *region, lk_tree_kind kind, const char *text,
                        const lk_tree *location)
{
    lk_tree tree = {.kind = kind, .text = text, .origin = location->origin, .line = location->line};
    return lk_region_copy(region, &tree, 1, sizeof tree);
}

lk_tree *lk_tree_copy(lk_region *region, const lk_tree *tree)
{
    lk_tree *copy = lk_tree_create(region, tree->kind, tree->text, tree);
    if (!copy)
        return NULL;
    copy->key = tree->key;
    copy->quoted = tree->quoted;
    LK_EACH_CHILD (child, tree)
        if (lk_tree_append_copy(region, copy, child) != LK_OK)
            return NULL;
    return copy;
}

void lk_tree_append(lk_tree *parent, const char *key, lk_tree *child)
{
    child->key = key;
    child->next = NULL;
    if (parent->last)
        parent->last->next = child;
    else
        parent->first = child;
    parent->last = child;
    parent->count++;
    child->branches[0] = child->branches[1] = NULL;
    if (!key)
        return;
    lk_tree **link = &parent->index;
    for (uint64_t hash = lk_hash_key(key); *link; hash <<= 1)
        link = &(*link)->branches[hash >> 63];
    *link = child;
}

lk_status lk_tree_append_copy(lk_region *region, lk_tree *parent, const lk_tree *child)
{
    lk_tree *copy = lk_tree_copy(region, child);
    if (copy)
        lk_tree_append(parent, child->key, copy);
    return copy ? LK_OK : LK_NO_MEMORY;
}

void lk_tree_remove(lk_tree *parent, const lk_tree *child)
{
    lk_tree *sibling = parent->first;
    parent->first = parent->last = parent->index = NULL;
    parent->count = 0;
    while (sibling) {
        lk_tree *next = sibling->next;
        if (sibling != child)
            lk_tree_append(parent, sibling->key, sibling);
        sibling = next;
    }
}

void lk_tree_replace(lk_tree *tree, const lk_tree *content)
{
    lk_tree old = *tree;
    *tree = *content;
    tree->key = old.key;
    tree->next = old.next;
    memcpy(tree->branches, old.branches, sizeof old.branches);
}

lk_status lk_tree_wrap(lk_region *region, lk_tree *tree, const char *key)
{
    lk_tree *content = lk_region_copy(region, tree, 1, sizeof *tree);
    if (!content)
        return LK_NO_MEMORY;
    lk_tree_replace(
        tree, &(lk_tree){LK_TREE_MAP, .text = "", .origin = tree->origin, .line = tree->line});
    lk_tree_append(tree, key, content);
    return LK_OK;
}

lk_status lk_tree_spell_out(lk_region *region, lk_tree *tree)
{
    return tree->kind == LK_TREE_SCALAR ? lk_tree_wrap(region, tree, "type") : LK_OK;
}

static lk_tree *find(const lk_tree *map, const char *key, bool takes_null)
{
    lk_tree *child = map ? map->index : NULL;
    for (uint64_t hash = child ? lk_hash_key(key) : 0; child; hash <<= 1) {
        if ((takes_null || child->kind != LK_TREE_NULL) && strcmp(child->key, key) == 0)
            return child;
        child = child->branches[hash >> 63];
    }
    return NULL;
}

lk_tree *lk_tree_get(const lk_tree *map, const char *key)
{
    return find(map, key, false);
}

lk_tree *lk_tree_entry(const lk_tree *map, const char *key)
{
    return find(map, key, true);
}

lk_tree *lk_tree_at(const lk_tree *list, int index)
{
    if (list && list->kind == LK_TREE_SCALAR)
        return (lk_tree *)list;
    LK_EACH_CHILD (child, list)
        if (index-- == 0)
            return child;
    return NULL;
}

void lk_tree_blame(const lk_tree *tree)
{
    if (tree->line)
        lk_set_message("%s:%d: %s", tree->origin, tree->line, lk_error_message());
    else
        lk_set_message("%s: %s", tree->origin, lk_error_message());
}
