#include "io/dataset/units.h"

#include "io/dataset/labels.h"
#include "io/hdf5/attribute.h"

#include <string.h>

/* Producers write m s-1 as m s**-1 or m s^-1 too. */
static bool are_same_units(const char *a, const char *b)
{
    static const char filler[] = " *^";
    for (;; a++, b++) {
        a += strspn(a, filler);
        b += strspn(b, filler);
        if (*a != *b || !*a)
            return *a == *b;
    }
}

static lk_status begin(lk_data_table *t)
{
    const lk_tree *variables = lk_tree_get(t->spec, "variables"),
                  *given = lk_tree_get(t->spec, "units");
    t->unit_count = variables ? (int)lk_imax(variables->count, 1) : 1;
    if (!(t->units = lk_region_alloc(&t->region, t->unit_count, sizeof *t->units)))
        return LK_NO_MEMORY;
    bool fits = given && lk_imax(given->count, 1) == t->unit_count;
    for (int i = 0; i < t->unit_count; i++)
        t->units[i] = (lk_units){fits ? lk_tree_at(given, i)->text : "", "the training data"};
    return LK_OK;
}

lk_status lk_units_match(lk_data_table *t, const lk_shard *leaf, int index, hid_t dataset)
{
    lk_scoped_region scratch = {0};
    lk_names own = lk_attribute_strings(&scratch, dataset, "units");
    if (own.count != 1 || !**own.items || lk_source_ignores(t->spec, LK_UNITS))
        return LK_OK;
    LK_TRY(lk_names_make_utf8(&scratch, &own));
    if (!t->units)
        LK_TRY(begin(t));
    lk_units *known = &t->units[index];
    if (!*known->text)
        *known = (lk_units){lk_region_format(&t->region, "%s", *own.items), leaf->array.name};
    if (!known->text)
        return LK_NO_MEMORY;
    if (are_same_units(known->text, *own.items))
        return LK_OK;
    return lk_fail(LK_INVALID,
                   "is in units of '%s', but %s is in '%s'. Convert it, or if they mean the same, "
                   "add `ignore: units`",
                   *own.items, known->origin, known->text);
}

lk_status lk_units_list(lk_region *region, const lk_data_table *t, lk_tree *list)
{
    lk_scoped_region scratch = {0};
    lk_names texts = {0};
    LK_EACH (units, t->units, t->unit_count)
        LK_TRY(lk_names_add(&scratch, &texts, units->text));
    return texts.count ? lk_labels_to_tree(region, &texts, list) : LK_OK;
}
