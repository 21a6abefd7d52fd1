/* Compiles the chains of a large plan, once the generated code has passed its check. */
#include "core/cpu/jit.h"

#include "core/cpu/cpu.h"

#include <sys/mman.h>

enum { WORTHWHILE = 1 << 17 }; /* elements times instructions, which repay the system calls */

/* The memory is never writable and executable at once. */
bool lk_jit_assemble(lk_assembler *a, void (*write)(lk_assembler *a, const void *context),
                     const void *context)
{
    lk_assembler counted = *a = (lk_assembler){0};
    write(&counted, context);
    void *code =
        mmap(NULL, counted.length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED)
        return false;
    a->code = code;
    write(a, context);
    if (mprotect(code, a->length, PROT_READ | PROT_EXEC) != 0)
        lk_jit_release(a);
    return a->code != NULL;
}

void lk_jit_release(lk_assembler *a)
{
    if (a->code)
        munmap(a->code, a->length);
    *a = (lk_assembler){0};
}

typedef struct programs {
    const lk_cpu *cpu;
    const lk_compiled_plan *plan;
} programs;

static void compile_programs(lk_assembler *a, const void *context)
{
    const programs *p = context;
    LK_EACH (kernel, p->plan->kernels, p->plan->count)
        for (int i = 0; i < kernel->program.length; i++) {
            lk_chaining *c = &lk_chains_of(kernel)[i];
            if (!c->ends)
                continue;
            const lk_simd *simd = lk_cpu_simd(p->cpu, kernel->program.code[i].dtype);
            int64_t start = lk_jit_compile_chain(a, simd, c->ends);
            c->compiled = a->code ? (lk_compiled_chain *)(a->code + start) : NULL;
        }
}

static bool is_worth_compiling(const lk_cpu *cpu, const lk_compiled_plan *plan)
{
    double work = 0;
#ifdef __x86_64__
    LK_EACH (kernel, plan->kernels, plan->count)
        work += (double)lk_shape_size(&kernel->program.shape) * (double)kernel->iterations *
                kernel->program.length;
#else
    (void)plan;
#endif
    const lk_simd *simd = lk_cpu_simd(cpu, LK_F32);
    return work >= WORTHWHILE && simd->width * simd->size >= 32 && !cpu->device.interprets;
}

/* Whatever is not compiled, the interpreter runs. */
lk_status lk_cpu_compile(lk_device *device, lk_compiled_plan *plan)
{
    lk_cpu *cpu = (lk_cpu *)device;
    if (!is_worth_compiling(cpu, plan))
        return LK_OK;
    cpu->jit_is_checked =
        cpu->jit_is_checked || (lk_jit_matches_interpreter(lk_cpu_simd(cpu, LK_F32), LK_F32) &&
                                lk_jit_matches_interpreter(lk_cpu_simd(cpu, LK_F64), LK_F64));
    if (!cpu->jit_is_checked)
        return LK_OK;
    lk_assembler *a = plan->state = lk_region_alloc(&plan->region, 1, sizeof *a);
    if (!a)
        return LK_NO_MEMORY;
    programs all = {cpu, plan};
    if (!lk_jit_assemble(a, compile_programs, &all))
        compile_programs(a, &all); /* which, without code, takes the addresses away again */
    return LK_OK;
}

void lk_cpu_discard_code(lk_device *device, lk_compiled_plan *plan)
{
    (void)device;
    if (plan->state)
        lk_jit_release(plan->state);
}
