/* OpenBLAS starts a thread for each CPU as it loads, each of which maps 128 MiB. We never use them,
 * and a node's ranks together would exceed `ulimit -u`. It counts the CPUs in the affinity mask, so
 * the mask holds only one while the libraries start. No variable can be set that early. */
#include <sched.h>

static cpu_set_t mask;

static void narrow_mask(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_getaffinity(0, sizeof mask, &mask) == 0)
        sched_setaffinity(0, sizeof one, &one);
}

__attribute__((used,
               section(".preinit_array"))) static void (*before_libraries)(void) = narrow_mask;

/* A program's constructors run after those of its libraries. */
__attribute__((constructor)) static void restore_mask(void)
{
    if (CPU_COUNT(&mask) > 0)
        sched_setaffinity(0, sizeof mask, &mask);
}
