/* How a program is spread over the GPU's threads: launch_config.c decides, and program.c prints.
 *
 * A thread takes a packet of neighbouring elements at a time. A team of threads stands `lanes` wide
 * along the program's inner axis and `members` deep along its reduced one. `tiles` teams cover the
 * inner axis and `chunks` share the reduced one. All take its packets in turn, so that neighbours
 * read neighbouring memory. A program that sums nothing is all reduced axis. */
#ifndef LK_CORE_CUDA_LAUNCH_CONFIG_H
#define LK_CORE_CUDA_LAUNCH_CONFIG_H

#include "core/cuda/gpu.h"

/* It lies `offset` bytes beyond one of the launch's pointers. */
typedef struct lk_gpu_operand {
    lk_tensor tensor;
    int pointer;
    int64_t offset;
} lk_gpu_operand;

typedef struct lk_launch_config {
    const lk_program *program;
    lk_gpu_operand operands[LK_MAX_OPERANDS];
    int operand_count;

    int width;                     /* of a packet */
    int64_t outer, reduced, inner; /* in packets, for the one that packets lie along */
    int64_t lanes, members, tiles, chunks;
    int64_t teams, iterations; /* by rows, each team takes a row in each iteration */
    int at_once;               /* packets that a thread asks for before it waits for the first */
    lk_gpu_grid grid;
} lk_launch_config;

/* Whether a thread would load the same packet of `x` in all its iterations. */
bool lk_gpu_stays_put(const lk_launch_config *config, const lk_tensor *x);

lk_status lk_gpu_print_launch(lk_gpu_module *module, const lk_kernel *kernel,
                              const lk_launch_config *config);

#endif
