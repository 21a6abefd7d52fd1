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
    int count = variables ? (int)lk_imax(variables->count, 1) : 1;
    bool fits = given && lk_imax(given->count, 1) == count;
    for (int i = 0; i < count; i++)
        LK_TRY(lk_names_add(&t->region, &t->units, fits ? lk_tree_at(given, i)->text : ""));
    t->unit_origins = lk_region_alloc(&t->region, count, sizeof *t->unit_origins);
    return t->unit_origins ? LK_OK : LK_NO_MEMORY;
}

lk_status lk_units_match(lk_data_table *t, const lk_shard *leaf, int index, hid_t dataset)
{
    lk_scoped_region scratch = {0};
    lk_names own = lk_attribute_strings(&scratch, dataset, "units");
    if (own.count != 1 || !**own.items || lk_source_ignores(t->spec, LK_UNITS))
        return LK_OK;
    LK_TRY(lk_names_make_utf8(&scratch, &own));
    if (!t->units.count)
        LK_TRY(begin(t));
    const char **known = &lk_names_mutable(&t->units)[index], **origin = &t->unit_origins[index];
    if (!**known) {
        *origin = leaf->array.name;
        *known = lk_region_format(&t->region, "%s", *own.items);
        return *known ? LK_OK : LK_NO_MEMORY;
    }
    if (are_same_units(*known, *own.items))
        return LK_OK;
    return lk_fail(LK_INVALID,
                   "is in units of '%s', but %s is in '%s'. Convert it, or if they mean the same, "
                   "add `ignore: units`",
                   *own.items, *origin ? *origin : "the training data", *known);
}
