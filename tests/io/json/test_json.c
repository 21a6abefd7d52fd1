/* The scanner that safetensors' header and the log share. */
#include "io/json/scan.h"
#include "tests/support/test.h"

static const char document[] = "{\"a\\u00e9\\ud83d\\ude00\\n\": [1.5e3, null, {\"b\": \"\\\\\"}]}";

static void strings_and_numbers_are_decoded(void)
{
    lk_scanner s = {.at = lk_region_format(&test_region, "%s", document)};
    assert_true(lk_scan_has_item(&s, "{}", 0));
    assert_string_equal(lk_scan_key(&s), "a\u00e9\U0001F600\n");
    assert_true(lk_scan_has_item(&s, "[]", 0) && lk_scan_number(&s) == 1500);
    assert_true(lk_scan_has_item(&s, "[]", 1) && isnan(lk_scan_number(&s)));
    assert_null(s.expected);
}

static void a_text_that_is_cut_short_fails_within_its_bounds(void)
{
    for (size_t length = 0; length < sizeof document; length++) {
        char text[sizeof document + 8];
        memset(text, '#', sizeof text);
        *(char *)mempcpy(text, document, length) = '\0';
        lk_scanner s = {.at = text};
        lk_scan_skip(&s);
        assert_int_equal(s.expected == NULL, length == strlen(document));
        assert_true(s.at <= text + length);
        assert_memory_equal(text + length, "\0####", 5);
    }
}

int main(void)
{
    TEST(strings_and_numbers_are_decoded);
    TEST(a_text_that_is_cut_short_fails_within_its_bounds);
    return run_added_tests();
}
