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

/* A container may see only the end of its group's path, so missing directories are skipped. */
static void lower_limit(lk_cgroup_limit *limit, const char *mount, const char *controller,
                        char *group, const char *name)
{
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        char path[2 * PATH_MAX];
        struct stat file;
        *end = '\0';
        snprintf(path, sizeof path, "%s/%s%s/%s", mount, controller, group, name);
        double bytes = read_number(path, 0);
        if (bytes <= limit->bytes && stat(path, &file) == 0)
            *limit = (lk_cgroup_limit){bytes, file.st_ino};
    }
}

lk_cgroup_limit lk_cgroup_memory_limit(const char *membership, const char *mount)
{
    lk_cgroup_limit limit = {INFINITY, 0};
    char line[PATH_MAX];
    lk_scoped_file *file = fopen(membership, "re");
    while (file && fgets(line, sizeof line, file)) { /* NUMBER:CONTROLLER:GROUP */
        char *rest = line;
        strsep(&rest, ":");
        const char *controller = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        if (group && !*controller)
            lower_limit(&limit, mount, controller, group, "memory.max");
        else if (group && strcmp(controller, "memory") == 0)
            lower_limit(&limit, mount, controller, group, "memory.limit_in_bytes");
    }
    return limit;
}

static double free_under(int resource, int statm_index)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return INFINITY;
    double pages = fmax(read_number("/proc/self/statm", statm_index), 0);
    return (double)limit.rlim_cur - pages * (double)sysconf(_SC_PAGESIZE);
}

double lk_free_address_space(void)
{
    enum { STATM_SIZE = 0, STATM_DATA = 5 };
    return fmin(free_under(RLIMIT_AS, STATM_SIZE), free_under(RLIMIT_DATA, STATM_DATA));
}
