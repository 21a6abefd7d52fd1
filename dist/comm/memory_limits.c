#include "dist/comm/memory_limits.h"

#include "io/fs/file.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

double lk_physical_memory(void)
{
    return (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
}

/* The file's number at `index`, or NaN if it has none there. */
static double read_number(const char *path, int index)
{
    char line[256], *at = line, *end = line;
    double value = NAN;
    lk_read_start(path, line, sizeof line);
    for (int i = 0; i <= index; i++)
        value = strtod(at = end, &end);
    return end == at ? NAN : value;
}

/* A limit is the number in a file, divided by its period if it has one. */
typedef struct limit_files {
    const char *controller; /* empty in version 2 */
    const char *amount, *period;
    int period_index;
} limit_files;

/* A container may see only the end of its group's path, so missing directories are skipped. */
static void lower_limit(lk_cgroup_limit *limit, const char *mount, char *group,
                        const limit_files *files)
{
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        char path[2 * PATH_MAX];
        struct stat file;
        double period = 1;
        *end = '\0';
        if (files->period) {
            snprintf(path, sizeof path, "%s/%s%s/%s", mount, files->controller, group,
                     files->period);
            period = read_number(path, files->period_index);
        }
        snprintf(path, sizeof path, "%s/%s%s/%s", mount, files->controller, group, files->amount);
        double amount = read_number(path, 0) / period; /* "max" and -1 are no limit */
        if (amount >= 0 && amount <= limit->bytes && stat(path, &file) == 0)
            *limit = (lk_cgroup_limit){{amount}, file.st_ino};
    }
}

static bool lists(char *controllers, const char *wanted)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), wanted) == 0)
            return true;
    return false;
}

static lk_cgroup_limit lowest_limit(const char *membership, const char *mount, limit_files v1,
                                    limit_files v2)
{
    lk_cgroup_limit limit = {{INFINITY}, 0};
    char line[PATH_MAX];
    lk_scoped_file *file = fopen(membership, "re");
    while (file && fgets(line, sizeof line, file)) { /* NUMBER:CONTROLLERS:GROUP */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && !*controllers)
            lower_limit(&limit, mount, group, &v2);
        else if (group && lists(controllers, v1.controller))
            lower_limit(&limit, mount, group, &v1);
    }
    return limit;
}

lk_cgroup_limit lk_cgroup_memory_limit(const char *membership, const char *mount)
{
    return lowest_limit(membership, mount,
                        (limit_files){"memory", .amount = "memory.limit_in_bytes"},
                        (limit_files){"", .amount = "memory.max"});
}

lk_cgroup_limit lk_cgroup_cpu_quota(const char *membership, const char *mount)
{
    return lowest_limit(membership, mount,
                        (limit_files){"cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", 0},
                        (limit_files){"", "cpu.max", "cpu.max", 1});
}

double lk_usable_memory(void)
{
    return fmin(lk_physical_memory(), lk_cgroup_memory_limit(LK_OWN_CGROUPS).bytes);
}

static double free_under(int resource, int statm_index)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return INFINITY;
    double pages = fmax(read_number("/proc/self/statm", statm_index), 0);
    return (double)limit.rlim_cur - pages * (double)sysconf(_SC_PAGESIZE);
}

lk_address_space lk_free_address_space(void)
{
    enum { STATM_SIZE = 0, STATM_DATA = 5 };
    double any = free_under(RLIMIT_AS, STATM_SIZE);
    return (lk_address_space){any, fmin(any, free_under(RLIMIT_DATA, STATM_DATA))};
}
