/* Makes a program the epilogue of a matmul before it, if it reads the product row by row. The two
 * become one kernel, whose back end can finish some rows while they are still in the cache. */
#include "core/plan/schedule.h"

enum { FARTHEST = 8 }; /* programs that a matmul may move past */

static bool overlap(const lk_scheduled_kernel *a, int i, const lk_scheduled_kernel *b, int j)
{
    lk_operand_ref x = a->refs[i], y = b->refs[j];
    return x.storage == y.storage &&
           (x.advance != y.advance || (x.offset < y.offset + lk_span_of(&b->kernel.operands[j]) &&
                                       y.offset < x.offset + lk_span_of(&a->kernel.operands[i])));
}

/* Whether each row's share of the program's elements finds the operand within that row. */
static bool goes_by_rows(const lk_scheduled_kernel *matmul, const lk_scheduled_kernel *program,
                         int operand)
{
    const lk_tensor *c = matmul->kernel.operands, *x = &program->kernel.operands[operand];
    int64_t size = lk_shape_size(&c->shape), columns = c->shape.dims[c->shape.rank - 1];
    int64_t start = program->refs[operand].offset - matmul->refs->offset;
    if (program->refs[operand].advance != matmul->refs->advance || start < 0)
        return false;
    if (lk_strides_are_contiguous(&x->shape, x->strides) && lk_shape_size(&x->shape) == size)
        return start == 0;
    return x->shape.dims[0] == size / columns && x->strides[0] == columns &&
           start + lk_span_of(x) <= size;
}

typedef enum relation { INDEPENDENT, READS_ROWS, MUST_FOLLOW } relation;

static relation relation_of(const lk_scheduled_kernel *matmul, const lk_scheduled_kernel *program)
{
    relation found = INDEPENDENT;
    LK_EACH (in, program->kernel.program.code, program->kernel.program.length) {
        for (int o = 0; lk_writes_operand(in) && o < matmul->kernel.operand_count; o++)
            if (overlap(matmul, o, program, in->operand))
                return MUST_FOLLOW;
        if (in->action != LK_LOAD || !overlap(matmul, 0, program, in->operand))
            continue;
        if (!goes_by_rows(matmul, program, in->operand))
            return MUST_FOLLOW;
        found = READS_ROWS;
    }
    return found;
}

static lk_scheduled_kernel *find_epilogue(const lk_schedule *s, int index)
{
    const lk_scheduled_kernel *matmul = &s->kernels[index];
    if (matmul->kernel.op != LK_OP_MATMUL || !s->backend->takes_epilogue(&matmul->kernel))
        return NULL;
    LK_EACH (next, s->kernels + index + 1, lk_imin(FARTHEST, s->kernel_count - index - 1)) {
        if (next->kernel.op != LK_OP_MAP || next->loop != matmul->loop ||
            next->kernel.operand_count + matmul->kernel.operand_count > LK_MAX_OPERANDS)
            return NULL;
        relation found = relation_of(matmul, next);
        if (found != INDEPENDENT)
            return found == READS_ROWS ? next : NULL;
    }
    return NULL;
}

static lk_status merge(lk_schedule *s, const lk_scheduled_kernel *matmul, lk_scheduled_kernel *into)
{
    int own = into->kernel.operand_count, added = matmul->kernel.operand_count;
    lk_tensor *operands = lk_region_alloc(s->region, own + added, sizeof *operands);
    lk_operand_ref *refs = lk_region_alloc(&s->scratch, own + added, sizeof *refs);
    if (!operands || !refs)
        return LK_NO_MEMORY;
    for (int o = 0; o < own + added; o++) {
        operands[o] = o < own ? into->kernel.operands[o] : matmul->kernel.operands[o - own];
        refs[o] = o < own ? into->refs[o] : matmul->refs[o - own];
    }
    into->refs = refs;
    into->kernel.operands = operands;
    into->kernel.operand_count += into->kernel.matmul_operands = added;
    into->kernel.b_is_steady = matmul->kernel.b_is_steady;
    return LK_OK;
}

lk_status lk_schedule_epilogues(lk_schedule *s)
{
    if (!s->backend->takes_epilogue || s->unfused)
        return LK_OK;
    int kept = 0;
    for (int index = 0; index < s->kernel_count; index++) {
        lk_scheduled_kernel *epilogue = find_epilogue(s, index);
        if (epilogue)
            LK_TRY(merge(s, &s->kernels[index], epilogue));
        else
            s->kernels[kept++] = s->kernels[index];
    }
    s->kernel_count = kept;
    return LK_OK;
}
