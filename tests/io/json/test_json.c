/* What Lockstep adds to Jansson. */
#include "io/json/json.h"
#include "tests/support/test.h"

static void assert_json(json_t *value, const char *expected)
{
    char *text = NULL;
    assert_ok(lk_json_format(value, 0, &text));
    assert_string_equal(text, expected);
    free(text);
}

static void numbers_have_the_fewest_digits(void)
{
    const double values[] = {0.1, -1.1e-30, 0.1 + 0.2, 3, 1e15, 1e300, NAN, -INFINITY};
    json_t *array = json_array();
    for (int i = 0; i < LK_COUNT(values); i++)
        array = lk_json_append(array, lk_json_number(values[i]));
    assert_json(array,
                "[0.1, -1.1e-30, 0.30000000000000004, 3, 1000000000000000, 1e+300, null, null]");
}

static void strings_are_escaped_and_otherwise_kept(void)
{
    assert_json(lk_json_set(json_object(), "\"0.10\\", lk_json_number(0.7)),
                "{\"\\\"0.10\\\\\": 0.7}");
    assert_json(lk_json_string("\x1b\x7f\xc2\x9b\u00e9\xff"),
                "\"\\u001b\\u007f\\u009b\u00e9\ufffd\"");
}

static void a_missing_part_fails_the_whole(void)
{
    char *text = NULL;
    json_t *object = lk_json_set(json_object(), "a", lk_json_append(json_array(), NULL));
    assert_int_equal(lk_json_format(lk_json_set(object, "b", json_true()), 0, &text), LK_NO_MEMORY);
}

int main(void)
{
    TEST(numbers_have_the_fewest_digits);
    TEST(strings_are_escaped_and_otherwise_kept);
    TEST(a_missing_part_fails_the_whole);
    return run_added_tests();
}
