/* The switches of LOCKSTEP_DEBUG. */
#include "core/cpu/open.h"
#include "tests/support/test.h"

#include <stdlib.h>

static void switches_are_whole_words(void)
{
    setenv("LOCKSTEP_DEBUG", ",no_graphs, poison,", true);
    assert_ok(lk_check_debug_switches());
    assert_true(lk_debugging("no_graphs") && lk_debugging("poison"));
    assert_false(lk_debugging("no_graph") || lk_debugging("unfused"));
}

static void a_device_refuses_a_misspelt_switch(void)
{
    lk_device *device = NULL;
    setenv("LOCKSTEP_DEBUG", "poison,no_graph", true);
    assert_invalid(lk_cpu_open(1, &device), "'no_graph'; did you mean 'no_graphs'?");
    setenv("LOCKSTEP_DEBUG", "POISON", true);
    assert_invalid(lk_cpu_open(1, &device), "did you mean 'poison'?");
}

int main(void)
{
    TEST(switches_are_whole_words);
    TEST(a_device_refuses_a_misspelt_switch);
    return run_added_tests();
}
