/* Option tables: one row gives a key's type, default, range and help. */
#ifndef LK_CORE_CONFIG_OPTIONS_H
#define LK_CORE_CONFIG_OPTIONS_H

#include "core/base/text.h"
#include "core/config/tree.h"

#include <math.h>

typedef enum lk_option_type {
    LK_FLAG,
    LK_INTEGER,
    LK_REAL,
    LK_TEXT,
    LK_INTEGERS, /* the plurals take one value or a list */
    LK_REALS,
    LK_TEXTS,
    LK_LIST,
    LK_MAP,
    LK_TEXT_OR_MAP, /* `adam` or {type: adam, ...} */
    LK_ANY,
} lk_option_type;

/* A table ends with a row of zeros. */
typedef struct lk_option {
    const char *name;
    lk_option_type type;
    bool required;
    const char *fallback;
    double min, max;            /* a max of 0 means 2^31 - 1 for integers and no limit for reals */
    bool above_min, below_max;  /* the bound itself is excluded */
    const char *const *choices; /* the words allowed, also in place of numbers; ends with NULL */
    const char *help;
} lk_option;

#define LK_CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Checks `map` against one or two tables and adds the defaults to it. `owner` names it in errors.
 */
lk_status lk_options_check(lk_region *region, lk_tree *map, const char *owner,
                           const lk_option *table, const lk_option *more);

/* Offers the name of a type or key, which also answers to what other frameworks call it. */
void lk_suggestion_offer_term(lk_suggestion *suggestion, const char *term);

/* What every row of a table of layers, losses, optimizers and so on begins with. */
typedef struct lk_registry_entry {
    const char *name;
    const lk_option *options;
} lk_registry_entry;

/* Such a table: rows of `row_size` bytes, ending with a row of zeros. */
typedef struct lk_registry {
    const char *noun;
    const void *rows;
    size_t row_size;
    const lk_option *common; /* the options of every kind, of which `type` is the first */
    const lk_registry_entry *(*find_more)(const char *name,
                                          lk_suggestion *suggestion); /* optional */
} lk_registry;

/* NULL if there is none of that name. The others are offered to `suggestion`, unless that is NULL.
 */
const lk_registry_entry *lk_registry_find(const lk_registry *registry, const char *name,
                                          lk_suggestion *suggestion);

extern const lk_option lk_type_option[]; /* for kinds that have nothing else in common */

/* Finds the row that `tree` names by its `type`, and checks the tree against that row's options. */
lk_status lk_options_choose(lk_region *region, lk_tree *tree, const lk_registry *registry,
                            const void **row);

/* These read checked options and cannot fail. An absent key gives false, 0 or "". */
bool lk_get_flag(const lk_tree *map, const char *key);
int64_t lk_get_integer(const lk_tree *map, const char *key);
double lk_get_real(const lk_tree *map, const char *key);
const char *lk_get_string(const lk_tree *map, const char *key);
bool lk_get_is(const lk_tree *map, const char *key, const char *word);
double lk_get_real_or(const lk_tree *map, const char *key, double otherwise);
int64_t lk_as_integer(const lk_tree *scalar);
double lk_as_real(const lk_tree *scalar);

#endif
