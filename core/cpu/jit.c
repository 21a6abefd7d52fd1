/* The interpreter jumps once for each link, and under a Spectre mitigation such as STIBP, each jump
 * is mispredicted.
 *
 * A chain becomes a loop over blocks of vectors, and one over those that are left. Registers 0 to 7
 * hold a block from link to link, as in the interpreter. rbx points to the values, r12 counts the
 * bytes that are done, and r13 those that are left. */
#include "core/cpu/jit.h"

#include "core/cpu/cpu.h"

#include <sys/mman.h>

enum { WORTHWHILE = 1 << 17 }; /* elements times instructions, which repay the system calls */
enum { FIRST = LK_CHAIN_VECTORS, SECOND, TEMPORARY, ZERO, CONSTANT }; /* the other registers */

/* Points rax or rcx at the block of a link's other argument, and returns the base. */
static int address(lk_assembler *a, const lk_link *link, int other)
{
    lk_x86_bytes(a, other ? "\x48\x8B\x8B" : "\x48\x8B\x83"); /* mov base, [rbx + ...] */
    lk_x86_number(a, link->others[other] * sizeof(void *), 4);
    if (link->varies[other])
        lk_x86_bytes(a, other ? "\x4C\x01\xE1" : "\x4C\x01\xE0"); /* add base, r12 */
    return other ? LK_AT_RCX : LK_AT_RAX;
}

static void set_rax(lk_assembler *a, uintptr_t address)
{
    lk_x86_bytes(a, "\x48\xB8"); /* mov rax, ... */
    lk_x86_number(a, address, 8);
}

static void set_constants(lk_assembler *a, lk_scalar_op op)
{
    static const float floats[] = {-0.0F, 1};
    static const double doubles[] = {-0.0, 1};
    bool compares = op == LK_LESS || op == LK_EQUAL;
    if (compares || op == LK_SELECT)
        lk_x86_compute(a, LK_X86_XOR, ZERO, ZERO, ZERO);
    if (compares || op == LK_NEG || op == LK_ABS) {
        set_rax(a,
                a->lane_bytes == 4 ? (uintptr_t)&floats[compares] : (uintptr_t)&doubles[compares]);
        lk_x86_broadcast(a, CONSTANT, LK_AT_RAX);
    }
}

static int in_register(lk_assembler *a, int operand, int spare)
{
    if (operand < LK_AT_RAX)
        return operand;
    lk_x86_load(a, spare, operand);
    return spare;
}

/* to = op(x, y, z), as `apply` in simd/chain.inc defines it. */
static void apply(lk_assembler *a, lk_scalar_op op, int to, int x, int y, int z)
{
    static const lk_x86_op arithmetic[LK_SCALAR_OP_COUNT] = {
        [LK_ADD] = LK_X86_ADD, [LK_SUB] = LK_X86_SUB, [LK_MUL] = LK_X86_MUL, [LK_DIV] = LK_X86_DIV};
    switch (op) {
    case LK_NEG: lk_x86_compute(a, LK_X86_XOR, to, CONSTANT, x); break;
    case LK_ABS: lk_x86_compute(a, LK_X86_AND_NOT, to, CONSTANT, x); break;
    case LK_SQRT: lk_x86_compute(a, LK_X86_SQRT, to, 0, x); break;
    case LK_MAX:
    case LK_MIN:
        x = in_register(a, x, FIRST), y = in_register(a, y, SECOND);
        lk_x86_compare(a, op == LK_MAX ? LK_X86_GREATER : LK_X86_LESS, x, y);
        lk_x86_blend(a, TEMPORARY, y, x);
        lk_x86_compare(a, LK_X86_NOT_EQUAL, x, x);
        lk_x86_blend(a, to, TEMPORARY, x);
        break;
    case LK_LESS:
    case LK_EQUAL:
        lk_x86_compare(a, op == LK_LESS ? LK_X86_LESS : LK_X86_EQUAL, in_register(a, x, FIRST), y);
        lk_x86_blend(a, to, ZERO, CONSTANT);
        break;
    case LK_SELECT:
        lk_x86_compare(a, LK_X86_NOT_EQUAL, ZERO, x);
        lk_x86_blend(a, to, in_register(a, z, FIRST), y);
        break;
    default: lk_x86_compute(a, arithmetic[op], to, in_register(a, x, FIRST), y);
    }
}

static void call_math(lk_assembler *a, const lk_math_functions *math, int vectors)
{
    lk_x86_bytes(a, "\x48\x89\xE7"); /* mov rdi, rsp */
    set_rax(a, (uintptr_t)(vectors > 1 ? math->of_block : math->of_vector));
    lk_x86_bytes(a, "\xFF\xD0"       /* call rax */
                    "\x48\x89\xE0"); /* mov rax, rsp */
    for (int v = 0; vectors > 1 && v < vectors; v++)
        lk_x86_load(a, v, LK_AT_RAX + v * (int)a->vector_bytes);
}

static void compile_op(lk_assembler *a, const lk_link *link, int vectors)
{
    lk_scalar_op op = link->kind / 3;
    int position = link->kind % 3, others[2] = {0};
    set_constants(a, op);
    for (int i = 0; i < lk_scalar_ops[op].max_inputs - 1; i++)
        others[i] = address(a, link, i);
    if (op == LK_ADD || op == LK_MUL) /* which spares a load */
        position = 0;
    for (int v = 0; v < vectors; v++) {
        int x = others[0] + v * (int)a->vector_bytes, y = others[1] + v * (int)a->vector_bytes;
        apply(a, op, v, position == 0 ? v : x,
              position == 0   ? x
              : position == 1 ? v
                              : y,
              position == 2 ? v : y);
    }
}

static void compile_move(lk_assembler *a, const lk_link *link, int vectors)
{
    int base = link->kind == LK_LINK_SQUARE ? 0 : address(a, link, 0);
    for (int v = 0, offset = 0; v < vectors; v++, offset += (int)a->vector_bytes)
        if (link->kind == LK_LINK_SQUARE)
            lk_x86_compute(a, LK_X86_MUL, v, v, v);
        else if (link->kind == LK_LINK_LOAD)
            lk_x86_load(a, v, base + offset);
        else if (link->kind == LK_LINK_STORE)
            lk_x86_store(a, v, base + offset);
        else if (offset % LK_CACHE_LINE == 0)
            lk_x86_prefetch(a, offset);
}

static void compile_loop(lk_assembler *a, const lk_simd *simd, const lk_link *link, int vectors)
{
    int64_t step = vectors * a->vector_bytes, top = a->length;
    lk_x86_bytes(a, "\x49\x81\xFD"); /* cmp r13, ... */
    lk_x86_number(a, step, 4);
    lk_x86_bytes(a, "\x0F\x8C"); /* jl ... */
    lk_assembler exit = *a;
    lk_x86_number(a, 0, 4);
    for (; link->kind != LK_LINK_END; link++)
        if (link->kind >= LK_LINK_LOAD)
            compile_move(a, link, vectors);
        else if (simd->math[link->kind / 3].of_block)
            call_math(a, &simd->math[link->kind / 3], vectors);
        else
            compile_op(a, link, vectors);
    lk_x86_bytes(a, "\x49\x81\xC4"); /* add r12, ... */
    lk_x86_number(a, step, 4);
    lk_x86_bytes(a, "\x49\x81\xED"); /* sub r13, ... */
    lk_x86_number(a, step, 4);
    lk_x86_bytes(a, "\xE9"); /* jmp ... */
    lk_x86_number(a, top - a->length - 4, 4);
    lk_x86_number(&exit, a->length - exit.length - 4, 4);
}

int64_t lk_jit_compile_chain(lk_assembler *a, const lk_simd *simd, const lk_link *chain)
{
    int64_t start = a->length = lk_round_up(a->length, LK_CACHE_LINE);
    a->lane_bytes = simd->size;
    a->vector_bytes = simd->width * simd->size;
    lk_x86_bytes(a, "\xF3\x0F\x1E\xFA"     /* endbr64 */
                    "\x55\x48\x89\xE5"     /* push rbp; mov rbp, rsp */
                    "\x53\x41\x54\x41\x55" /* push rbx; push r12; push r13 */
                    "\x48\x89\xFB"         /* mov rbx, rdi */
                    "\x45\x31\xE4"         /* xor r12d, r12d */
                    "\x49\x89\xF5"         /* mov r13, rsi */
                    "\x48\x83\xE4\xC0"     /* and rsp, -64 */
                    "\x48\x81\xEC");       /* sub rsp, ..., for the results of math functions */
    lk_x86_number(a, LK_CHAIN_VECTORS * a->vector_bytes, 4);
    compile_loop(a, simd, chain, LK_CHAIN_VECTORS);
    compile_loop(a, simd, chain, 1);
    lk_x86_bytes(a, "\xC5\xF8\x77"         /* vzeroupper */
                    "\x48\x8D\x65\xE8"     /* lea rsp, [rbp - 24] */
                    "\x41\x5D\x41\x5C\x5B" /* pop r13; pop r12; pop rbx */
                    "\x5D\xC3");           /* pop rbp; ret */
    return start;
}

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
