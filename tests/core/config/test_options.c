#include "core/config/options.h"
#include "tests/support/documents.h"

static const lk_option options[] = {
    {"width", LK_INTEGER, .required = true, .min = 1, .help = "how wide"},
    {"rate", LK_REAL, .fallback = "0.5", .max = 1, .above_min = true, .below_max = true},
    {"bias", LK_FLAG, .fallback = "true"},
    {"padding", LK_INTEGERS, .choices = LK_CHOICES("same", "causal")},
    {0},
};

static lk_status check(lk_tree *map)
{
    return lk_options_check(&test_region, map, "layer", options, NULL);
}

static void defaults_fill_what_is_absent_or_null(void)
{
    lk_tree *map = parse("{width: 1e3, rate: null}");
    assert_ok(check(map));
    assert_int_equal(lk_get_integer(map, "width"), 1000);
    assert_true(lk_get_real(map, "rate") == 0.5);
    assert_true(lk_get_flag(map, "bias"));
    assert_string_equal(lk_get_string(map, "padding"), "");
    assert_true(lk_get_real_or(map, "padding", 7) == 7);
}

static void a_plural_takes_a_number_a_list_or_a_choice(void)
{
    assert_ok(check(parse("{width: 1, padding: 0}")));
    assert_ok(check(parse("{width: 2147483647, padding: [1, 2]}")));
    assert_ok(check(parse("{width: 1, padding: same}")));
}

static void a_refusal_names_the_place_and_the_way_out(void)
{
    static const char *const refusals[][2] = {
        {"[1]", "layer must be a map"},
        {"{}", "layer needs 'width': how wide"},
        {"bias: no\nwidht: 3", "test.yaml:2: layer: unknown key 'widht'; did you mean 'width'?"},
        {"colour: 3", "choose from width, rate, bias, padding"},
        {"width: 0", "'width' must be at least 1, not 0"},
        {"width: 2147483648", "must be at most 2147483647"},
        {"width: 1.5", "must be a whole number, not '1.5'"},
        {"width: [1]", "must be a whole number, not a list"},
        {"rate: 0", "must be above 0"},
        {"rate: 1", "must be below 1"},
        {"rate: nan", "must be a number"},
        {"bias: 2", "must be true or false"},
        {"padding: []", "is an empty list"},
        {"padding: [1, -1]", "must be at least 0, not -1"},
        {"padding: [same]", "not 'same'"},
        {"padding: casual", "did you mean 'causal'?"},
    };
    for (int i = 0; i < LK_COUNT(refusals); i++)
        assert_invalid(check(parse(refusals[i][0])), refusals[i][1]);
}

static void a_catalog_finds_a_kind_by_its_type(void)
{
    static const lk_registry_entry kinds[] = {{"plain", NULL}, {"wide", options}, {0}};
    const lk_registry registry = {"layer", kinds, sizeof *kinds, lk_type_option};
    const void *row = NULL;
    assert_ok(lk_options_choose(&test_region, parse("{type: wide, width: 2}"), &registry, &row));
    assert_ptr_equal(row, &kinds[1]);
    assert_ok(lk_options_choose(&test_region, parse("plain"), &registry, &row));
    assert_ptr_equal(row, &kinds[0]);
    assert_invalid(lk_options_choose(&test_region, parse("wode"), &registry, &row),
                   "unknown layer 'wode'; did you mean 'wide'?");
    assert_invalid(lk_options_choose(&test_region, parse("{}"), &registry, &row), "needs a 'type'");
}

int main(void)
{
    TEST(defaults_fill_what_is_absent_or_null);
    TEST(a_plural_takes_a_number_a_list_or_a_choice);
    TEST(a_refusal_names_the_place_and_the_way_out);
    TEST(a_catalog_finds_a_kind_by_its_type);
    return run_added_tests();
}
