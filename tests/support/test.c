#include "tests/support/test.h"

#include "core/base/random.h"
#include "core/cpu/simd.h"
#include "core/cuda/open.h"
#include "core/device/device.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

enum { MAX_TESTS = 2048 };

typedef struct entry {
    char name[128];
    void (*test)(void);
    void (*row_test)(const void *row);
    const void *row;
    const char *isa;
} entry;

lk_region test_region;
static entry entries[MAX_TESTS];
static struct CMUnitTest tests[MAX_TESTS];
static int test_count;
static lk_text noted_case;
static uint64_t random_seed, draws;

static void run_entry(void **state)
{
    const entry *e = *state;
    const lk_instruction_set *set = NULL;
    if (e->isa) {
        setenv("LOCKSTEP_ISA", e->isa, 1);
        if (lk_instruction_set_choose(&set) != LK_OK)
            skip();
    }
    seed_random(0);
    if (e->test)
        e->test();
    else
        e->row_test(e->row);
}

static int clean_up(void **state)
{
    if (((const entry *)*state)->isa)
        unsetenv("LOCKSTEP_ISA");
    noted_case = (lk_text){""};
    lk_region_free(&test_region);
    return 0;
}

static bool is_selected(const char *name)
{
    const char *patterns = getenv("LOCKSTEP_TEST_FILTER");
    return !patterns ||
           fnmatch(lk_region_format(&test_region, "@(%s)", patterns), name, FNM_EXTMATCH) == 0;
}

static void add_entry(entry added, const char *name, const char *variant)
{
    if (test_count == MAX_TESTS)
        abort();
    entry *e = &entries[test_count];
    *e = added;
    snprintf(e->name, sizeof e->name, "%s%s%s", name, *variant ? ": " : "", variant);
    if (is_selected(e->name))
        tests[test_count++] = (struct CMUnitTest){e->name, run_entry, NULL, clean_up, e};
}

void add_test(void (*test)(void), const char *name)
{
    add_entry((entry){.test = test}, name, "");
}

bool tests_a_gpu(void)
{
    const char *kind = getenv("LOCKSTEP_TEST_DEVICE");
    return kind && strcmp(kind, "cuda") == 0;
}

int count_trials(int count)
{
    return tests_a_gpu() ? count / 10 : count;
}

void add_test_on_each_isa(void (*test)(void), const char *name)
{
    static const char *const sets[] = {"portable", "avx2", "avx512"};
    for (int i = 0; i < (tests_a_gpu() ? 1 : LK_COUNT(sets)); i++)
        add_entry((entry){.test = test, .isa = sets[i]}, name, sets[i]);
}

void add_row_test(void (*test)(const void *row), const void *row, const char *topic,
                  const char *name)
{
    add_entry((entry){.row_test = test, .row = row}, topic, name);
}

int run_added_tests(void)
{
    lk_region_free(&test_region);
    if (test_count == 0) {
        print_error("LOCKSTEP_TEST_FILTER selects no test\n");
        return 1;
    }
    lk_device *held = NULL; /* or each test would pay for a new context */
    if (tests_a_gpu())
        lk_cuda_open(0, &held);
    int failures = _cmocka_run_group_tests("tests", tests, test_count, NULL, NULL);
    lk_device_close(held);
    return failures != 0;
}

void fail_at(const char *file, int line)
{
    print_error("%s%s%s\n", noted_case.text, *noted_case.text ? ": " : "", lk_error_message());
    _fail(file, line);
    abort();
}

void check_invalid(lk_status status, const char *words, const char *file, int line)
{
    if (status == LK_INVALID && strstr(lk_error_message(), words))
        return;
    lk_set_message("expected a refusal with \"%s\", but got status %d and \"%s\"", words, status,
                   status == LK_OK ? "" : lk_error_message());
    fail_at(file, line);
}

void check_close(const double *actual, const double *expected, int64_t count, double tolerance,
                 const char *name, const char *file, int line)
{
    for (int64_t i = 0; i < count; i++) {
        double a = actual[i], e = expected[i];
        if (isfinite(e) ? fabs(a - e) <= tolerance * (1 + fabs(e)) : isnan(e) ? isnan(a) : a == e)
            continue;
        lk_set_message("element %" PRId64 " of %s is %.17g, not %.17g", i, name, a, e);
        fail_at(file, line);
    }
}

void note_case(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    lk_set_message_list(format, arguments);
    va_end(arguments);
    snprintf(noted_case.text, sizeof noted_case.text, "%s", lk_error_message());
}

double *zeros(int64_t count)
{
    double *values = lk_region_alloc(&test_region, count, sizeof *values);
    if (!values)
        fail_at(__FILE__, __LINE__);
    return values;
}

void seed_random(uint64_t seed)
{
    random_seed = seed;
    draws = 0;
}

int64_t random_integer(int64_t low, int64_t high)
{
    return low + (int64_t)(lk_philox(random_seed, 0, draws++) % (uint64_t)(high - low + 1));
}

double *random_reals(int64_t count, double low, double high)
{
    double *values = zeros(count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(low + (high - low) * 0x1p-32 * (double)random_integer(0, UINT32_MAX));
    return values;
}

double *random_small_integers(int64_t count)
{
    double *values = zeros(count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (double)random_integer(-3, 3);
    return values;
}
