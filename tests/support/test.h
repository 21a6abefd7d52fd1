/* What every test uses: a list of named cmocka tests, assertions, and seeded numbers. */
#ifndef LK_TESTS_SUPPORT_TEST_H
#define LK_TESTS_SUPPORT_TEST_H

#include "core/base/memory.h"

#include <math.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define TEST(function) add_test(function, #function)
#define TEST_ON_EACH_ISA(function) add_test_on_each_isa(function, #function)

void add_test(void (*test)(void), const char *name);
void add_test_on_each_isa(void (*test)(void), const char *name);
void add_row_test(void (*test)(const void *row), const void *row, const char *topic,
                  const char *name);

/* Whether LOCKSTEP_TEST_DEVICE is cuda, where each graph costs a compilation. */
bool tests_a_gpu(void);

/* How many of so many random trials to run: on a GPU, a tenth. */
int count_trials(int count);

/* Runs those that match one of the patterns a|b in LOCKSTEP_TEST_FILTER, or all. Gives main's
 * result. */
int run_added_tests(void);

/* cmocka's fail_msg, in a form that analysers know not to return. */
#define fail_test(...) (lk_set_message(__VA_ARGS__), fail_at(__FILE__, __LINE__))
_Noreturn void fail_at(const char *file, int line);

#define assert_ok(call) ((call) == LK_OK ? (void)0 : fail_at(__FILE__, __LINE__))
#define assert_invalid(call, words) check_invalid(call, words, __FILE__, __LINE__)
void check_invalid(lk_status status, const char *words, const char *file, int line);

/* Each is within tolerance * (1 + |expected|). NaN and the infinities match only themselves. */
#define assert_close(actual, expected, count, tolerance) \
    check_close(actual, expected, count, tolerance, #actual, __FILE__, __LINE__)
#define assert_same(actual, expected, count) assert_close(actual, expected, count, 0)
void check_close(const double *actual, const double *expected, int64_t count, double tolerance,
                 const char *name, const char *file, int line);

/* Names the case that a loop has reached, for the message of a failure. */
void note_case(const char *format, ...) LK_PRINTF(1);

/* Emptied after each test, and with it all the arrays that these functions return. */
extern lk_region test_region;
double *zeros(int64_t count);

/* Each test starts from the same seed. Upper bounds of integers are included. */
void seed_random(uint64_t seed);
int64_t random_integer(int64_t low, int64_t high);
double *random_reals(int64_t count, double low, double high); /* that f32 holds exactly */

/* From -3 to 3. Sums of their products are exact in any order, so they need no tolerance. */
double *random_small_integers(int64_t count);

#endif
