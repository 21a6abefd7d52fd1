#include "core/cpu/cpu.h"

#include <cblas.h>

#include <stdio.h>

/* OpenBLAS's description begins with its name and version. */
lk_text lk_cpu_kind(const lk_cpu *cpu)
{
    char version[32] = "";
    lk_text kind = lk_text_format("%s", cpu->instructions->name);
    if (cpu->bf16 != cpu->instructions->bf16)
        kind = lk_text_format("%s and %s", kind.text, cpu->bf16->name);
    if (!cpu->blas_is_fit)
        return kind;
    sscanf(openblas_get_config(), "%*s %31s", version);
    return lk_text_format("%s with OpenBLAS %s for %s", kind.text, version,
                          openblas_get_corename());
}

void lk_cpu_describe(lk_line_sink *sink, void *context)
{
    const lk_instruction_set *instructions = NULL;
    bool chosen = lk_instruction_set_choose(&instructions) == LK_OK;
    sink(context, "CPU kernels", chosen ? instructions->name : lk_error_message());
    const lk_bf16_kernels *bf16 = chosen ? lk_bf16_kernels_of(instructions) : NULL;
    if (bf16)
        sink(context, "bf16 kernels",
             lk_bf16_start(bf16) == LK_OK ? bf16->name : lk_error_message());
    sink(context, "BLAS", openblas_get_config());
    sink(context, "BLAS kernel", openblas_get_corename());
    if (chosen && !lk_cpu_blas_is_fit(instructions))
        sink(context, "BLAS", "not used: it mistakes this processor, or is not the pthread build");
}
