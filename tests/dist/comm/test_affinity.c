/* How cores are counted and threads are placed, on hwloc's synthetic machines. */
#include "dist/comm/affinity.h"
#include "tests/support/test.h"

/* Two sockets of two NUMA nodes of four cores. CPUs c and c + 16 are one core, as on Linux. */
static lk_topology two_sockets(void)
{
    lk_topology topology;
    setenv("HWLOC_SYNTHETIC", "package:2 numa:2 core:4 pu:2(indexes=2*16:1*2)", true);
    assert_ok(lk_topology_load(&topology));
    unsetenv("HWLOC_SYNTHETIC");
    return topology;
}

static cpu_set_t mask_of(uint32_t bits)
{
    cpu_set_t mask;
    CPU_ZERO(&mask);
    for (int cpu = 0; cpu < 32; cpu++)
        if (bits >> cpu & 1)
            CPU_SET(cpu, &mask);
    return mask;
}

static const struct division {
    const char *name;
    uint32_t masks[2]; /* of one rank or two */
    double quota;
    bool quotas_are_apart;
    int threads;
    bool is_exclusive;
} divisions[] = {
    {"siblings are one core", {0xFFFFFFFF}, INFINITY, false, 16, true},
    {"one sibling is a core too", {0x0000FFFF}, INFINITY, false, 16, true},
    {"a socket each", {0x00FF00FF, 0xFF00FF00}, INFINITY, false, 8, true},
    {"unbound ranks", {0xFFFFFFFF, 0xFFFFFFFF}, INFINITY, false, 8, false},
    {"a sibling each", {0x0000FFFF, 0xFFFF0000}, INFINITY, false, 8, false},
    {"two ranks on one core", {0x00000001, 0x00000001}, INFINITY, false, 1, false},
    {"a quota", {0xFFFFFFFF}, 3.5, false, 3, false},
    {"a quota under one core", {0xFFFFFFFF}, 0.5, false, 1, false},
    {"a quota over all cores", {0xFFFFFFFF}, 20, false, 16, true},
    {"one quota for two ranks", {0x00FF00FF, 0xFF00FF00}, 6, false, 3, false},
    {"a quota for each rank", {0x00FF00FF, 0xFF00FF00}, 6, true, 6, false},
};

static void ranks_divide_cores(const void *row)
{
    const struct division *d = row;
    lk_topology topology = two_sockets();
    cpu_set_t masks[] = {mask_of(d->masks[0]), mask_of(d->masks[1])};
    lk_cgroup_limit quotas[] = {{.cores = d->quota},
                                {.cores = d->quota, .id = d->quotas_are_apart}};
    int ranks = d->masks[1] ? 2 : 1;
    for (int rank = 0; rank < ranks; rank++) {
        lk_core_share share = lk_divide_cores(&topology, masks, quotas, ranks, rank);
        assert_int_equal(share.threads, d->threads);
        assert_int_equal(share.is_exclusive, d->is_exclusive);
    }
}

static void check_places(uint32_t own, int threads, const uint32_t *expected)
{
    lk_topology topology = two_sockets();
    cpu_set_t mask = mask_of(own);
    for (int thread = 0; thread < threads; thread++) {
        cpu_set_t place = lk_topology_place(&topology, &mask, thread, threads);
        cpu_set_t wanted = mask_of(expected[thread]);
        assert_true(CPU_EQUAL(&place, &wanted));
    }
}

static void threads_fill_numa_nodes_in_proportion(void)
{
    check_places(0xFFFFFFFF, 4, (uint32_t[]){0x000F000F, 0x00F000F0, 0x0F000F00, 0xF000F000});
    check_places(0x01700170, 4, (uint32_t[]){0x00700070, 0x00700070, 0x00700070, 0x01000100});
    check_places(0x00000003, 3, (uint32_t[]){0x00000003, 0x00000003, 0x00000003});
}

int main(void)
{
    for (int i = 0; i < LK_COUNT(divisions); i++)
        add_row_test(ranks_divide_cores, &divisions[i], "ranks_divide_cores", divisions[i].name);
    TEST(threads_fill_numa_nodes_in_proportion);
    return run_added_tests();
}
