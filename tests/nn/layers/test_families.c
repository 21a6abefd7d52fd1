#include "nn/builder/extension.h"
#include "nn/layers/families.h"
#include "tests/support/test.h"

static void check_layer(const void *context)
{
    const lk_layer_type *type = context;
    assert_ptr_equal(lk_find_layer_type(type->kind.name, NULL), type);
    assert_true(!type->build != !type->formula);
    assert_non_null(type->math);
    assert_true(type->shapes || !type->rearranges);
    if (type->inverse_of) {
        const lk_layer_type *undone = lk_find_layer_type(type->inverse_of, NULL);
        assert_true(undone && undone->changes_units && type->changes_units);
    }
}

int main(void)
{
    for (const lk_layer_family *family = lk_layer_families; family->types; family++)
        for (const lk_layer_type *type = family->types; type->kind.name; type++)
            add_row_test(check_layer, type, "row", type->kind.name);
    return run_added_tests();
}
