#include "core/base/text.h"
#include "tests/support/test.h"

static void numbers_are_taken_whole_or_not_at_all(void)
{
    static const char *const no_numbers[] = {"", "1x", "1 ", "1,5", "inf", "nan", "1e999", "-"};
    int64_t integer = 0;
    double real = 0;
    for (int i = 0; i < LK_COUNT(no_numbers); i++)
        assert_false(lk_parse_real(no_numbers[i], &real) ||
                     lk_parse_integer(no_numbers[i], &integer));
    assert_true(lk_parse_real("-2.5e-1", &real) && real == -0.25);
    assert_true(lk_parse_integer("4e9", &integer) && integer == 4000000000);
    assert_true(lk_parse_integer("010", &integer) && integer == 10);
    assert_true(lk_parse_integer("9223372036854775807", &integer) && integer == INT64_MAX);
    assert_false(lk_parse_integer("9223372036854775808", &integer));
    assert_false(lk_parse_integer("0.5", &integer));
}

static void flags_are_words_in_any_case(void)
{
    bool flag = false;
    assert_true(lk_parse_flag("Yes", &flag) && flag);
    assert_true(lk_parse_flag("OFF", &flag) && !flag);
    assert_false(lk_parse_flag("1", &flag));
}

static void reals_are_written_briefly_and_read_back(void)
{
    assert_string_equal(lk_real_text(0.1).text, "0.1");
    assert_string_equal(lk_real_text(0.1 + 0.2).text, "0.30000000000000004");
    for (int exponent = -1000; exponent < 1000; exponent++) {
        double value = ldexp((double)random_integer(1, INT64_MAX), exponent - 63), back = 0;
        assert_true(lk_parse_real(lk_real_text(value).text, &back) && back == value);
    }
}

static void floats_are_shortened_to_the_digits_that_they_need(void)
{
    assert_string_equal(lk_real_text(lk_shortened(0.1F)).text, "0.1");
    assert_string_equal(lk_real_text(lk_shortened(0x1p-149F)).text, "1e-45");
    assert_string_equal(lk_real_text(lk_shortened(1000.00006F)).text, "1000.00006");
    assert_true(isnan(lk_shortened(NAN)) && lk_shortened(-INFINITY) == -INFINITY);
    for (int exponent = -149; exponent < 127; exponent++) {
        float value = ldexpf((float)random_integer(1, 1 << 24), exponent - 24);
        assert_true((float)lk_shortened(value) == value);
    }
}

static lk_text hint_for(const char *word, int rounds)
{
    lk_suggestion suggestion = {.word = word};
    for (int i = 0; i < rounds; i++) {
        lk_suggestion_offer(&suggestion, "adam");
        lk_suggestion_offer(&suggestion, "sgd");
    }
    return lk_suggestion_hint(&suggestion);
}

static void a_hint_is_the_nearest_word_or_the_list(void)
{
    assert_string_equal(hint_for("SGD", 1).text, "did you mean 'sgd'?");
    assert_string_equal(hint_for("adma", 1).text, "did you mean 'adam'?");
    assert_string_equal(hint_for("newton", 1).text, "choose from adam, sgd");
    assert_string_equal(hint_for("newton", 0).text, "there are none");
}

static void a_list_that_is_cut_short_says_so(void)
{
    lk_text hint = hint_for("newton", 200);
    assert_string_equal(hint.text + strlen(hint.text) - 3, "...");
}

int main(void)
{
    TEST(numbers_are_taken_whole_or_not_at_all);
    TEST(flags_are_words_in_any_case);
    TEST(reals_are_written_briefly_and_read_back);
    TEST(floats_are_shortened_to_the_digits_that_they_need);
    TEST(a_hint_is_the_nearest_word_or_the_list);
    TEST(a_list_that_is_cut_short_says_so);
    return run_added_tests();
}
