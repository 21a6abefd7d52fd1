/* The limits of cgroups, on a copy of their files. */
#include "dist/comm/memory_limits.h"
#include "tests/support/documents.h"
#include "tests/support/test.h"

#include <sys/stat.h>

static lk_cgroup_limit limit_of(const char *membership)
{
    write_text("membership", membership);
    return lk_cgroup_memory_limit("membership", ".");
}

static void the_lowest_ancestor_counts(void)
{
    mkdir("job", 0700);
    mkdir("job/a", 0700);
    mkdir("job/b", 0700);
    write_text("job/memory.max", "3000\n");
    write_text("job/a/memory.max", "max\n");
    write_text("job/b/memory.max", "2000\n");
    lk_cgroup_limit job = limit_of("0::/job\n"), a = limit_of("0::/job/a\n"),
                    b = limit_of("0::/job/b\n");
    assert_true(a.bytes == 3000 && a.id == job.id);
    assert_true(b.bytes == 2000 && b.id != job.id);
}

static void version_1_is_read_where_a_container_hides_the_path(void)
{
    mkdir("memory", 0700);
    write_text("memory/memory.limit_in_bytes", "5000\n");
    assert_true(limit_of("5:cpu:/\n4:memory:/docker/a:b\n0::/\n").bytes == 5000);
}

static lk_cgroup_limit quota_of(const char *membership)
{
    write_text("membership", membership);
    return lk_cgroup_cpu_quota("membership", ".");
}

static void a_quota_is_divided_by_its_period(void)
{
    mkdir("pod", 0700);
    mkdir("pod/task", 0700);
    write_text("pod/task/cpu.max", "max 100000\n");
    assert_true(isinf(quota_of("0::/pod/task\n").cores));
    write_text("pod/cpu.max", "125000 50000\n");
    assert_true(quota_of("0::/pod/task\n").cores == 2.5);

    mkdir("cpu", 0700);
    write_text("cpu/cpu.cfs_period_us", "100000\n");
    write_text("cpu/cpu.cfs_quota_us", "-1\n");
    assert_true(isinf(quota_of("3:cpu,cpuacct:/docker/a\n").cores));
    write_text("cpu/cpu.cfs_quota_us", "50000\n");
    assert_true(quota_of("3:cpu,cpuacct:/docker/a\n").cores == 0.5);
    assert_true(isinf(quota_of("3:cpuset:/docker/a\n").cores));
}

static void anything_else_is_no_limit(void)
{
    assert_true(isinf(limit_of("0::/elsewhere\n\n1:\n").bytes));
    assert_true(isinf(lk_cgroup_memory_limit("missing", ".").bytes));
}

int main(void)
{
    enter_temporary_folder();
    TEST(the_lowest_ancestor_counts);
    TEST(version_1_is_read_where_a_container_hides_the_path);
    TEST(a_quota_is_divided_by_its_period);
    TEST(anything_else_is_no_limit);
    return run_added_tests();
}
