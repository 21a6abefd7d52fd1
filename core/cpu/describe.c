#include "core/cpu/cpu.h"

#include <cblas.h>

void lk_cpu_describe(lk_line_sink *sink, void *context)
{
    const lk_instruction_set *instructions = NULL;
    bool chosen = lk_instruction_set_choose(&instructions) == LK_OK;
    sink(context, "CPU kernels", chosen ? instructions->name : lk_error_message());
    sink(context, "BLAS", openblas_get_config());
    sink(context, "BLAS kernel", openblas_get_corename());
    if (chosen && !lk_cpu_blas_is_fit(instructions))
        sink(context, "BLAS", "not used: it mistakes this processor, or is not the pthread build");
}
